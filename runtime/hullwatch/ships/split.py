"""Maps to hulls: the blobs in them, and a scored outline for each part of each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Thresholds
from hullwatch.geometry import Window
from hullwatch.ships.blob import CORE, HULL, Blob, at_least, level, probability
from hullwatch.ships.cores import grow_cores

SURE_HULL = 0.9
SIMPLIFY_PX = 0.45  # with more, a straight side would lean to its bevelled corner
Evidence = tuple[float, float, float]  # the hull's mean, the core's peak, and the log of the area in pixels


class Hull(NamedTuple):
    outline: np.ndarray  # (n, 2) x, y in the scene
    score: float
    evidence: Evidence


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
    """The hulls in a blob that reach the thresholds."""
    for part in grow_cores(blob, thresholds.core):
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


def _outline(hull: np.ndarray, window: Window) -> np.ndarray:
    """Marching squares: a polygon through the middles of the outer edges of the pixels that are not 0.

    OpenCV's contours run through pixel centres, which would take a pixel off every length and width. On a
    lattice of half pixels, the points with ship on at least half their sides have the wanted contour.
    """
    doubled = cv2.resize(at_least(hull, 1), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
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
