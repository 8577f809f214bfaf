"""From a training run, or a plain ONNX file, to a bundle."""

from __future__ import annotations

import dataclasses
import functools
import json
import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from onnx import ModelProto

from hullwatch.backends.selfcheck import INT8_MAPS, check_recall, write_answer, write_self_check
from hullwatch.bundle import GATE, SCREEN, WEIGHTS, Bundle, Graph, is_plain_onnx, load_bundle, sha256
from hullwatch.cli.console import progress
from hullwatch.errors import InferenceError, InputError
from hullwatch.labels import Sample
from hullwatch_export.balance import balance
from hullwatch_export.compact import clear_folding_noise, write_compact_weights
from hullwatch_export.ends import Conventions
from hullwatch_export.find_tiling import black
from hullwatch_export.folder import bundle_folder
from hullwatch_export.fp16 import float_layers_to_fp16, to_fp16, unsafe_nodes
from hullwatch_export.gate import cpu_backends, measure, write_graph
from hullwatch_export.graph import Index
from hullwatch_export.int8 import Scheme, convolutions, to_int8
from hullwatch_export.plain_onnx import read_network
from hullwatch_export.ranges import measure_ranges, peaks_with_extremes
from hullwatch_export.samples import calibration_tiles, tile_size
from hullwatch_export.screen import add_screen
from hullwatch_export.self_check import choose_tile, record_ships
from hullwatch_export.simulate import Simulation, tensor_shapes
from hullwatch_export.source import IMPORTED, Source, blank_card, drawn_tiles, from_onnx
from hullwatch_export.trace import shuffle_last, trace
from hullwatch_export.tune import Tuner
from hullwatch_train.data import Parts, load_parts, parts_for, thin_out
from hullwatch_train.models import Segmenter
from hullwatch_train.recipe import Recipe
from hullwatch_train.weights import load_model

log = logging.getLogger(__name__)

RECORD = "export.json"
TILES, FEWEST_TILES = 144, 12
GATE_MPX, LEAST_GATE_MPX = 80, 4
LIGHT_MACS = 10_000  # a pixel. A heavier network is measured on fewer pixels, in proportion
FLOAT_LAYERS = 16
INT8_TARGETS = ("cpu", "tensorrt")
DOUBTFUL_F1 = 0.1
PARITY_TILES = 4
PARITY_LEVELS = 2  # of 255: sums in another order can tip a rounding, and no more


def export(
    run: str | Path | Bundle,
    output: Path,
    calibrate: Sequence[Path] = (),
    *,
    classes: Sequence[str] = (),
    tiles: int | None = None,
    gate_mpx: float | None = None,
    float_layers: int = FLOAT_LAYERS,
    name: str | None = None,
    model_version: str = "",
    conventions: Conventions | None = None,
    gsd_range_m: tuple[float, float] | None = None,
    terms: str | None = None,
    compact: bool = False,
    int8_for: Sequence[str] = INT8_TARGETS,
) -> Bundle:
    """Write a run, a bundle's weights or a plain ONNX file as a bundle in `output`.

    The keywords are the command's options. `conventions` holds those that describe a plain file's network.
    """
    if not isinstance(run, Bundle) and is_plain_onnx(run):
        card, conventions = blank_card(Path(run)), (conventions or Conventions()).with_normalisation()
        model = None
        if compact:
            raise InputError(f"--compact rounds a run's weights, and {run} is a plain ONNX file")
    else:
        card = run if isinstance(run, Bundle) else load_bundle(run)
        model = _trained_model(card, conventions)
    try:
        card = dataclasses.replace(card, name=card.name if name is None else name, version=model_version)
    except ValueError as error:
        raise InputError(f"a bundle's {error}") from error
    card = dataclasses.replace(card, gsd_range_m=gsd_range_m or card.gsd_range_m, terms=terms or card.terms)
    if model is None:
        parts = [load_parts(folder, Recipe(), classes) for folder in calibrate]
    else:
        parts = parts_for(card, calibrate, classes)
    folders = [part.train for part in parts]
    with bundle_folder(output, card.root) as root:
        log.info("tracing %s", card.name)
        if model is None:
            assert conventions is not None
            source = from_onnx(read_network(card.root, conventions.tensor), conventions, folders, card)
        else:
            if compact:
                write_compact_weights(model, root / WEIGHTS)
            else:
                shutil.copyfile(card.path(WEIGHTS), root / WEIGHTS)
            card = dataclasses.replace(card, files={WEIGHTS: sha256(root / WEIGHTS)})
            source = Source(card, trace(model, card.tiling), functools.partial(_in_torch, model))
        card, size = source.bundle, tile_size(source.bundle.tiling)
        share = min(LIGHT_MACS / _macs_per_pixel(source.fp32, size), 1)
        if parts:
            real = calibration_tiles(card, folders, tiles or max(round(TILES * share), FEWEST_TILES))
            split, samples = _gate_samples(parts, (gate_mpx or max(GATE_MPX * share, LEAST_GATE_MPX)) * 1e6)
        else:
            log.warning("with no --calibrate DATA, there is no INT8, nothing is measured, and `auto` takes FP32")
            real, split, samples = drawn_tiles(PARITY_TILES, size), "none", []
        job = _Export(dataclasses.replace(card, root=root, graphs=(), training=_without_paths(card.training)), samples)
        fp32 = balance(source.fp32, measure_ranges(source.fp32, real), powers_of_two=compact)
        fp32 = clear_folding_noise(fp32) if compact else fp32
        job.add_fp32(fp32, source, real)
        job.add_lower_precisions(fp32, real, float_layers, int8_for)
        for graph in job.bundle.segmenters:
            if samples and not job.bundle.passes_gate(graph):
                log.warning("%s fails the precision gate, so `auto` will not take it", graph.file)
        if model is not None and model.screen:
            job.bundle, job.notes[f"{SCREEN}.onnx"] = add_screen(job.bundle, model, real, samples)
        job.bundle = record_ships(job.bundle)
        record = {
            "versions": {name: version(name) for name in ("hullwatch", "torch", "onnx", "onnxruntime")},
            "data": [part.dataset.root.resolve().name for part in parts],
            "calibration": {"split": "train" if parts else "drawn", "tiles": len(real), "tile_px": real.shape[1]},
            "gate": {"split": split, "images": len(samples), "ships": sum(len(s.labels) for s in samples)},
            "compact": compact,
            "graphs": job.notes,
        }
        (root / RECORD).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")
        dataclasses.replace(job.bundle, files={**job.bundle.files, RECORD: sha256(root / RECORD)}).save()
    return load_bundle(output)


def _trained_model(card: Bundle, conventions: Conventions | None) -> Segmenter:
    if card.network == IMPORTED:
        raise InputError(f"{card.root} came from a plain ONNX file and holds no weights; export that file again")
    if conventions not in (None, Conventions()):
        raise InputError(f"--mean, --std, --channel and their like describe a plain ONNX file, and {card.root} is none")
    model = load_model(card)
    if broken := [name for name, tensor in model.state_dict().items() if not tensor.isfinite().all()]:
        raise InputError(f"{card.root} has weights that are not finite, such as {broken[0]}; its training diverged")
    return model


def _in_torch(model: Segmenter, tiles: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return np.concatenate([model.quantised_maps(torch.from_numpy(tile[None])).numpy() for tile in tiles])


class _Export:
    """A bundle that grows a graph at a time, and the notes on each."""

    def __init__(self, bundle: Bundle, samples: Sequence[Sample]) -> None:
        self.bundle, self.samples = bundle, samples
        self.notes: dict[str, dict[str, Any]] = {}

    def add_fp32(self, fp32: ModelProto, source: Source, real: np.ndarray) -> None:
        fp32 = shuffle_last(fp32)
        graph = write_graph(self.bundle, fp32, "fp32", "any")
        worst = _check_parity(self.bundle, graph, source, real[:PARITY_TILES])
        run = Simulation(fp32, "fp32").run
        check = write_self_check(self.bundle.root, self.bundle.tiling, run, choose_tile(self.bundle, run, real))
        self.bundle = dataclasses.replace(self.bundle, files={**self.bundle.files, **check})
        self._add(fp32, graph, {"largest_difference_from_pytorch": worst})
        if self.bundle.network == IMPORTED and (f1 := self.bundle.graphs[0].accuracy.get("f1", 1)) < DOUBTFUL_F1:
            log.warning(
                "an F1 of %.2f is very low: check --mean, --std, --scale, --bgr, --channel and --activation", f1
            )
        check_recall(self.bundle)

    def add_lower_precisions(
        self, fp32: ModelProto, real: np.ndarray, float_layers: int, int8_for: Sequence[str]
    ) -> None:
        log.info("measuring each tensor's range on %d tiles", len(real))
        ranges = measure_ranges(fp32, real)
        peaks = peaks_with_extremes(fp32, ranges, real.shape[1])
        in_fp32 = unsafe_nodes(fp32, peaks)
        fp16 = to_fp16(fp32, in_fp32)
        notes = {"largest_value": round(max(peaks.values()), 1), "in_fp32": in_fp32}
        self._add(fp16, write_graph(self.bundle, fp16, "fp16", "any"), notes)
        if not (self.samples and int8_for):
            return

        tuner = Tuner(fp32, ranges, real)
        for target in int8_for:
            found: dict[str, Any] = {}
            with progress(f"ranking layers for {target}") as report:
                for scheme in tuner.schemes(Scheme(target), float_layers, found, report):
                    int8 = to_int8(tuner.graph, ranges, scheme)
                    if target == "tensorrt":
                        int8 = float_layers_to_fp16(int8, in_fp32)
                    chosen = {"method": scheme.method, "in_float": list(scheme.in_float), **found}
                    if self._add_int8(int8, target, chosen):
                        break

    def _add_int8(self, model: ModelProto, target: str, notes: dict[str, Any]) -> bool:
        """Only a graph that passes the gate keeps its own answer to the self-check; any other must give FP32's."""
        files = self.bundle.files
        answer = write_answer(self.bundle, f"{INT8_MAPS}{target}.png", Simulation(model, "int8").run)
        self.bundle = dataclasses.replace(self.bundle, files={**files, **answer})
        if self._add(model, write_graph(self.bundle, model, "int8", target), notes):
            return True
        self.bundle = dataclasses.replace(self.bundle, files=files)
        for name in answer:
            (self.bundle.root / name).unlink()
        return False

    def _add(self, model: ModelProto, graph: Graph, notes: dict[str, Any]) -> bool:
        """Measure the graph, list it in place of any earlier try, and say whether it passes the gate."""
        measured = measure(self.bundle, graph, model, self.samples)
        others = (other for other in self.bundle.graphs if other.file != graph.file)
        self.bundle = dataclasses.replace(self.bundle, graphs=(*others, measured.graph))
        self.notes[graph.file] = measured.notes | notes
        figures = ", ".join(f"{key} {measured.graph.accuracy.get(key)}" for key in ("f1", "recall"))
        in_float = f" with {len(notes['in_float'])} layers in float" if notes.get("in_float") else ""
        log.info("%s%s: %s", graph.file, in_float, measured.notes.get("fault", figures))
        return self.bundle.passes_gate(measured.graph)


def _gate_samples(parts: Sequence[Parts], most_px: float) -> tuple[str, list[Sample]]:
    split, samples = "held", [sample for part in parts for sample in part.held]
    if not any(sample.labels for sample in samples):
        split, samples = "train", [sample for part in parts for sample in part.train]
        if not any(sample.labels for sample in samples):
            raise InputError("the images have no labelled ship to measure on; give others with --calibrate DATA")
        log.warning("no image with ships was held back, so accuracy is measured on training images, which flatters it")
    samples = thin_out(samples, most_px)
    if (ships := sum(len(sample.labels) for sample in samples)) < 1 / GATE:
        log.warning("the precision gate rests on %d ships, so one ship can decide it", ships)
    return split, samples


def _check_parity(bundle: Bundle, graph: Graph, source: Source, tiles: np.ndarray) -> int:
    """The largest difference from the source, at another batch and size than the graph was traced at."""
    wanted, worst = source.reference(tiles), 0
    for backend in cpu_backends(bundle, graph):
        maps = np.concatenate([backend.run(tiles[:1]), *([backend.run(tiles[1:])] if len(tiles) > 1 else [])])
        worst = max(worst, int(np.abs(maps.astype(int) - wanted).max()) if maps.shape == wanted.shape else 255)
        if worst > PARITY_LEVELS:
            made_by, hint = "PyTorch", "the run still detects with --backend torch"
            if bundle.network == IMPORTED:
                made_by, hint = "its file", "was that exported in evaluation mode?"
            raise InferenceError(
                f"the FP32 graph of {bundle.name} on {backend.name} differs from {made_by} by up to {worst} of 255, "
                f"and {PARITY_LEVELS} is allowed; {hint}"
            )
    return worst


def _macs_per_pixel(model: ModelProto, size: int) -> float:
    graph, shapes = Index(model), tensor_shapes(model, black(size, size))
    total = sum(graph.constants[n.input[1]].size * math.prod(shapes[n.output[0]][2:]) for n in convolutions(graph))
    return max(total / size**2, 1)


def _without_paths(value: Any) -> Any:
    """A training record with each absolute path cut down to its last name."""
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    if isinstance(value, str):
        return next((p.name for p in (PurePosixPath(value), PureWindowsPath(value)) if p.is_absolute()), value)
    return value
