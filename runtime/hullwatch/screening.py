"""Screening: a small network looks at the whole tile, and the model only at the patches that it passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Tiling
from hullwatch.geometry import Window
from hullwatch.pages import PAGE_PX, Placed, pack
from hullwatch.ships.split import HULL
from hullwatch.tiles import Tile

CELL_PX = 16  # the screen gives one level for each cell
WHOLE_FROM_SHARE = 0.8  # of a tile; pages cost a little more than their pixels
MARGIN_PX = 16  # around a cell that passes, the model's maps are used too
LAG, TRIAL, PROBE_EVERY = 16, 4, 7  # in tiles. The lag is the longest that the pipeline's queue gets
EXTRA_HALO_PX = 48  # with less, ships near the threshold come and go


class Part(NamedTuple):
    window: Window  # in the scene
    maps: np.ndarray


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
) -> list[Part]:
    """The maps of each part of a tile that is worth examining. `run` gives the model's maps for an image.

    `rgb` and the uint8 mask of `passed` cells cover `tile.seen`. Where a hull runs on past a patch, the patch grows
    until it holds the hull: the screen can miss a bare deck.
    """
    done: dict[Tile, np.ndarray] = {}
    while True:
        patches = plan_patches(passed, tile, tiling)
        pages = pack([patch for patch in patches if patch not in done], tile)
        if not pages:
            return [Part(patch.kept, done[patch]) for patch in patches]
        if patches == [tile] or len(pages) * PAGE_PX**2 >= WHOLE_FROM_SHARE * tile.seen.area:
            return [Part(tile.kept, tile.without_halo(run(rgb)))]
        fresh: dict[Tile, np.ndarray] = {}
        for page in pages:
            maps = run(_laid_out(page, rgb, tile.seen))
            fresh |= {patch: maps[(slice(None), *place.slices)] for patch, place in page}
        for patch, maps in fresh.items():
            done[patch] = patch.without_halo(maps)
            if _runs_on(done[patch][HULL] >= hull_level, patch.kept, tile.kept):
                _pass_hulls(passed, maps[HULL] >= hull_level, patch.seen, tile.seen)


def plan_patches(passed: np.ndarray, tile: Tile, tiling: Tiling) -> list[Tile]:
    """The passed cells with their margin, each seen with a halo and no larger than a page; or else the whole tile.

    Patches start on the tile's own stride, as tiles do on the scene's.
    """
    contours, _ = cv2.findContours(passed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    wanted = [_with_margin(contour, tile) for contour in contours]
    if wanted and (tiling.fixed or tile.seen.area <= PAGE_PX**2 or 4 * (tiling.halo + EXTRA_HALO_PX) > PAGE_PX):
        return [tile]
    merged: list[Tile] = []
    while wanted:
        patch = _with_halo(wanted.pop(), tile, tiling)
        for place, other in enumerate(merged):
            if not patch.seen.intersection(other.seen).area:
                continue
            both = patch.seen.union(other.seen)
            if patch.kept.intersection(other.kept).area or both.area <= patch.seen.area + other.seen.area:
                wanted.append(patch.kept.union(merged.pop(place).kept))
                break
        else:
            merged.append(patch)
            if sum(patch.seen.area for patch in merged) >= tile.seen.area:
                return [tile]
    return [_with_halo(part, tile, tiling) for patch in merged for part in _page_sized(patch, tiling)]


def _with_margin(contour: np.ndarray, tile: Tile) -> Window:
    """Cells in the halo may be on a hull that ends in this tile, so they stand for the nearest part of its seam."""
    seen, kept = tile
    col, row, width, height = (CELL_PX * cells for cells in cv2.boundingRect(contour))
    top, bottom = (min(max(seen.row + edge, kept.row), kept.bottom) for edge in (row, row + height))
    left, right = (min(max(seen.col + edge, kept.col), kept.right) for edge in (col, col + width))
    return Window(top, left, bottom - top, right - left).grown(MARGIN_PX).intersection(kept)


def _with_halo(part: Window, tile: Tile, tiling: Tiling) -> Tile:
    """More than a tile's, as here every ship is near the edge."""
    step = tiling.multiple
    around = part.grown(tiling.halo + EXTRA_HALO_PX).intersection(tile.seen)
    rows, cols = around.within(tile.seen)
    top, left = rows.start // step * step, cols.start // step * step
    size = tiling.round_up(rows.stop) - top, tiling.round_up(cols.stop) - left
    return Tile(Window(tile.seen.row + top, tile.seen.col + left, *size), part)


def _page_sized(patch: Tile, tiling: Tiling) -> Iterator[Window]:
    def cuts(seen_start: int, seen_end: int, start: int, end: int) -> Iterator[tuple[int, int]]:
        halo = tiling.round_up(tiling.halo + EXTRA_HALO_PX)
        while seen_end - seen_start > PAGE_PX:
            cut = seen_start + PAGE_PX - halo
            yield start, cut
            start, seen_start = cut, cut - halo
        yield start, end

    seen, kept = patch
    for top, bottom in cuts(seen.row, seen.bottom, kept.row, kept.bottom):
        for left, right in cuts(seen.col, seen.right, kept.col, kept.right):
            yield Window(top, left, bottom - top, right - left)


def _laid_out(page: list[Placed], rgb: np.ndarray, seen: Window) -> np.ndarray:
    image = np.zeros((PAGE_PX, PAGE_PX, 3), np.uint8)
    for patch, place in page:
        image[place.slices] = rgb[patch.seen.within(seen)]
    return image


def _runs_on(hull: np.ndarray, part: Window, kept: Window) -> bool:
    inner = (part.row > kept.row, part.bottom < kept.bottom, part.col > kept.col, part.right < kept.right)
    edges = (hull[0], hull[-1], hull[:, 0], hull[:, -1])
    return any(edge.any() for edge, is_inner in zip(edges, inner, strict=True) if is_inner)


def _pass_hulls(passed: np.ndarray, hull: np.ndarray, window: Window, seen: Window) -> None:
    rows, cols = np.nonzero(hull)
    passed[(rows + window.row - seen.row) // CELL_PX, (cols + window.col - seen.col) // CELL_PX] = 1
