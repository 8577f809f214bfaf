"""Joining blobs across seams as rows of tiles complete.

A blob that touches a seam waits for its other pieces, and is split only when whole. So the ships are those of one
scene-sized map, and no such map ever exists.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from hullwatch.bundle import Thresholds
from hullwatch.geometry import Window
from hullwatch.ships.blob import HULL, Blob, joined
from hullwatch.ships.split import Hull, find_blobs, split_blob

MAX_BLOB_PX = 20_000_000  # of its bounding box; a 400 m ship lying diagonally at 0.1 m takes 11 million


@dataclass
class TileShips:
    hulls: list[Hull] = field(default_factory=list)
    pieces: list[Blob] = field(default_factory=list)  # blobs that touch a seam
    screened_px: int = 0
    given_px: int = 0  # to the model, halos included


def outline_tile(maps: np.ndarray, part: Window, kept: Window, scene: Window, thresholds: Thresholds) -> TileShips:
    """What can be done with the maps of a part of one tile's kept pixels alone, in any thread."""
    found = TileShips()
    # The edges of the tile that are seams; the scene's own edges are not.
    top, left = kept.row or None, kept.col or None
    bottom, right = (
        edge if edge < end else None for edge, end in ((kept.bottom, scene.bottom), (kept.right, scene.right))
    )
    for blob in find_blobs(maps, part, thresholds):
        row, col, height, width = blob.window
        if row == top or col == left or row + height == bottom or col + width == right:
            found.pieces.append(blob)
        else:
            found.hulls += split_blob(blob, thresholds)
    return found


@dataclass(eq=False)
class _Group:
    window: Window
    pieces: list[Blob]  # emptied once the group is too large to be ships
    ids: list[int]


class Stitcher:
    """Takes every tile of a scene, row by row, and gathers its `hulls`."""

    def __init__(self, scene: Window, thresholds: Thresholds) -> None:
        self.hulls: list[Hull] = []
        self.oversize = 0
        self._scene, self._thresholds = scene, thresholds
        self._groups: dict[int, _Group] = {}
        self._last_id = 0
        # Which piece each pixel along a seam belongs to, with one spare entry at either end.
        self._above = np.zeros(scene.width + 2, np.int64)
        self._below = np.zeros_like(self._above)
        self._left = np.zeros(0, np.int64)

    def add(self, kept: Window, found: TileShips) -> None:
        self.hulls += found.hulls
        right = np.zeros(kept.height + 2, np.int64)
        for piece in found.pieces:
            self._last_id = own = self._last_id + 1
            self._groups[own] = _Group(piece.window, [piece], [own])
            window, hull = piece.window, piece.maps[HULL]
            row, col = window.row - kept.row + 1, window.col + 1
            if window.row == kept.row:
                self._join(own, self._above, np.flatnonzero(hull[0]) + col)
            if window.col == kept.col > 0:
                self._join(own, self._left, np.flatnonzero(hull[:, 0]) + row)
            if window.bottom == kept.bottom < self._scene.bottom:
                self._below[np.flatnonzero(hull[-1]) + col] = own
            if window.right == kept.right:
                right[np.flatnonzero(hull[:, -1]) + row] = own
        self._left = right
        if kept.right == self._scene.right:
            self._end_row()

    def _join(self, own: int, seam: np.ndarray, places: np.ndarray) -> None:
        for other in set(seam[places[:, None] + (-1, 0, 1)].ravel().tolist()) - {0}:
            larger, smaller = sorted((self._groups[own], self._groups[other]), key=lambda group: -len(group.ids))
            if larger is smaller:
                continue
            larger.window = larger.window.union(smaller.window)
            larger.ids += smaller.ids
            larger.pieces += smaller.pieces
            if larger.window.area > MAX_BLOB_PX:
                larger.pieces.clear()
            self._groups.update(dict.fromkeys(smaller.ids, larger))

    def _end_row(self) -> None:
        going_on = {self._groups[own] for own in set(self._below[self._below > 0].tolist())}
        for group in dict.fromkeys(self._groups.values()):
            if group in going_on:
                continue
            if not group.pieces:
                self.oversize += 1
                continue
            self.hulls += split_blob(joined(group.pieces), self._thresholds)
        self._groups = {own: group for own, group in self._groups.items() if group in going_on}
        self._above, self._below = self._below, np.zeros_like(self._below)
