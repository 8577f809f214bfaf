"""Giving the network only those blocks of a tile that the screen passes, without cutting any hull.

Inside a tile, `map_blocks` follows a hull from block to block. Across seams, `Follower` follows it from tile to tile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.bundle import Bundle, Thresholds, Tiling
from hullwatch.geometry import Window
from hullwatch.inference.grid import Grid, Tile
from hullwatch.ships.blob import HULL, at_least, quantise
from hullwatch.ships.stitch import Stitcher, TileHulls

BLOCK_PX = 320  # with its halo. The self-check and the closer look use this size, so its network is compiled already
LEAST_KEPT_PX = 128  # where the halo leaves less of a block, only whole tiles are examined
MOST_IN_BLOCKS = 0.8  # of a tile's pixels; where blocks would take more, the whole tile is examined
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Cells(NamedTuple):
    """A mask over the square cells into which the screen divides a window."""

    mask: np.ndarray
    window: Window

    @property
    def side_px(self) -> int:
        return self.window.height // len(self.mask)

    def under(self, part: Window) -> np.ndarray:
        """A view of the cells that a part of the window touches."""
        (rows, cols), side = part.within(self.window), self.side_px
        return self.mask[rows.start // side : -(-rows.stop // side), cols.start // side : -(-cols.stop // side)]

    def fraction(self, part: Window, valid: np.ndarray | None) -> float:
        """How much of a part's valid pixels the mask covers."""
        cells = self.under(part)
        if valid is None:
            return float(cells.mean())
        weights = cv2.resize(valid.astype(np.float32), cells.shape[::-1], interpolation=cv2.INTER_AREA)
        return float(np.average(cells, weights=weights))


class Examined(NamedTuple):
    """What was found in a tile, and what the screen spared the network of its kept part."""

    found: TileHulls
    skipped: Cells | None = None  # None where the whole tile was examined
    skipped_fraction: float = 0.0


def kept_cells(like: np.ndarray, tile: Tile) -> Cells:
    """A mask of the shape of `like`, which is true in the tile's kept part."""
    cells = Cells(np.zeros_like(like), tile.seen)
    cells.under(tile.kept)[:] = True
    return cells


def map_blocks(
    run: Callable[[np.ndarray], np.ndarray], rgb: np.ndarray, passed: np.ndarray, tile: Tile, bundle: Bundle
) -> tuple[np.ndarray, Cells] | None:
    """A tile's maps, drawn around the `passed` cells and along any hull that leads on, and the cells that are left.

    None where the whole tile should be examined instead.
    """
    if not _takes_blocks(bundle.tiling, tile.seen):
        return None
    skipped = kept_cells(passed, tile)
    wanted = cv2.dilate(passed.view(np.uint8), _NEIGHBOURS).view(bool) & skipped.mask
    maps, side_px = np.ones((bundle.maps, *rgb.shape[:2]), np.uint8), skipped.side_px
    budget = int(MOST_IN_BLOCKS * tile.seen.area / BLOCK_PX**2)
    while wanted.any():
        if (blocks := _cover(wanted, side_px, bundle.tiling, budget)) is None:
            return None
        budget -= len(blocks)
        for block in blocks:
            (drawn,) = run(rgb[block.seen.slices][None])
            maps[(slice(None), *block.kept.slices)] = block.without_halo(drawn)
            skipped.under(block.kept.moved(*tile.seen[:2]))[:] = False
            reach = block.kept.grown(1).intersection(block.seen)
            hulls = at_least(maps[HULL][reach.slices], quantise(bundle.thresholds.hull))
            rows, cols = np.nonzero(cv2.dilate(hulls, _NEIGHBOURS).view(bool))
            wanted[(reach.row + rows) // side_px, (reach.col + cols) // side_px] = True
        wanted &= skipped.mask
    return maps, skipped


def _takes_blocks(tiling: Tiling, seen: Window) -> bool:
    fits = 2 * tiling.halo + LEAST_KEPT_PX <= BLOCK_PX <= min(seen.height, seen.width)
    return fits and not tiling.fixed and BLOCK_PX % tiling.multiple == 0


def _cover(wanted: np.ndarray, side_px: int, tiling: Tiling, most: int) -> list[Tile] | None:
    """Blocks, in the tile's own pixels, whose kept parts cover the wanted cells; None if it takes more than `most`.

    Each takes the first cell that is left, and as many others as it can. It is then centred on them, which
    gives a lone ship the most context. All start on the network's stride.
    """
    side, halo, stride = BLOCK_PX // side_px, -(-tiling.halo // side_px), max(tiling.multiple // side_px, 1)

    def spans(first: int, last: int, length: int) -> list[tuple[int, slice]]:
        """Along one axis, the start and the kept cells of each block that keeps the cells from `first` to `last`."""
        end = length - side
        kept = ((at, slice(at and at + halo, at + side - halo * (at < end))) for at in range(0, end + 1, stride))
        return [(at, part) for at, part in kept if part.start <= first and last < part.stop]

    def centred(cells: np.ndarray, length: int) -> tuple[int, slice]:
        first, last = int(cells.min()), int(cells.max())
        return min(spans(first, last, length), key=lambda span: abs(2 * span[0] + side - first - last - 1))

    left, blocks, (height, width) = wanted.copy(), list[Tile](), wanted.shape
    while left.any():
        if len(blocks) == most:
            return None
        row, col = divmod(int(left.argmax()), width)
        _, rows = spans(row, row, height)[-1]
        _, cols = max(spans(col, col, width), key=lambda span: np.count_nonzero(left[rows, span[1]]))
        ys, xs = np.nonzero(left[rows, cols])
        (top, rows), (start, cols) = centred(rows.start + ys, height), centred(cols.start + xs, width)
        left[rows, cols] = False
        windows = (top, start, side, side), (rows.start, cols.start, rows.stop - rows.start, cols.stop - cols.start)
        seen, kept = (Window(*(side_px * n for n in window)) for window in windows)
        blocks.append(Tile(seen, kept))
    return blocks


class Follower:
    """Stitches a level's tiles. One with skipped cells is held back, until it is known that no hull runs into those."""

    def __init__(self, grid: Grid, thresholds: Thresholds) -> None:
        self.stitcher = Stitcher(lambda window: [tile.kept for tile in grid.tiles_in(window)], thresholds)
        self.held: dict[Tile, Examined] = {}
        self._grid = grid
        self._reaches: list[Window] = []  # around each blob that touches a seam

    def add(self, tile: Tile, examined: Examined) -> None:
        self._reaches += [piece.window.grown(1) for piece in examined.found.pieces]
        if examined.skipped is None:
            self.stitcher.add(tile.kept, examined.found)
        else:
            self.held[tile] = examined

    def finish(self, examine_whole: Callable[[Tile], Examined]) -> None:
        """Afterwards, `held` has the tiles of which some cells stay skipped."""
        while self._reaches:
            reach = self._reaches.pop()
            for tile in self._grid.tiles_in(reach):
                if tile in self.held and self._runs_into_skipped(reach, tile):
                    del self.held[tile]
                    self.add(tile, examine_whole(tile))
        for tile, examined in self.held.items():
            self.stitcher.add(tile.kept, examined.found)

    def _runs_into_skipped(self, reach: Window, tile: Tile) -> bool:
        skipped, own = self.held[tile].skipped, tile.kept.overlaps(reach.grown(-1))
        return not own and skipped is not None and bool(skipped.under(reach.intersection(tile.kept)).any())
