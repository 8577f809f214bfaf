"""The screen's graph, its threshold, and the record of how many ships it keeps."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.backends import Backend, BackendOptions
from hullwatch.backends.selfcheck import SCREEN_MAPS, check_screen, write_answer
from hullwatch.bundle import SCREEN, SCREEN_SHIPS, Bundle, keeps_ships
from hullwatch.detector import Detector
from hullwatch.evaluation.agreement import ships_kept
from hullwatch.inference.choose_backend import open_backend
from hullwatch.labels import Sample
from hullwatch.scenes import open_scene
from hullwatch_export.balance import balance
from hullwatch_export.gate import cpu_backends, write_graph
from hullwatch_export.graph import Index
from hullwatch_export.int8 import Scheme, to_int8
from hullwatch_export.ranges import measure_ranges
from hullwatch_export.simulate import Simulation
from hullwatch_export.trace import trace
from hullwatch_train.models import Segmenter

log = logging.getLogger(__name__)

LEVELS = (0.5, 0.25, 0.1, 0.05, 0.02)  # higher ones may do on the held-back images, but lose ships on other sensors
PADDED_PX = 1024


def add_screen(
    bundle: Bundle, model: Segmenter, real: np.ndarray, samples: Sequence[Sample]
) -> tuple[Bundle, dict[str, Any]]:
    """The bundle with its screen, in INT8 for a CPU, and what each level that was tried keeps."""
    fp32 = trace(model.screen_alone(), bundle.tiling, in_cells=True)
    fp32 = balance(fp32, measure_ranges(fp32, real))
    int8 = to_int8(Index(fp32), measure_ranges(fp32, real), Scheme("cpu"))
    graph = write_graph(bundle, int8, "int8", "cpu", SCREEN)
    answer = write_answer(bundle, SCREEN_MAPS, Simulation(int8, "int8").run)
    bundle = dataclasses.replace(bundle, graphs=(*bundle.graphs, graph), files={**bundle.files, **answer})
    with closing(cpu_backends(bundle, bundle.graph("cpu", "auto", ("int8", "fp32")))) as backends:
        backend = next(backends)
        with open_backend(bundle, backend.name, BackendOptions("int8", role=SCREEN)) as screen:
            check_screen(bundle, screen)
            level, tried = _fit(bundle, backend, screen, samples)
    graph = dataclasses.replace(graph, accuracy=tried[level])
    bundle = dataclasses.replace(_at(bundle, level), graphs=(*bundle.segmenters, graph))
    log.info("%s at a level of %g: keeps %s of the ships", graph.file, level, graph.accuracy["kept"])
    if not bundle.screens:
        log.warning(
            "the screen loses too many ships, or was measured on under %d, so it will not be used", SCREEN_SHIPS
        )
    return bundle, {"measured_with": f"the {backend.name} backend", "by_level": tried}


def _fit(
    bundle: Bundle, backend: Backend, screen: Backend, samples: Sequence[Sample]
) -> tuple[float, dict[float, dict[str, float]]]:
    images = [_in_open_space(sample) for sample in samples]
    without = list(Detector(bundle, backend=backend).scan(images, bundle.thresholds.score))
    tried: dict[float, dict[str, float]] = {}
    for level in LEVELS:
        detector = Detector(_at(bundle, level), backend=backend, screen=screen)
        tried[level] = figures = ships_kept(samples, without, list(detector.scan(images, bundle.thresholds.score)))
        if keeps_ships(figures) and not figures["larger_lost"]:
            break
    return level, tried


def _in_open_space(sample: Sample) -> Path | np.ndarray:
    """One passed cell sends the whole of a chip to the model, which would flatter the screen. So it is padded."""
    if max(sample.height, sample.width) >= PADDED_PX:
        return sample.image
    with open_scene(sample.image) as scene:
        if scene.georef is not None:  # as an array, it would not be resampled
            return sample.image
        rgb = scene.read(scene.window).rgb
    return np.pad(rgb, ((0, PADDED_PX - sample.height), (0, PADDED_PX - sample.width), (0, 0)))


def _at(bundle: Bundle, level: float) -> Bundle:
    return dataclasses.replace(bundle, thresholds=dataclasses.replace(bundle.thresholds, screen=level))
