"""What a file says of a camera at one moment, and how the user's options complete it. Nothing missing is guessed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from hullwatch.options import CameraOptions
from hullwatch.results import IN_PIXELS
from hullwatch.scenes.camera import LOWEST_M, UNKNOWN_TAKEOFF_M, Lens, Pose

AIRFRAME_YAW_ERROR_DEG = 15.0  # a gimbal lags in a turn, and can be panned
HIGHEST_M = 40_000
FROM_TAKEOFF = "its height counts from the take-off point, which may be a deck; --takeoff-height narrows the error"
AIRFRAME_HEADING = "the camera is taken to point along the aircraft's heading"


@dataclass(frozen=True, slots=True)
class Sample:
    """None where the file does not say. The angles are those of `Pose`."""

    lon: float | None = None
    lat: float | None = None
    above_takeoff_m: float | None = None
    above_water_m: float | None = None
    yaw_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    airframe_yaw_deg: float | None = None
    lens: Lens | None = None
    position_error_m: float = Pose.position_error_m

    @property
    def has_position(self) -> bool:
        """A receiver with no fix writes zeros."""
        lon, lat = self.lon, self.lat
        return lon is not None and lat is not None and abs(lon) <= 360 and abs(lat) <= 90 and bool(lon or lat)


class Placement(NamedTuple):
    """A pose and a lens with what was assumed for them, or neither, with the reason."""

    pose: Pose | None
    lens: Lens | None
    notes: tuple[str, ...]


def unplaced(reason: str) -> Placement:
    return Placement(None, None, (f"{IN_PIXELS}: {reason}",))


def complete(sample: Sample, options: CameraOptions, lens: Lens | None = None) -> Placement:
    """The options fill what the sample lacks, but `fov` replaces its lens. `lens` is one from another file."""
    if not sample.has_position:
        return unplaced("there is no position for the camera")
    assert sample.lon is not None and sample.lat is not None
    notes, height_error_m, yaw_error_deg = [], Pose.height_error_m, Pose.yaw_error_deg
    height_m = _first(sample.above_water_m, options.camera_height)
    if sample.above_water_m is None and sample.above_takeoff_m is not None:
        height_m = sample.above_takeoff_m + (options.takeoff_height or 0)
        if options.takeoff_height is None:
            height_error_m = math.hypot(height_error_m, UNKNOWN_TAKEOFF_M)
            notes.append(FROM_TAKEOFF)
    yaw_deg = _first(sample.yaw_deg, options.camera_heading)
    if yaw_deg is None and sample.airframe_yaw_deg is not None:
        yaw_deg, yaw_error_deg = sample.airframe_yaw_deg, AIRFRAME_YAW_ERROR_DEG
        notes.append(AIRFRAME_HEADING)
    pitch_deg = _first(sample.pitch_deg, options.camera_pitch)
    lens = Lens.from_fov(options.fov) if options.fov else sample.lens or lens
    if height_m is None or yaw_deg is None or pitch_deg is None or lens is None:
        needs = {
            "height (--camera-height)": height_m,
            "heading (--camera-heading)": yaw_deg,
            "pitch (--camera-pitch)": pitch_deg,
            "field of view (--fov)": lens,
        }
        return unplaced(f"nothing gives the camera's {', '.join(name for name in needs if needs[name] is None)}")
    if height_m < LOWEST_M:
        return unplaced(f"the camera was under {LOWEST_M:g} m up; --takeoff-height adds the height of a deck or cliff")
    if height_m > HIGHEST_M or max(map(abs, (yaw_deg, pitch_deg, sample.roll_deg or 0))) > 720:
        return unplaced("the camera's height or angles are beyond any that a flight has")
    angles = yaw_deg, pitch_deg, sample.roll_deg or 0.0
    pose = Pose(sample.lon, sample.lat, height_m, *angles, sample.position_error_m, height_error_m, yaw_error_deg)
    return Placement(pose, lens, tuple(notes))


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)
