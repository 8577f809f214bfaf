"""Screening: a small network looks at the whole tile, and the model only at the patches that it passes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Thresholds, Tiling
from hullwatch.geometry import Window
from hullwatch.patches import CELL_PX, PATCH_PX, cells_of, plan_patches, takes_patches
from hullwatch.ships.blob import HULL, level
from hullwatch.tiles import Tile

WHOLE_FROM_SHARE = 0.8  # of a tile; patches cost a little more than their pixels
LAG, TRIAL, PROBE_EVERY = 10, 4, 7  # in tiles. The lag is the most that the pipeline queues on a CPU
CROWD = 8  # ships in a tile
Run = Callable[[np.ndarray], np.ndarray]  # the model's maps for an image


class Part(NamedTuple):
    window: Window  # in the scene
    maps: np.ndarray  # 0 where the model did not look


class Payoff:
    """Rests the screen among crowds of ships, and where it has lately spared too little, as over a town.

    It goes by tiles far enough back to be finished whatever the threads' timing, so a rerun gives the same result.
    """

    def __init__(self) -> None:
        self._screened: list[int] = []  # the numbers of the tiles that were
        self._spared: list[bool] = []
        self._crowded: list[bool] = []
        self._asked = 0

    def worth_screening(self) -> bool:
        """For the next tile."""
        number, self._asked = self._asked, self._asked + 1
        before = max(min(number - LAG, len(self._spared)), 0)
        if before and all(self._crowded[max(before - TRIAL, 0) : before]):
            return False
        finished = [tile for tile in self._screened[-(LAG + TRIAL) :] if tile < before][-TRIAL:]
        resting = len(finished) == TRIAL and 2 * sum(self._spared[tile] for tile in finished) <= TRIAL
        if resting and number % PROBE_EVERY:
            return False
        self._screened.append(number)
        return True

    def record(self, spared: bool, ships: int) -> None:
        """For each tile in turn, once it is done."""
        self._spared.append(spared)
        self._crowded.append(ships >= CROWD and not spared)


def examine_passed(
    run: Run, rgb: np.ndarray, cells: np.ndarray, tile: Tile, tiling: Tiling, thresholds: Thresholds
) -> Part | None:
    """The maps of what is worth examining in a tile, if anything is.

    `rgb` and the screen's `cells` cover `tile.seen`.
    """
    passed = (cells >= level(thresholds.screen)).view(np.uint8)
    if not passed.any():
        return None
    part = _in_patches(run, rgb, passed, tile, level(thresholds.hull)) if takes_patches(tile.seen, tiling) else None
    return part or Part(tile.kept, tile.without_halo(run(rgb)))


def _in_patches(run: Run, rgb: np.ndarray, passed: np.ndarray, tile: Tile, hull_level: int) -> Part | None:
    """None where the whole tile is less work. Patches follow a hull that runs on: the screen can miss a bare deck."""
    most = int(WHOLE_FROM_SHARE * tile.seen.area / PATCH_PX**2)
    done: list[tuple[Window, np.ndarray]] = []
    unseen = np.ones_like(passed)
    while (wanted := _wanted(passed, tile) & unseen).any():
        patches = list(itertools.islice(plan_patches(wanted), most + 1))
        if len(done) + len(patches) > most:
            return None
        for patch in patches:
            maps = patch.without_halo(run(rgb[patch.seen.slices]))
            done.append((patch.kept, maps))
            unseen[cells_of(patch.kept).slices] = 0
            rows, cols = np.nonzero(maps[HULL] >= hull_level)
            passed[(rows + patch.kept.row) // CELL_PX, (cols + patch.kept.col) // CELL_PX] = 1
    return _joined(done, tile)


def _wanted(passed: np.ndarray, tile: Tile) -> np.ndarray:
    """The passed cells and their neighbours, in the kept part of the tile.

    A cell in the halo may be on a hull that ends in this tile, so it stands for the nearest part of the seam.
    """
    rows, cols = tile.kept.within(tile.seen)
    kept = cells_of(Window(rows.start, cols.start, tile.kept.height, tile.kept.width))
    inside, wanted = np.zeros((2, *passed.shape), np.uint8)
    rows_passed, cols_passed = np.nonzero(passed)
    inside[rows_passed.clip(kept.row, kept.bottom - 1), cols_passed.clip(kept.col, kept.right - 1)] = 1
    wanted[kept.slices] = cv2.dilate(inside[kept.slices], np.ones((3, 3), np.uint8))
    return wanted


def _joined(done: list[tuple[Window, np.ndarray]], tile: Tile) -> Part:
    around = functools.reduce(Window.union, (kept for kept, _ in done))
    joined = np.zeros((len(done[0][1]), around.height, around.width), np.uint8)
    for kept, maps in reversed(done):  # of two that overlap, the earlier was centred on what they share
        joined[(slice(None), *kept.within(around))] = maps
    in_scene = around._replace(row=around.row + tile.seen.row, col=around.col + tile.seen.col)
    part = Tile(in_scene, in_scene.intersection(tile.kept))
    return Part(part.kept, part.without_halo(joined))
