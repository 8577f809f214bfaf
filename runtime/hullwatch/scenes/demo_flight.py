"""A drawn drone over a drawn roadstead, as a function of time: its pose, what it sees, and where each boat truly is."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.geometry import KNOT_M_S
from hullwatch.scenes.camera import Lens, Pose
from hullwatch.scenes.demo import FIRST_MMSI, draw_boat, draw_harbour, textured
from hullwatch.scenes.simulated_camera import Ground, render

LON, LAT = 3.0, 55.05  # in the North Sea, so that it is nobody's real harbour
GSD_M = 0.25
FOV_DEG = 70.0
HEIGHT_M = 270.0
ORBIT_S = 90.0
_SIZE_PX = (1600, 3200)
_SEA, _FOAM = (30, 58, 66), (150, 178, 184)
_MIDDLE_PX, _STRAIGHT_M = (1600, 800), 480.0
_WAKE_S, _WAKE_STEPS = 3.0, 10


class Fix(NamedTuple):
    lon: float
    lat: float
    speed_kn: float
    course_deg: float


@dataclass(frozen=True)
class Boat:
    """It laps a racetrack whose straights run east and west, `lane_m` from the marina. The turns are out of sight.

    A negative speed is anticlockwise. `start_m` is how far along the northern straight it begins, from its middle.
    """

    name: str | None  # None for one that keeps its transponder off
    length_m: float
    lane_m: float
    speed_kn: float
    start_m: float

    @property
    def mmsi(self) -> int:
        return FIRST_MMSI + BOATS.index(self)

    def at(self, seconds: float) -> tuple[np.ndarray, float]:
        """Its pixel in the ground's image, and its course."""
        run_m = self.start_m + self.speed_kn * KNOT_M_S * seconds + _STRAIGHT_M / 2
        halves, along_m = divmod(run_m, _STRAIGHT_M + math.pi * self.lane_m)
        turn = max(along_m - _STRAIGHT_M, 0) / self.lane_m
        east_m = min(along_m, _STRAIGHT_M) - _STRAIGHT_M / 2 + self.lane_m * math.sin(turn)
        xy = np.array([east_m, -self.lane_m * math.cos(turn)]) * (-1) ** int(halves) / GSD_M + _MIDDLE_PX
        return xy, (math.degrees(turn) + 180 * halves + (270 if self.speed_kn < 0 else 90)) % 360


BOATS = (
    Boat("PUFFIN", 22, 14, 0, 95),
    Boat("GANNET", 16, 10, 0, -110),
    Boat("TERN", 12, 50, 6, -120),
    Boat(None, 13, 50, 6, 640),
    Boat("AUK", 15, 50, 6, 330),
    Boat("FULMAR", 21, 63, -11, 130),
    Boat("SKUA", 14, 63, -11, 520),
    Boat("SHAG", 17, 63, -11, 880),
    Boat(None, 12, 76, 26, -300),
    Boat("MERLIN", 14, 76, 26, 480),
    Boat("PETREL", 17, 89, -16, 290),
    Boat("EIDER", 15, 89, -16, 850),
)


class DemoFlight:
    """The camera looks `tilt_deg` ahead of straight down, and nods a little. One thread at a time may take frames."""

    def __init__(self, tilt_deg: float = 0) -> None:
        self.tilt_deg = tilt_deg
        rgb = textured(np.random.default_rng(0), *_SIZE_PX, _SEA, 2.5)
        marina = draw_harbour(300, 420, seed=2)
        top, left, reach = 650, 1465, 270  # its quay becomes a breakwater, and its anchorage is left out
        rgb[top : top + 300, left : left + reach] = marina.rgb[:, :reach]
        self.ground, self.lens = Ground(rgb, LON, LAT, GSD_M, _SEA), Lens.from_fov(FOV_DEG)
        moored = [outline.mean(axis=0) + (left, top) for outline in marina.outlines if outline[:, 0].max() < reach]
        self.moored = self.ground.lonlat(moored)

    def pose(self, seconds: float) -> Pose:
        turn = 2 * math.pi * seconds / ORBIT_S
        looked_at = np.add(_MIDDLE_PX, (200 * math.sin(turn), 70 * math.sin(2 * turn)))
        return self.ground.pose_looking_at(
            looked_at, HEIGHT_M, 20 * math.sin(turn + 1) % 360, self.tilt_deg - 89 + math.cos(turn)
        )

    def fix(self, boat: Boat, seconds: float) -> Fix:
        xy, course_deg = boat.at(seconds)
        lon, lat = self.ground.lonlat(xy)[0].tolist()
        return Fix(lon, lat, abs(boat.speed_kn), course_deg)

    def frame(self, seconds: float, height: int, width: int) -> np.ndarray:
        """The boats are painted on the sea for as long as the picture takes."""
        covered = []
        for boat in BOATS:
            reach = int((boat.length_m + abs(boat.speed_kn) * KNOT_M_S * _WAKE_S) / GSD_M)
            x, y = boat.at(seconds)[0].astype(int)
            window = np.s_[y - reach : y + reach, x - reach : x + reach]
            covered.append((window, self.ground.rgb[window].copy()))
        for boat in BOATS:
            _draw_wake(self.ground.rgb, boat, seconds)
        for number, boat in enumerate(BOATS):
            (x, y), course_deg = boat.at(seconds)
            draw_boat(self.ground.rgb, np.random.default_rng(number), (x, y), boat.length_m / GSD_M, course_deg - 90)
        rgb = render(self.ground, self.pose(seconds), self.lens, height, width)
        for window, sea in covered:
            self.ground.rgb[window] = sea
        return rgb


def _draw_wake(rgb: np.ndarray, boat: Boat, seconds: float) -> None:
    """Two lines that spread from the stern, and fade."""
    if not boat.speed_kn:
        return
    astern_s = 0.45 * boat.length_m / (abs(boat.speed_kn) * KNOT_M_S)
    ages = np.linspace(0, 1, _WAKE_STEPS)
    places, courses = zip(*(boat.at(seconds - astern_s - age * _WAKE_S) for age in ages), strict=True)
    path, across = np.array(places), np.column_stack([np.cos(np.radians(courses)), np.sin(np.radians(courses))]) / GSD_M
    for side in (-1, 1):
        spread_m = side * (0.1 * boat.length_m + ages * abs(boat.speed_kn) * 0.2)
        points = ((path + across * spread_m[:, None]) * 16).round().astype(int).tolist()
        for start, end, age in zip(points, points[1:], ages, strict=False):
            colour = np.add(_SEA, np.subtract(_FOAM, _SEA) * 0.6 * (1 - age) ** 2).tolist()
            cv2.line(rgb, start, end, colour, 2, cv2.LINE_AA, 4)
