"""A closer look at crowds of small boats. The model tells them apart far better at twice their size."""

from __future__ import annotations

import cv2
import numpy as np

from hullwatch.bundle import Thresholds
from hullwatch.patches import CELL_PX, PATCH_PX, Part, Patching, Run
from hullwatch.ships.blob import CORE, level
from hullwatch.tiles import Tile

ZOOM = 2
PATCHES = Patching(PATCH_PX // ZOOM, halo=16, step=16)
SMALL_CORE_PX = 16  # the diagonal of its bounding box
AROUND_CELLS = 7  # the side of the square in which a crowd is counted


def look_closer(run: Run, rgb: np.ndarray, part: Part, tile: Tile, thresholds: Thresholds) -> None:
    """Draw the part's maps again wherever they show a crowd. `rgb` covers `tile.seen`."""
    if not (thresholds.crowd and PATCHES.fits(tile.seen)):
        return
    in_tile = part.window.moved(-tile.seen.row, -tile.seen.col)
    places = _small_cores(part.maps[CORE], level(thresholds.core)) + (in_tile.row, in_tile.col)
    if len(places) < thresholds.crowd:
        return
    counts = np.zeros((tile.seen.height // CELL_PX, tile.seen.width // CELL_PX), np.uint8)
    np.add.at(counts, tuple(places.T // CELL_PX), 1)
    around = cv2.boxFilter(counts, -1, (AROUND_CELLS,) * 2, normalize=False, borderType=cv2.BORDER_CONSTANT)
    patches = list(PATCHES.plan((around >= thresholds.crowd) & (counts > 0)))
    if not patches:
        return
    patches.reverse()  # of two that overlap, the earlier was centred on what they share
    enlarged = np.stack([cv2.resize(rgb[patch.seen.slices], (PATCH_PX, PATCH_PX)) for patch in patches])
    for patch, maps in zip(patches, run(enlarged), strict=True):
        kept = patch.kept.intersection(in_tile)
        for own, closer in zip(part.maps, maps, strict=True):
            shrunk = cv2.resize(closer, (PATCHES.side,) * 2, interpolation=cv2.INTER_AREA)
            own[kept.within(in_tile)] = shrunk[kept.within(patch.seen)]


def _small_cores(core: np.ndarray, lowest: int) -> np.ndarray:
    """The row and column of each. Every other row and column is enough to count them by."""
    mask = (core[::2] >= lowest).view(np.uint8)[:, ::2].copy()
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    boxes = 2 * np.array(list(map(cv2.boundingRect, contours)), int).reshape(-1, 4)
    return boxes[np.hypot(boxes[:, 2], boxes[:, 3]) <= SMALL_CORE_PX, 1::-1]
