"""When a scene was imaged, and times in UTC as text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

PASS_S = 1500.0  # a Sentinel-2 product is named for the start of its strip, and a long strip takes this long to image
FILE_TIME_S = 86_400.0  # a file's own date has no zone, and may be that of its processing
NO_ZONE = "the camera's clock is in an unknown zone, so the time is unknown; --utc-offset gives the zone"

# These metadata items hold the imaging time, best first. GDAL fills the first from a vendor's IMD or XML.
_ITEMS = (
    *("ACQUISITIONDATETIME", "NITF_IDATIM", "FIRSTLINETIME", "ACQUISITION_DATETIME", "ACQUISITION_TIME"),
    *("ACQUISITION_DATE", "ACQUISITION_START_TIME", "ACQUIRED", "SENSING_TIME", "DATETIME"),
)
_TIME = re.compile(
    r"(\d{4})[-:/]?(\d\d)[-:/]?(\d\d)[T ]?(\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?"
    r" ?(?:Z|UTC|([+-])([01]\d):?([0-5]\d)?)?"
)
_NITF_2_0 = re.compile(r"(\d\d)(\d{6})Z([A-Z]{3})(\d\d)")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_SENTINEL2 = re.compile(r"(?:T\d\d[A-Z]{3}|S2[A-D]_MSIL(?:1C|2A))_(\d{8}T\d{6})")


class ImagingTime(NamedTuple):
    time: datetime | None
    error_s: float = 0.0  # how far the true time may be from it
    assumed: str | None = None


def parse_time(text: str) -> datetime | None:
    """A date and time of day as ISO 8601, TIFF or NITF writes it, converted to UTC. With no zone it is UTC."""
    text = text.strip("\0 ")
    if (old := _NITF_2_0.fullmatch(text)) and old[3] in _MONTHS:
        text = f"{19 if old[4] >= '60' else 20}{old[4]}{_MONTHS.index(old[3]) + 1:02}{old[1]}{old[2]}"
    match = _TIME.fullmatch(text)
    if match is None:
        return None
    year, month, day, hour, minute, second = map(int, match.groups("0")[:6])
    offset = timedelta(hours=int(match[9] or 0), minutes=int(match[10] or 0)) * (-1 if match[8] == "-" else 1)
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc) - offset
        time += timedelta(seconds=float(f"0.{match[7] or 0}"))
    except (ValueError, OverflowError):
        return None
    return None if time.timestamp() == 0 else time  # GDAL gives 1970 for a time that it could not parse


def utc_text(time: datetime | float, timespec: str = "auto") -> str:
    """A time, or seconds since 1970, as ISO 8601 with a Z. With no zone it is UTC. `timespec` is `isoformat`'s."""
    if not isinstance(time, datetime):
        time = datetime.fromtimestamp(time, timezone.utc)
    if time.tzinfo is not None:
        time = time.astimezone(timezone.utc).replace(tzinfo=None)
    return time.isoformat(timespec=timespec) + "Z"


def imaging_time(path: Path, tags: Mapping[str, str], camera: datetime | None) -> ImagingTime:
    """The time from metadata items, the camera or the file's name."""
    tags = {key.upper(): value for key, value in tags.items()}
    for item in _ITEMS:
        if time := parse_time(tags.get(item, "")):
            return ImagingTime(time)
    if camera:
        return ImagingTime(camera)
    named = _SENTINEL2.search(path.name)
    if time := parse_time(tags.get("PRODUCT_START_TIME", "")) or (named and parse_time(named[1])):
        return ImagingTime(time, PASS_S, "the time is the start of the satellite's pass, up to some minutes early")
    if time := parse_time(tags.get("TIFFTAG_DATETIME", "")):
        note = "the time is TIFFTAG_DATETIME as UTC, which may be when the file was made; --time overrides it"
        return ImagingTime(time, FILE_TIME_S, note)
    return ImagingTime(None)
