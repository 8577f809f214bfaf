"""`Scene`, the interface through which the rest of hullwatch reads any image."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime

import cv2
import numpy as np

from hullwatch.geometry import Georeference, Window

READ_SIDE_PX = 2048


@dataclass(frozen=True, eq=False)
class Pixels:
    """`rgb` is (height, width, 3) uint8, black where there is no data. `valid` is None if all pixels can be used.

    `bridged` marks those valid pixels that have no data of their own, but were interpolated across a thin gap.
    """

    rgb: np.ndarray
    valid: np.ndarray | None = None
    bridged: np.ndarray | None = None

    def changed(self, rgb: np.ndarray, change_mask: Callable[[np.ndarray], np.ndarray]) -> Pixels:
        """Other pixels in place of these, with both masks changed to fit them."""
        return Pixels(rgb, *(None if mask is None else change_mask(mask) for mask in (self.valid, self.bridged)))


@dataclass(frozen=True, eq=False)
class Cloud:
    """The fraction of the imaged area that is under cloud. Some products also say where, in a `mask` of any size."""

    fraction: float | None = None
    mask: np.ndarray | None = None
    bounds: tuple[float, ...] = ()  # of the mask, in the product's CRS


class Scene(AbstractContextManager["Scene"]):
    """An open image, read window by window from one thread at a time."""

    name: str
    height: int
    width: int
    georef: Georeference | None = None
    time: datetime | None = None
    time_error_s: float = 0.0  # how far the true time may be from `time`; whoever sets one sets both
    assumed: tuple[str, ...] = ()  # the assumptions made in reading it, which the result records

    @property
    def window(self) -> Window:
        return Window(0, 0, self.height, self.width)

    @abstractmethod
    def read(self, window: Window) -> Pixels:
        """The pixels of a window that lies inside the scene. The caller must not modify them."""

    def cloud(self) -> Cloud:
        """What the scene's product says of cloud, if anything. A mask spans the scene."""
        return Cloud()

    def close(self) -> None:
        """Release the file. A scene in memory has nothing to release."""

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def split(whole: Window, side_px: int) -> Iterator[Window]:
    """Cover a window with squares, row by row. Those at the bottom and the right are cut to fit."""
    for row in range(whole.row, whole.bottom, side_px):
        for col in range(whole.col, whole.right, side_px):
            yield Window(row, col, side_px, side_px).intersection(whole)


def overview(
    scene: Scene, longest_side_px: int, on_read: Callable[[Window, Pixels], None] | None = None
) -> tuple[np.ndarray, int]:
    """The scene reduced by the smallest whole factor that fits it into the given side, and that factor.

    Each pixel is read once. `on_read` is given every window that is read, at full resolution.
    """
    factor = math.ceil(max(scene.height, scene.width) / longest_side_px)
    rgb = np.empty((math.ceil(scene.height / factor), math.ceil(scene.width / factor), 3), np.uint8)
    for part in split(Window(0, 0, *rgb.shape[:2]), max(READ_SIDE_PX // factor, 1)):
        window = Window(*(factor * n for n in part)).intersection(scene.window)
        pixels = scene.read(window)
        rgb[part.slices] = cv2.resize(pixels.rgb, (part.width, part.height), interpolation=cv2.INTER_AREA)
        if on_read:
            on_read(window, pixels)
    return rgb, factor


def joined(window: Window, parts: dict[Window, Pixels]) -> Pixels:
    """A window's pixels from those of the parts that cover it."""
    if len(parts) == 1:
        return parts[window]
    shape = window.height, window.width
    rgb, valid, bridged = np.empty((*shape, 3), np.uint8), np.ones(shape, bool), np.zeros(shape, bool)
    for part, pixels in parts.items():
        for whole, piece in ((rgb, pixels.rgb), (valid, pixels.valid), (bridged, pixels.bridged)):
            if piece is not None:
                whole[part.within(window)] = piece
    return Pixels(rgb, None if valid.all() else valid, bridged if bridged.any() else None)
