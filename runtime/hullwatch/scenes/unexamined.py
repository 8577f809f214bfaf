"""Where a scene was not examined, as a coarse grid that is small enough for its record, however large the scene."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from hullwatch.geometry import Window

EXAMINED, NODATA, MASKED, CLOUD, OVERSIZE = range(5)
LETTERS = ".nmco"
MOST_CELLS = 512  # along the longer side
SMALLEST_CELL_PX = 2
MOST_CHARACTERS = 8000
COVERED_FROM = 0.5  # of a cell


class Gaps:
    """Takes samples of what is left out of a scene, tile by tile, in the pixels that the model sees."""

    def __init__(self, seen: Window) -> None:
        self._step = -(-max(seen.height, seen.width) // (2 * MOST_CELLS))
        self._shape = -(-seen.height // self._step), -(-seen.width // self._step)
        self._samples: np.ndarray | None = None  # most scenes have no gap

    def add(self, kind: int, window: Window, where: np.ndarray | None = None) -> None:
        """Mark a window, or those of its pixels for which `where` is true."""
        if self._samples is None:
            self._samples = np.zeros(self._shape, np.uint8)
        step = self._step
        row, col, bottom, right = (-(-edge // step) for edge in (window.row, window.col, window.bottom, window.right))
        sampled = ... if where is None else where[-window.row % step :: step, -window.col % step :: step]
        self._samples[row:bottom, col:right][sampled] = kind

    def at(self, xy: np.ndarray) -> np.ndarray:
        """The kind of the sample nearest to each of (n, 2) points."""
        if self._samples is None:
            return np.full(len(xy), EXAMINED, np.uint8)
        cols, rows = ((xy - 0.5) / self._step).round().clip(0, np.subtract(self._shape[::-1], 1)).astype(int).T
        return self._samples[rows, cols]

    def describe(
        self, scene: Window, to_model: np.ndarray, cloud: np.ndarray | None, oversize: Sequence[np.ndarray]
    ) -> dict[str, Any] | None:
        """The record's `unexamined`, or None where nothing was left out.

        The 2x3 `to_model` takes the scene's own pixels to the samples' frame. `cloud` is a mask of any size that spans
        the scene, and `oversize` are polygons in its pixels.
        """
        if self._samples is None and not oversize and (cloud is None or not cloud.any()):
            return None
        extent = np.array([scene.width, scene.height])
        cell_px = max(extent.max() / MOST_CELLS, SMALLEST_CELL_PX)
        fine = 2 * np.ceil(extent / cell_px).astype(int)
        kinds = np.zeros(fine[::-1], np.uint8)
        if self._samples is not None:
            linear = to_model[:, :2] * extent / fine
            matrix = np.column_stack([linear, linear @ (0.5, 0.5) + to_model[:, 2] - 0.5]) / self._step
            flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
            kinds = cv2.warpAffine(self._samples, matrix, fine.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        if cloud is not None:
            clouded = cv2.resize(cloud.astype(np.uint8), fine.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
            kinds[(clouded > 0) & (kinds == EXAMINED)] = CLOUD
        while True:
            size = np.ceil(extent / cell_px).astype(int)
            cells = _pooled(kinds, size.tolist())
            for polygon in oversize:  # one by one, or OpenCV would leave out where two overlap
                cv2.fillPoly(cells, [np.floor(polygon * size / extent).astype(np.int32)], (OVERSIZE,))
            if len(runs := _encode(cells)) <= MOST_CHARACTERS:
                return {"columns": int(size[0]), "rows": int(size[1]), "cells": runs} if cells.any() else None
            cell_px *= 1.5


def decode(unexamined: Mapping[str, Any]) -> np.ndarray:
    """A record's `unexamined` as (rows, columns) of kinds. Raises ValueError if it is damaged."""
    rows, columns, runs = unexamined["rows"], unexamined["columns"], re.findall(r"(\d+)(\D)", unexamined["cells"])
    counts = [int(count) for count, _ in runs]
    if not (0 < min(rows, columns) <= max(rows, columns) <= 2 * MOST_CELLS and sum(counts) == rows * columns):
        raise ValueError("its `unexamined` cells do not fill their grid")
    return np.repeat(np.array([LETTERS.index(letter) for _, letter in runs], np.uint8), counts).reshape(rows, columns)


def _pooled(kinds: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Each cell that is half left out takes the kind that it has most of."""
    layers = np.dstack([kinds == kind for kind in (NODATA, MASKED, CLOUD)]).astype(np.float32)
    fractions = cv2.resize(layers, size, interpolation=cv2.INTER_AREA)
    return ((fractions.argmax(axis=2) + NODATA) * (fractions.sum(axis=2) >= COVERED_FROM)).astype(np.uint8)


def _encode(cells: np.ndarray) -> str:
    flat = cells.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=-1))
    counts = np.diff(starts, append=len(flat))
    return "".join(
        f"{count}{LETTERS[kind]}" for count, kind in zip(counts.tolist(), flat[starts].tolist(), strict=True)
    )
