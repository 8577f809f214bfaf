"""Screening: a small network looks at the whole tile, and the model only at the patches that it passes."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from hullwatch.bundle import Tiling
from hullwatch.geometry import Window
from hullwatch.ships.split import HULL

CELL_PX = 16  # the screen gives one level for each cell
MARGIN_PX = 16  # around a cell that passes, the model's maps are used too
SIDE_STEP_PX = 64  # a backend prepares anew for each size of patch, so they come in few sizes
WHOLE_FROM_SHARE = 0.7  # of a tile; patches that would cost more than this are not worth cutting


def plan_patches(passed: np.ndarray, seen: Window, kept: Window, tiling: Tiling) -> list[tuple[Window, Window]]:
    """What the model must see of a tile, and keep of each: the passed cells, their margin and the model's halo.

    `passed` is a uint8 mask of the cells of `seen`. Patches start on the tile's own stride, as tiles do on the scene's.
    """
    whole = [(seen, kept)]
    contours, _ = cv2.findContours(passed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    wanted = [part for contour in contours if (part := _with_margin(contour, seen, kept)).area]
    if not wanted or tiling.fixed:
        return whole if wanted else []
    patches: list[tuple[Window, Window]] = []
    while wanted:
        part = wanted.pop()
        around = _with_halo(part, seen, tiling)
        for place, (other_around, other) in enumerate(patches):
            both = part.union(other)
            if part.intersection(other).area or _with_halo(both, seen, tiling).area <= around.area + other_around.area:
                wanted.append(both)
                del patches[place]
                break
        else:
            patches.append((around, part))
            if sum(around.area for around, _ in patches) > WHOLE_FROM_SHARE * seen.area:
                return whole
    return patches


def run_patches(
    run: Callable[[Window], np.ndarray], passed: np.ndarray, seen: Window, kept: Window, tiling: Tiling, hull_level: int
) -> list[tuple[Window, np.ndarray]]:
    """The maps of each part of the tile that is examined. `run` gives the model's maps for a window.

    Where a hull runs on past a patch, the patch grows until it holds the hull: the screen can miss a bare deck.
    """
    done: dict[tuple[Window, Window], np.ndarray] = {}
    while True:
        patches = plan_patches(passed, seen, kept, tiling)
        fresh = [patch for patch in patches if patch not in done]
        if not fresh:
            return [(part, done[around, part]) for around, part in patches]
        for around, part in fresh:
            maps = run(around)
            done[around, part] = maps[(slice(None), *part.within(around))]
            if _runs_on(done[around, part][HULL], part, kept, hull_level):
                rows, cols = np.nonzero(maps[HULL] >= hull_level)
                passed[(rows + around.row - seen.row) // CELL_PX, (cols + around.col - seen.col) // CELL_PX] = 1


def _runs_on(hull: np.ndarray, part: Window, kept: Window, hull_level: int) -> bool:
    inner = (part.row > kept.row, part.bottom < kept.bottom, part.col > kept.col, part.right < kept.right)
    edges = (hull[0], hull[-1], hull[:, 0], hull[:, -1])
    return any(edge.max() >= hull_level for edge, is_inner in zip(edges, inner, strict=True) if is_inner)


def _with_margin(contour: np.ndarray, seen: Window, kept: Window) -> Window:
    col, row, width, height = (CELL_PX * cells for cells in cv2.boundingRect(contour))
    cells = Window(seen.row + row, seen.col + col, height, width)
    # In the halo, a thing that is long or cut off may be a hull that ends in this tile, so the seam beside it is seen.
    if cells.grown(max(height, width)).intersection(kept).area or cells.grown(1).union(seen) != seen:
        top, bottom = (min(max(edge, kept.row), kept.bottom) for edge in (cells.row, cells.bottom))
        left, right = (min(max(edge, kept.col), kept.right) for edge in (cells.col, cells.right))
        cells = Window(top, left, bottom - top, right - left)
    return cells.grown(MARGIN_PX).intersection(kept)


def _with_halo(part: Window, seen: Window, tiling: Tiling) -> Window:
    def span(start: int, end: int, length: int) -> tuple[int, int]:
        start = max(start - tiling.halo, 0) // tiling.multiple * tiling.multiple
        needed = min(end + tiling.halo, length) - start
        size = min(tiling.round_up(-(-needed // SIDE_STEP_PX) * SIDE_STEP_PX), length)
        return min(start, length - size), size

    rows, cols = part.within(seen)
    (row, height), (col, width) = span(rows.start, rows.stop, seen.height), span(cols.start, cols.stop, seen.width)
    return Window(seen.row + row, seen.col + col, height, width)
