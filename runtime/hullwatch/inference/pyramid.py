"""The pyramid: a scene at smaller and smaller sizes, so that each ship is seen at a length that suits the network."""

from __future__ import annotations

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from hullwatch.bundle import Pyramid
from hullwatch.errors import OutputError
from hullwatch.geometry import Window, area, overlap_area
from hullwatch.inference.tile import TilePixels
from hullwatch.scenes import Pixels, Scene
from hullwatch.ships.hulls import Hull
from hullwatch.ships.keel import Rings, fit_keels

IN_MEMORY_BYTES = 48_000_000  # a larger overview goes to a temporary file


class Overview(Scene):
    """A scene shrunk by a whole factor. It is filled from that scene's tiles, so no pixel is decoded twice.

    Its pixels are laid from the finer level's `anchor`, so it may start a little before that level, at `origin`.
    """

    def __init__(self, finer: Scene, anchor: tuple[int, int], factor: int) -> None:
        self.name, self.factor = finer.name, factor
        self.origin = row, col = -(-anchor[0] % factor), -(-anchor[1] % factor)
        self.anchor = (anchor[0] - row) // factor, (anchor[1] - col) // factor
        self.height, self.width = -((row - finer.height) // factor), -((col - finer.width) // factor)
        self._finer = finer.window
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, prefix="hullwatch-")  # noqa: SIM115 - see `close`
        self._rows: dict[Window, list[tuple[Window, int]]] = {}  # each row of blocks, and their places in the file

    def add(self, pixels: TilePixels) -> None:
        """Take the pixels that start in a tile's kept part; its halo completes the last of them."""
        (seen, kept, _), factor, (top, left) = pixels.tile, self.factor, self.origin
        row, bottom = (edge and -((top - edge) // factor) for edge in (kept.row, kept.bottom))
        col, right = (edge and -((left - edge) // factor) for edge in (kept.col, kept.right))
        block = Window(row, col, bottom - row, right - col)
        if not block.area:
            return
        wanted = Window(*(factor * n for n in block)).moved(top, left)
        inside = wanted.intersection(seen).intersection(self._finer)
        rgb = pixels.rgb[inside.within(seen)]
        if inside != wanted:
            rgb = cv2.copyMakeBorder(rgb, *inside.margins_in(wanted), cv2.BORDER_REPLICATE)
        shrunk = _shrunk(rgb, factor)
        try:
            offset = self._file.seek(0, 2)
            self._file.write(shrunk.data)
        except OSError as error:
            raise OutputError(
                f"{self.name}: its reduced copy cannot be stored ({error}); set TMPDIR to a disk with room"
            ) from error
        self._rows.setdefault(block._replace(col=0, width=self.width), []).append((block, offset))

    def read(self, window: Window) -> Pixels:
        """Black where no tile was added."""
        rgb = np.zeros((window.height, window.width, 3), np.uint8)
        for blocks in (blocks for row, blocks in self._rows.items() if row.overlaps(window)):
            for block, offset in blocks:
                if (part := block.intersection(window)).area:
                    self._file.seek(offset)
                    stored = np.frombuffer(self._file.read(3 * block.area), np.uint8).reshape(*block[2:], 3)
                    rgb[part.within(window)] = stored[part.within(block)]
        return Pixels(rgb)

    def close(self) -> None:
        self._file.close()


def _shrunk(rgb: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square. At an odd factor, a box filter gives INTER_AREA's answer in half its time."""
    size = rgb.shape[1] // factor, rgb.shape[0] // factor
    if factor % 2:
        return cv2.resize(cv2.blur(rgb, (factor, factor), anchor=(0, 0)), size, interpolation=cv2.INTER_NEAREST)
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)


def long_enough(hulls: Sequence[Hull], pyramid: Pyramid) -> list[Hull]:
    """Those of a reduced level's hulls, in its own pixels, that it answers for."""
    if not hulls:
        return []
    keels = fit_keels(Rings.of([hull.outline for hull in hulls]))
    answered = keels.length >= np.maximum(pyramid.shortest_px, pyramid.min_aspect * keels.width)
    return list(itertools.compress(hulls, answered))


def merge_levels(levels: Sequence[Sequence[Hull]], pyramid: Pyramid) -> list[Hull]:
    """One hull for each ship, from each level's hulls in common coordinates. The finest level comes first.

    Where hulls of two levels cover each other, the finest level that is sure of the ship's whole length wins: a finer
    one may have seen it in parts, and a coarser one may have merged it with its neighbours. Where no level is sure, the
    higher score wins. The winner takes the highest score among them.
    """
    hulls = [hull for level in levels for hull in level]
    if len(hulls) == len(levels[0]):
        return hulls
    depth = np.repeat(np.arange(len(levels)), list(map(len, levels)))
    rings, scores = Rings.of([hull.outline for hull in hulls]), np.array([hull.score for hull in hulls])
    lengths, sure = fit_keels(rings).length, scores >= pyramid.sure_score
    lows, highs = (end.reduceat(rings.points, rings.starts) for end in (np.minimum, np.maximum))
    rank, rivals = depth * sure, defaultdict(set)
    by_top = lows[:, 1].argsort()
    tops, tallest = lows[by_top, 1], (highs - lows)[:, 1].max()
    for coarse in np.flatnonzero(depth).tolist():
        band = by_top[slice(*tops.searchsorted([lows[coarse, 1] - tallest, highs[coarse, 1]]))]
        near = ((lows[band] < highs[coarse]) & (highs[band] > lows[coarse])).all(axis=1) & (depth[band] < depth[coarse])
        for fine in np.sort(band[near]).tolist():
            pair = hulls[coarse].outline, hulls[fine].outline
            if overlap_area(*pair) >= pyramid.overlap * min(map(area, pair)):
                rivals[coarse].add(fine)
                rivals[fine].add(coarse)
        covered = [lengths[fine] for fine in rivals.get(coarse, ()) if sure[fine]]
        if len(covered) >= pyramid.crowd or max(covered, default=0) >= pyramid.whole_length * lengths[coarse]:
            rank[coarse] = -1
    beaten: set[int] = set()
    for winner in sorted(rivals, key=lambda number: (-rank[number], -scores[number])):
        if winner not in beaten:
            hulls[winner] = hulls[winner]._replace(score=float(scores[[winner, *(rivals[winner] - beaten)]].max()))
            beaten |= rivals[winner]
    return [hull for number, hull in enumerate(hulls) if number not in beaten]
