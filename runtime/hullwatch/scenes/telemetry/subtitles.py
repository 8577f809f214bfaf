"""The subtitles (.srt) in which DJI drones record their flight, in the forms that their models write."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from hullwatch.errors import InputError
from hullwatch.scenes.camera import Lens
from hullwatch.scenes.telemetry.log import Log, opened_text, with_errors
from hullwatch.scenes.telemetry.sample import Sample

VIDEO_LENS_ERROR = 0.1  # some video modes use less than the sensor's width
LONGEST_CUE = 4000  # characters that are read of each
_N = r"[-+]?\d{1,12}(?:\.\d{1,20})?"
_TIMING = re.compile(r"\s*(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3})\s*-->")
_CLOCK = re.compile(r"\b(20\d\d)[-./](\d\d?)[-./](\d\d?)[ t]\s*(\d\d?):(\d\d):(\d\d)(?:[.,](\d{3}))?")
# A value that the end of a broken file has cut short has nothing after it, and is not taken.
_NAMED = re.compile(rf"(?<![\w.])([a-z_]+)(?:\s*[:=]\s*|\s+)({_N})(?=[^\d.])")
_TRIPLE = re.compile(rf"\b(gps|[fg]\.pry)\s*\(\s*({_N})[^,()]*,\s*({_N})[^,()]*,\s*({_N})\s*(m?)[^,()]*\)")


def read_subtitles(path: Path) -> Log:
    """A cue with no position is left out, as are those before the drone has a fix."""
    times_s, samples, latitudes, clocks_s, cues = [], [], [], [], 0
    with opened_text(path) as file:
        for time_s, text in _cues(file):
            cues += 1
            sample, latitude = _sample(text)
            if sample.has_position:
                times_s.append(time_s)
                samples.append(sample)
                latitudes.append(latitude)
                clocks_s.append(_clock_s(text) - time_s)
    if not cues:
        raise InputError(f"{path}: it has no subtitles with times such as 00:00:01,000 --> 00:00:02,000")
    if not samples:
        raise InputError(f"{path}: none of its subtitles has the drone's position")
    order = np.argsort(times_s, kind="stable")
    ordered = np.array(times_s)[order]
    clock_s = next((clock_s for clock_s in clocks_s if math.isfinite(clock_s)), None)
    return Log(ordered, with_errors(ordered, [samples[index] for index in order], latitudes), clock_s, of_video=True)


def _cues(lines: Iterable[str]) -> Iterator[tuple[float, str]]:
    """When each cue starts, and its text in lower case. In a file with no timings, the drone's clock stands in."""
    start_s, text, timed, first_clock_s = None, "", False, None
    for line in lines:
        next_s = None
        if timing := _TIMING.match(line):
            hours, minutes, seconds, fraction = timing.groups()
            next_s, timed = 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"), True
        elif not timed and _CLOCK.match(line) and math.isfinite(clock_s := _clock_s(line)):
            first_clock_s = first_clock_s or clock_s
            next_s = clock_s - first_clock_s
        if next_s is not None:
            if start_s is not None:
                yield start_s, text
            start_s, text = next_s, ""
        text += line[: LONGEST_CUE - len(text)].lower()
    if start_s is not None:
        yield start_s, text


def _sample(text: str) -> tuple[Sample, str]:
    """A cue's sample, and its latitude as written. `altitude` is passed over: models count it from different levels."""
    named = dict(_NAMED.findall(text))
    triples = {name: values for name, *values in _TRIPLE.findall(text)}
    if gps := triples.get("gps"):
        # The Matrice 300, whose third value is in metres, has the latitude first. The others count satellites there.
        named["latitude"], named["longitude"] = gps[:2] if gps[3] else gps[1::-1]
    if gimbal := triples.get("g.pry"):
        named["gb_pitch"], named["gb_roll"], named["gb_yaw"] = gimbal[:3]
    if airframe := triples.get("f.pry"):
        named["drone_yaw"] = airframe[2]

    def value(*names: str) -> float | None:
        return next((float(named[name]) for name in names if name in named), None)

    sample = Sample(
        lon=value("longitude", "longtitude"),
        lat=value("latitude"),
        above_takeoff_m=value("rel_alt", "barometer", "hb", "h"),
        yaw_deg=value("gb_yaw"),
        pitch_deg=value("gb_pitch"),
        roll_deg=value("gb_roll"),
        airframe_yaw_deg=value("drone_yaw"),
        lens=_lens(named.get("focal_len", "0"), named.get("dzoom_ratio", "1")),
    )
    return sample, named.get("latitude", "")


@functools.lru_cache(maxsize=256)
def _lens(focal: str, zoom: str) -> Lens | None:
    """For a video on its side. Older models write tenths of a millimetre, and the zoom in ten-thousandths."""
    focal_mm, factor = float(focal) / (1 if "." in focal else 10), float(zoom)
    if factor >= 10_000:
        focal_mm *= factor / 10_000
    elif factor > 1.01:  # whether the focal length includes such a zoom is not documented
        return None
    return Lens.from_35mm(focal_mm, 16 / 9, VIDEO_LENS_ERROR) if focal_mm > 0 else None


def _clock_s(text: str) -> float:
    if not (found := _CLOCK.search(text)):
        return math.nan
    year, month, day, hour, minute, second, milliseconds = map(int, found.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second, 1000 * milliseconds, timezone.utc).timestamp()
    except ValueError:
        return math.nan
