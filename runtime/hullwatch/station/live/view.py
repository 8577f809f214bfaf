"""Where a stream's camera is and what it looks at: from MAVLink, from a file, or not known."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from hullwatch.errors import InputError
from hullwatch.options import Options
from hullwatch.scenes.camera import UNKNOWN_TAKEOFF_M, Lens, Pose
from hullwatch.station.config import LiveConfig, read_toml
from hullwatch.station.live.flight import Flight, NoPose
from hullwatch.station.live.telemetry import MavlinkFeed

_NEEDED = ("lon", "lat", "height_m", "yaw_deg", "pitch_deg", "fov_deg")


class Viewer:
    """`fixed` is the view of a camera that does not move."""

    def __init__(self, options: Options, live: LiveConfig) -> None:
        self.fixed: tuple[Pose, Lens] | None = None
        self._feed: MavlinkFeed | None = None
        self._lens = None if options.fov is None else Lens.from_fov(options.fov)
        self._title = f"the telemetry {options.telemetry}"
        if options.telemetry is not None and not options.camera:
            raise InputError("--no-camera would leave --telemetry unused; give one or the other")
        if isinstance(options.telemetry, Path):
            self.fixed = _fixed_view(options.telemetry, options)
        elif options.telemetry is not None:
            takeoff_m = options.takeoff_height
            error_m = UNKNOWN_TAKEOFF_M if takeoff_m is None else Pose.height_error_m
            self._feed = MavlinkFeed(
                options.telemetry, live.drone_id, lambda: Flight(takeoff_m or 0, error_m, options.camera_pitch)
            )

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    @property
    def problem(self) -> str | None:
        problem = self._feed and self._feed.problem
        return f"{self._title} {problem}" if problem else None

    def at(self, time_s: float) -> tuple[Pose, Lens] | None:
        """By `time.monotonic`. None where no telemetry was asked for; it raises `NoPose` where that is of no use."""
        if self._feed is None:
            return self.fixed
        try:
            pose, fov_deg = self._feed.view_at(time_s)
        except NoPose as error:
            raise NoPose(f"{self._title} {error}") from None
        if self._lens is not None:
            return pose, self._lens
        if fov_deg is None:
            raise NoPose(f"{self._title} does not give the camera's field of view; give --fov")
        return pose, Lens.from_fov(fov_deg)


def _fixed_view(file: Path, options: Options) -> tuple[Pose, Lens]:
    """A TOML file with the fields of `Pose`, and `fov_deg` unless --fov gives that."""
    if file.suffix.lower() in (".csv", ".srt"):
        raise InputError(f"{file} is a recorded flight; a stream takes udp://:PORT, or a TOML file with a fixed pose")
    table = {key.lower().replace("-", "_"): value for key, value in read_toml(file).items()}
    known = [*(field.name for field in dataclasses.fields(Pose)), "fov_deg"]
    for key, value in table.items():
        if key not in known:
            raise InputError(f"{file}: {key!r} is no part of a pose; the keys are {', '.join(known)}")
        if type(value) not in (int, float):
            raise InputError(f"{file}: {key} is a number, not {value!r}")
    table |= {} if options.fov is None else {"fov_deg": options.fov}
    if missing := [key for key in _NEEDED if key not in table]:
        raise InputError(f"{file} lacks {', '.join(missing)}")
    if not -90 <= table["pitch_deg"] <= 0:
        raise InputError(f"{file}: pitch_deg is from 0, which is level, to -90, which is straight down")
    try:
        lens = Lens.from_fov(table.pop("fov_deg"))
        return Pose(**table), lens
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
