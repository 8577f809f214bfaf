"""The map that tracks are kept on, and how it changes from frame to frame.

Where frames are located it is a plane in metres, which stays put. Otherwise it is the newest frame's own pixels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hullwatch.geometry import Georeference
from hullwatch.results import Detection
from hullwatch.scenes.camera import TangentPlane
from hullwatch.tracks.camera_motion import camera_motion, project

Mapping = Callable[[np.ndarray], np.ndarray]
RECENTRE_FROM_M = 3000  # nearer its centre, a plane's north is true to a tenth of a degree up to 75° of latitude
JUMP_FROM_S = 0.3
LONGEST_GUESS_S = 2.0
_CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])


@dataclass(frozen=True, eq=False)
class View:
    """One frame's place on the map."""

    size: np.ndarray  # width and height in pixels
    georef: Georeference | None
    plane: TangentPlane | None
    thumbnail: np.ndarray | None

    @classmethod
    def of(cls, detection: Detection, thumbnail: np.ndarray | None, before: View | None) -> View:
        size, georef = np.array([detection.scene.width_px, detection.scene.height_px], float), detection.georef
        if georef is None:
            return cls(size, None, None, thumbnail)
        plane = before.plane if before else None
        places = georef.lonlat(size * [[0.5, 1], [0.5, 0.5], [0.5, 0]])  # a tilted view has sky above
        place = places[np.isfinite(places[:, 0]).argmax(), None]
        if np.isfinite(place).all() and (plane is None or np.linalg.norm(plane.offsets(place)) > RECENTRE_FROM_M):
            plane = TangentPlane(*place[0])
        return cls(size, georef, plane or TangentPlane(0, 0), thumbnail)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self.georef.pixels(self.plane.lonlat(points)) if self.georef and self.plane else points

    def to_map(self, pixels: np.ndarray) -> np.ndarray:
        return self.plane.offsets(self.georef.lonlat(pixels))[:, :2] if self.georef and self.plane else pixels

    def shows(self, points: np.ndarray, margin: np.ndarray | None = None) -> np.ndarray:
        """Whether each point of the map lies in the picture, by more than its `margin` in the map's unit."""
        probes = points[None] if margin is None else points + _CORNERS[:, None] * margin[:, None]
        pixels = self.to_pixels(probes.reshape(-1, 2)).reshape(probes.shape)
        return ((pixels >= 0) & (pixels <= self.size)).all(axis=(0, 2))


class Step(NamedTuple):
    """From one view's map to the next one's, and back. Both are None where the map is the same."""

    forward: Mapping | None
    back: Mapping | None
    known_by: str  # telemetry, pictures, or ships where neither tells
    seconds: float


class CameraFollower:
    """Finds each `Step`. Where nothing tells how the camera moved, it is taken to go on as it did."""

    def __init__(self) -> None:
        self._rate = np.zeros((3, 3))  # the homography's change in a second, in fractions of the picture's width

    def step(self, before: View, after: View, step_s: float) -> Step:
        if before.plane and after.plane:
            if before.plane is after.plane:
                return Step(None, None, "telemetry", step_s)
            return Step(_replane(before.plane, after.plane), _replane(after.plane, before.plane), "telemetry", step_s)
        motion, known_by = np.eye(3) + self._rate * min(step_s, LONGEST_GUESS_S), "ships"
        if not 0.5 < np.linalg.det(motion) < 2:
            motion = np.eye(3)
        if before.thumbnail is not None and after.thumbnail is not None:
            # OpenCV counts pixels from the centre of the first.
            first, second = _from_widths(before.thumbnail.shape[1], -0.5), _from_widths(after.thumbnail.shape[1], -0.5)
            found = camera_motion(
                before.thumbnail, after.thumbnail, second @ motion @ np.linalg.inv(first), step_s > JUMP_FROM_S
            )
            if found is not None:
                motion, known_by = np.linalg.inv(second) @ found @ first, "pictures"
                self._rate = (motion / motion[2, 2] - np.eye(3)) / step_s
        homography = _from_widths(after.size[0]) @ motion @ np.linalg.inv(_from_widths(before.size[0]))
        return Step(
            _through(before, homography, after), _through(after, np.linalg.inv(homography), before), known_by, step_s
        )


def _replane(old: TangentPlane, new: TangentPlane) -> Mapping:
    return lambda points: new.offsets(old.lonlat(points))[:, :2]


def _through(start: View, homography: np.ndarray, end: View) -> Mapping:
    return lambda points: end.to_map(project(homography, start.to_pixels(points), start.size))


def _from_widths(width_px: float, origin_px: float = 0) -> np.ndarray:
    """From fractions of a picture's width to its pixels."""
    return np.array([[width_px, 0, origin_px], [0, width_px, origin_px], [0, 0, 1]])
