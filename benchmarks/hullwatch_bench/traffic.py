"""Drawn boats under a moving camera, whose true speeds, courses and identities are known."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hullwatch.results import Detection, SceneRecord
from hullwatch.scenes.camera import CameraGeoref, Lens, Pose, TangentPlane
from hullwatch.ships.hulls import Hull
from hullwatch.ships.measure import measure
from hullwatch.tracks.velocity import KNOT_M_S

SEA = TangentPlane(4.1, 52.0)
LENS = Lens.from_fov(72)
HEIGHT_PX, WIDTH_PX = 1080, 1920
_HULL = np.array([(0.5, 0), (0.25, 0.5), (-0.5, 0.45), (-0.5, -0.45), (0.25, -0.5)])  # forward and to starboard


@dataclass(frozen=True)
class Boat:
    """It is `east_m` and `north_m` from the origin of `SEA` at `at_s`, on `course_deg`."""

    east_m: float
    north_m: float
    speed_kn: float = 0
    course_deg: float = 0
    length_m: float = 10
    at_s: float = 0
    turn_deg_s: float = 0

    def course_at(self, time_s: float) -> float:
        return (self.course_deg + self.turn_deg_s * (time_s - self.at_s)) % 360

    def centre(self, time_s: float) -> np.ndarray:
        half_turn = math.radians(self.turn_deg_s * (time_s - self.at_s)) / 2
        chord = self.speed_kn * KNOT_M_S * (time_s - self.at_s) * float(np.sinc(half_turn / math.pi))
        bearing = math.radians(self.course_deg) + half_turn
        return np.array([self.east_m + chord * math.sin(bearing), self.north_m + chord * math.cos(bearing)])

    def outline(self, time_s: float) -> np.ndarray:
        sin, cos = (part(math.radians(self.course_at(time_s))) for part in (math.sin, math.cos))
        return self.centre(time_s) + _HULL * (self.length_m, self.length_m / 3.2) @ np.array([[sin, cos], [cos, -sin]])


def flight(
    speed_m_s: float = 8, course_deg: float = 70, height_m: float = 200, pitch_deg: float = -90, turn_deg_s: float = 3
) -> Callable[[float], Pose]:
    """The pose at each time of a drone that flies straight and turns its camera. It sees the origin at 10 s."""
    drone = Boat(0, 0, speed_m_s / KNOT_M_S, course_deg, at_s=10)

    def pose(time_s: float) -> Pose:
        yaw = math.radians(course_deg + turn_deg_s * (time_s - 10))
        back = height_m * math.tan(math.radians(90 + pitch_deg)) * np.array([math.sin(yaw), math.cos(yaw)])
        lon, lat = SEA.lonlat(drone.centre(time_s) - back)[0].tolist()
        return Pose(lon, lat, height_m, math.degrees(yaw) % 360, pitch_deg)

    return pose


class Telemetry:
    """Poses as a drone logs them: a satellite fix that wanders slowly, and angles that jitter in each frame."""

    WANDER_M, WANDER_S = 1.5, 60.0
    JITTER_M, JITTER_DEG = 0.15, 0.15

    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._time_s = random, 0.0
        self._wander = random.normal(0, self.WANDER_M, 3)

    def logged(self, pose: Pose, time_s: float) -> Pose:
        kept, self._time_s = math.exp((self._time_s - time_s) / self.WANDER_S), time_s
        self._wander = kept * self._wander + self._random.normal(0, self.WANDER_M * math.sqrt(1 - kept**2), 3)
        east, north, up = (self._wander + self._random.normal(0, self.JITTER_M, 3)).tolist()
        lon, lat = TangentPlane(pose.lon, pose.lat).lonlat([east, north])[0].tolist()
        yaw, pitch, roll = (self._random.normal(0, self.JITTER_DEG, 3) + dataclasses.astuple(pose)[3:6]).tolist()
        return Pose(lon, lat, pose.height_m + up, yaw, pitch, roll)


def frame_of(outlines_px: Sequence[np.ndarray], number: int, time_s: float, pose: Pose | None) -> Detection:
    """A video frame in which a detector found these outlines."""
    georef = CameraGeoref(pose, LENS, HEIGHT_PX, WIDTH_PX) if pose else None
    scene = SceneRecord(
        "flight.mp4", None, "wgs84" if georef else "pixel", WIDTH_PX, HEIGHT_PX, georef.gsd_m if georef else None,
        len(outlines_px), 1, 0, 0, 0, 0, 1, None, (), {}, video_frame=number, video_s=time_s,
    )  # fmt: skip
    ships = measure([Hull(outline, 0.9, ()) for outline in outlines_px], scene, georef) if len(outlines_px) else ()
    return Detection(tuple(ships), scene, georef=georef)


def sightings(
    boats: Sequence[Boat],
    poses: Callable[[float], Pose],
    times_s: Sequence[float],
    seed: int = 0,
    missed: float = 0.1,
    whitecaps: float = 0.0,
    located: bool = True,
) -> Iterator[tuple[Detection, list[int | None]]]:
    """What a fallible detector finds in each frame, with the index of each ship's boat; None for a whitecap.

    `missed` is the chance that a boat is not found in a frame, and `whitecaps` the mean count of false ships in one.
    """
    random = np.random.default_rng(seed)
    telemetry, size = Telemetry(random), np.array([WIDTH_PX, HEIGHT_PX])
    for number, time_s in enumerate(times_s):
        camera = CameraGeoref(poses(time_s), LENS, HEIGHT_PX, WIDTH_PX)
        drawn = np.array([boat.outline(time_s) for boat in boats]).reshape(-1, 2)
        outlines = camera.pixels(SEA.lonlat(drawn)).reshape(len(boats), len(_HULL), 2)
        outlines += random.normal(0, 1, outlines.shape) + random.normal(0, 1, (len(boats), 1, 2))
        inside = ((outlines > 0) & (outlines < size)).all(axis=2).sum(axis=1) >= 3
        shown = np.flatnonzero(inside & (random.random(len(boats)) >= missed)).tolist()
        false = [random.uniform(30, size - 30) + _HULL * (24, 12) for _ in range(random.poisson(whitecaps))]
        pose = telemetry.logged(camera.pose, time_s) if located else None
        yield frame_of([*outlines[shown].clip(0, size), *false], number, time_s, pose), shown + [None] * len(false)
