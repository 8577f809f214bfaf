"""Screening: a small network looks at the whole tile, and the model only at the patches that it passes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Tiling
from hullwatch.geometry import Window
from hullwatch.ships.split import HULL
from hullwatch.tiles import Tile

CELL_PX = 16  # the screen gives one level for each cell
PATCH_KEPT_PX = 128
WHOLE_FROM_SHARE = 0.8  # of a tile; patches cost a little more than their pixels
LAG, TRIAL, PROBE_EVERY = 16, 4, 7  # in tiles. The lag is the longest that the pipeline's queue gets


class Part(NamedTuple):
    window: Window  # in the scene
    maps: np.ndarray  # 0 where the model did not look


class Payoff:
    """Rests the screen in a part of a scene where it has lately spared too little, as in a harbour.

    It goes by tiles far enough back to be finished whatever the threads' timing, so a rerun gives the same result.
    """

    def __init__(self) -> None:
        self._screened: list[int] = []  # the numbers of the tiles that were
        self._spared: list[bool] = []
        self._asked = 0

    def worth_screening(self) -> bool:
        """For the next tile."""
        number, self._asked = self._asked, self._asked + 1
        before = min(number - LAG, len(self._spared))
        finished = [tile for tile in self._screened[-(LAG + TRIAL) :] if tile < before][-TRIAL:]
        resting = len(finished) == TRIAL and 2 * sum(self._spared[tile] for tile in finished) <= TRIAL
        if resting and number % PROBE_EVERY:
            return False
        self._screened.append(number)
        return True

    def record(self, spared: bool) -> None:
        """For each tile in turn, once it is done."""
        self._spared.append(spared)


def examine_passed(
    run: Callable[[np.ndarray], np.ndarray],
    rgb: np.ndarray,
    passed: np.ndarray,
    tile: Tile,
    tiling: Tiling,
    hull_level: int,
) -> Part | None:
    """The maps of what is worth examining in a tile, if anything is. `run` gives the model's maps for an image.

    `rgb` and the uint8 mask of `passed` cells cover `tile.seen`. Where a hull runs on past a patch, more patches
    follow it: the screen can miss a bare deck.
    """
    if not passed.any():
        return None
    side, (height, width) = patch_side(tiling), rgb.shape[:2]
    fits = side <= min(height, width) and not (height % CELL_PX or width % CELL_PX)
    affordable = int(WHOLE_FROM_SHARE * height * width / side**2) * fits
    done: list[tuple[Window, np.ndarray]] = []
    unseen = np.ones_like(passed)
    while (wanted := _wanted(passed, tile) & unseen).any():
        planned = plan_patches(wanted, tiling) if affordable else ()
        patches = list(itertools.islice(planned, affordable - len(done) + 1))
        if not patches or len(done) + len(patches) > affordable:
            return Part(tile.kept, tile.without_halo(run(rgb)))
        for patch in patches:
            maps = patch.without_halo(run(rgb[patch.seen.slices]))
            done.append((patch.kept, maps))
            unseen[_cells(patch.kept).slices] = 0
            rows, cols = np.nonzero(maps[HULL] >= hull_level)
            passed[(rows + patch.kept.row) // CELL_PX, (cols + patch.kept.col) // CELL_PX] = 1
    return _joined(done, tile)


def patch_side(tiling: Tiling) -> int:
    """All are alike, because a CPU backend takes longer to prepare for a new size than to run it."""
    return tiling.side_for(PATCH_KEPT_PX + 2 * CELL_PX * math.ceil(tiling.halo / CELL_PX))


def plan_patches(wanted: np.ndarray, tiling: Tiling) -> Iterator[Tile]:
    """Patches that keep all the wanted cells of a tile, in its own pixels. They lie inside it, and on its stride."""
    wanted, side, step = wanted.copy(), patch_side(tiling), max(tiling.multiple, CELL_PX)
    halo = CELL_PX * math.ceil(tiling.halo / CELL_PX)
    reach = (side - 2 * halo - step) // CELL_PX  # from a patch's first cell to its last, wherever the stride falls

    def span(cells: np.ndarray, length: int) -> tuple[int, int, int]:
        middle = CELL_PX * int(cells.min() + cells.max() + 1) // 2
        start = min(max(round((middle - side / 2) / step) * step, 0), length - side)
        first, end = start and start + halo, length if start + side == length else start + side - halo
        return start, first, end - first

    while wanted.any():
        rows, cols = np.nonzero(wanted)
        near = (rows <= rows[0] + reach) & (abs(cols - cols[0]) <= reach)
        near &= cols <= cols[near].min() + reach
        (top, row, height), (left, col, width) = (
            span(cells[near], CELL_PX * count) for cells, count in zip((rows, cols), wanted.shape, strict=True)
        )
        patch = Tile(Window(top, left, side, side), Window(row, col, height, width))
        wanted[_cells(patch.kept).slices] = 0
        yield patch


def _wanted(passed: np.ndarray, tile: Tile) -> np.ndarray:
    """The passed cells and their neighbours, in the kept part of the tile.

    A cell in the halo may be on a hull that ends in this tile, so it stands for the nearest part of the seam.
    """
    rows, cols = tile.kept.within(tile.seen)
    kept = _cells(Window(rows.start, cols.start, tile.kept.height, tile.kept.width))
    inside, wanted = np.zeros((2, *passed.shape), np.uint8)
    rows_passed, cols_passed = np.nonzero(passed)
    inside[rows_passed.clip(kept.row, kept.bottom - 1), cols_passed.clip(kept.col, kept.right - 1)] = 1
    wanted[kept.slices] = cv2.dilate(inside[kept.slices], np.ones((3, 3), np.uint8))
    return wanted


def _cells(window: Window) -> Window:
    """Those that it touches."""
    row, col = window.row // CELL_PX, window.col // CELL_PX
    return Window(row, col, -(-window.bottom // CELL_PX) - row, -(-window.right // CELL_PX) - col)


def _joined(done: list[tuple[Window, np.ndarray]], tile: Tile) -> Part:
    around = functools.reduce(Window.union, (kept for kept, _ in done))
    joined = np.zeros((len(done[0][1]), around.height, around.width), np.uint8)
    for kept, maps in reversed(done):  # of two that overlap, the earlier was centred on what they share
        joined[(slice(None), *kept.within(around))] = maps
    in_scene = around._replace(row=around.row + tile.seen.row, col=around.col + tile.seen.col)
    part = Tile(in_scene, in_scene.intersection(tile.kept))
    return Part(part.kept, part.without_halo(joined))
