"""A simulated camera: what it would see of a flat image that is laid on the sea. For demos, tests and benchmarks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from hullwatch.scenes.camera import CameraGeoref, Lens, Pose, TangentPlane

SKY = (178, 204, 230)
_STEP_PX = 4  # rays are traced this far apart, and interpolated between


@dataclass(frozen=True, eq=False)
class Ground:
    """An RGB image with north up and its middle at `lon`, `lat`. Beyond its edges the sea has the colour `beyond`."""

    rgb: np.ndarray
    lon: float
    lat: float
    gsd_m: float
    beyond: tuple[int, int, int] = (24, 52, 70)

    @cached_property
    def plane(self) -> TangentPlane:
        return TangentPlane(self.lon, self.lat)

    def lonlat(self, xy: ArrayLike) -> np.ndarray:
        """(n, 2) longitudes and latitudes of the image's pixel coordinates."""
        return self.plane.lonlat((np.reshape(xy, (-1, 2)) - self._middle) * (self.gsd_m, -self.gsd_m))

    def pixels(self, lonlat: ArrayLike) -> np.ndarray:
        return self.plane.offsets(lonlat)[:, :2] / (self.gsd_m, -self.gsd_m) + self._middle

    def pose_looking_at(self, xy: ArrayLike, height_m: float, yaw_deg: float = 0, pitch_deg: float = -90) -> Pose:
        """The pose that has this pixel of the image in the middle of its view."""
        back_px = height_m * math.tan(math.radians(90 + pitch_deg)) / self.gsd_m
        yaw = math.radians(yaw_deg)
        lon, lat = self.lonlat(np.add(xy, (-back_px * math.sin(yaw), back_px * math.cos(yaw))))[0].tolist()
        return Pose(lon, lat, height_m, yaw_deg, pitch_deg)

    @property
    def _middle(self) -> np.ndarray:
        return np.array(self.rgb.shape[1::-1]) / 2


def render(ground: Ground, pose: Pose, lens: Lens, height: int, width: int, oversample: int = 1) -> np.ndarray:
    """The camera's frame, as (height, width, 3) uint8.

    Each pixel is the mean of `oversample` squared samples. Where a pixel spans several of the image's, 1 aliases.
    """
    rows, cols = -(-height // _STEP_PX) + 2, -(-width // _STEP_PX) + 2  # with a node to spare on each side
    x, y = np.meshgrid((np.arange(cols) - 0.5) * _STEP_PX, (np.arange(rows) - 0.5) * _STEP_PX)
    nodes = ground.pixels(CameraGeoref(pose, lens, height, width).lonlat(np.dstack([x, y]))) - 0.5
    step = _STEP_PX * oversample
    frame = np.s_[step : step + height * oversample, step : step + width * oversample]
    places = cv2.resize(nodes.astype(np.float32).reshape(rows, cols, 2), None, fx=step, fy=step)[frame]
    sky = np.isnan(places[..., 0]) if np.isnan(nodes).any() else None
    if sky is not None:
        places[sky] = -1
    rgb = cv2.remap(ground.rgb, places, None, cv2.INTER_LINEAR, borderValue=ground.beyond)  # type: ignore[call-overload]
    if sky is not None:
        rgb[sky] = SKY
    return cv2.resize(rgb, (width, height), interpolation=cv2.INTER_AREA)
