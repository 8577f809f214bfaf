"""Position reports and static data in a form common to all logs, and the interface of a log format's reader."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hullwatch.geometry import KNOT_M_S
from hullwatch.log_times import TimeParser

LONGEST_VESSEL_M = 500
REPORT_EVERY_S = 180.0  # a vessel at rest reports this often, and any other more often
COUNTRIES = range(201, 776)
LONG_RANGE_ERROR_M = 100.0  # message type 27 gives a position to a tenth of a minute of arc
_SPACE = re.compile(r"[\s\x00-\x1f\x7f]+")

COLUMNS = TIME, MMSI, LON, LAT, SPEED, COURSE, HEADING, ERROR_M, ERROR_S = range(9)
"""A table of reports has these columns: seconds since 1970, degrees and metres a second, and NaN where unknown.

The last two say how coarse the position and the time are, beyond what is usual.
"""
LONLAT = slice(LON, LAT + 1)

VESSEL_TYPES = {
    "wing_in_ground": (range(20, 30), "wig|wing in"),
    "fishing": ((30,), "fishing"),
    "towing": ((31, 32), "towing"),
    "dredging": ((33,), "dredg"),
    "diving": ((34,), "diving"),
    "military": ((35,), "military"),
    "sailing": ((36,), "sailing"),
    "pleasure": ((37,), "pleasure"),
    "high_speed": (range(40, 50), "hsc|high.speed"),
    "pilot": ((50,), "pilot"),
    "search_and_rescue": ((51,), "sar$|search"),
    "tug": ((52,), "tug"),
    "port_tender": ((53,), "port.tender"),
    "anti_pollution": ((54,), "anti.pollution"),
    "law_enforcement": ((55,), "law.enforcement"),
    "medical": ((58,), "medical"),
    "passenger": (range(60, 70), "passenger"),
    "cargo": (range(70, 80), "cargo"),
    "tanker": (range(80, 90), "tanker"),
    "other": ((56, 57, 59, *range(90, 100)), "other"),
}
"""Each type's codes in ITU-R M.1371, and how the words begin that tables have in their place."""


class StaticData(NamedTuple):
    name: str | None = None
    length_m: float | None = None
    vessel_type: str | None = None


class Batch(NamedTuple):
    reports: np.ndarray
    static_data: list[tuple[int, float, StaticData]]  # each with its MMSI and its time, which is 0 if unknown


def static_data(name: str | None, length_m: float | None, kind: str | int | None) -> StaticData:
    name = _SPACE.sub(" ", name or "").lstrip().rstrip("@ ")  # AIS pads names with @
    text = str(kind).strip().lower().removesuffix(".0")
    code = int(text) if text.isdecimal() and len(text) < 3 else None
    types = (word for word, (codes, words) in VESSEL_TYPES.items() if code in codes or re.match(words, text))
    return StaticData(name or None, length_m if 0 < (length_m or 0) < LONGEST_VESSEL_M else None, next(types, None))


@lru_cache(maxsize=1 << 16)
def is_vessel(mmsi: int) -> bool:
    """False for a coast station (00MID), a rescue aircraft (111MID), an aid to navigation (99MID) or a beacon (97)."""
    return 0 < mmsi < 10**9 and not (
        mmsi // 10**4 in COUNTRIES
        or mmsi // 10**3 - 111_000 in COUNTRIES
        or mmsi // 10**4 - 99_000 in COUNTRIES
        or mmsi // 10**6 in (970, 972, 974)
    )


class Message(NamedTuple):
    """What one AIS message says of a vessel."""

    mmsi: int
    fix: tuple[float, float, float, float, float] | None = None  # longitude, latitude, knots, course and heading
    static: StaticData | None = None
    error_m: float = 0.0


class Reader(ABC):
    """Turns lines into reports. It keeps what it has learnt of the log from one call to the next."""

    time_advice: str
    line_advice: str

    def __init__(self) -> None:
        self.time_parser = TimeParser()
        self.skipped: Counter[str] = Counter()
        self.timed = 0
        self.assumes_utc = False  # some times have no zone, and neither their format nor the log itself gives one
        self._latest_s = 0.0
        self._rows: list[float] = []
        self._described: dict[tuple[int, float, StaticData], float] = {}

    def read(self, lines: Iterable[str]) -> Batch:
        self._parse(lines)
        table = np.array(self._rows, float).reshape(-1, len(COLUMNS))
        described = [(mmsi, time_s, static) for (mmsi, _, static), time_s in self._described.items()]
        self._rows, self._described = [], {}
        # AIS says "unknown" with values out of range: 181 and 91, 102.3 knots, a course of 360, a heading of 511.
        for column, limit in ((SPEED, 102.2), (COURSE, 360), (HEADING, 360)):
            table[~((table[:, column] >= 0) & (table[:, column] < limit)), column] = math.nan
        table[:, SPEED] *= KNOT_M_S
        lonlat = table[:, LONLAT]
        placed = (np.abs(lonlat) <= (180, 90)).all(axis=1) & lonlat.any(axis=1)  # with no fix, some say 0, 0
        self.skipped["no_position"] += int((~placed).sum())
        return Batch(table[placed], described)

    @abstractmethod
    def _parse(self, lines: Iterable[str]) -> None:
        """Call `_add` for each message, and count every other line in `skipped`."""

    def _add(self, message: Message | str, time_s: float | None, error_s: float = 0.0) -> None:
        """A decoder gives a message, or the kind of line that it skips."""
        if time_s is not None:
            self.timed += 1
            self._latest_s = time_s
        if isinstance(message, str):
            self.skipped[message] += 1
            return
        mmsi, fix, static, error_m = message
        if not is_vessel(mmsi):
            self.skipped["not_a_vessel"] += 1
            return
        if static and any(static):
            self._described[mmsi, self._latest_s // 3600, static] = self._latest_s
        if fix and time_s is None:
            self.skipped["no_time"] += 1
        elif fix and time_s is not None:
            self._rows += (time_s, mmsi, *fix, error_m, error_s)
