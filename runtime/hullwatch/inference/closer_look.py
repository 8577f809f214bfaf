"""A closer look at crowds of small boats, which a model tells apart far better at twice their size."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

import cv2
import numpy as np

from hullwatch.backends.base import BLOCKS_AT_ONCE
from hullwatch.bundle import Bundle
from hullwatch.geometry import Window
from hullwatch.inference.grid import Tile
from hullwatch.ships.blob import CORE, find_blobs, quantise

ZOOM = 2
COUNT_STEP_PX = 2  # every other row and column is enough to count cores by


def look_closer(
    run: Callable[[np.ndarray], np.ndarray],
    rgb: np.ndarray,
    maps: np.ndarray,
    tile: Tile,
    bundle: Bundle,
    shortest_px: float = 0,
) -> None:
    """Draw `maps` again, from enlarged pixels, in each block that holds a crowd. Both arrays cover `tile.seen`.

    Where only hulls of `shortest_px` are wanted, a crowd matters only beside a blob that long, which may be its boats.
    """
    look = bundle.closer_look
    if look is None:
        return
    crowded = crowded_blocks(maps, tile, bundle)
    if crowded and shortest_px:
        windows = (blob.window for blob in find_blobs(maps, tile.seen, quantise(bundle.thresholds.hull)))
        long = [window for window in windows if math.hypot(window.height, window.width) >= shortest_px]
        crowded = [block for block in crowded if any(map(block.overlaps, long))]
    for first in range(0, len(crowded), BLOCKS_AT_ONCE):
        blocks = crowded[first : first + BLOCKS_AT_ONCE]
        crops = np.stack([_enlarged(rgb, tile, block.grown(look.halo_px)) for block in blocks])
        for block, enlarged in zip(blocks, run(crops), strict=True):
            seen, kept = block.grown(look.halo_px), block.intersection(tile.kept)
            for own, closer in zip(maps, enlarged, strict=True):
                shrunk = cv2.resize(closer, (seen.width, seen.height), interpolation=cv2.INTER_AREA)
                own[kept.within(tile.seen)] = shrunk[kept.within(seen)]


def _enlarged(rgb: np.ndarray, tile: Tile, seen: Window) -> np.ndarray:
    inside, crop = seen.intersection(tile.seen), np.zeros((seen.height, seen.width, 3), np.uint8)
    crop[inside.within(seen)] = rgb[inside.within(tile.seen)]
    return cv2.resize(crop, None, fx=ZOOM, fy=ZOOM)


def crowded_blocks(maps: np.ndarray, tile: Tile, bundle: Bundle) -> list[Window]:
    """The blocks lie on a grid from the tile's anchor, so they are the same whatever the tile's size."""
    if (look := bundle.closer_look) is None:
        return []
    cores = (maps[CORE, ::COUNT_STEP_PX] >= quantise(bundle.thresholds.core)).view(np.uint8)[:, ::COUNT_STEP_PX].copy()
    contours, _ = cv2.findContours(cores, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    boxes = COUNT_STEP_PX * np.array(list(map(cv2.boundingRect, contours)), int).reshape(-1, 4)
    places = boxes[np.hypot(boxes[:, 2], boxes[:, 3]) <= look.small_core_px, 1::-1] + tile.seen[:2]
    side = look.block_px
    corners = places - (places - tile.anchor) % side
    counts = Counter(map(tuple, corners.tolist()))
    blocks = {Window(row, col, side, side): count for (row, col), count in counts.items() if count > 1}
    return [
        block
        for block, count in blocks.items()  # of one that runs out of the tile, only a part could be counted
        if block.overlaps(tile.kept) and count >= look.crowd * block.intersection(tile.seen).area / block.area
    ]
