"""The options of detection, declared once for the commands, the station, the cluster and `Detector`."""

from __future__ import annotations

import dataclasses
import glob
import math
import numbers
import operator
import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hullwatch.addresses import parse_address
from hullwatch.errors import InputError

BackendName = Literal["auto", "tensorrt", "onnxruntime", "openvino", "torch"]
Precision = Literal["auto", "fp32", "fp16", "int8"]
FILES = ("engine", "aoi", "land", "ignore", "ais", "telemetry")


class CameraOptions(NamedTuple):
    """What the user says of a camera, beside what its files do. The fields are those of `Options`."""

    camera: bool = True
    telemetry: Path | str | None = None
    telemetry_offset: float | None = None
    takeoff_height: float | None = None
    camera_height: float | None = None
    camera_heading: float | None = None
    camera_pitch: float | None = None
    fov: float | None = None
    utc_offset: float | None = None


SCENE_OPTIONS = ("bands", "range", "nodata", "gsd", "time", "fps", *CameraOptions._fields)
"""These can change from one call to the next without loading the model again."""
_CAMERA_RANGES = {
    "telemetry_offset": (-1e6, 1e6),
    "takeoff_height": (-500, 9000),
    "camera_height": (1, 40_000),
    "camera_heading": (-360, 360),
    "camera_pitch": (-90, 0),
    "fov": (0.1, 170),
    "utc_offset": (-12, 14),
}


class Reading(NamedTuple):
    """How a source becomes a placed picture, where the user says so. The fields are those of `Options`."""

    bands: tuple[int, ...] | None = None
    range: tuple[float, float] | None = None
    nodata: float | None = None
    camera: CameraOptions = CameraOptions()


AS_STORED = Reading()


def _option(default: Any, metavar: str | None, help: str, **bounds: float) -> Any:
    """A field with what the command line shows of it."""
    return dataclasses.field(default=default, metadata={"metavar": metavar, "help": help, **bounds})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """How to look for ships. Each field is the option of `hullwatch detect` that has its name.

    Paths may be given as text, and numbers as NumPy scalars. A value that cannot be used raises `InputError`.
    """

    model: str | None = _option(
        None, "NAME|BUNDLE|RUN", "A shipped model, a bundle or a training run. [default: the shipped one]"
    )
    backend: BackendName = _option("auto", None, "auto takes the fastest that works here; no other falls back.")
    engine: Path | None = _option(None, "FILE", "A TensorRT engine from `hullwatch build -o`.")
    precision: Precision = _option(
        "auto", None, "auto takes the fastest whose recorded F1 and recall are within 0.01 of FP32's."
    )
    tile: int | None = _option(
        None, "N", "Side of a tile in pixels, before its halo. Smaller needs less memory.", min=32, max=4096
    )
    threshold: float | None = _option(
        None, "P", "The lowest score to report. Lower misses fewer ships. [default: the model's]", min=0, max=1
    )
    screen: bool = _option(True, None, "Examine every pixel, also where the screen sees only empty sea.")
    bands: tuple[int, ...] | None = _option(
        None, "R,G,B", "Band numbers from 1, or one for grey. [default: as the file names them]"
    )
    range: tuple[float, float] | None = _option(
        None, "LOW,HIGH", "The stored values that become black and white. [default: set by the water]"
    )
    nodata: float | None = _option(None, "V", "The value that means no data, or nan for none. [default: the file's]")
    gsd: float | None = _option(None, "METRES", "Metres a pixel, for images with no georeferencing.")
    time: datetime | None = _option(
        None, "ISO8601", "When the scenes were imaged; UTC without a zone. [default: from each file]"
    )
    aoi: Path | None = _option(None, "FILE", "Polygons to look in: any vector file, in any CRS.")
    land: Path | None = _option(None, "FILE", "Land polygons to leave out. Moored ships are kept.")
    ignore: Path | None = _option(
        None, "FILE", "A review from the report. What it rejects is left out, where its place and size are the same."
    )
    ais: Path | str | None = _option(
        None, "FILE|tcp://HOST:PORT|udp://:PORT", "An AIS log, or a live feed, to match the ships against."
    )
    fps: float = _option(1.0, "N", "Frames to examine in each second of a video.")
    camera: bool = _option(True, None, "Leave drone photographs and video in pixels, whatever their metadata says.")
    telemetry: Path | str | None = _option(
        None, "FILE|udp://:PORT", "A video's DJI subtitles or CSV flight log. [default: the .srt beside it]"
    )
    telemetry_offset: float | None = _option(None, "SECONDS", "How far into the flight log the video starts.")
    takeoff_height: float | None = _option(
        None, "METRES", "The take-off point's height above the water. [default: 0, with a wider position error]"
    )
    camera_height: float | None = _option(None, "METRES", "The camera's height above the water, where files lack it.")
    camera_heading: float | None = _option(None, "DEGREES", "The camera's true heading, where files lack it.")
    camera_pitch: float | None = _option(
        None, "DEGREES", "The camera's pitch, where files lack it: 0 is level, and -90 straight down."
    )
    fov: float | None = _option(
        None, "DEGREES", "The field of view from left edge to right. [default: from the focal length]"
    )
    utc_offset: float | None = _option(None, "HOURS", "How far the camera's clock is ahead of UTC, such as 2 or -3.5.")

    def __post_init__(self) -> None:
        self._convert([name for name in FILES if name not in ("ais", "telemetry")], Path, "a path")
        self._convert(["ais"], ais_source, "a path, or a feed's address")
        self._convert(["telemetry"], telemetry_source, "a path, or a feed's address")
        self._convert(["tile"], operator.index, "a whole number")
        self._convert(["threshold", "gsd", "fps", "nodata", *_CAMERA_RANGES], _real, "a number")
        self._convert(["bands"], lambda bands: tuple(map(operator.index, bands)), "numbers from 1, such as (3, 2, 1)")
        self._convert(["range"], lambda ends: tuple(map(_real, ends)), "two numbers, such as (0, 3000)")
        if self.range is not None and not (len(self.range) == 2 and 0 < self.range[1] - self.range[0] < math.inf):
            raise InputError(f"--range takes a low value and a higher one, such as 0,3000, not {self.range}")
        if not isinstance(self.time, datetime | None):
            raise InputError(f"time must be a datetime, not {self.time!r}")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"the threshold is a score from 0 to 1, not {self.threshold}")
        for name in ("gsd", "fps"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"--{name} must be above 0, not {value}")
        for name, (low, high) in _CAMERA_RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f"--{name.replace('_', '-')} must be from {low:,g} to {high:,g}, not {value:g}")

    @property
    def files(self) -> list[Path]:
        """The files that these options read, which no result may replace."""
        named = [path for name in FILES if isinstance(path := getattr(self, name), Path)]
        logs = matching_files(self.ais) if isinstance(self.ais, Path) else []
        return named + [log for log in logs if log != self.ais]

    @property
    def reading(self) -> Reading:
        camera = CameraOptions(*(getattr(self, name) for name in CameraOptions._fields))
        return Reading(self.bands, self.range, self.nodata, camera)

    def absolute(self) -> Options:
        """The same options for a process with another working folder."""
        paths: dict[str, Any] = {name: p.absolute() for name in FILES if isinstance(p := getattr(self, name), Path)}
        return dataclasses.replace(self, **paths)

    def _convert(self, names: Any, convert: Any, needed: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                try:
                    object.__setattr__(self, name, convert(value))
                except TypeError as error:
                    given = f"the text {value!r}" if isinstance(value, str) else repr(value)
                    raise InputError(f"{name} must be {needed}, not {given}") from error


def ais_source(given: str | Path) -> Path | str:
    """A log's path, or a feed's address as text. AIS feeds have no login, so a user and password go no further."""
    if not re.match(r"(?i)[a-z]{2,}://|tcp:|udp:", text := os.fspath(given)):
        return Path(given)
    feed = parse_address(text)
    if not (feed and feed.port and not feed.path and (feed.scheme == "udp" or (feed.scheme == "tcp" and feed.host))):
        raise InputError("--ais takes a file, tcp://HOST:PORT or udp://:PORT")
    return str(feed)


def telemetry_source(given: str | Path) -> Path | str:
    """A file's path, or as text the address on which MAVLink arrives."""
    if not re.match(r"(?i)[a-z]{2,}://|udp:", os.fspath(given)):
        return Path(given)
    with suppress(InputError):
        if str(address := ais_source(given)).startswith("udp:"):
            return address
    raise InputError("--telemetry takes a file or udp://:PORT")


def matching_files(pattern: Path) -> list[Path]:
    """Only `*` is special in the pattern, since brackets are common in names."""
    return sorted(map(Path, glob.glob("*".join(map(glob.escape, str(pattern).split("*"))))))


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(value)
    return float(value)
