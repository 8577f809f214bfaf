"""A drone's MAVLink messages to its camera's pose at any recent moment.

Position, airframe and gimbal are reported apart, each at its own rate, so each is interpolated apart. The newest frame
is often newer than the newest message, so they are also carried a little forward.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict, deque
from typing import NamedTuple

import cv2
import numpy as np

from hullwatch.geometry import near_lon
from hullwatch.scenes.camera import LOWEST_M, Pose, attitude
from hullwatch.scenes.poses import DRIFT_DEG_S, DRIFT_M_S, LONGEST_GAP_S, turned
from hullwatch.station.live.clock import ArrivalClock
from hullwatch.station.live.mavlink import Message

KEPT_SAMPLES = 600
FORWARD_S = 0.5  # the furthest that a motion is carried on
BASELINE_S = 0.15  # the least time over which that motion is measured
FIX_3D = 3
NO_HEADING = 65535
YAW_LOCK, YAW_IN_VEHICLE_FRAME, YAW_IN_EARTH_FRAME = 16, 32, 64
# A drone may report its gimbal in several of these, and the first is the best defined.
GIMBALS = ("GIMBAL_DEVICE_ATTITUDE_STATUS", "MOUNT_ORIENTATION", "MOUNT_STATUS")


class NoPose(Exception):
    """Its text ends a sentence that begins with the telemetry's name."""


class _Sample(NamedTuple):
    time_s: float
    value: np.ndarray
    from_north: bool = True  # else a gimbal's yaw counts from the drone's nose


class _Span(NamedTuple):
    first: _Sample
    second: _Sample
    fraction: float
    age_s: float  # how much of the time after the last sample is not accounted for


class Flight:
    """What one drone has said. `takeoff_m` is above the water. `mount_deg` is the pitch of a camera with no gimbal."""

    def __init__(self, takeoff_m: float, height_error_m: float, mount_deg: float | None) -> None:
        self._takeoff_m, self._height_error_m, self._mount_deg = takeoff_m, height_error_m, mount_deg
        self._series: dict[str, deque[_Sample]] = defaultdict(lambda: deque(maxlen=KEPT_SAMPLES))
        self._clocks: dict[str, ArrivalClock] = defaultdict(ArrivalClock)
        self._senders: dict[str, tuple[int, float]] = {}
        self._has_fix = True
        self.fov_deg: float | None = None

    def add(self, message: Message, arrival_s: float) -> None:
        name, fields = message.name, message.fields
        # A gimbal may send an ATTITUDE of its own, and a drone may carry two gimbals. The lowest component is heard.
        component, heard_s = self._senders.get(name, (message.component, arrival_s))
        if message.component > component and arrival_s - heard_s < LONGEST_GAP_S:
            return
        self._senders[name] = message.component, arrival_s
        if message.component != component:
            self._series.pop(name, None)
        if not all(map(math.isfinite, fields.values())):
            return
        time_s = self._clocks[name].time_of(fields.get("time_boot_ms", 0) / 1000, arrival_s)
        match name:
            case "GPS_RAW_INT":
                self._has_fix = fields["fix_type"] >= FIX_3D
            case "CAMERA_FOV_STATUS" if 0 < fields["hfov"] < 180:
                self.fov_deg = fields["hfov"]
            case "GLOBAL_POSITION_INT" if (fields["lat"] or fields["lon"]) and abs(fields["lat"]) <= 90e7:
                place = np.array([fields["lon"] / 1e7, fields["lat"] / 1e7, fields["relative_alt"] / 1000])
                self._keep(name, _Sample(time_s, place))
                if fields["hdg"] != NO_HEADING:
                    self._keep("heading", _Sample(time_s, _rotation(fields["hdg"] / 100)))
            case "ATTITUDE" if message.component == 1:
                angles = np.degrees([fields["yaw"], fields["pitch"], fields["roll"]])
                self._keep(name, _Sample(time_s, _rotation(*angles)))
            case "GIMBAL_DEVICE_ATTITUDE_STATUS" if any(quaternion := [fields[part] for part in "wxyz"]):
                flags = int(fields["flags"])
                from_north = flags & YAW_IN_EARTH_FRAME or (flags & YAW_LOCK and not flags & YAW_IN_VEHICLE_FRAME)
                self._keep(name, _Sample(time_s, _from_quaternion(quaternion), bool(from_north)))
            case "MOUNT_ORIENTATION":
                self._keep(name, _Sample(time_s, _rotation(fields["yaw"], fields["pitch"], fields["roll"]), False))
            case "MOUNT_STATUS":
                pitch, roll, yaw = (fields[f"pointing_{axis}"] / 100 for axis in "abc")
                self._keep(name, _Sample(time_s, _rotation(yaw, pitch, roll), False))

    def pose_at(self, time_s: float) -> Pose:
        """Raises `NoPose`, and invents nothing, where the place or the attitude is not known."""
        if not self._has_fix or (span := self._around("GLOBAL_POSITION_INT", time_s)) is None:
            raise NoPose("gives no position; the drone may have no satellite fix")
        first, second = span.first.value, span.second.value.copy()
        second[0] = near_lon(second[0], first[0])
        lon, lat, height_m = (first + span.fraction * (second - first)).tolist()
        if (height_m := height_m + self._takeoff_m) < LOWEST_M:
            raise NoPose("says that the drone is not in the air")
        rotation, turned_s = self._camera_at(time_s)
        forward, right, down = rotation.T[:, [1, 0, 2]] * (1, 1, -1)  # from north, east and down to east, north and up
        angles = attitude(np.array([right, down, forward]))
        pose = Pose(float(near_lon(lon, 0)), min(max(lat, -90), 90), height_m, *angles)
        return dataclasses.replace(
            pose,
            height_error_m=self._height_error_m,
            position_error_m=math.hypot(pose.position_error_m, DRIFT_M_S * span.age_s),
            yaw_error_deg=math.hypot(pose.yaw_error_deg, DRIFT_DEG_S * turned_s),
        )

    def _camera_at(self, time_s: float) -> tuple[np.ndarray, float]:
        if self._mount_deg is not None:
            if (span := self._around("ATTITUDE", time_s)) is None:
                raise NoPose("has no ATTITUDE, which a camera with no gimbal needs")
            return turned(span.first.value, span.second.value, span.fraction) @ _rotation(
                0, self._mount_deg
            ), span.age_s
        if (span := next(filter(None, (self._around(name, time_s) for name in GIMBALS)), None)) is None:
            raise NoPose("does not say where the camera points; for one with no gimbal, give --camera-pitch")
        first, second = (s.value if s.from_north else self._heading_at(s.time_s) @ s.value for s in span[:2])
        return turned(first, second, span.fraction), span.age_s

    def _heading_at(self, time_s: float) -> np.ndarray:
        if (span := self._around("ATTITUDE", time_s) or self._around("heading", time_s)) is None:
            raise NoPose("gives no heading")
        north, east, _ = turned(span.first.value, span.second.value, span.fraction)[:, 0]
        return _rotation(math.degrees(math.atan2(east, north)))

    def _keep(self, name: str, sample: _Sample) -> None:
        series = self._series[name]
        while series and series[-1].time_s >= sample.time_s:
            series.pop()
        series.append(sample)

    def _around(self, name: str, time_s: float) -> _Span | None:
        series, after = self._series[name], None
        for sample in reversed(series):
            if sample.time_s <= time_s:
                break
            after = sample
        else:
            return (
                _Span(after, after, 0, after.time_s - time_s) if after and after.time_s - time_s < FORWARD_S else None
            )
        if after is not None and after.time_s - sample.time_s <= LONGEST_GAP_S:
            return _Span(sample, after, (time_s - sample.time_s) / (after.time_s - sample.time_s), 0)
        if (age_s := time_s - sample.time_s) > LONGEST_GAP_S:
            return None
        before = next((s for s in reversed(series) if s.time_s <= sample.time_s - BASELINE_S), None)
        if before is None or sample.time_s - before.time_s > LONGEST_GAP_S:
            return _Span(sample, sample, 0, age_s)
        onward = min(age_s, FORWARD_S) / (sample.time_s - before.time_s)
        return _Span(before, sample, 1 + onward, max(age_s - FORWARD_S, 0))


def _rotation(yaw_deg: float, pitch_deg: float = 0, roll_deg: float = 0) -> np.ndarray:
    """From forward, right and down to north, east and down."""
    yaw, pitch, roll = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians([roll_deg, pitch_deg, yaw_deg]))[::-1])
    return yaw @ pitch @ roll


def _from_quaternion(quaternion: list[float]) -> np.ndarray:
    w, *axis = quaternion
    length = math.hypot(*axis)
    return cv2.Rodrigues(np.multiply(axis, 2 * math.atan2(length, w) / (length or 1)))[0]
