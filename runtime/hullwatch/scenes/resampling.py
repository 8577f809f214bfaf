"""Showing a model a scene with square ground pixels, at a resolution that the model suits."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import cv2
import numpy as np

from hullwatch.bundle import MAX_ZOOM, Bundle
from hullwatch.errors import InputError
from hullwatch.geometry import Georeference, Window
from hullwatch.scenes.camera import SKY_SLOPE, CameraGeoref
from hullwatch.scenes.scene import READ_SIDE_PX, Pixels, Scene, joined, split
from hullwatch.scenes.sea_view import SeaView, camera_gsd_range_m
from hullwatch.scenes.unexamined import EXAMINED, MASKED, NODATA, Gaps

SMALLEST_SHIP_PX = 4  # of the scene's own pixels, or of the model's where those are coarser
LARGEST_SHIP_M = 400
MAX_REDUCTION = 32
RANGE_TOLERANCE = 1.05  # a projection's scale error must not push a nominal resolution out of range
SQUARE_TOLERANCE = 1.1  # a pixel's long side over its short one, up to which it is left as it is
CORNER_TOLERANCE = 1.2  # the same at the corners of a camera's picture: a tilt of about ten degrees
MAX_OBLONG = 64
_CUBIC_REACH = 2
_SAMPLES = 128  # along each side of a camera's picture, to tell what was examined
_READ_AT_ONCE_PX = 8_000_000


@dataclass(frozen=True, eq=False)
class Resampled:
    """A scene as a model sees it. `squaring` gives it square ground pixels of the same area, and `zoom` follows."""

    scene: Scene
    zoom: float
    squaring: np.ndarray  # 2x3
    slack: float = 1.0  # how many times larger than its pixels say a thing may be

    def to_model(self, xy: np.ndarray) -> np.ndarray:
        return (xy @ self.squaring[:, :2].T + self.squaring[:, 2]) * self.zoom

    def unsquared(self, xy: np.ndarray) -> np.ndarray:
        """From square ground pixels, before the zoom, to the scene's own."""
        return (xy - self.squaring[:, 2]) @ np.linalg.inv(self.squaring[:, :2]).T

    def coverage(self, seen_px: Counter[str], gaps: Gaps, own: Window) -> tuple[Counter[str], Gaps, np.ndarray]:
        """The counts and gaps of the model's pixels, restated for the scene, and the 2x3 matrix from it to the gaps."""
        counts = seen_px.copy()
        if abs(self.squaring[0, 1]) > 1e-3:  # a slanted grid leaves blank corners, which are no part of the scene
            corners = max(self.scene.window.area - round(own.area * self.zoom**2), 0)
            counts["masked"] -= min(max(corners - counts["nodata"], 0), counts["masked"])
            counts["nodata"] -= min(corners, counts["nodata"])
        return counts, gaps, self.squaring * self.zoom


@dataclass(frozen=True, eq=False)
class Rectified(Resampled):
    """A tilted camera's picture as a model sees it. `zoom` is that of the view's finest pixels."""

    scene: SeaView

    def to_model(self, xy: np.ndarray) -> np.ndarray:
        return self.scene.from_picture(xy)

    def unsquared(self, xy: np.ndarray) -> np.ndarray:
        return self.scene.to_picture(xy * self.zoom)

    def coverage(self, seen_px: Counter[str], gaps: Gaps, own: Window) -> tuple[Counter[str], Gaps, np.ndarray]:
        """Sampled evenly over the picture. The sky counts as masked."""
        grid = Window(0, 0, _SAMPLES, _SAMPLES)
        step = np.array([own.width, own.height]) / _SAMPLES
        xy = (np.mgrid[:_SAMPLES, :_SAMPLES].T.reshape(-1, 2) + 0.5) * step
        kinds = gaps.at(self.to_model(xy))
        if not self.scene.saw_nodata:  # any that was sampled is the blank around the view
            kinds[kinds == NODATA] = EXAMINED if seen_px["examined"] + seen_px["screened"] else MASKED
        kinds[self.scene.camera.slopes(xy) < SKY_SLOPE] = MASKED
        own_gaps, counts = Gaps(grid), Counter[str]()
        for name, kind in (("nodata", NODATA), ("masked", MASKED)):
            counts[name] = int(np.count_nonzero(kinds == kind))
            if counts[name]:
                own_gaps.add(kind, grid, (kinds == kind).reshape(_SAMPLES, _SAMPLES))
        looked_at = grid.area - counts.total()
        counts["screened"] = round(looked_at * seen_px["screened"] / max(seen_px["screened"] + seen_px["examined"], 1))
        counts["examined"] = looked_at - counts["screened"]
        return counts, own_gaps, np.eye(2, 3) / step[:, None]


def resample(scene: Scene, name: str, gsd_m: float | None, bundle: Bundle) -> Resampled:
    """The scene as the bundle's model is to see it, in detection and in calibration."""
    slack = 1.0
    if isinstance(camera := scene.georef, CameraGeoref):
        # The height may be too low, and a picture that is reduced too far loses its small boats.
        slack += camera.pose.height_error_m / camera.pose.height_m
        if not _is_upright(camera) or camera.gsd_m * MAX_REDUCTION < (bundle.gsd_range_m or (0,))[0]:
            return _rectify(scene, camera, slack, bundle)
        gsd_m = camera.gsd_m * slack
    steps = (choose_zoom(name, gsd_m, bundle.gsd_range_m, bundle.max_zoom), Fraction(1, bundle.reduction))
    linear = squaring(name, scene.georef, scene.window)
    corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (scene.width, scene.height) @ linear.T
    matrix = np.column_stack([linear, -corners.min(axis=0)])
    if not np.array_equal(linear, np.eye(2)):
        width, height = np.maximum(np.ptp(corners, axis=0).round(), 1).astype(int).tolist()
        scene = WarpedScene(scene, matrix, height, width)
    for step in steps:
        scene = scene if step == 1 else ZoomedScene(scene, step)
    return Resampled(scene, float(math.prod(steps)), matrix, slack)


def _is_upright(camera: CameraGeoref) -> bool:
    """Whether the picture is as good as a view from straight above already."""
    corners = Window(0, 0, camera.height, camera.width).corners
    return bool(
        camera.within_reach(corners).all() and np.linalg.cond(camera.ground_steps(corners)).max() <= CORNER_TOLERANCE
    )


def _rectify(scene: Scene, camera: CameraGeoref, slack: float, bundle: Bundle) -> Rectified:
    """The view's pixels are as wide as the camera's, as far as that suits the model; `choose_zoom` has the rule."""
    finest_m, coarsest_m = bundle.gsd_range_m or (0, math.inf)
    near_m, far_m = (
        min(own_m, max(coarsest_m, own_m / bundle.max_zoom)) * bundle.reduction for own_m in camera_gsd_range_m(camera)
    )
    if near_m * slack < finest_m * bundle.reduction:
        near_m = min(2 * finest_m * bundle.reduction / slack, near_m * MAX_REDUCTION)
    far_m = max(far_m, near_m)
    view = SeaView(scene, camera, near_m, far_m)
    return Rectified(view, camera.gsd_m / near_m, np.eye(2, 3), slack * far_m / near_m)


def squaring(name: str, georef: Georeference | None, scene: Window) -> np.ndarray:
    """The 2x2 matrix that makes the ground pixels square at the scene's centre. It keeps their area, and rows level."""
    if georef is None or isinstance(georef, CameraGeoref):  # no one matrix undoes perspective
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
        return joined(window, {strip: self._reduced(strip) for strip in map(window.intersection, strips)})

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
        return joined(window, {part: self._warped(part) for part in split(window, READ_SIDE_PX // 2)})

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
