"""A tilted camera's picture, redrawn as if from above, which is how the model has learnt to see ships.

On an even grid, the far sea would take tens of times the picture's pixels, or the near sea would lose its detail. So
the view's pixels grow with distance, as the camera's do, but stay square: it is the complex logarithm of the sea's
plane, which keeps shapes. Where the near and the far pixels are to be of one size, that is a plain rectification.
Beyond the camera's reach, ships show their sides, and that band keeps the shape that it has in the picture.
"""

from __future__ import annotations

import math
from operator import itemgetter

import cv2
import numpy as np

from hullwatch.geometry import Window
from hullwatch.scenes.camera import SKY_SLOPE, CameraGeoref
from hullwatch.scenes.scene import Pixels, Scene, joined, split

BLOCK_PX = 256  # the view is drawn in fixed blocks, so a pixel's value does not depend on the window read
KEPT_BLOCKS = 96
_NODE_PX = 16  # rays are traced this far apart, and interpolated between
_NOWHERE = np.zeros((BLOCK_PX, BLOCK_PX), bool)
_LEAST_GROWTH = 1e-8  # at this, the logarithm is as good as linear
_LEVEL = 0.05  # the sine of a tilt so slight that its direction says nothing


def camera_gsd_range_m(camera: CameraGeoref) -> tuple[float, float]:
    """The width on the sea of the camera's nearest pixel and of its furthest within reach."""
    ahead = camera.pose.axes[2]
    depths = camera.footprint @ ahead[:2] - camera.pose.height_m * ahead[2]
    focal_px = camera.lens.focal * camera.width
    return float(depths.min() / focal_px), float(depths.max() / focal_px)


class SeaView(Scene):
    """A picture less its sky, with the far side up. Its pixels grow from `near_m` to `far_m`."""

    def __init__(self, picture: Scene, camera: CameraGeoref, near_m: float, far_m: float) -> None:
        self.name, self.camera, self._picture = picture.name, camera, picture
        self.saw_nodata = False  # in the picture itself
        _, down, ahead = camera.pose.axes
        east, north = ahead[:2] if math.hypot(*ahead[:2]) > _LEVEL else -down[:2]
        # Places are complex numbers: metres forward, plus i times metres to the right.
        self._forward = complex(north, east) / math.hypot(north, east)
        places = camera.unroll(camera.edge_rays(SKY_SLOPE)) @ (1j, 1) / self._forward
        reached = camera.footprint @ (1j, 1) / self._forward
        self._near_m, self._start_m = near_m, places.real.min()
        self._growth = max((far_m - near_m) / (reached.real.max() - self._start_m), _LEAST_GROWTH)
        self._corner = np.zeros(2)
        outline = self._from_places(places)
        self._corner = outline.min(axis=0)
        self.width, self.height = np.ceil(np.ptp(outline, axis=0)).clip(1).astype(int).tolist()
        self._blocks: dict[Window, Pixels] = {}

    def from_picture(self, xy: np.ndarray) -> np.ndarray:
        """The view's coordinates of the picture's. The sky comes out beyond the view's top."""
        return self._from_places(self.camera.unroll(self.camera.rays(xy)) @ (1j, 1) / self._forward)

    def to_picture(self, xy: np.ndarray) -> np.ndarray:
        return self._trace(xy)[:, :2]

    def read(self, window: Window) -> Pixels:
        row, col = window.row - window.row % BLOCK_PX, window.col - window.col % BLOCK_PX
        parts = {}
        for cut in split(Window(row, col, window.bottom - row, window.right - col), BLOCK_PX):
            block, part = Window(cut.row, cut.col, BLOCK_PX, BLOCK_PX), cut.intersection(window)
            self._blocks[block] = pixels = self._blocks.pop(block, None) or self._draw(block)
            if len(self._blocks) > KEPT_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            crop = itemgetter(part.within(block))
            parts[part] = pixels.changed(crop(pixels.rgb), crop)
        return joined(window, parts)

    def _from_places(self, places: np.ndarray) -> np.ndarray:
        logs = np.log(1 + self._growth * (places - self._start_m) / self._near_m) / self._growth
        return np.column_stack([logs.imag, -logs.real]) - self._corner

    def _trace(self, xy: np.ndarray) -> np.ndarray:
        """(n, 3): each point's x and y in the picture, and a height that is positive in the sky."""
        logs = (xy + self._corner) @ (1j, -1)
        places = (self._start_m + (np.exp(self._growth * logs) - 1) * self._near_m / self._growth) * self._forward
        rays = self.camera.roll_up(np.column_stack([places.imag, places.real]))
        pixels = np.nan_to_num(self.camera.project(rays), nan=-1e6).clip(-1e6, 1e6)
        return np.column_stack([pixels, rays[:, 2] + SKY_SLOPE * np.abs(places)])

    def _draw(self, block: Window) -> Pixels:
        steps = np.arange(-0.5, BLOCK_PX / _NODE_PX + 1) * _NODE_PX  # with a node to spare on each side
        nodes = self._trace(np.dstack(np.meshgrid(steps + block.col, steps + block.row)).reshape(-1, 2))
        x, y, sky = nodes.T.reshape(3, len(steps), len(steps))
        # How far each node is inside the picture's edges and below the sky; `near` nodes are inside, or next to that.
        margins = np.array([x, self._picture.width - x, y, self._picture.height - y, -sky])
        near = cv2.dilate((margins >= 0).transpose(1, 2, 0).astype(np.uint8), np.ones((3, 3), np.uint8)).all(axis=2)
        crossed = [_between(margin) >= 0 for margin in margins if margin.min() < 0] if near.any() else [_NOWHERE]
        valid = np.logical_and.reduce(crossed) if crossed else None
        if valid is not None and not valid.any():
            return Pixels(np.zeros((BLOCK_PX, BLOCK_PX, 3), np.uint8), valid)
        # Where the view is the coarser, the picture is first averaged down, or ripples and rigging would alias.
        spans = [np.median(np.hypot(*np.gradient(axis))[near]) / _NODE_PX for axis in (x, y)]
        shrink = np.round(spans).clip(1, None).astype(int)
        source = Window.around(np.column_stack([x[near], y[near]])).grown(2 * int(shrink.max()))
        source = source.intersection(self._picture.window)
        pixels, x, y = self._picture.read(source), x - source.col, y - source.row
        shrink_x, shrink_y = np.minimum(shrink, (source.width, source.height)).tolist()
        width, height = source.width // shrink_x, source.height // shrink_y
        whole = pixels.rgb[: height * shrink_y, : width * shrink_x]  # OpenCV is far quicker at whole factors
        small = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
        rgb = _sampled(small, x / shrink_x, y / shrink_y, cv2.INTER_CUBIC)
        if pixels.valid is not None:
            self.saw_nodata = True
            known = _sampled(pixels.valid.astype(np.uint8), x, y, cv2.INTER_NEAREST) > 0
            valid = known if valid is None else valid & known
        if valid is None or valid.all():
            return Pixels(rgb)
        return Pixels(cv2.bitwise_and(rgb, rgb, mask=valid.view(np.uint8)), valid)


def _between(nodes: np.ndarray) -> np.ndarray:
    """A value for each pixel of a block, from those at its nodes."""
    return cv2.resize(nodes.astype(np.float32), None, fx=_NODE_PX, fy=_NODE_PX)[_NODE_PX:-_NODE_PX, _NODE_PX:-_NODE_PX]


def _sampled(image: np.ndarray, x: np.ndarray, y: np.ndarray, interpolation: int) -> np.ndarray:
    return cv2.remap(image, _between(x - 0.5), _between(y - 0.5), interpolation, borderMode=cv2.BORDER_REPLICATE)
