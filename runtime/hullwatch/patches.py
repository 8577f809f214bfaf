"""Covering chosen cells of a tile with patches. Windows here are in the tile's own pixels.

Patches are all alike, because a CPU backend takes longer to prepare for a new size than to run it.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hullwatch.bundle import Tiling
from hullwatch.geometry import Window
from hullwatch.tiles import Tile

CELL_PX = 16  # the screen gives one level for each cell
PATCH_PX = 320
HALO_PX = 96  # more than a tile's, as here every ship is near an edge; with less, borderline ships come and go
STEP_PX = 32
_REACH = (PATCH_PX - 2 * HALO_PX - STEP_PX) // CELL_PX  # from a patch's first cell to its last, wherever steps fall


def takes_patches(tile: Window, tiling: Tiling) -> bool:
    suits = not tiling.fixed and tiling.halo <= HALO_PX and STEP_PX % tiling.multiple == 0
    return suits and all(side >= PATCH_PX and side % CELL_PX == 0 for side in (tile.height, tile.width))


def plan_patches(wanted: np.ndarray) -> Iterator[Tile]:
    """Patches that keep all the wanted cells. They lie inside the tile, so they meet a scene's edge as it does."""
    wanted = wanted.copy()
    for row, col in np.argwhere(wanted).tolist():
        if not wanted[row, col]:
            continue
        start = max(col - _REACH, 0)
        first = start + int(wanted[row : row + _REACH + 1, start : col + 1].any(axis=0).argmax())
        down, across = np.argwhere(wanted[row:, first:][: _REACH + 1, : _REACH + 1]).max(axis=0).tolist()
        top, kept_top, height = _span(row, row + down, wanted.shape[0])
        left, kept_left, width = _span(first, first + across, wanted.shape[1])
        patch = Tile(Window(top, left, PATCH_PX, PATCH_PX), Window(kept_top, kept_left, height, width))
        wanted[cells_of(patch.kept).slices] = 0
        yield patch


def cells_of(window: Window) -> Window:
    """The cells that it touches."""
    row, col = window.row // CELL_PX, window.col // CELL_PX
    return Window(row, col, -(-window.bottom // CELL_PX) - row, -(-window.right // CELL_PX) - col)


def _span(first: int, last: int, cells: int) -> tuple[int, int, int]:
    """Centred on the cells: the start, and the start and length of what is kept. The tile's edge needs no halo."""
    latest = cells * CELL_PX - PATCH_PX
    start = min(max(round((CELL_PX * (first + last + 1) - PATCH_PX) / 2 / STEP_PX) * STEP_PX, 0), latest)
    before, after = HALO_PX * (start > 0), HALO_PX * (start < latest)
    return start, start + before, PATCH_PX - before - after
