"""Accuracy against latency, for each model at each precision that this machine runs."""

from __future__ import annotations

import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from hullwatch.bundle import Bundle
from hullwatch.detector import Detector
from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.errors import InputError
from hullwatch.evaluation.evaluate import evaluate
from hullwatch.files import atomic_path
from hullwatch.labels import Sample
from hullwatch_bench.engines import precisions_on
from hullwatch_bench.latency import elapsed_ms

log = logging.getLogger(__name__)

MARKERS = {"fp32": "o", "fp16": "s", "int8": "^"}
TIMED_PX = 8e6
TIMED_PASSES = 3


@dataclass(frozen=True)
class Point:
    model: str
    backend: str
    precision: str
    device: str
    f1: float
    recall: float
    ms_per_mpx: float  # of all of detection, so that each model pays for its own halo, pyramid and screen
    auto: bool  # whether `detect` takes this precision unasked


def measure_points(bundle: Bundle, samples: Sequence[Sample], backend: str = "auto") -> Iterator[Point]:
    if not any(sample.labels for sample in samples):
        raise InputError("the images have no labelled ship to score on")
    with Detector(bundle, backend=backend) as detector:
        backend, usual = detector.backend.name, detector.backend.precision
    for precision in filter(precisions_on(bundle, backend).__contains__, MARKERS):
        log.info("%s: %s, %s", bundle.title, backend, precision)
        with Detector(bundle, backend=backend, precision=precision) as detector:
            scores, ran = evaluate(detector, samples).summary(), detector.backend  # which also warms it up
            figures = scores["f1"], scores["recall"], _ms_per_mpx(detector, samples)
            device = cpu_name() if ran.device == "CPU" else ran.device
            yield Point(bundle.title, backend, precision, device, *figures, auto=ran.precision == usual)


def _ms_per_mpx(detector: Detector, samples: Sequence[Sample]) -> float:
    """The median of a few passes over images that are spread through the set."""
    timed = samples[:: math.ceil(_pixels(samples) / TIMED_PX)]
    paths = [sample.image for sample in timed]
    passes = [elapsed_ms(lambda: list(detector.scan(paths, detector.threshold))) for _ in range(TIMED_PASSES)]
    return round(statistics.median(passes) / _pixels(timed) * 1e6, 2)


def _pixels(samples: Sequence[Sample]) -> int:
    return sum(sample.height * sample.width for sample in samples)


def draw(points: Sequence[Point], data: str, path: Path) -> None:
    """A colour for each model and a marker for each precision, in the format that the path's suffix names."""
    figure = Figure(figsize=(8, 4.5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for number, model in enumerate(dict.fromkeys(point.model for point in points)):
        own, colour = [point for point in points if point.model == model], f"C{number}"
        axes.plot([p.ms_per_mpx for p in own], [p.f1 for p in own], color=colour, label=_literal(model), alpha=0.6)
        for place, point in enumerate(own):
            at, face = (point.ms_per_mpx, point.f1), colour if point.auto else "white"
            axes.plot(*at, MARKERS[point.precision], color=colour, markerfacecolor=face, markersize=8)
            offset = (0, -15 if place % 2 else 8)  # neighbours are labelled on opposite sides
            axes.annotate(point.precision.upper(), at, offset, textcoords="offset points", ha="center", size=8)
    axes.set_xscale("log")
    axes.margins(0.1, 0.2)
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.05))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Detection time, ms a megapixel (filled: the precision that detect takes)")
    axes.set_ylabel(f"F1 per ship, {_literal(data)}")
    axes.set_title("; ".join(dict.fromkeys(f"{point.backend} on {point.device}" for point in points)), size=10)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_path(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())


def _literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")
