"""A station's configuration, and reading it from a TOML file."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hullwatch.errors import InputError
from hullwatch.options import FILES, Options, ais_source, telemetry_source
from hullwatch.station.live.address import Stream, is_address

ENDINGS = {
    "geojson": ".geojson",
    "report": ".html",
    "csv": ".csv",
    "compact": ".compact.csv",
    "geopackage": ".gpkg",
    "kml": ".kml",
    "nmea": ".nmea",
    "coco": ".coco.json",
    "airbus": ".airbus.csv",
    "mask": ".mask.tif",
    "picture": ".picture.png",
}
"""What each format adds to a scene's name."""
EXTRA_FORMATS = tuple(name for name in ENDINGS if name not in ("geojson", "report"))
LIVE_FORMATS = ("csv", "compact", "geopackage", "kml", "nmea")
LONGEST_NAME = 100
LONGEST_VIDEO_DELAY_S = 10
_FEEDS = {"ais": ais_source, "telemetry": telemetry_source}
_PATH_KEYS = ("inbox", "output", *FILES)


@dataclass(frozen=True)
class LiveConfig:
    stream: Stream
    video_delay_s: float = 0.0  # how much later than its telemetry a frame arrives
    drone_id: int | None = None  # a MAVLink system's number
    keep_mb: int = 5000
    refresh_s: float = 1.0
    frame_width: int | None = None  # wider frames are shrunk to this

    def __post_init__(self) -> None:
        if not -1 <= self.video_delay_s <= LONGEST_VIDEO_DELAY_S:
            raise InputError(f"--video-delay is from -1 to {LONGEST_VIDEO_DELAY_S} seconds, not {self.video_delay_s}")
        if not 0.05 <= self.refresh_s <= 5:
            raise InputError(f"--refresh is from 0.05 to 5 seconds, not {self.refresh_s}")


@dataclass(frozen=True)
class StationConfig:
    inbox: Path  # a stream has none, and gives the output folder
    outdir: Path
    options: Options
    formats: tuple[str, ...] = ("report",)  # written after the GeoJSON
    udp: str | None = None
    settle_s: float = 5.0
    stall_s: float = 300.0
    keep_days: float | None = None
    low_disk_mb: int = 1000
    once: bool = False
    name: str | None = None  # None stands for the host's name
    send: tuple[str, ...] = field(default=(), repr=False)  # addresses, which may hold passwords
    live: LiveConfig | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.settle_s < math.inf:
            raise InputError(f"--settle is a number of seconds from 0, not {self.settle_s}")
        for option, value in (("stall", self.stall_s), ("keep-days", self.keep_days)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"--{option} must be above 0, not {value}")
        if self.name is not None and not (self.name.isprintable() and 0 < len(self.name) <= LONGEST_NAME):
            raise InputError(f"--name is printable text of up to {LONGEST_NAME} characters, not {self.name!r}")
        if self.live is not None:
            self._check_for_a_stream()
        elif isinstance(self.options.telemetry, str):
            raise InputError("--telemetry udp:// is for a stream; files in an inbox take their own, or a flight log")

    def _check_for_a_stream(self) -> None:
        if self.once:
            raise InputError("--once is for an inbox, and a stream has no end; give a recording to `hullwatch detect`")
        if others := [format for format in self.formats if format not in LIVE_FORMATS]:
            raise InputError(f"a stream cannot have the format {others[0]}; it takes {', '.join(LIVE_FORMATS)}")
        if self.options.telemetry is None and (self.send or self.udp):
            from hullwatch.outputs.send import parse_destinations

            for destination in parse_destinations(self.send, self.udp):
                if destination.scheme.format != "json":
                    raise InputError(f"{destination} needs positions, which a stream has only with --telemetry")
        remedies = {
            **dict.fromkeys(("time", "utc_offset"), "its frames are timed as they arrive"),
            **dict.fromkeys(("camera_height", "camera_heading"), "its pose comes from --telemetry"),
            "telemetry_offset": "give --video-delay",
        }
        for name, remedy in remedies.items():
            if getattr(self.options, name) is not None:
                raise InputError(f"a stream takes no --{name.replace('_', '-')}; {remedy}")

    @property
    def private(self) -> Path:
        """The folder of the state, the last good model and unfinished files."""
        return self.outdir / ".hullwatch"


def read_toml(file: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} cannot be read as TOML: {error}") from error


def as_arguments(table: Mapping[str, Any], file: Path, known: Collection[str]) -> dict[str, Any]:
    """Each option of a file's table, as the command line would give it. Paths count from the file's folder."""
    options: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            names = ", ".join(sorted(known)).replace("_", "-")
            raise InputError(f"{file}: {key!r} is no option of hullwatch watch; the keys are {names}")
        if isinstance(value, dict) or (isinstance(value, list) and name not in ("format", "bands", "send")):
            raise InputError(f"{file}: {key} takes one value, not a list or a table")
        words = [str(item) for item in (value if isinstance(value, list) else [value])]
        options[name] = words if name == "format" else ",".join(words)
        beside = file.absolute().parent / os.path.expanduser(",".join(words))
        if name == "send":
            from hullwatch.outputs.send.destination import with_absolute_files

            options[name] = [with_absolute_files(word, file.absolute().parent) for word in words]
        elif name in _FEEDS and isinstance(feed := _FEEDS[name](words[0]), str):
            options[name] = feed
        elif name == "inbox" and is_address(words[0]):
            continue
        elif name in _PATH_KEYS or (name == "model" and ("/" in words[0] or os.path.exists(beside))):
            options[name] = str(beside)
    return options
