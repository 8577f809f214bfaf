"""A camera's pose at any moment, from samples of it: a flight's log, or telemetry as it arrives."""

from __future__ import annotations

import bisect
import dataclasses
import math
import threading
from collections.abc import Iterable

import cv2
import numpy as np

from hullwatch.geometry import near_lon
from hullwatch.scenes.camera import Pose, attitude

LONGEST_GAP_S = 3.0  # between two samples, over which a straight line still describes the flight
LONGEST_HOLD_S = 1.0  # for which a lone sample stands in
DRIFT_M_S = 15.0  # how fast a drone may leave a held pose
DRIFT_DEG_S = 10.0


class PoseTrack:
    """Poses by time, in seconds on any one clock. One thread may add while another asks.

    With `keep_s`, samples that much older than the newest are forgotten, so a live feed needs no more memory over time.
    """

    def __init__(self, samples: Iterable[tuple[float, Pose]] = (), keep_s: float = math.inf) -> None:
        self._samples = sorted(samples, key=_time)
        self._keep_s, self._lock = keep_s, threading.Lock()

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, time_s: float, pose: Pose) -> None:
        with self._lock:
            bisect.insort(self._samples, (time_s, pose), key=_time)
            del self._samples[: bisect.bisect_left(self._samples, self._samples[-1][0] - self._keep_s, key=_time)]

    def at(self, time_s: float) -> Pose | None:
        """Interpolated between the samples on each side, or a near one held with wider errors. None if none is near."""
        with self._lock:
            index = bisect.bisect_right(self._samples, time_s, key=_time)
            near = self._samples[max(index - 1, 0) : index + 1]
        if len(near) == 2 and (gap_s := near[1][0] - near[0][0]) <= LONGEST_GAP_S:
            return between(near[0][1], near[1][1], (time_s - near[0][0]) / gap_s)
        age_s, pose = min(((abs(at - time_s), pose) for at, pose in near), key=_time, default=(math.inf, None))
        if pose is None or age_s > LONGEST_HOLD_S:
            return None
        return dataclasses.replace(
            pose,
            position_error_m=math.hypot(pose.position_error_m, DRIFT_M_S * age_s),
            yaw_error_deg=math.hypot(pose.yaw_error_deg, DRIFT_DEG_S * age_s),
        )


def between(first: Pose, second: Pose, fraction: float) -> Pose:
    """The pose a fraction of the way from one to another.

    The attitude turns about one axis. Angle by angle would not do: looking straight down, a gimbal may report the same
    attitude with its yaw and its roll both 180 degrees on.
    """
    start, end = vars(first), vars(second) | {"lon": float(near_lon(second.lon, first.lon))}
    mixed = {name: start[name] + fraction * (end[name] - start[name]) for name in start}
    yaw, pitch, roll = attitude(turned(first.axes, second.axes, fraction))
    return Pose(
        **mixed | {"lon": float(near_lon(mixed["lon"], 0)), "yaw_deg": yaw, "pitch_deg": pitch, "roll_deg": roll}
    )


def turned(first: np.ndarray, second: np.ndarray, fraction: float) -> np.ndarray:
    """The rotation matrix a fraction of the way from one to another, about a single axis."""
    return cv2.Rodrigues(np.multiply(cv2.Rodrigues(second @ first.T)[0], fraction))[0] @ first


def _time(sample: tuple[float, object]) -> float:
    return sample[0]
