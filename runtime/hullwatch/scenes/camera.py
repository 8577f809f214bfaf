"""Where a camera was and which way it looked, and from that, where each of its pixels lies on the sea."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hullwatch.errors import InputError
from hullwatch.geometry import Georeference
from hullwatch.scenes.lens import Lens

__all__ = ["UNKNOWN_TAKEOFF_M", "CameraGeoref", "Lens", "Pose", "TangentPlane", "attitude", "outline_pixels"]

UNKNOWN_TAKEOFF_M = 30.0  # the height error where the take-off point may be a large ship's deck
LEAST_DEPRESSION_DEG = 10.0  # nearer the horizon a ship is seen from the side, and a degree moves it by a tenth
SKY_FROM_DEG = 3.0  # above the horizon: room for an error in the pitch, and for a ship that stands against the sky
LOWEST_M = 5.0  # a height below this is mostly the error of a barometer
_AXES_M = np.array([6_378_137.0, 6_378_137.0, 6_356_752.314245])  # of the WGS 84 ellipsoid
_HALF_STEPS = np.array([[0.5, 0.0], [0.0, 0.5]])
REACH_SLOPE = math.tan(math.radians(LEAST_DEPRESSION_DEG))  # a slope is a ray's drop for each metre outward
SKY_SLOPE = -math.tan(math.radians(SKY_FROM_DEG))
_GRAZING_SLOPE = 0.01  # below the dip of the horizon; a waterline that seems higher is placed as if it were here
_LATTICE = 33
_EDGE_POINTS = 129


@dataclass(frozen=True)
class Pose:
    """A camera's place and attitude. Each error is a bound that holds about 19 times in 20.

    `height_m` is above the water. `yaw_deg` is clockwise from true north, and when the camera looks straight down it
    is the bearing of the picture's top. `pitch_deg` is 0 at the horizon and -90 straight down. `roll_deg` is positive
    with the right side down. They apply in that order, as DJI's gimbal angles and MAVLink's do.
    """

    lon: float
    lat: float
    height_m: float
    yaw_deg: float
    pitch_deg: float = -90.0
    roll_deg: float = 0.0
    position_error_m: float = 5.0
    height_error_m: float = 3.0
    yaw_error_deg: float = 5.0
    tilt_error_deg: float = 1.5

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, vars(self).values())) or abs(self.lat) > 90 or abs(self.lon) > 360:
            raise InputError(f"a camera's pose needs a longitude, a latitude and finite numbers: {self}")
        if self.height_m <= 0:
            raise InputError(f"a camera must be above the water, not at a height of {self.height_m:g} m")

    @property
    def axes(self) -> np.ndarray:
        """The picture's right, its down and the line of sight, as rows of east, north and up."""
        yaw, pitch, roll = np.radians([self.yaw_deg, self.pitch_deg, self.roll_deg]).tolist()
        sin, cos = math.sin, math.cos
        ahead = np.array([sin(yaw) * cos(pitch), cos(yaw) * cos(pitch), sin(pitch)])
        right = np.array([cos(yaw), -sin(yaw), 0])
        down = np.array([sin(yaw) * sin(pitch), cos(yaw) * sin(pitch), -cos(pitch)])
        return np.array([cos(roll) * right + sin(roll) * down, cos(roll) * down - sin(roll) * right, ahead])


def attitude(axes: np.ndarray) -> tuple[float, float, float]:
    """The yaw, pitch and roll in degrees that give these `Pose.axes`. Straight down, all the turn is yaw."""
    right, down, ahead = axes.tolist()
    level = math.hypot(ahead[0], ahead[1])
    if level < 1e-7:
        yaw, roll = math.atan2(-right[1], right[0]), 0.0
    else:
        yaw, roll = math.atan2(ahead[0], ahead[1]), math.atan2(-right[2], -down[2])
    return math.degrees(yaw) % 360, math.degrees(math.atan2(ahead[2], level)), math.degrees(roll)


class TangentPlane:
    """Metres east, north and up from a point on the ellipsoid. It holds at the poles and across the antimeridian."""

    def __init__(self, lon: float, lat: float) -> None:
        self._origin = _geocentric(np.array([[lon, lat]]))[0]
        sin, cos, lon, lat = math.sin, math.cos, math.radians(lon), math.radians(lat)
        east, north = [-sin(lon), cos(lon), 0], [-sin(lat) * cos(lon), -sin(lat) * sin(lon), cos(lat)]
        self._axes = np.array([east, north, [cos(lat) * cos(lon), cos(lat) * sin(lon), sin(lat)]])

    def offsets(self, lonlat: ArrayLike) -> np.ndarray:
        """(n, 3) metres east, north and up to (n, 2) longitudes and latitudes on the sea."""
        return (_geocentric(_points(lonlat)) - self._origin) @ self._axes.T

    def lonlat(self, east_north: ArrayLike) -> np.ndarray:
        """The inverse of `offsets`, from its first two columns."""
        points = _points(east_north)
        return self.hit(np.column_stack([points, np.zeros(len(points))]), np.array([[0.0, 0.0, -1.0]]))

    def hit(self, starts: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """(n, 2) longitudes and latitudes at which rays first meet the sea; NaN for those that do not."""
        # With each axis divided by its radius, the ellipsoid is the unit sphere.
        start, ray = (starts @ self._axes + self._origin) / _AXES_M, rays @ self._axes / _AXES_M
        a, b, c = (ray * ray).sum(axis=1), (start * ray).sum(axis=1), (start * start).sum(axis=1) - 1
        with np.errstate(invalid="ignore", divide="ignore"):
            along = np.where(b < 0, c / (np.sqrt(b * b - a * c) - b), np.nan)
        x, y, z = ((start + along[:, None] * ray) / _AXES_M).T  # the surface's normal
        return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


class CameraGeoref:
    """The `Georeference` of a picture from a camera. A pixel in the sky, or a place behind the camera, gives NaN."""

    def __init__(self, pose: Pose, lens: Lens, height: int, width: int) -> None:
        self.pose, self.lens, self.height, self.width = pose, lens, height, width
        self.plane = TangentPlane(pose.lon, pose.lat)  # around the point below the camera
        self._axes, self._eye = pose.axes, np.array([[0.0, 0.0, pose.height_m]])

    def lonlat(self, xy: ArrayLike) -> np.ndarray:
        return self.plane.hit(self._eye, self.rays(xy))

    def pixels(self, lonlat: ArrayLike) -> np.ndarray:
        offsets = self.plane.offsets(lonlat)
        # The sea beyond the horizon lies lower than the camera is high, and is hidden.
        offsets[offsets[:, 2] < -self.pose.height_m] = np.nan
        return self.project(offsets - self._eye)

    def ground_steps(self, xy: ArrayLike) -> np.ndarray:
        ends = _points(xy)[:, None, None] + np.stack([_HALF_STEPS, -_HALF_STEPS])  # point, sign, axis, xy
        offsets = self.plane.offsets(self.lonlat(ends))[:, :2].reshape(-1, 2, 2, 2)
        return (offsets[:, 0] - offsets[:, 1]).transpose(0, 2, 1)

    @cached_property
    def gsd_m(self) -> float:
        """At the middle of the part that is within reach; NaN if there is none."""
        (a, b), (c, d) = self.ground_steps(self.middle)[0]
        return float(np.sqrt(abs(a * d - b * c)))

    def profile(self) -> dict[str, Any]:
        """Control points, since no affine transform describes a view in perspective."""
        from rasterio.control import GroundControlPoint
        from rasterio.crs import CRS

        xy = self.reached[:: max(len(self.reached) // 200, 1)]
        points = np.column_stack([xy[:, ::-1], self.lonlat(xy)]).tolist()
        return {"crs": CRS.from_epsg(4326), "gcps": [GroundControlPoint(*point) for point in points]}

    def rays(self, xy: ArrayLike) -> np.ndarray:
        """(n, 3) east, north and up of each pixel's line of sight, scaled to 1 along the optical axis."""
        return self.lens.directions(_points(xy), self.height, self.width) @ self._axes[:2] + self._axes[2]

    def project(self, rays: np.ndarray) -> np.ndarray:
        """The pixels that look along (n, 3) rays of any length."""
        seen = rays @ self._axes.T
        depth = np.where(seen[:, 2:] > 0, seen[:, 2:], np.nan)
        return self.lens.pixels(seen[:, :2] / depth, self.height, self.width)

    def within_reach(self, xy: ArrayLike) -> np.ndarray:
        """Whether each pixel looks down steeply enough for a ship there to be seen from above, and placed well."""
        return self.slopes(xy) >= REACH_SLOPE

    def slopes(self, xy: ArrayLike) -> np.ndarray:
        """The tangent of each pixel's angle below the horizontal."""
        return _slopes(self.rays(xy))

    @property
    def furthest_slope(self) -> float:
        """The least at which a ship is placed."""
        return math.sqrt(2 * self.pose.height_m / _AXES_M[0]) + _GRAZING_SLOPE

    def lay_down(self, xy: ArrayLike, foot_slopes: np.ndarray) -> np.ndarray:
        """Longitudes and latitudes for the points of hulls, each with the slope of its hull's nearest point.

        Within reach, a point lies on the sea. Beyond that, a hull shows its side, which is taken to stand upright and
        is laid down away from the camera. Taken as flat, it would be miles long, or have no place at all.
        """
        rays, stretch = _toppled(self.rays(xy), foot_slopes.clip(self.furthest_slope, REACH_SLOPE))
        places = self.plane.hit(self._eye, rays)
        if (upright := stretch > 1).any():
            places[upright] = self.plane.lonlat((self.plane.offsets(places) * stretch[:, None])[upright, :2])
        return places

    def stand_up(self, lonlat: ArrayLike) -> np.ndarray:
        """The pixels of one hull's outline: the inverse of `lay_down`."""
        rays = self.plane.offsets(lonlat) - self._eye
        foot = _slopes(rays).max().clip(self.furthest_slope, REACH_SLOPE)
        ranges_m = np.hypot(rays[:, 0], rays[:, 1])
        to_foot = np.column_stack([rays[:, :2], -foot * ranges_m])
        stretch = ranges_m / np.hypot(*self.plane.offsets(self.plane.hit(self._eye, to_foot))[:, :2].T)
        rays[:, 2] = np.where(stretch > 1, (stretch - 1 - foot) * ranges_m, rays[:, 2])
        return self.project(rays)

    def unroll(self, rays: np.ndarray) -> np.ndarray:
        """(n, 2) metres east and north on a flat sea, with what is out of reach laid down as if from a wall there."""
        rays, stretch = _toppled(rays, REACH_SLOPE)
        return rays[:, :2] * (stretch * self.pose.height_m / -rays[:, 2])[:, None]

    def roll_up(self, east_north: np.ndarray) -> np.ndarray:
        """The inverse of `unroll`: rays."""
        reaches = np.hypot(*east_north.T) * REACH_SLOPE / self.pose.height_m
        drops = np.where(reaches > 1, reaches * (REACH_SLOPE + 1 - reaches) / REACH_SLOPE, 1)
        return np.column_stack([east_north, -self.pose.height_m * drops])

    @cached_property
    def reached(self) -> np.ndarray:
        """Those points of a lattice across the picture, edges included, that are within reach."""
        xy = np.mgrid[0 : 1 : _LATTICE * 1j, 0 : 1 : _LATTICE * 1j].reshape(2, -1).T * (self.width, self.height)
        return xy[self.within_reach(xy)]

    @property
    def reached_fraction(self) -> float:
        return len(self.reached) / _LATTICE**2

    @cached_property
    def footprint(self) -> np.ndarray:
        """Points on the edge of the part within reach, in no order: (n, 2) metres east and north on a flat sea."""
        return self.unroll(self.edge_rays(REACH_SLOPE))

    def edge_rays(self, least_slope: float) -> np.ndarray:
        """Rays along the edge of the part of the picture that has at least this slope, in no order."""
        along, ends = np.linspace(0, 1, _EDGE_POINTS), np.zeros(_EDGE_POINTS)
        size = np.array([self.width, self.height])
        edge = np.hstack([(along, ends), (along, ends + 1), (ends, along), (ends + 1, along)]).T * size
        bearings = np.linspace(0, 2 * math.pi, 8 * _EDGE_POINTS)
        limit = np.column_stack([np.sin(bearings), np.cos(bearings), np.full(len(bearings), -least_slope)])
        in_picture = (np.abs(self.project(limit) - size / 2) <= size / 2).all(axis=1)
        return np.concatenate([self.rays(edge[self.slopes(edge) >= least_slope]), limit[in_picture]])

    @property
    def middle(self) -> np.ndarray:
        """The middle of the part that is within reach, which for a steep view is the picture's."""
        return self.reached.mean(axis=0) if len(self.reached) else np.full(2, np.nan)

    def position_error_m(self, xy: ArrayLike) -> np.ndarray:
        """How far each pixel's place may be out: what each error of the pose and the lens does, added in quadrature."""
        pose, rays = self.pose, self.rays(xy)
        slope = np.hypot(rays[:, 0], rays[:, 1]) / -rays[:, 2]  # metres outward for each metre of height
        per_radian = pose.height_m * (1 + slope**2)
        off_axis = np.linalg.norm(rays - self._axes[2], axis=1)
        parts = (
            np.full(len(rays), pose.position_error_m),
            slope * pose.height_error_m,
            slope * pose.height_m * math.radians(pose.yaw_error_deg),
            per_radian * math.radians(pose.tilt_error_deg),
            per_radian * self.lens.error * off_axis / (1 + off_axis**2),
        )
        return np.where(rays[:, 2] < 0, np.linalg.norm(parts, axis=0), np.nan)

    def record(self) -> dict[str, Any]:
        """The pose and the lens as plain values, for a scene's record."""
        return dataclasses.asdict(self.pose) | {"lens": dataclasses.asdict(self.lens)}

    @classmethod
    def from_record(cls, record: Any, height: int, width: int) -> CameraGeoref:
        pose, lens = dict(record), record["lens"]
        del pose["lens"]
        lens = Lens(lens["focal"], tuple(lens["centre"]), tuple(lens["distortion"]), lens["error"])
        return cls(Pose(**pose), lens, height, width)


def outline_pixels(georef: Georeference, lonlat: np.ndarray) -> np.ndarray:
    """A ship's outline, as a result has it, in the scene's pixels."""
    return georef.stand_up(lonlat) if isinstance(georef, CameraGeoref) else georef.pixels(lonlat)


def _points(points: ArrayLike) -> np.ndarray:
    return np.asarray(points, dtype=np.float64).reshape(-1, 2)


def _slopes(rays: np.ndarray) -> np.ndarray:
    return -rays[:, 2] / np.hypot(rays[:, 0], rays[:, 1]).clip(1e-12)


def _toppled(rays: np.ndarray, foot_slopes: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """Rays lowered to the foot of a wall, and how many times further out they end once the wall is laid down."""
    rise = (foot_slopes - _slopes(rays)).clip(0)
    return np.column_stack([rays[:, :2], rays[:, 2] - rise * np.hypot(rays[:, 0], rays[:, 1])]), 1 + rise


def _geocentric(lonlat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lonlat).T
    scaled = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]) * _AXES_M
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True) * _AXES_M
