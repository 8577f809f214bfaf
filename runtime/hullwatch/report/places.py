"""A scene's georeferencing as a lattice, from which the page can place any pixel with no projection library."""

from __future__ import annotations

import numpy as np

from hullwatch.geometry import Georeference, near_lon
from hullwatch.scenes.camera import CameraGeoref

TOLERANCE_PX = 0.1
CAMERA_TOLERANCE_PX = 0.4  # each frame of a video has a lattice, and a pose is far less sure than this
MOST_CELLS = 64  # along each side


def lattice(georef: Georeference, height: int, width: int) -> np.ndarray:
    """(n, n, 2) longitudes and latitudes, evenly spaced from corner to corner, to be interpolated bilinearly.

    The cells are halved until that is true at their middles. Longitudes run on across the antimeridian.
    A camera's lattice is (n, n, 3) and homogeneous: after interpolating, divide the first two values by the third.
    """
    if isinstance(georef, CameraGeoref):
        return _in_perspective(georef)
    centre_lon, cells = georef.lonlat(georef.middle)[0, 0], 1
    while True:
        xy = _points(height, width, 2 * cells)
        lonlat = georef.lonlat(xy).reshape(xy.shape)
        lonlat[..., 0] = near_lon(lonlat[..., 0], centre_lon)
        nodes = lonlat[::2, ::2]
        errors_px = np.abs(georef.pixels(_with_middles(nodes)) - georef.pixels(lonlat))
        if cells >= MOST_CELLS or not (errors_px > TOLERANCE_PX).any():
            return np.ascontiguousarray(nodes.round(8))
        cells *= 2


def _in_perspective(camera: CameraGeoref) -> np.ndarray:
    """Weighted by how steeply each pixel looks down, places vary linearly across a picture, even into its sky."""
    origin, cells = np.array([camera.pose.lon, camera.pose.lat]), 1
    degrees_per_m = np.diag(near_lon(camera.plane.lonlat(np.eye(2)) - origin, 0))
    while True:
        xy = _points(camera.height, camera.width, 2 * cells).reshape(-1, 2)
        rays, reached = camera.rays(xy), camera.within_reach(xy)
        weights, offsets = -rays[:, 2:], rays[:, :2] * camera.pose.height_m * degrees_per_m
        offsets[reached] = near_lon(camera.lonlat(xy[reached]) - origin, 0) * weights[reached]
        nodes = np.hstack([origin * weights + offsets, weights]).reshape(2 * cells + 1, -1, 3)[::2, ::2]
        between = _with_middles(nodes).reshape(-1, 3)[reached]
        errors_px = np.abs(camera.pixels(between[:, :2] / between[:, 2:]) - xy[reached])
        if cells >= MOST_CELLS or (cells > 1 and (errors_px <= CAMERA_TOLERANCE_PX).all()):
            return np.ascontiguousarray(nodes.round(9))
        cells *= 2


def _points(height: int, width: int, cells: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.linspace(0, width, cells + 1), np.linspace(0, height, cells + 1)), axis=-1)


def _with_middles(nodes: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        middles = (np.delete(nodes, 0, axis) + np.delete(nodes, -1, axis)) / 2
        nodes = np.insert(nodes, range(1, nodes.shape[axis]), middles, axis)
    return nodes
