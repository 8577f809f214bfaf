"""Showing a model a scene with square ground pixels, at a resolution that the model suits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import cv2
import numpy as np

from hullwatch.bundle import MAX_ZOOM, Bundle
from hullwatch.errors import InputError
from hullwatch.geometry import Georeference, Window
from hullwatch.scenes.scene import READ_SIDE_PX, Pixels, Scene, split

SMALLEST_SHIP_PX = 4  # of the scene's own pixels, or of the model's where those are coarser
LARGEST_SHIP_M = 400
MAX_REDUCTION = 32
RANGE_TOLERANCE = 1.05  # a projection's scale error must not push a nominal resolution out of range
SQUARE_TOLERANCE = 1.1  # a pixel's long side over its short one, up to which it is left as it is
MAX_OBLONG = 64
_CUBIC_REACH = 2
_READ_AT_ONCE_PX = 8_000_000


@dataclass(frozen=True, eq=False)
class Resampled:
    """A scene as a model sees it. `squaring` gives it square ground pixels of the same area, and `zoom` follows."""

    scene: Scene
    zoom: float
    squaring: np.ndarray  # 2x3

    def to_model(self, xy: np.ndarray) -> np.ndarray:
        return (xy @ self.squaring[:, :2].T + self.squaring[:, 2]) * self.zoom

    def unsquared(self, xy: np.ndarray) -> np.ndarray:
        """From square ground pixels, before the zoom, to the scene's own."""
        return (xy - self.squaring[:, 2]) @ np.linalg.inv(self.squaring[:, :2]).T


def resample(scene: Scene, name: str, gsd_m: float | None, bundle: Bundle) -> Resampled:
    """The scene as the bundle's model is to see it, in detection and in calibration."""
    steps = (choose_zoom(name, gsd_m, bundle.gsd_range_m, bundle.max_zoom), Fraction(1, bundle.reduction))
    linear = squaring(name, scene.georef, scene.window)
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (scene.width, scene.height) @ linear.T
    matrix = np.column_stack([linear, -corners.min(axis=0)])
    if not np.array_equal(linear, np.eye(2)):
        width, height = np.maximum(np.ptp(corners, axis=0).round(), 1).astype(int).tolist()
        scene = WarpedScene(scene, matrix, height, width)
    for step in steps:
        scene = scene if step == 1 else ZoomedScene(scene, step)
    return Resampled(scene, float(math.prod(steps)), matrix)


def squaring(name: str, georef: Georeference | None, scene: Window) -> np.ndarray:
    """The 2x2 matrix that makes the ground pixels square at the scene's centre. It keeps their area, and rows level."""
    if georef is None:
        return np.eye(2)
    steps = georef.ground_steps([[scene.width / 2, scene.height / 2]])[0]
    if (oblong := np.linalg.cond(steps)) <= SQUARE_TOLERANCE:
        return np.eye(2)
    if oblong > MAX_OBLONG:
        raise InputError(f"{name} has ground pixels {oblong:,.0f} times as long as wide; check its georeferencing")
    return np.linalg.cholesky(steps.T @ steps).T / georef.gsd_m


def choose_zoom(
    name: str, gsd_m: float | None, suited_m: tuple[float, float] | None, max_zoom: int = MAX_ZOOM
) -> Fraction:
    """A whole enlargement or reduction; 1 where the scale is unknown or suits the model."""
    if gsd_m is None:
        return Fraction(1)
    if SMALLEST_SHIP_PX * gsd_m > LARGEST_SHIP_M * RANGE_TOLERANCE:
        raise InputError(
            f"{name} has a ground resolution of {gsd_m:,.0f} m a pixel, at which no ship spans {SMALLEST_SHIP_PX} "
            f"pixels; hullwatch needs {LARGEST_SHIP_M // SMALLEST_SHIP_PX} m or finer"
        )
    if suited_m is None or suited_m[0] / RANGE_TOLERANCE <= gsd_m <= suited_m[1] * RANGE_TOLERANCE:
        return Fraction(1)
    if gsd_m > suited_m[1]:
        return Fraction(min(math.ceil(gsd_m / suited_m[1] / RANGE_TOLERANCE), max_zoom))
    if suited_m[0] / gsd_m > MAX_REDUCTION:
        raise InputError(
            f"{name} has a ground resolution of {gsd_m:.2g} m a pixel, finer than any image of ships from above; "
            "check its georeferencing or --gsd"
        )
    return Fraction(1, math.ceil(2 * suited_m[0] / gsd_m))  # well inside the range, not on its edge


class ZoomedScene(Scene):
    """A scene at a whole multiple or fraction of its size. A pixel's value does not depend on the window read."""

    def __init__(self, scene: Scene, zoom: Fraction) -> None:
        self._scene, self._up, self._down = scene, zoom.numerator, zoom.denominator
        self.name, self.height, self.width = scene.name, math.ceil(scene.height * zoom), math.ceil(scene.width * zoom)

    def read(self, window: Window) -> Pixels:
        if self._up > 1:
            return self._enlarged(window)
        rows = max(_READ_AT_ONCE_PX // (window.width * self._down**2), 1)
        strips = (Window(row, window.col, rows, window.width) for row in range(window.row, window.bottom, rows))
        return _joined(window, {strip: self._reduced(strip) for strip in map(window.intersection, strips)})

    def _enlarged(self, window: Window) -> Pixels:
        up = self._up
        corners = np.array([[window.col, window.row], [window.right, window.bottom]]) / up
        source = Window.around(corners).grown(_CUBIC_REACH).intersection(self._scene.window)
        pixels = self._scene.read(source)
        wanted = window.within(Window(*(up * n for n in source)))
        rgb = cv2.resize(pixels.rgb, None, fx=up, fy=up, interpolation=cv2.INTER_CUBIC)[wanted]
        return pixels.changed(rgb, lambda mask: mask.repeat(up, 0).repeat(up, 1)[wanted])

    def _reduced(self, window: Window) -> Pixels:
        down = self._down
        whole = Window(*(down * n for n in window))
        source = whole.intersection(self._scene.window)
        pixels = self._scene.read(source)
        rgb = cv2.copyMakeBorder(
            pixels.rgb, 0, whole.height - source.height, 0, whole.width - source.width, cv2.BORDER_REPLICATE
        )
        rgb = cv2.resize(rgb, (window.width, window.height), interpolation=cv2.INTER_AREA)
        return pixels.changed(rgb, lambda mask: mask[::down, ::down])


class WarpedScene(Scene):
    """A scene on another grid. The 2x3 `matrix` takes its pixel coordinates to that grid's; beyond it is nodata.

    A pixel's value does not depend on the window read.
    """

    def __init__(self, scene: Scene, matrix: np.ndarray, height: int, width: int) -> None:
        self._scene, self._inverse = scene, cv2.invertAffineTransform(matrix)
        self.name, self.height, self.width = scene.name, height, width
        # Along an axis that shrinks, the source is smoothed first, or thin things would alias.
        self._sigmas = 0.4 * np.sqrt((np.linalg.norm(self._inverse[:, :2], axis=1) ** 2 - 1).clip(0))
        self._radii = np.ceil(2 * self._sigmas - 0.5).astype(int)

    def read(self, window: Window) -> Pixels:
        return _joined(window, {part: self._warped(part) for part in split(window, READ_SIDE_PX // 2)})

    def water(self, window: Window) -> np.ndarray | None:
        source, x, y = self._places(window)
        water = self._scene.water(source) if source.area else None
        return None if water is None else _nearest(water, x, y)

    def _places(self, window: Window) -> tuple[Window, np.ndarray, np.ndarray]:
        """The source that a window needs, and where in it each pixel's centre lies, as OpenCV counts."""
        cols, rows = np.arange(window.col, window.right) + 0.5, np.arange(window.row, window.bottom)[:, None] + 0.5
        # Rounding to OpenCV's own step of 1/32 px here makes it the same in every window.
        x, y = (np.round(32 * (a * cols + (b * rows + c))) / 32 for a, b, c in self._inverse)
        corners = np.column_stack([at[[0, 0, -1, -1], [0, -1, 0, -1]] for at in (x, y)])
        source = Window.around(corners).grown(_CUBIC_REACH + int(self._radii.max())).intersection(self._scene.window)
        return source, (x - source.col - 0.5).astype(np.float32), (y - source.row - 0.5).astype(np.float32)

    def _warped(self, window: Window) -> Pixels:
        source, x, y = self._places(window)
        if not source.area:
            return Pixels(np.zeros((*x.shape, 3), np.uint8), np.zeros(x.shape, bool))
        pixels = self._scene.read(source)
        size, (sigma_x, sigma_y) = (2 * self._radii + 1).tolist(), self._sigmas.tolist()
        smooth = cv2.GaussianBlur(pixels.rgb, size, sigma_x, sigmaY=sigma_y, borderType=cv2.BORDER_REPLICATE)
        rgb = cv2.remap(smooth, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        valid = (x >= -1) & (x <= source.width) & (y >= -1) & (y <= source.height)
        if pixels.valid is not None:
            valid &= _nearest(pixels.valid, x, y)
        bridged = None if pixels.bridged is None else valid & _nearest(pixels.bridged, x, y)
        return Pixels(rgb, None, bridged) if valid.all() else Pixels(rgb * valid[..., None], valid, bridged)


def _nearest(mask: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = np.floor(x + 0.5), np.floor(y + 0.5)  # OpenCV rounds halves to even, which would depend on the window
    return cv2.remap(mask.astype(np.uint8), x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE) != 0


def _joined(window: Window, parts: dict[Window, Pixels]) -> Pixels:
    if len(parts) == 1:
        return parts[window]
    shape = window.height, window.width
    rgb, valid, bridged = np.empty((*shape, 3), np.uint8), np.ones(shape, bool), np.zeros(shape, bool)
    for part, pixels in parts.items():
        for whole, piece in ((rgb, pixels.rgb), (valid, pixels.valid), (bridged, pixels.bridged)):
            if piece is not None:
                whole[part.within(window)] = piece
    return Pixels(rgb, None if valid.all() else valid, bridged if bridged.any() else None)
