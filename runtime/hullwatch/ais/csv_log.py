"""Logs as CSV: those of the US and Danish authorities, and any other with an MMSI, a time and a position."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timezone
from functools import lru_cache
from operator import itemgetter

from hullwatch.ais.reports import LONG_RANGE_ERROR_M, Message, Reader, StaticData, static_data
from hullwatch.log_times import Zone, find_zone

SEPARATORS = ",;\t|"
COLUMNS = {
    "mmsi": "mmsi(number|no)?|userid|sourcemmsi|ssvid",
    "time": "(local|utc)?((base|position)?(date)?time(stamp)?|msgtime|unixtime|epoch|ts(tamp)?|dtpos|receivedat)"
    "(utc|gmt|local|lt)?|utc",
    "latitude": "lat(itude)?(deg|degrees|dd)?",
    "longitude": "(lon|long|lng|longitude)(deg|degrees|dd)?",
    "date": "date(utc)?",
    "speed": "(sog|speed|speedoverground)(kn|kt|kts|knots)?",
    "course": "(cog|course|courseoverground)(deg|degrees)?",
    "heading": "(true)?heading(deg|degrees)?",
    "name": "(vessel|ship)?name",
    "length": "(vessel|ship)?length(m)?",
    "kind": "typeofmobile",
    "type": "(vessel|ship)type(code)?",
    "zone": "(time)?zone|tz|utcoffset",
}
"""A pattern for each column's name, which is matched in lower case with all but the letters removed."""
REQUIRED = ("mmsi", "time", "latitude", "longitude")
SIGNED_COURSE, SIGNED_SPEED = 409.6, 102.4  # US files from 2015 on have these 12 and 10 bits as signed numbers
_NOTE = re.compile(r"[(\[](.*?)[)\]]|[ _](?:[+-]\d.*|[a-z]+/.*)", re.IGNORECASE)
_TIME_FORMAT = re.compile(r"([\W\d_]|[dhmstyz]|sec(ond)?s?|milli|unix|epoch|iso)*", re.IGNORECASE)
_NOT_A_VESSEL = re.compile("base|aton|sar|rescue|overboard|emergency", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    separator: str
    width: int
    places: dict[str, int]
    danish: bool
    published: bool  # by the US or the Danish authority, whose times are UTC
    zone: Zone | None  # what the headings say of the times

    @property
    def missing(self) -> list[str]:
        return [column for column in REQUIRED if column not in self.places]


def read_header(line: str) -> Header | None:
    """Parse a line as a header, if it names at least two of the required columns."""
    for separator in SEPARATORS:
        cells = _cells(line, separator)
        names = [_name(cell) for cell in cells]
        places = {
            column: place
            for column, pattern in COLUMNS.items()
            for place, name in reversed(list(enumerate(names)))
            if re.fullmatch(pattern, name)
        }
        if "time" not in places and "date" in places:
            places["time"] = places.pop("date")
        if len(places.keys() & set(REQUIRED)) >= 2:
            danish = "kind" in places or cells[0].lower().startswith("# timestamp")
            zones = (_zone(cells[places[column]]) for column in ("time", "date") if column in places)
            published = danish or "basedatetime" in names
            return Header(separator, len(cells), places, danish, published, next(filter(None, zones), None))
    return None


def _name(heading: str) -> str:
    """A time's heading may have a note on its zone or form. That of any other gives a unit, which has to fit."""
    whole, bare = (re.sub("[^a-z]", "", text.lower()) for text in (heading, _NOTE.sub("", heading)))
    return bare if re.fullmatch(f"{COLUMNS['time']}|{COLUMNS['date']}", bare) else whole


def _zone(heading: str) -> Zone | None:
    note = _NOTE.search(heading)
    spaced = re.sub("(?i)(?<=[a-z])(?=utc|gmt|local|lt$)|(?<=local)", " ", heading)
    return find_zone(spaced) or (note[0] if note and note[1] and not _TIME_FORMAT.fullmatch(note[1]) else None)


class CsvReader(Reader):
    time_advice = "write times as 2024-05-06T07:08:09Z, or as seconds since 1970"
    line_advice = "each row needs the header's columns, an MMSI of nine digits and a position in decimal degrees"

    def __init__(self, header: Header) -> None:
        super().__init__()
        self._use(header)

    def _use(self, header: Header) -> None:
        self.header = header
        self._pick = itemgetter(*(header.places.get(column, -1) for column in COLUMNS))
        # A row may leave out its empty last cells, but one that ends at a required cell may be truncated.
        self._fewest = min(max(header.places[column] for column in REQUIRED) + 2, header.width)
        self.time_parser.zone = header.zone or (timezone.utc if header.published else None)
        if header.danish:
            self.time_parser.day_first = True

    def _parse(self, lines: Iterable[str]) -> None:
        for line in lines:
            cells, width = _cells(line, self.header.separator), self.header.width
            if len(cells) != width:
                if len(cells) < self._fewest or any(cells[width:]):
                    self._skip(line, "unreadable")
                    continue
                cells = (cells + [""] * width)[:width]
            cells.append("")  # for the columns that this log lacks
            identity, when, north, east, date, *motion, name, length, kind, ship_type, zone = self._pick(cells)
            mmsi, lat, lon = _mmsi(identity), _number(north), _number(east)
            if mmsi is None or lat is None or lon is None:
                self._skip(line, "unreadable")
                continue
            when = f"{when.strip()} {zone}" if zone else when
            time = self.time_parser.read(when, whole=True)
            if time is None and date:
                time = self.time_parser.read(f"{date.strip()} {when.strip()}", whole=True)
            self.assumes_utc |= time is not None and self.time_parser.took_utc
            if kind and kind != "Class A" and _NOT_A_VESSEL.search(kind):
                self._add("not_a_vessel", time)
                continue
            knots, course, heading = (math.nan if value is None else value for value in map(_number, motion))
            if -SIGNED_COURSE / 2 <= course < 0:
                course += SIGNED_COURSE
            if -SIGNED_SPEED / 2 <= knots < -1:  # -1 is some providers' "unknown"
                knots += SIGNED_SPEED
            static = _static_data(name, length, ship_type) if name or length or ship_type else None
            error_m = LONG_RANGE_ERROR_M if _is_long_range(lon, lat) else 0.0
            self._add(Message(mmsi, (lon, lat, knots, course, heading), static, error_m), time)

    def _skip(self, line: str, kind: str) -> None:
        if "mmsi" in line.lower() and (header := read_header(line)) and not header.missing:
            self._use(header)  # logs may be concatenated, and the US has changed the order of its columns
        elif line.strip(f'{SEPARATORS}" '):
            self.skipped[kind] += 1


def _cells(line: str, separator: str) -> list[str]:
    """Split one line. Each is parsed alone, so that a stray quote cannot swallow the rows after it."""
    return next(csv.reader([line.replace("\0", "")], delimiter=separator)) if '"' in line else line.split(separator)


def _number(text: str) -> float | None:
    """NaN for an empty cell, and None for one that holds no number."""
    try:
        number = float(text.replace(",", ".").replace("\u2212", "-")) if text.strip() else math.nan
        return number if abs(number) < 1e9 else math.nan
    except ValueError:
        return None


@lru_cache(maxsize=1 << 15)
def _static_data(name: str, length: str, ship_type: str) -> StaticData:
    return static_data(name, _number(length), ship_type)


def _is_long_range(lon: float, lat: float) -> bool:
    """A table does not say which reports were of type 27. Theirs are whole tenths of a minute, but no round numbers."""
    return (
        abs(math.remainder(lat * 600, 1)) < 0.004
        and abs(math.remainder(lon * 600, 1)) < 0.004
        and bool(round(lat * 600) % 3 or round(lon * 600) % 3)
    )


@lru_cache(maxsize=1 << 16)
def _mmsi(text: str) -> int | None:
    """The MMSI, or None if it is unreadable, as a spreadsheet's 2.44E+08 is."""
    found = re.fullmatch(r"'?(\d{1,9}|\d{1,3}(?:[,.\s]\d{3}){2})([.,]0{1,2})?", text.strip())
    return found and int(re.sub(r"\D", "", found[1]))
