"""Joining blobs across seams.

A blob that touches a seam waits for the tile on the other side, and is split only when it is whole. So the ships are
those of one scene-sized map, though no such map ever exists, and tiles may come in any order.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hullwatch.bundle import Thresholds
from hullwatch.geometry import Window
from hullwatch.ships.blob import HULL, Blob, find_blobs, joined, quantise
from hullwatch.ships.hulls import Hull, hulls_of

MAX_BLOB_PX = 20_000_000  # of its bounding box; a 400 m ship lying diagonally at 0.1 m takes 11 million
OUTLINED_AT_ONCE_PX = 200_000
_ROW = 1 << 32  # a pixel is coded as row * _ROW + col
_NEIGHBOURS = np.add.outer(np.array([-_ROW, 0, _ROW]), [-1, 0, 1]).ravel()


@dataclass
class TileHulls:
    hulls: list[Hull] = field(default_factory=list)
    pieces: list[Blob] = field(default_factory=list)  # blobs that touch a seam


def outline_tile(
    maps: np.ndarray, kept: Window, scene: Window, thresholds: Thresholds, shortest_px: float = 0
) -> TileHulls:
    """All that can be done with the maps of one tile's kept part alone, and so in any thread."""
    found = TileHulls()
    # The edges of the tile that are seams; the scene's own edges are not.
    top, left = kept.row or None, kept.col or None
    bottom, right = (
        edge if edge < end else None for edge, end in ((kept.bottom, scene.bottom), (kept.right, scene.right))
    )
    hull_level, whole = quantise(thresholds.hull), []
    for blob in find_blobs(maps, kept, hull_level):
        row, col, height, width = blob.window
        if row == top or col == left or row + height == bottom or col + width == right:
            found.pieces.append(blob.alone(hull_level))
        elif math.hypot(height, width) >= shortest_px:
            whole.append(blob)
    found.hulls = hulls_of(whole, thresholds)
    return found


@dataclass(eq=False)
class _Group:
    """Pieces that are known to be of one blob."""

    window: Window
    pieces: list[Blob]  # emptied once the group is too large to be ships
    awaits: set[Window]
    merged_into: _Group | None = None

    def root(self) -> _Group:
        group = self
        while group.merged_into is not None:
            group.merged_into = group.merged_into.merged_into or group.merged_into  # halves the way for the next call
            group = group.merged_into
        return group


class _Edge(NamedTuple):
    reach: set[int]  # a piece's pixels along its tile's edges, and their neighbours
    group: _Group


class Stitcher:
    """Takes the tiles of a scene, and gathers its `hulls`. `kept_parts` gives the tiles that overlap a window."""

    def __init__(self, kept_parts: Callable[[Window], list[Window]], thresholds: Thresholds) -> None:
        self._hulls: list[Hull] = []
        self._whole: list[Blob] = []
        self._whole_px = 0
        self.oversize: list[Window] = []  # around each blob that was too large to be kept
        self._kept_parts, self._thresholds = kept_parts, thresholds
        self._added: set[Window] = set()
        self._waiting: defaultdict[Window, list[_Edge]] = defaultdict(list)  # by the tile that they run into

    @property
    def hulls(self) -> list[Hull]:
        """Those that are whole so far."""
        self._outline_whole()
        return self._hulls

    def add(self, kept: Window, found: TileHulls) -> None:
        self._hulls += found.hulls
        self._added.add(kept)
        edges, groups = self._waiting.pop(kept, []), []
        for piece in found.pieces:
            pixels = _along_edges(piece, kept)
            group = _Group(piece.window, [piece], set(self._kept_parts(piece.window.grown(1))) - self._added)
            own = _Edge(set(np.add.outer(pixels, _NEIGHBOURS).ravel().tolist()), group)
            for tile in group.awaits:
                self._waiting[tile].append(own)
            for edge in edges:
                if not edge.reach.isdisjoint(pixels):
                    _merge(group.root(), edge.group.root())
            groups.append(group)
        for group in dict.fromkeys(group.root() for group in (*groups, *(edge.group for edge in edges))):
            group.awaits.discard(kept)
            if not group.awaits and group.pieces:
                self._whole.append(joined(group.pieces))
                self._whole_px += group.window.area
            elif not group.awaits:
                self.oversize.append(group.window)
        if self._whole_px > OUTLINED_AT_ONCE_PX:
            self._outline_whole()

    def _outline_whole(self) -> None:
        self._hulls += hulls_of(self._whole, self._thresholds)
        self._whole, self._whole_px = [], 0


def _along_edges(piece: Blob, kept: Window) -> list[int]:
    rows, cols = np.nonzero(piece.maps[HULL] > 0)
    rows, cols = rows + piece.window.row, cols + piece.window.col
    on_edge = (rows == kept.row) | (rows == kept.bottom - 1) | (cols == kept.col) | (cols == kept.right - 1)
    return (rows[on_edge] * _ROW + cols[on_edge]).tolist()


def _merge(group: _Group, into: _Group) -> None:
    if group is not into:
        into.window, group.merged_into = into.window.union(group.window), into
        into.awaits |= group.awaits
        into.pieces += group.pieces
        group.pieces = []
        if into.window.area > MAX_BLOB_PX:
            into.pieces.clear()
