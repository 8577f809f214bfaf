"""Blobs to hulls: a scored outline for each part of each."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Limits, Thresholds
from hullwatch.ships.atlas import Atlas, make_atlas, pack
from hullwatch.ships.blob import CORE, HULL, SCORE, Blob, at_least, probability, quantise
from hullwatch.ships.cores import part_blobs
from hullwatch.ships.keel import Rings, fit_keels

Evidence = Sequence[float]
"""The hull map's mean, the core map's peak, the log of the area in pixels, and the logit of any score map's mean."""


class Hull(NamedTuple):
    outline: np.ndarray  # (n, 2) x, y in the scene
    score: float
    evidence: Evidence


class _Runs(NamedTuple):
    """The atlas's pixels as runs along its rows, each within one part. There are far fewer of these."""

    starts: np.ndarray  # in the atlas's list of pixels
    lengths: np.ndarray
    parts: np.ndarray  # numbered from 0, with none left out


def hulls_of(blobs: Sequence[Blob], thresholds: Thresholds) -> list[Hull]:
    """The hulls in some blobs that reach the thresholds. Those of one blob do not depend on the others."""
    if not blobs:
        return []
    atlas = make_atlas(blobs, quantise(thresholds.hull))
    parts = part_blobs(atlas, thresholds)
    starts = np.flatnonzero((np.diff(atlas.pixels, prepend=-2) > 1) | (np.diff(parts, prepend=-1) != 0))
    runs = _Runs(starts, np.diff(starts, append=len(parts)), np.unique(parts[starts], return_inverse=True)[1])
    areas_px = np.bincount(runs.parts, runs.lengths)
    evidence = _evidence(atlas, runs, areas_px)
    scores = score(evidence, thresholds)
    kept = (areas_px >= thresholds.min_area_px) & (scores >= thresholds.score)
    outlines = _outlines(atlas, runs, kept, thresholds.simplify_px) if kept.any() else []
    return list(map(Hull, outlines, scores[kept].tolist(), evidence[kept].tolist()))


def score(evidence: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """A logistic function of each row of evidence, fitted after training. Until then, the maps speak for themselves."""
    hull_mean, core_peak, _, *score_logit = evidence.T
    if thresholds.score_weights:
        bias, *slopes = thresholds.score_weights
        chance = _sigmoid(bias + (evidence * slopes).sum(axis=1))
    else:
        chance = core_peak * (_sigmoid(*score_logit) if score_logit else hull_mean)
    # With no score map, too few sure hulls lack a core for a fit to learn that they are ships.
    return chance if score_logit else np.maximum(chance, hull_mean * (hull_mean >= thresholds.sure_hull))


def ship_sized(hulls: list[Hull], limits: Limits, gsd_m: float | None, scene_px: int) -> tuple[list[Hull], list[Hull]]:
    """The hulls whose size could be a ship's, and those of the others that are too large."""
    if not hulls:
        return [], []
    keels = fit_keels(Rings.of([hull.outline for hull in hulls]))
    too_large = (keels.width > limits.beam_px(gsd_m)) | (keels.length > limits.length_px(gsd_m))
    too_large |= abs(keels.signed_area) > limits.max_scene_fraction * scene_px
    too_small = keels.length < (0 if gsd_m is None else limits.min_length_m / gsd_m)
    return list(itertools.compress(hulls, ~too_large & ~too_small)), list(itertools.compress(hulls, too_large))


def moved(hulls: Sequence[Hull], change: Callable[[np.ndarray], np.ndarray]) -> list[Hull]:
    """The hulls in other coordinates. `change` is called once, on all their points."""
    if not hulls:
        return []
    outlines, scores, evidence = zip(*hulls, strict=True)
    rings = Rings.of(outlines)
    return list(map(Hull, rings.with_points(change(rings.points)).polygons(), scores, evidence))


def _evidence(atlas: Atlas, runs: _Runs, areas_px: np.ndarray) -> np.ndarray:
    """A model with no core map has its hull map stand in."""

    def mean(map: int) -> np.ndarray:
        sums = np.add.reduceat(atlas.maps[map].take(atlas.pixels), runs.starts, dtype=np.int32)
        return np.bincount(runs.parts, sums) / areas_px

    core = atlas.maps[min(CORE, len(atlas.maps) - 1)].take(atlas.pixels)
    peaks = np.zeros(len(areas_px), np.uint8)
    np.maximum.at(peaks, runs.parts, np.maximum.reduceat(core, runs.starts))
    columns = [probability(mean(HULL)), probability(peaks), np.log(areas_px)]
    if len(atlas.maps) > SCORE:
        level = mean(SCORE)
        columns.append(np.log((level - 0.5) / (255.5 - level)))
    return np.column_stack(columns)


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logit / 2)


def _outlines(atlas: Atlas, runs: _Runs, kept: np.ndarray, simplify_px: float) -> list[np.ndarray]:
    """The polygon of each kept part, in the scene. The parts are first packed apart, as they may touch."""
    starts, lengths, parts = (column[kept[runs.parts]] for column in runs)
    parts = (kept.cumsum() - 1)[parts]
    rows, cols = np.divmod(atlas.pixels[starts], atlas.maps.shape[2])
    firsts, ends = np.full((2, kept.sum()), max(atlas.maps.shape)), np.zeros((2, kept.sum()), np.intp)
    for axis, (first, end) in enumerate(((rows, rows + 1), (cols, cols + lengths))):
        np.minimum.at(firsts[axis], parts, first)
        np.maximum.at(ends[axis], parts, end)
    corners, size = pack((ends - firsts).T)
    moves = corners - firsts.T
    places = (rows + moves[parts, 0]) * size[1] + cols + moves[parts, 1]
    mask = np.zeros(size, np.uint8)
    mask.ravel()[np.repeat(places - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())] = 1
    contours = _marching_squares(mask)
    # A contour starts at the top of its part's first run.
    tops = np.array([(contour.item(1), contour.item(0)) for contour in contours]) // 2 @ (size[1], 1)
    order = places.argsort()
    largest: dict[int, np.ndarray] = {}
    for part, contour in zip(parts[order[places.searchsorted(tops, sorter=order)]].tolist(), contours, strict=True):
        largest[part] = max(largest[part], contour, key=cv2.contourArea) if part in largest else contour
    rings = Rings.of([_simplified(largest[part], 2 * simplify_px) for part in range(len(corners))])
    blobs = np.empty(len(corners), np.intp)
    blobs[parts] = atlas.blobs[starts]
    return rings.with_points(rings.points[:, 0] / 2 + (atlas.shifts[blobs] - moves)[rings.owner, ::-1]).polygons()


def _marching_squares(mask: np.ndarray) -> Sequence[np.ndarray]:
    """Contours through the middles of the outer edges of the pixels that are 1, in half pixels.

    OpenCV's contours run through pixel centres, which would take a pixel off every length and width. On a
    lattice of half pixels, the points with ship on at least half their sides have the wanted contour.
    """
    doubled = (mask * np.uint16(0x0101)).view(np.uint8).repeat(2, axis=0)  # a word holds each byte twice
    pairs = doubled[1:] + doubled[:-1]
    lattice = at_least(pairs[:, 1:] + pairs[:, :-1], 2)
    return cv2.findContours(lattice, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(1, 1))[0]


def _simplified(contour: np.ndarray, tolerance: float) -> np.ndarray:
    simpler = cv2.approxPolyDP(contour, tolerance, closed=True)
    return simpler if len(simpler) > 3 else contour
