"""Flight logs as CSV: Airdata's and Flight Reader's exports of DJI logs, and any table of times and positions."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from hullwatch.errors import InputError
from hullwatch.log_times import TimeParser, find_zone
from hullwatch.scenes.camera import Lens
from hullwatch.scenes.telemetry.log import Log, opened_text, with_errors
from hullwatch.scenes.telemetry.sample import Sample

SEPARATORS = ",;\t|"
TITLE_LINES = 30
SHORTEST_STEP_S = 0.0005  # between rows
ON_THE_GROUND_M = 2.0
COLUMNS = {
    "lat": "(osd|gps|drone)?lat(itude)?",
    "lon": "(osd|gps|drone)?(lon|long|lng|longitude)",
    "video_time": "video(time)?",
    "elapsed": "(osd)?(flytime|flighttime|elapsed(time)?|seconds|t)",
    "clock": "(custom)?((update|date|unix)?time(stamp)?|epoch)(utc|gmt|local)?|utc(time)?",
    "date": "(custom)?date(utc|local)?",
    "above_water": "(height|alt(itude)?)above(water|sea)",
    "above_takeoff": "(osd)?height(abovetakeoff)?|rel(ative)?alt(itude)?|alt(itude)?(rel(ative)?|abovetakeoff)",
    "altitude": "alt(itude)?",
    "yaw": "(gimbal|camera|gb)(yaw|heading)",
    "pitch": "(gimbal|camera|gb)pitch",
    "roll": "(gimbal|camera|gb)roll",
    "airframe_yaw": "(osd|compass|drone)?(yaw|heading)",
    "fov": "h?fov",
    "recording": "(camera)?isvideo",
}
"""A pattern for each column's name, which is matched in lower case without its unit and with only its letters."""
UNITS = {
    **dict.fromkeys(("m", "metres", "meters", "s", "sec", "second", "seconds", "deg", "degree", "degrees"), 1.0),
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("ft", "feet"), 0.3048),
    **dict.fromkeys(("rad", "radians"), 180 / math.pi),
}
_HEADING = re.compile(rf"(.*?)(?:\s*[(\[](.*)[)\]]|[\s_-]+({'|'.join(UNITS)}))?", re.DOTALL)
_NO_VALUE = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")


@dataclass(frozen=True)
class _Column:
    heading: str
    unit: str
    cells: list[str]


def read_csv_log(path: Path) -> Log:
    """Rows with no position are left out. A cell that cannot be read is an error that names its line."""
    with opened_text(path) as file:
        try:
            table = _Table(path, file)
        except csv.Error as error:
            raise InputError(f"{path}: it cannot be read as CSV: {error}") from error
    times_s, clock_s, clock_is_utc = table.times()
    names = "lon", "lat", "above_takeoff", "above_water", "yaw", "pitch", "roll", "airframe_yaw", "fov"
    rows = np.column_stack([table.heights() if name == "above_takeoff" else table.numbers(name) for name in names])
    samples = {}
    for index in np.argsort(times_s, kind="stable")[: np.count_nonzero(np.isfinite(times_s))].tolist():
        *values, fov = (None if math.isnan(value) else value for value in rows[index].tolist())
        sample = Sample(*values, lens=Lens.from_fov(fov) if fov else None)  # type: ignore[arg-type, misc]
        if sample.has_position:
            samples[index] = sample
    if not samples:
        raise InputError(f"{path}: no row has a time, and a latitude and a longitude in decimal degrees")
    kept = times_s[list(samples)]
    return Log(
        kept,
        with_errors(kept, list(samples.values()), table.columns["lat"].cells),
        clock_s,
        clock_is_utc,
        of_video="video_time" in table.columns,
        recordings=table.recordings(times_s),
    )


class _Table:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._lines = path, list[int]()
        title_lines, separator, header = self._find_header(file)
        places = _places(header)
        self.columns = {name: _Column(header[at].strip(), _split(header[at])[1], []) for name, at in places.items()}
        time_at = next((places[name] for name in ("video_time", "elapsed", "clock", "date") if name in places), None)
        if time_at is None:
            raise InputError(f"{path}: it needs a column of times, such as time or video_s")
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        for cells in reader:
            if any(map(str.strip, cells[len(header) :])):
                raise InputError(f"{path}, line {title_lines + reader.line_num}: it has more cells than the header")
            # Left out: a row that is cut off, a note or a total below the table, and the header of a joined log.
            if len(cells) > max(places.values()) and re.search(r"\d", cells[time_at]) and cells != header:
                self._lines.append(title_lines + reader.line_num)
                for name, at in places.items():
                    self.columns[name].cells.append(cells[at].strip())

    def _find_header(self, file: TextIO) -> tuple[int, str, list[str]]:
        for number in range(1, TITLE_LINES + 1):
            line = file.readline()
            for separator in SEPARATORS:
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if {"lat", "lon"} <= _places(header).keys():
                    return number, separator, header
        raise InputError(f"{self._path}: it is no flight log, as no header names a latitude and a longitude")

    def numbers(self, name: str) -> np.ndarray:
        """In metres, seconds or degrees; NaN where a cell is empty or there is no such column."""
        if (column := self.columns.get(name)) is None:
            return np.full(len(self._lines), np.nan)
        values = list(map(_number, column.cells))
        if None in values:
            raise self._error(column, values.index(None), "is not a number")
        if column.unit not in UNITS and re.search("[a-z]", column.unit):
            raise InputError(f"{self._path}: the unit of {column.heading!r} is not m, ft, s, ms, deg or rad")
        return np.array(values, float) * UNITS.get(column.unit, 1)

    def heights(self) -> np.ndarray:
        """Above the take-off point. A bare `altitude` may be from anywhere, unless it starts on the ground at zero."""
        if "above_takeoff" in self.columns or "above_water" in self.columns:
            return self.numbers("above_takeoff")
        altitudes = self.numbers("altitude")
        if len(known := altitudes[np.isfinite(altitudes)]) and abs(known[0]) > ON_THE_GROUND_M:
            raise InputError(
                f"{self._path}: {self.columns['altitude'].heading!r} does not say what it counts from; "
                "name the column height_above_takeoff or height_above_water"
            )
        return altitudes

    def times(self) -> tuple[np.ndarray, float | None, bool]:
        """Each row's seconds from the start, the clock at the start, and whether that clock's zone is known."""
        name = next((name for name in ("video_time", "elapsed") if name in self.columns), None)
        if name and "clock" not in self.columns and "date" not in self.columns:
            return self.numbers(name), None, False
        clock = self.columns.get("clock") or self.columns["date"]
        if all((number := _number(cell)) is not None and not abs(number) > 1e8 for cell in clock.cells):
            times_s = self.numbers(name or ("clock" if "clock" in self.columns else "date"))  # a bare count of seconds
            if len(times_s) > 1 and 0 < np.ptp(times_s) < SHORTEST_STEP_S * len(times_s):
                raise self._error(clock, 0, "counts days, as a spreadsheet does; write it as 2024-05-06T07:08:09Z")
            return times_s, None, False
        clocks_s, is_utc = self._clocks(clock)
        if not np.isfinite(clocks_s).any():
            return clocks_s, None, False
        if name is None:
            return _spread(clocks_s) - np.nanmin(clocks_s), float(np.nanmin(clocks_s)), is_utc
        starts_s = _spread(clocks_s) - (times_s := self.numbers(name))
        return times_s, float(np.nanmedian(starts_s)) if np.isfinite(starts_s).any() else None, is_utc

    def _clocks(self, clock: _Column) -> tuple[np.ndarray, bool]:
        parser, texts = TimeParser(), clock.cells
        if (date := self.columns.get("date")) and date is not clock and not any(len(text) > 16 for text in texts):
            texts = [f"{day} {time}" if time else "" for day, time in zip(date.cells, texts, strict=True)]
        zone = find_zone(clock.heading)
        parser.zone = zone if zone and not isinstance(zone, str) else parser.zone
        for text in texts:  # a later row may settle whether the day or the month comes first
            parser.read(text, whole=True)
        times = [parser.read(text, whole=True) if text else math.nan for text in texts]
        if None in times:
            problem = "may have the day or the month first" if parser.ambiguous else "is not a date and time"
            raise self._error(clock, times.index(None), f"{problem}; write it as 2024-05-06T07:08:09Z", texts)
        # Seconds since 1970, a Z and an offset each say their own zone.
        own_zone = any(re.search(r"^[\d.]+$|(z|utc|gmt|:\d\d(\.\d+)? ?[-+]\d\d:?(\d\d)?)$", t.lower()) for t in texts)
        return np.array(times, float), own_zone or not isinstance(zone, str | None)

    def recordings(self, times_s: np.ndarray) -> tuple[tuple[float, float], ...]:
        if (column := self.columns.get("recording")) is None:
            return ()
        flags = (cell.lower() in ("true", "yes") or _number(cell) == 1 for cell in column.cells)
        rows = zip(flags, times_s.tolist(), strict=True)
        runs = (list(run) for on, run in itertools.groupby(rows, key=lambda row: row[0]) if on)
        return tuple((run[0][1], run[-1][1]) for run in runs)

    def _error(self, column: _Column, row: int, problem: str, texts: list[str] | None = None) -> InputError:
        text = (texts or column.cells)[row][:40]
        return InputError(f"{self._path}, line {self._lines[row]}: {text!r} under {column.heading!r} {problem}")


def _places(header: list[str]) -> dict[str, int]:
    """The first column for each name."""
    return dict(reversed(list(_named(header))))


def _named(header: list[str]) -> Iterator[tuple[str, int]]:
    for at, heading in enumerate(header):
        letters, unit = _split(heading)
        name = next((name for name, pattern in COLUMNS.items() if re.fullmatch(pattern, letters)), None)
        if name:
            yield "elapsed" if letters == "time" and unit in UNITS else name, at


def _split(heading: str) -> tuple[str, str]:
    """A heading's letters, and its unit."""
    found = _HEADING.fullmatch(heading[:100].strip().lower())
    assert found is not None
    return re.sub("[^a-z]", "", found[1]), (found[2] or found[3] or "").strip()


def _number(text: str) -> float | None:
    """NaN for a cell with no value, and None for one that holds something else."""
    if text.lower() in _NO_VALUE:
        return math.nan
    try:
        number = float(text.replace(",", ".").replace("\u2212", "-").rstrip("°"))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _spread(clocks_s: np.ndarray) -> np.ndarray:
    """Rows that share a time in whole seconds, spaced evenly through that second."""
    if (np.nan_to_num(clocks_s) % 1).any():
        return clocks_s
    starts = np.flatnonzero(np.diff(clocks_s, prepend=np.nan) != 0)
    counts = np.diff(starts, append=len(clocks_s))
    return clocks_s + (np.arange(len(clocks_s)) - starts.repeat(counts)) / counts.repeat(counts)
