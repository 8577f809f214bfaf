"""A frame's ships as arrays on the tracker's map: metres east and north where it is located, else its own pixels."""

from __future__ import annotations

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from hullwatch.results import Detection
from hullwatch.scenes.camera import CameraGeoref, TangentPlane

EDGE_PX = 2  # an outline that comes this near the picture's edge is taken to be cut by it
CENTRE_ERROR_PX = 1.0
CENTRE_ERROR_PER_BEAM = 0.15
SMALL_BOAT_M = 6  # with no scale, each ship is taken to be this long, which allows it the most speed for its size
POSE_JITTER_M = 0.3
POSE_JITTER_PER_DIAGONAL = 0.003  # a gimbal's angles are good to some tenths of a degree from frame to frame

_in_pixels = attrgetter("x_px", "y_px", "length_px", "width_px", "axis_deg")
_on_the_earth = attrgetter("lon", "lat", "length_m", "width_m")


@dataclass(frozen=True, eq=False)
class Sightings:
    """Each array has a row for each ship. Lengths are in the map's unit."""

    position: np.ndarray
    keel: np.ndarray  # a unit vector, towards bow or stern
    length: np.ndarray
    beam: np.ndarray
    cut: np.ndarray  # by the picture's edge, so that its centre and length are not the vessel's
    metre: np.ndarray  # in the map's unit
    error: np.ndarray  # the standard deviation of `position` that comes from the outline
    jitter: np.ndarray  # and that which comes from the camera's pose, and so is much the same for neighbours
    area: np.ndarray  # that the picture covers; for a ship near the horizon, at the scale there

    def __len__(self) -> int:
        return len(self.position)


def sightings_of(detection: Detection, plane: TangentPlane | None) -> Sightings:
    scene, ships = detection.scene, detection.ships
    x, y, length, beam, axis_deg = np.array(list(map(_in_pixels, ships)), float).reshape(-1, 5).T
    position, size = np.column_stack([x, y]), np.array([scene.width_px, scene.height_px])
    cut = np.zeros(len(ships), bool)
    for index in np.flatnonzero(np.minimum(position, size - position).min(axis=1) < length + EDGE_PX):
        outline = ships[index].outline_px
        cut[index] = outline.min() < EDGE_PX or (size - outline).min() < EDGE_PX
    length, beam = length.clip(1), beam.clip(1)
    keel = np.column_stack([np.sin(np.radians(axis_deg)), np.cos(np.radians(axis_deg))])
    if plane is None:
        keel[:, 1] *= -1
        pixel, area = np.ones(len(ships)), np.full(len(ships), size.prod(), float)
        metre = pixel / scene.gsd_m if scene.gsd_m else length / SMALL_BOAT_M
        jitter = pixel
    else:
        placed = np.array(list(map(_on_the_earth, ships)), float).reshape(-1, 4)
        pixel = np.sqrt(placed[:, 2:].clip(0.1).prod(axis=1) / (length * beam))
        position, (length, beam) = plane.offsets(placed[:, :2])[:, :2], placed[:, 2:].clip(0.1).T
        metre, area = np.ones(len(ships)), np.full(len(ships), size.prod() * (scene.gsd_m or 1) ** 2, float)
        if isinstance(camera := detection.georef, CameraGeoref):
            # Beyond reach a ship is placed by its waterline, where a pixel is many times deeper than it is wide.
            ranges_m = np.linalg.norm(camera.plane.offsets(placed[:, :2]), axis=1)
            deep_m = ranges_m**2 / (camera.pose.height_m * camera.lens.focal * camera.width)
            far = ~camera.within_reach(np.column_stack([x, y]))
            pixel[far], area[far] = deep_m[far], size.prod() * deep_m[far] ** 2
        jitter = np.hypot(POSE_JITTER_M, POSE_JITTER_PER_DIAGONAL * np.hypot(*size) * pixel)
    error = np.hypot(CENTRE_ERROR_PX * pixel, CENTRE_ERROR_PER_BEAM * beam)
    return Sightings(position, keel, length, beam, cut, metre, error, jitter, area)
