"""Telling missing data from pixels that only look like it, and bridging the gaps that would cut a ship in two."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from hullwatch.geometry import Window

WIDEST_WHITE_HULL_PX = 64
WIDEST_GAP_PX = 8
COLUMN_PX = 256  # columns are judged in pieces this long, since a whole one can cost as much to read as the scene

Equal = Callable[[Window], np.ndarray]  # where a window of the scene holds the nodata value


def equal_in_all_bands(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    if values.dtype in (np.uint8, np.uint16, np.int16) and values.size > 16:  # OpenCV reads a tiny array as a scalar
        bounds = tuple(levels.tolist())
        return cv2.inRange(np.ascontiguousarray(values), bounds, bounds) != 0  # type: ignore[call-overload]
    return np.logical_and.reduce([values[..., band] == level for band, level in enumerate(levels)])


def broad_nodata(window: Window, scene: Window, empty: np.ndarray, equal: Equal) -> np.ndarray | None:
    """Of a window's `empty` pixels, those in an area wider than a hull or along the scene's edge, if there are any.

    The rest may be a saturated hull.
    """
    side, ends = WIDEST_WHITE_HULL_PX + 1, [0, -1]
    if empty.all() and min(empty.shape) >= side:
        return empty
    # Any broad area must cross a corner of the window, an edge or one of a few rows.
    lines, run = (empty[::side], empty[-1:], empty[:, ends].T), np.ones((1, side), np.uint8)
    if not (empty[ends][:, ends].any() or any(cv2.erode(line.astype(np.uint8), run).any() for line in lines)):
        return None
    around = window.grown(WIDEST_WHITE_HULL_PX)
    inside = around.intersection(scene)
    padded = np.ones((around.height, around.width), np.uint8)
    padded[inside.within(around)] = equal(inside)
    return cv2.morphologyEx(padded, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))[window.within(around)] != 0


class DroppedLines:
    """Finds lost lines that nothing marks: a few rows or columns of the fill value, between lines of picture."""

    def __init__(self, scene: Window, fill: np.ndarray, equal: Equal) -> None:
        self._scene, self._fill, self._equal = scene, fill, equal
        self._rows = _DroppedRows(scene, fill, equal)
        self._columns: dict[int, _DroppedRows] = {}

    def kept(self, window: Window, values: np.ndarray) -> np.ndarray | None:
        """False on the dropped lines among a window's values; None if it has none."""
        lines: list[tuple[slice | list[int], slice | list[int]]] = []
        if rows := self._rows.among(window.row, values):
            lines.append((rows, slice(None)))
        for top in range(window.row // COLUMN_PX * COLUMN_PX, window.bottom, COLUMN_PX):
            piece = slice(max(top - window.row, 0), top + COLUMN_PX - window.row)
            if cols := self._columns_from(top).among(window.col, values[piece].swapaxes(0, 1)):
                lines.append((piece, cols))
        if not lines:
            return None
        kept = np.ones(values.shape[:2], bool)
        for line in lines:
            kept[line] = False
        return kept

    def _columns_from(self, top: int) -> _DroppedRows:
        """The columns of one piece, as the rows of its transpose. The last piece overlaps, to be as long."""
        if top not in self._columns:
            length = min(COLUMN_PX, self._scene.height)
            start = min(top, self._scene.height - length)

            def equal(turned: Window) -> np.ndarray:
                return self._equal(Window(start + turned.col, turned.row, turned.width, turned.height)).T

            self._columns[top] = _DroppedRows(Window(0, 0, self._scene.width, length), self._fill, equal)
        return self._columns[top]


class _DroppedRows:
    def __init__(self, scene: Window, fill: np.ndarray, equal: Equal) -> None:
        self._scene, self._fill, self._equal = scene, fill, equal
        self._known: dict[int, bool] = {}

    def among(self, first_row: int, values: np.ndarray) -> list[int]:
        """The dropped rows of a window's values, counted from its top."""
        maybe = np.asarray((values[:, :: max(values.shape[1] // 8, 1), 0] == self._fill[0]).all(axis=1))
        if not maybe.any():
            return []
        maybe[maybe] = equal_in_all_bands(values[maybe], self._fill).all(axis=1)
        edges = np.flatnonzero(np.diff(maybe, prepend=False, append=False)).reshape(-1, 2).tolist()
        rows = (row for top, bottom in edges if bottom - top <= WIDEST_GAP_PX for row in range(top, bottom))
        return [row for row in rows if self._is_dropped(first_row + row)]

    def _is_dropped(self, row: int) -> bool:
        if row not in self._known:
            around = Window(row, 0, 1, self._scene.width).grown(WIDEST_GAP_PX).intersection(self._scene)
            filled = self._equal(around).mean(axis=1)
            others = np.flatnonzero(filled < 1)
            above, below = others[others < row - around.row][-1:], others[others > row - around.row][:1]
            between = filled[row - around.row] == 1 and len(above) and len(below)
            self._known[row] = bool(
                between and below[0] - above[0] <= WIDEST_GAP_PX + 1 and max(filled[above[0]], filled[below[0]]) < 0.5
            )
        return self._known[row]


def bridge_gaps(rgb: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Interpolate `rgb`, in place, across each gap of up to `WIDEST_GAP_PX`. Returns where that was done."""
    bridged = np.zeros_like(valid)
    reach = np.arange(1, WIDEST_GAP_PX + 1)[:, None]
    # First down the columns and then along the rows, each time from pixels that hold data.
    for image, known, done in ((rgb, valid, bridged), (rgb.swapaxes(0, 1), valid.T, bridged.T)):
        padded = cv2.copyMakeBorder(known.view(np.uint8), WIDEST_GAP_PX, WIDEST_GAP_PX, 0, 0, cv2.BORDER_CONSTANT)
        closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, np.ones((WIDEST_GAP_PX + 1, 1), np.uint8))
        rows, cols = np.nonzero((closed > padded)[WIDEST_GAP_PX:-WIDEST_GAP_PX] & ~done)
        up, down = (padded[rows + WIDEST_GAP_PX + sign * reach, cols].argmax(axis=0) + 1 for sign in (-1, 1))
        weight = (up / (up + down))[:, None]
        image[rows, cols] = ((1 - weight) * image[rows - up, cols] + weight * image[rows + down, cols]).round()
        done[rows, cols] = True
    return bridged


def is_alpha(samples: Sequence[np.ndarray]) -> bool:
    """Whether the last band of (height, width, bands) samples is transparency, and not an image such as infrared.

    Infrared that was stretched is 0 over water, and taking it for alpha would hide every ship.
    """
    last = np.concatenate([sample[..., -1].ravel() for sample in samples])
    hidden = np.concatenate([sample[sample[..., -1] == 0][:, :-1] for sample in samples]).astype(np.float32)
    shown = last[last > 0]
    opaque = float(np.mean(shown == shown.max())) if shown.size else 1.0
    if not hidden.size or np.mean(np.abs(hidden - np.median(hidden)) <= 2) >= 0.9:
        return opaque >= 0.5  # what it hides is one flat grey, so nothing is lost
    if not shown.size or opaque < 1:
        return False
    # It would hide a picture, so it must be a clean cut-out, without the islands that ships would make.
    for sample in samples:
        stats = cv2.connectedComponentsWithStats((sample[..., -1] > 0).view(np.uint8))[2][1:]
        start, end = stats[:, :2], stats[:, :2] + stats[:, 2:4]
        if ((start > 0) & (end < sample.shape[1::-1])).all(axis=1).any():
            return False
    return True
