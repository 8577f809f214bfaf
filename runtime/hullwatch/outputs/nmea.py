"""Ships as NMEA 0183 TLL and TTM sentences, which a radar or a chart display shows as targets."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import xor
from pathlib import Path
from typing import Any

from hullwatch.geometry import NAUTICAL_MILE_M
from hullwatch.outputs.writer import StreamWriter
from hullwatch.results import Detection, Ship

TALKER = "RA"  # a radar's talker ID, the only one from which some displays accept targets
LONGEST_SENTENCE = 82
MINUTE_STEPS = 10_000  # a fifth of a metre
TRACKING, LOST = "T", "L"
URGENCY = {"unmatched": 0, "no_data": 1, "matched": 2}
_RESERVED = re.compile(r"[^ -}]|[$*,!\\^]")


def by_urgency(ships: Sequence[Ship]) -> list[Ship]:
    """Sort for a link or display with room for few ships: those not on AIS come first, and longer before shorter."""
    return sorted(ships, key=lambda ship: (URGENCY[ship.ais_status], -(ship.length_m or ship.length_px)))


def sentences(detection: Detection) -> Iterator[str]:
    """A scene's targets, numbered from 01, each with its line ending. Ships with no position are left out."""
    for number, ship in enumerate(by_urgency(detection.ships), 1):
        # Numbers past 99 get a third digit. Reusing a number would move an earlier, more urgent target.
        if ship.lat is not None:
            yield tll(number, ship)


def tll(number: int, ship: Ship, status: str = TRACKING) -> str:
    """A target's latitude and longitude."""
    assert ship.lat is not None and ship.lon is not None
    head = f"TLL,{number:02},{_angle(ship.lat, 2, 'NS')},{_angle(ship.lon, 3, 'EW')},"
    return _sentence(head, ship, f",{_clock(ship.time)},{status},")


def ttm(number: int, ship: Ship, origin: tuple[float, float], status: str = TRACKING) -> str:
    """A target's range and true bearing from `origin`, a longitude and latitude, and its speed and true course.

    The closest point of approach is left to the display, which knows how its own ship moves.
    """
    from pyproj import Geod

    bearing_deg, _, range_m = Geod(ellps="WGS84").inv(*origin, ship.lon, ship.lat)
    speed = "" if ship.speed_kn is None else f"{ship.speed_kn:.1f}"
    head = f"TTM,{number:02},{range_m / NAUTICAL_MILE_M:.4f},{_direction(bearing_deg, 2)},T,"
    head += f"{speed},{_direction(ship.course_deg, 1)},T,,,N,"
    return _sentence(head, ship, f",{status},,{_clock(ship.time)},A")


def _sentence(head: str, ship: Ship, tail: str) -> str:
    """The ship's name goes between `head` and `tail`, cut to fit."""
    name = " ".join(_RESERVED.sub(" ", ship.vessel_name or "").split())
    room = LONGEST_SENTENCE - len(f"${TALKER}{head}{tail}*00\r\n")
    body = TALKER + head + label(ship, name)[:room].rstrip() + tail
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def _direction(degrees: float | None, decimals: int) -> str:
    return "" if degrees is None else f"{round(degrees % 360, decimals) % 360:.{decimals}f}"


def _angle(degrees: float, digits: int, signs: str) -> str:
    """Degrees and minutes. Rounding comes first, so that 59.99999 minutes carry into the degrees."""
    whole, steps = divmod(round(abs(degrees) * 60 * MINUTE_STEPS), 60 * MINUTE_STEPS)
    return f"{whole:0{digits}}{steps / MINUTE_STEPS:07.4f},{signs[degrees < 0]}"


def _clock(time: str | None) -> str:
    found = re.search(r"T(\d\d):(\d\d):(\d\d)(?:\.(\d\d?))?", time or "")
    return "{}{}{}.{:0<2}".format(*found.groups("")) if found else ""


def label(ship: Ship, name: str) -> str:
    """What a display calls a ship. `name` is as much of its AIS name as the format can carry."""
    if ship.ais_status == "matched":
        return name or f"{ship.mmsi:09}"
    return f"{'NO AIS' if ship.ais_status == 'unmatched' else 'SHIP'} {ship.length_m or 0:.0f}M"


class NmeaWriter(StreamWriter):
    one_frame = False  # a second file for the scenes in pixels would be empty

    def __init__(self, path: Path, frame: str) -> None:
        super().__init__(path, frame)
        self._unplaced = 0

    def add(self, detection: Detection) -> None:
        self.file.writelines(sentences(detection))
        self._unplaced += sum(ship.lat is None for ship in detection)

    def finish(self, record: Mapping[str, Any]) -> None:
        if self._unplaced:
            self.notes.append(
                f"{self._unplaced} ship(s) are left out: their scenes have no place on the map, and an NMEA target "
                "needs one. Write .geojson or .csv to have them in pixels."
            )
