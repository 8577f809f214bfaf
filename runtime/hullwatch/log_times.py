"""Parsing the many ways in which AIS and flight logs write a time, into seconds since 1970."""

from __future__ import annotations

import re
import unicodedata
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

EARLIEST_S, LATEST_S = 946_684_800, 4_102_444_800  # the years 2000 and 2100; a value outside them is not a time
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FRACTION = r"(?P<fraction>[.,]\d{1,9})?"
_WRITTEN = re.compile(
    r"(?<![a-z\d])(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d\d?|[a-z]{3,9})[-/., ] ?(?P<c>\d{1,4})"
    rf"(?:t|[ ,;_\t]{{1,3}})(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d){_FRACTION})?"
    r"(?: ?(?P<half>[ap])\.? ?m\b\.?)?",
    re.ASCII,
)
_PACKED = re.compile(
    r"(?<![a-z\d])(?P<a>20\d\d)(?P<b>\d\d)(?P<c>\d\d)[t_ -]?(?P<hour>\d\d):?(?P<minute>\d\d):?(?P<second>\d\d)"
    rf"{_FRACTION}(?!\d)",
    re.ASCII,
)
_EPOCH = re.compile(r"(?<![\w.])(\d{10})((?:\d{3}){0,3})(?:\.(\d{1,9}))?(?!\w)", re.ASCII)
_OFFSET = r"(?P<sign>[+-]) ?(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?(?![\d.])"
_ZONE = re.compile(rf"[ _(\[]*(?:(?:(?:utc|gmt|z) ?)?{_OFFSET}|(?:utc|gmt|zulu|z)(?![a-z])(?! ?[+-] ?\d))")
_REGIONS = "africa|america|antarctica|arctic|asia|atlantic|australia|europe|indian|pacific|etc|us|canada"
_NAMED_ZONE = re.compile(rf"\b(?:{_REGIONS})(?:/[a-z_][\w+-]*)+")
# An abbreviation such as CST or IST has several meanings, and CET is often written for summer time too.
_LOCAL = re.compile(
    r"\b(?!east\b|last\b|fast\b|test\b|host\b|port\b|list\b|post\b|just\b|most\b|must\b|first\b|coast\b)"
    r"([a-z]{1,3}[sd]t|[cewm]et|[cew]at|mes?z|msk|sgt|hkt|lt|lo[ck]al(time)?)\b"
)
_HARMLESS = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|ais|nmea\d*|info|debug|rx|recv|received|udp|tcp")

Zone = tzinfo | str
"""Text in the place of a zone is one that is not understood."""


class TimeParser:
    """Reads one log's times. It learns whether days or months come first."""

    def __init__(self) -> None:
        self.day_first: bool | None = None
        self.zone: Zone | None = None  # of the times that give none, if the log says
        self.took_utc = False  # whether the last time that was read had no zone anywhere, and was taken as UTC
        self.ambiguous: str | None = None  # the first date that could be read two ways
        self.unknown_zone: str | None = None  # the first zone, or other text beside a time, that was not understood

    def read(self, text: str, whole: bool = False) -> float | None:
        """Find a time in `text`. With `whole`, as in a table's cell, the text must hold nothing else."""
        readings = _readings(text, whole, self.zone)
        if isinstance(readings, str):
            self.unknown_zone = self.unknown_zone or readings
            return None
        day_first, month_first, self.took_utc = readings
        if day_first == month_first:
            return day_first
        if self.day_first is None:
            if day_first is not None and month_first is not None:
                self.ambiguous = self.ambiguous or text.strip(" \t,;")
                return None
            self.day_first = month_first is None
        return day_first if self.day_first else month_first


def find_zone(text: str) -> Zone | None:
    """The zone that some text names anywhere, such as a column's heading or a title."""
    text = _plain(text)
    if named := _NAMED_ZONE.search(text):
        return _named_zone(named[0])
    if word := re.search(r"(?<![a-z])(utc|gmt|zulu)|(?<=[ (\[])[+-]\d\d:?\d\d\b", text):
        found = _ZONE.match(text, word.start())
        return _offset(found) if found else text[word.start() :]
    return (local := _LOCAL.search(text.replace("_", " "))) and local[0]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower().replace("\u2212", "-")


@lru_cache(maxsize=1 << 17)  # this holds every second of a day, for a log that is not in time order
def _readings(text: str, whole: bool, default: Zone | None) -> tuple[float | None, float | None, bool] | str:
    """The time read day first, read month first, and whether it lacks a zone; or the text that is not understood."""
    text = _plain(text)
    if found := (_WRITTEN.search(text) if len(text) > 10 else None) or _PACKED.search(text):
        zone = _zone_beside(text[: found.start()], text[found.end() :], whole) or default
        return zone if isinstance(zone, str) else (*_both_orders(found.groupdict(), zone or timezone.utc), zone is None)
    if (epochs := _EPOCH.findall(text)) and (seconds := float("{}.{}{}".format(*epochs[-1]))) < LATEST_S:
        return seconds, seconds, False
    return None, None, False


def _both_orders(parts: dict[str, str], zone: tzinfo) -> tuple[float | None, float | None]:
    a, b, c = parts["a"], parts["b"], parts["c"]
    if len(a) == 4 and a.isdigit():
        return (_seconds(a, b, c, parts, zone),) * 2
    if parts["mark"] == "." and a.isdigit():  # nobody writes the month first with dots
        return (_seconds(c, b, a, parts, zone),) * 2
    day_first, month_first = _seconds(c, b, a, parts, zone), _seconds(c, a, b, parts, zone)
    return (day_first, month_first) if (a + b).isdigit() else (day_first or month_first,) * 2


@lru_cache(maxsize=256)
def _zone_beside(before: str, after: str, whole: bool) -> Zone | None:
    """The zone that the text around a time gives. A word right after it may be one, so it is never passed over."""
    if found := _ZONE.match(after):
        return _offset(found)
    if zone := find_zone(f"{before} {after}"):
        return zone
    beside = f"{before} {after}" if whole else re.match(r"[ (\[]*([^\W\d_]+\.?(?![\w=:]))?", after)[0]  # type: ignore[index]
    words = [word for word in re.findall(r"[^\W_]+", beside) if not _HARMLESS.fullmatch(word)]
    return " ".join(words) or None


def _offset(found: re.Match[str]) -> tzinfo:
    offset = timedelta(hours=int(found["hours"] or 0), minutes=int(found["minutes"] or 0))
    return timezone(-offset if found["sign"] == "-" else offset)


@lru_cache(maxsize=16)
def _named_zone(name: str) -> Zone:
    return next((ZoneInfo(key) for key in available_timezones() if key.lower() == name), name)


def _seconds(year: str, month: str, day: str, parts: dict[str, str], zone: tzinfo) -> float | None:
    hour = int(parts["hour"])
    if half := parts.get("half"):
        hour = hour % 12 + 12 * (half == "p")
    try:
        time = datetime(
            int(year) + 2000 * (len(year) == 2), int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1,
            int(day), hour, int(parts["minute"]), int(parts["second"] or 0), tzinfo=zone,
        )  # fmt: skip
        seconds = time.timestamp()
    except (ValueError, OverflowError):
        return None
    if isinstance(zone, ZoneInfo) and time.replace(fold=1).timestamp() != seconds:  # the hour in which clocks change
        return None
    return seconds + float(f"0.{(parts['fraction'] or '')[1:]}") if EARLIEST_S <= seconds < LATEST_S else None
