"""What a model can teach itself from a look at its own training images.

It finds where it errs, so that more crops are taken there. And it outlines the ships that have only a box, held
inside that box; these outlines are model-labelled, serve as targets only, and are never scored against.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.detector import Detector
from hullwatch.evaluation.matching import UNMATCHED, match_ships
from hullwatch.geometry import Window, area, rasterise, trace
from hullwatch.labels import Sample, Shape
from hullwatch.scenes import open_scene
from hullwatch.ships.keel import Rings, fit_keels
from hullwatch.ships.split import Hull
from hullwatch_train.targets import LONG_BOX_PX, RIM_PX

MAX_PIXELS = 500_000_000  # in one lap; later laps take the other images
FAINT_SCORE, SCORE = 0.1, 0.4
PER_MPX = 8  # of each kind of error, so that a marina's many slips do not crowd out the one alarm on a cloud
OUTLINE_POINTS = 24
INSIDE_SHARE = 0.75  # of a hull's area, that must lie in its box
LONG_BOX_SPAN = 0.72  # of each side of a long box; less means that part of the ship was missed
STANDS_OUT = 0.33  # of the greatest contrast with the water
SMALL_BOX_SHARE = 0.01  # of a small box's area; such boxes are often drawn loosely


class Mined(NamedTuple):
    """Rows that start with a sample's index."""

    hard: np.ndarray = np.zeros((0, 5))  # then the left, top, right and bottom of a false alarm or a miss
    outlines: np.ndarray = np.zeros((0, 2 + 2 * OUTLINE_POINTS))  # then a box label's index, and x, y, x, y...


def mine(detector: Detector, samples: Sequence[Sample], earlier: Mined, lap: int, most_px: int = MAX_PIXELS) -> Mined:
    """Earlier errors stay for the images that this lap skips. So do earlier outlines, where it draws no new one."""
    stride = sum(sample.height * sample.width for sample in samples) // most_px + 1
    indices = range(lap % stride, len(samples), stride)
    rng = np.random.default_rng(lap)
    hard = earlier.hard[earlier.hard[:, 0] % stride != lap % stride].tolist()
    outlines = {(row[0], row[1]): row for row in earlier.outlines.tolist()}
    for index, found in zip(indices, detector.scan([samples[n].image for n in indices], FAINT_SCORE), strict=True):
        hulls = sorted(found.hulls, key=lambda hull: -hull.score)
        errors = _errors(samples[index], [hull for hull in hulls if hull.score >= SCORE], rng)
        hard += [[index, *points.min(axis=0), *points.max(axis=0)] for points in errors]
        drawn = _outline_boxes(samples[index], hulls)
        outlines |= {(index, label): [index, label, *points.ravel()] for label, points in drawn}
    rows = (hard, list(outlines.values()))
    return Mined(*(np.array(new, float).reshape(-1, old.shape[1]) for new, old in zip(rows, earlier, strict=True)))


def _errors(sample: Sample, hulls: Sequence[Hull], rng: np.random.Generator) -> list[np.ndarray]:
    outlines = [hull.outline for hull in hulls]
    centres = fit_keels(Rings.of(outlines)).centre if hulls else np.zeros((0, 2))
    matches = match_ships(outlines, centres, [hull.score for hull in hulls], sample.labels)
    alarms = [outlines[n] for n in np.flatnonzero(matches == UNMATCHED)]
    misses = [sample.labels[n].points for n in rng.permutation(np.setdiff1d(np.arange(len(sample.labels)), matches))]
    most = max(round(PER_MPX * sample.height * sample.width / 1e6), 1)
    return [*alarms[:most], *misses[:most]]


def _outline_boxes(sample: Sample, hulls: Sequence[Hull]) -> Iterator[tuple[int, np.ndarray]]:
    if not hulls or all(label.shape is not Shape.BOX for label in sample.labels):
        return
    lows, highs = (np.array([end(label.points, axis=0) for label in sample.labels]) for end in (np.min, np.max))
    centres = fit_keels(Rings.of([hull.outline for hull in hulls])).centre
    for index, (label, low, high) in enumerate(zip(sample.labels, lows, highs, strict=True)):
        if label.shape is not Shape.BOX:
            continue
        inside = np.flatnonzero(((centres >= low) & (centres <= high)).all(axis=1))
        if not len(inside) or any(((centres[n] >= lows) & (centres[n] <= highs)).all(axis=1).sum() > 1 for n in inside):
            continue  # nothing was seen, or it could belong to another label
        is_long = (high - low).max() > LONG_BOX_PX
        parts = [hulls[n].outline for n in (inside if is_long else inside[:1])]  # a long hull may come in pieces
        if any(area(part.clip(low, high)) < INSIDE_SHARE * area(part) for part in parts):
            continue
        outline = _convex(np.concatenate(parts).clip(low, high))
        outline = outline if is_long else _tightened(sample, outline)
        if is_long and (np.ptp(outline, axis=0) < LONG_BOX_SPAN * (high - low)).any():
            continue
        if area(outline) >= SMALL_BOX_SHARE * area(label.points):
            yield index, _evenly(outline)


def _tightened(sample: Sample, outline: np.ndarray) -> np.ndarray:
    """The part that stands out from the water around it. Nothing in a box tells the model where a boat ends."""
    with open_scene(sample.image) as scene:
        window = Window.around(outline).grown(RIM_PX).intersection(scene.window)
        rgb = scene.read(window).rgb
    inside = rasterise(outline, window).view(bool)
    if inside.all() or not inside.any():
        return outline
    contrast = np.linalg.norm(rgb - np.median(rgb[~inside], axis=0), axis=2)
    level = STANDS_OUT * contrast[inside].max()
    if level <= np.percentile(contrast[~inside], 90):  # a quay, waves or other boats lie around it
        return outline
    return _convex(np.concatenate(trace(inside & (contrast > level))) + (window.col, window.row))


def _convex(points: np.ndarray) -> np.ndarray:
    return cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)


def _evenly(outline: np.ndarray) -> np.ndarray:
    ring = np.concatenate([outline, outline[:1]])
    along = np.concatenate([[0], np.linalg.norm(np.diff(ring, axis=0), axis=1).cumsum()])
    steps = np.linspace(0, along[-1], OUTLINE_POINTS, endpoint=False)
    return np.column_stack([np.interp(steps, along, axis) for axis in ring.T])
