"""Maps to hulls. A blob is a connected patch of the hull map; each core in it grows into one hull.

This runs for every blob of a scene, so it calls OpenCV where NumPy would read as well: on a crop of a few hundred
pixels, the cost is in the call.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Thresholds
from hullwatch.geometry import Window

HULL, CORE = 0, -1  # a model with one map stands in for its own core, so its blobs are never split
SURE_HULL = 0.9
FAINT_CORE, CORE_RISE = 0.3, 0.2  # a share of the core threshold, and a probability
SIMPLIFY_PX = 0.45  # with more, a straight side would lean to its bevelled corner
_SMOOTHING = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32) / 16
Evidence = tuple[float, float, float]  # the hull's mean, the core's peak, and the log of the area in pixels


class Blob(NamedTuple):
    window: Window  # in the scene
    maps: np.ndarray  # uint8 (maps, height, width), 0 outside the blob


class Hull(NamedTuple):
    outline: np.ndarray  # (n, 2) x, y in the scene
    score: float
    evidence: Evidence


def level(probability: float) -> int:
    """A probability as a map holds it."""
    return round(1 + 254 * probability)


def probability(value: float) -> float:
    return (value - 1) / 254


def find_blobs(maps: np.ndarray, window: Window, thresholds: Thresholds) -> Iterator[Blob]:
    """The blobs in uint8 (maps, height, width) that cover `window` of the scene, less some that hold no ship."""
    mask = (maps[HULL] >= level(thresholds.hull)).view(np.uint8)  # at this size, OpenCV would wake its own threads
    if not cv2.countNonZero(mask):
        return
    # Two levels, so that a ship inside a ring of foam is listed as an outer contour too.
    contours, links = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, parent in zip(contours, links[0, :, 3].tolist(), strict=True):
        if parent >= 0:
            continue
        col, row, width, height = cv2.boundingRect(contour)
        bottom, right = row + height, col + width
        crop = maps[:, row:bottom, col:right]
        if row and col and bottom < window.height and right < window.width and _hopeless(crop, thresholds):
            continue
        x, y = contour[0, 0].tolist()
        own = mask[row:bottom, col:right].copy()
        cv2.floodFill(own, None, (x - col, y - row), (2,), flags=8)  # type: ignore[call-overload]
        yield Blob(Window(window.row + row, window.col + col, height, width), crop * (own >> 1))


def split_blob(blob: Blob, thresholds: Thresholds) -> Iterator[Hull]:
    """The hulls in a blob that reach the thresholds. A blob with no core is one hull."""
    for part in _grow_cores(blob, thresholds):
        hull = part.maps[HULL]
        area_px = cv2.countNonZero(hull)
        if area_px < thresholds.min_area_px:
            continue
        evidence = (probability(cv2.sumElems(hull)[0] / area_px), _peak(part.maps[CORE]), math.log(area_px))
        if (value := score(evidence, thresholds)) >= thresholds.score:
            yield Hull(_outline(hull, part.window), value, evidence)


def score(evidence: Evidence, thresholds: Thresholds) -> float:
    """A logistic function of the evidence, fitted after training."""
    hull_mean, core_peak, log_area = evidence
    least = hull_mean if hull_mean >= SURE_HULL else 0  # too few sure hulls lack a core for a fit to learn about them
    if not thresholds.score_weights:
        return max(hull_mean * core_peak, least)
    bias, by_hull, by_core, by_area = thresholds.score_weights
    logit = bias + by_hull * hull_mean + by_core * core_peak + by_area * log_area
    return max(0.5 + 0.5 * math.tanh(logit / 2), least)


def _peak(levels: np.ndarray) -> float:
    return probability(cv2.minMaxLoc(levels)[1])


def _hopeless(crop: np.ndarray, thresholds: Thresholds) -> bool:
    """Whether the best evidence that any part of the crop could give scores too low. Most blobs are such specks."""
    area_px, hull_peak = crop[HULL].size, _peak(crop[HULL])
    if hull_peak >= SURE_HULL:
        return False
    highest = (hull_peak, _peak(crop[CORE]), math.log(area_px))
    if thresholds.score_weights and min(thresholds.score_weights[1:]) < 0:
        hull, core, area = (most * (by > 0) for most, by in zip(highest, thresholds.score_weights[1:], strict=True))
        highest = (hull, core, area)
    return score(highest, thresholds) < thresholds.score


def _find_cores(core: np.ndarray, thresholds: Thresholds) -> np.ndarray | None:
    """A mask of the cores in a blob's core map, or None where it cannot hold two.

    Strong cores are cut high, so that rafted ships come apart, and faint ones low. Each must rise well above its
    cut: a speck on a long deck is no ship of its own.
    """
    smooth = cv2.filter2D(core, -1, _SMOOTHING)  # GaussianBlur would wake OpenCV's threads
    cuts = (thresholds.core, FAINT_CORE * thresholds.core)
    summits = [_at_least(smooth, level(min(cut + CORE_RISE, 1))) for cut in cuts]
    if all(_label(mask)[0] <= 2 for mask in summits):  # the count includes the background
        return None
    cores = np.zeros_like(core)
    for cut, mask in zip(cuts, summits, strict=True):
        count, labels = _label(_at_least(smooth, level(cut)))
        is_core = np.zeros(count, np.uint8)
        is_core[labels[mask.view(bool)]] = 1
        is_core[labels[cores.view(bool)]] = 0
        cores |= is_core.take(labels)
    return cores


def _label(mask: np.ndarray) -> tuple[int, np.ndarray]:
    """In 16 bits wherever the labels must fit: in 32, OpenCV wakes its threads, which spin on the network's cores."""
    return cv2.connectedComponents(mask, ltype=cv2.CV_16U if mask.size < 100_000 else cv2.CV_32S)


def _at_least(levels: np.ndarray, lowest: int) -> np.ndarray:
    return cv2.threshold(levels, lowest - 1, 1, cv2.THRESH_BINARY)[1]


def _grow_cores(blob: Blob, thresholds: Thresholds) -> Iterator[Blob]:
    cores = _find_cores(blob.maps[CORE], thresholds) if len(blob.maps) > 1 else None
    if cores is None:
        yield blob
        return
    # By pixel, in row order: its own labelling of cores is in 32 bits, which `_label` avoids.
    _, pixels = cv2.distanceTransformWithLabels(1 - cores, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    nearest = _label(cores)[1][cores.view(bool)].take(pixels - 1)
    rows, cols = np.nonzero(blob.maps[HULL])
    owners = nearest[rows, cols]
    bounds = np.zeros((4, owners.max() + 1), np.intp)
    bounds[:2] = max(nearest.shape)
    for side, extreme, places in zip(
        bounds, (np.minimum, np.minimum, np.maximum, np.maximum), (rows, cols, rows + 1, cols + 1), strict=True
    ):
        extreme.at(side, owners, places)
    for owner, (top, left, bottom, right) in enumerate(bounds.T.tolist()):
        if top < bottom:
            window = Window(blob.window.row + top, blob.window.col + left, bottom - top, right - left)
            yield Blob(window, blob.maps[:, top:bottom, left:right] * (nearest[top:bottom, left:right] == owner))


def _outline(hull: np.ndarray, window: Window) -> np.ndarray:
    """Marching squares: a polygon through the middles of the outer edges of the pixels that are not 0.

    OpenCV's contours run through pixel centres, which would take a pixel off every length and width. On a
    lattice of half pixels, the points with ship on at least half their sides have the wanted contour.
    """
    doubled = cv2.resize(_at_least(hull, 1), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    doubled = cv2.copyMakeBorder(doubled, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    pairs = doubled[1:] + doubled[:-1]
    contours, _ = cv2.findContours(
        (pairs[:, 1:] + pairs[:, :-1]) >> 1,
        cv2.RETR_EXTERNAL,
        cv2.CHAIN_APPROX_SIMPLE,
        offset=(2 * window.col, 2 * window.row),
    )
    contour = contours[0] if len(contours) == 1 else max(contours, key=cv2.contourArea)
    simpler = cv2.approxPolyDP(contour, 2 * SIMPLIFY_PX, closed=True)
    return (simpler if len(simpler) > 3 else contour)[:, 0] * 0.5
