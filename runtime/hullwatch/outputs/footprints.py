"""The pixels that ships cover, for the formats that store masks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from hullwatch.geometry import Window, rasterise
from hullwatch.results import Detection


class Footprints:
    """A scene's ships, indexed by the square blocks that they reach into."""

    def __init__(self, detection: Detection, block_px: int) -> None:
        self._ships, self._block_px = detection.ships, block_px
        self.scene = Window(0, 0, detection.scene.height_px, detection.scene.width_px)
        self.windows = [Window.around(ship.outline_px).intersection(self.scene) for ship in detection]
        self._in_block = defaultdict(list)
        for index, window in enumerate(self.windows):
            for block in self._blocks(window):
                self._in_block[block].append(index)

    def near(self, window: Window) -> set[int]:
        """The ships whose windows overlap this one."""
        nearby = {index for block in self._blocks(window) for index in self._in_block.get(block, ())}
        return {index for index in nearby if self.windows[index].overlaps(window)}

    def mask(self, index: int) -> np.ndarray:
        """A ship's pixels in its own window."""
        mask = rasterise(self._ships[index].outline_px, self.windows[index])
        if mask.size and not mask.any():  # a boat in a coarse scene can lie between the centres of pixels
            mask[mask.shape[0] // 2, mask.shape[1] // 2] = 1
        return mask

    def paint(self, canvas: np.ndarray, window: Window, index: int, value: int) -> None:
        """Set a ship's pixels in a canvas that covers `window`."""
        shared = self.windows[index].intersection(window)
        canvas[shared.within(window)][self.mask(index)[shared.within(self.windows[index])] > 0] = value

    def _blocks(self, window: Window) -> Iterator[tuple[int, int]]:
        for row in range(window.row // self._block_px, (window.bottom - 1) // self._block_px + 1):
            for col in range(window.col // self._block_px, (window.right - 1) // self._block_px + 1):
                yield row, col
