"""Pixel windows and polygons, without GEOS.

Polygons are (n, 2) float arrays of x, y. The top-left corner of the image is (0, 0), so the centre of the pixel
in `row`, `col` is (col + 0.5, row + 0.5).
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

OVERLAP_CELLS = 10_000
NAUTICAL_MILE_M = 1852
KNOT_M_S = NAUTICAL_MILE_M / 3600


class Window(NamedTuple):
    """A rectangle of whole pixels."""

    row: int
    col: int
    height: int
    width: int

    @classmethod
    def around(cls, points: np.ndarray) -> Window:
        """The smallest window that holds every point."""
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        row, col = math.floor(top), math.floor(left)
        return cls(row, col, max(math.ceil(bottom) - row, 1), max(math.ceil(right) - col, 1))

    @property
    def bottom(self) -> int:
        return self.row + self.height

    @property
    def right(self) -> int:
        return self.col + self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.row, self.bottom), slice(self.col, self.right)

    @property
    def corners(self) -> np.ndarray:
        left, top, right, bottom = self.col, self.row, self.right, self.bottom
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)

    def moved(self, rows: int, cols: int) -> Window:
        return Window(self.row + rows, self.col + cols, self.height, self.width)

    def grown(self, margin: int) -> Window:
        return Window(self.row - margin, self.col - margin, self.height + 2 * margin, self.width + 2 * margin)

    def intersection(self, other: Window) -> Window:
        """The shared pixels; a window with no area where there are none."""
        row, col = max(self.row, other.row), max(self.col, other.col)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(row, col, max(bottom - row, 0), max(right - col, 0))

    def overlaps(self, other: Window) -> bool:
        (row, col, height, width), (top, left, rows, cols) = self, other
        return -height < row - top < rows and -width < col - left < cols and height * width * rows * cols > 0

    def union(self, other: Window) -> Window:
        row, col = min(self.row, other.row), min(self.col, other.col)
        return Window(row, col, max(self.bottom, other.bottom) - row, max(self.right, other.right) - col)

    def within(self, outer: Window) -> tuple[slice, slice]:
        """Where this window lies in an array that covers `outer`."""
        return self.moved(-outer.row, -outer.col).slices

    def margins_in(self, outer: Window) -> tuple[int, int, int, int]:
        """The pixels of `outer` above, below, left and right of this window."""
        return self.row - outer.row, outer.bottom - self.bottom, self.col - outer.col, outer.right - self.right


class Georeference(Protocol):
    """Where a scene's pixels lie on the Earth: by a map grid, or by a camera. A point with no counterpart gives NaN."""

    @property
    def gsd_m(self) -> float:
        """The side of a square with the ground area of a pixel in the middle of the scene."""

    @property
    def middle(self) -> np.ndarray:
        """The x and y of that pixel. In a camera's picture, the sky and the far sea do not count."""

    def lonlat(self, xy: ArrayLike) -> np.ndarray:
        """(n, 2) longitudes, -180 to 180, and latitudes of (n, 2) pixel coordinates."""

    def pixels(self, lonlat: ArrayLike) -> np.ndarray:
        """(n, 2) pixel coordinates of (n, 2) longitudes and latitudes."""

    def ground_steps(self, xy: ArrayLike) -> np.ndarray:
        """(n, 2, 2) metres east (row 0) and north (row 1) for one pixel's step in x (column 0) and y (column 1)."""

    def profile(self) -> dict[str, Any]:
        """The keywords of `rasterio.open` that put another raster of this size in the same place."""


def rasterise(points: np.ndarray, window: Window, zoom: int = 1) -> np.ndarray:
    """A uint8 mask of `window`, `zoom` cells to the pixel: 1 where a cell's centre is inside the polygon.

    OpenCV's `fillPoly` also paints every pixel that the edge touches, which makes a 4 px boat a quarter wider.
    """
    height, width = window.height * zoom, window.width * zoom
    start = (points - (window.col, window.row)) * zoom - 0.5
    end = np.concatenate((start[1:], start[:1]))
    rows = np.arange(height)[:, None]
    row, edge = np.nonzero((start[:, 1] <= rows) != (end[:, 1] <= rows))
    start, end = start[edge], end[edge]
    x = start[:, 0] + (row - start[:, 1]) * (end[:, 0] - start[:, 0]) / (end[:, 1] - start[:, 1])
    crossings = np.zeros((height, width + 1), np.uint8)
    np.add.at(crossings, (row, np.ceil(x).clip(0, width).astype(np.intp)), np.uint8(1))
    return crossings[:, :width].cumsum(axis=1, dtype=np.uint8) & 1


def rotation(angle: float) -> np.ndarray:
    """The 2x2 matrix that turns +x towards +y by `angle` radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin], [sin, cos]])


def area(points: np.ndarray) -> float:
    """A polygon's area in square pixels."""
    return cv2.contourArea((points - points[0]).astype(np.float32))


def overlap_area(first: np.ndarray, second: np.ndarray) -> float:
    """The area that two polygons share, counted on about `OVERLAP_CELLS` cells however small they are."""
    shared = Window.around(first).intersection(Window.around(second))
    if not shared.area:
        return 0.0
    zoom = max(round(math.sqrt(OVERLAP_CELLS / shared.area)), 1)
    return np.count_nonzero(rasterise(first, shared, zoom) & rasterise(second, shared, zoom)) / zoom**2


def bounds(polygons: Sequence[np.ndarray]) -> np.ndarray:
    """The left, top, right and bottom of each polygon, as (n, 4)."""
    return np.array([(*points.min(axis=0), *points.max(axis=0)) for points in polygons]).reshape(-1, 4)


def box_iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The intersection over union of one row of `bounds` with each of some others."""
    shared = (np.minimum(box[2:], boxes[:, 2:]) - np.maximum(box[:2], boxes[:, :2])).clip(0).prod(axis=1)
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod() - shared)


def rectangle(points: np.ndarray) -> np.ndarray:
    """The four corners, in order, of the smallest rectangle around the points."""
    origin = points[0]  # float32 is too coarse far from the origin of a large scene
    return cv2.boxPoints(cv2.minAreaRect((points - origin).astype(np.float32))) + origin


def trace(mask: np.ndarray) -> list[np.ndarray]:
    """The outer edge of each blob in a mask, along pixel borders, so that `rasterise` gives the blob back."""
    doubled = cv2.resize(mask.astype(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = [(contour[:, 0] + 1) // 2 for contour in contours]
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(np.float64) for ring in corners]


def near_lon(lon: Any, reference: Any) -> Any:
    """The same meridians, written within 180 degrees of the reference."""
    return lon - 360 * np.round((lon - reference) / 360)


def draw_outlines(rgb: np.ndarray, polygons: Iterable[np.ndarray], colour: tuple[int, int, int]) -> np.ndarray:
    """Draw (n, 2) pixel polygons on a contiguous (height, width, 3) uint8 picture, in place, and return it."""
    fraction_bits = 4
    # OpenCV puts whole numbers at the centres of pixels, and hullwatch at their corners.
    rings = [np.rint((polygon - 0.5) * 2**fraction_bits).astype(np.int32) for polygon in polygons]
    cv2.polylines(rgb, rings, True, colour, 1, cv2.LINE_8, fraction_bits)
    return rgb
