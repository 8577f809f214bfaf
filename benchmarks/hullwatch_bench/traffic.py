"""Drawn boats under a moving camera, whose true speeds, courses and identities are known."""

from __future__ import annotations

import dataclasses
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hullwatch.geometry import KNOT_M_S
from hullwatch.results import Detection, SceneRecord
from hullwatch.scenes.camera import CameraGeoref, Lens, Pose, TangentPlane
from hullwatch.ships.hulls import Hull
from hullwatch.ships.measure import measure
from hullwatch.tracks import Tracker, track

SEA_LON, SEA_LAT = 4.1, 52.0
SEA = TangentPlane(SEA_LON, SEA_LAT)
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


def passing_boats(random: np.random.Generator) -> list[Boat]:
    """Two boats of one size that pass 6 m apart under the camera at 10 s, and two others. All do 5 to 30 knots."""
    speeds, course = random.uniform(5, 30, 4).tolist(), random.uniform(0, 360)
    length_m, meeting = random.uniform(6, 14), random.choice([0, 180, random.uniform(20, 160)])
    first = Boat(0, 0, speeds[0], course, length_m, at_s=10)
    second = dataclasses.replace(first, speed_kn=speeds[1], course_deg=(course + meeting) % 360)
    closing = (first.centre(11) - second.centre(11)) + 1e-9
    east, north = (closing[::-1] * (6, -6) / np.hypot(*closing)).tolist()
    others = []
    for speed, at_s in zip(speeds[2:], (6, 14), strict=True):
        east_m, north_m = random.uniform(-50, 50, 2).tolist()
        others.append(Boat(east_m, north_m, speed, random.uniform(0, 360), random.uniform(6, 30), at_s))
    return [first, dataclasses.replace(second, east_m=east, north_m=north), *others]


def passages(
    trials: int, fps: float, pitch_deg: float = -90, located: bool = True, first_seed: int = 0
) -> dict[str, Any]:
    """The figures of `passing_boats`, each under a drone that flies its own way at up to 12 m/s."""
    speed_errors, course_errors, counts = [], [], Counter[str]()
    for seed in range(first_seed, first_seed + trials):
        random = np.random.default_rng(seed)
        boats = passing_boats(random)
        poses = flight(random.uniform(3, 12), random.uniform(0, 360), 200, pitch_deg, random.uniform(-4, 4))
        times = np.arange(0, 20, 1 / fps).tolist()
        found, truth = zip(*sightings(boats, poses, times, seed, whitecaps=0.3, located=located), strict=True)
        tracks, owners = defaultdict[int | None, set[int]](set), defaultdict[int, set[int]](set)
        for frame, indices in zip(track(found), truth, strict=True):
            assert isinstance(frame, Detection)
            for ship, index in zip(frame, indices, strict=True):
                counts["whitecaps" if index is None else "sightings"] += 1
                if ship.track_id is None:
                    continue
                tracks[index].add(ship.track_id)
                if index is None:
                    continue
                owners[ship.track_id].add(index)
                if ship.speed_kn is not None and ship.course_deg is not None:
                    speed_errors.append(abs(ship.speed_kn - boats[index].speed_kn))
                    course_errors.append(abs((ship.course_deg - boats[index].course_deg + 180) % 360 - 180))
        counts["whitecap_tracks"] += len(tracks.pop(None, set()) - owners.keys())
        counts["swaps"] += sum(len(own) > 1 for own in owners.values())
        counts["breaks"] += sum(len(own) - 1 for own in tracks.values())
        counts["boats"] += len(tracks)
    row: dict[str, Any] = {name: counts[name] for name in ("boats", "swaps", "breaks", "whitecaps", "whitecap_tracks")}
    row["with_speed"] = round(len(speed_errors) / counts["sightings"], 3)
    for name, errors in (("kn", speed_errors), ("deg", course_errors)):
        row |= {
            f"{name}_{label}": round(float(np.percentile(errors, at)), 1) if errors else None
            for label, at in (("p95", 95), ("max", 100))
        }
    return row


def cost(boats: int, frames: int = 100, fps: float = 15) -> dict[str, Any]:
    """The processor time that `Tracker.update` takes for a marina under a camera that sways, with telemetry."""
    side = math.ceil(math.sqrt(boats / 6))
    berths = [
        Boat((n % (6 * side) - 3 * side) * 4, (n // (6 * side) - side / 2) * 14, length_m=8 + n * 7 % 11 / 3)
        for n in range(boats)
    ]
    poses = flight(speed_m_s=0.5, course_deg=0, height_m=25 * side, turn_deg_s=0.3)
    tracker, times_ms = Tracker(), []
    for frame, _ in sightings(berths, poses, (np.arange(frames) / fps).tolist(), missed=0.02):
        start = time.process_time()
        tracker.update(frame)
        times_ms.append(1000 * (time.process_time() - start))
    return {"boats": boats, "tracks": len(tracker.active), "ms_a_frame": round(float(np.median(times_ms)), 1)}
