"""AIS messages that a program has decoded to JSON: the objects of gpsd and AIS-catcher, and Signal K's deltas."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import Any

from hullwatch.ais.payloads import LONG_RANGE, NOT_VESSELS, POSITION_TYPES, STATIC_TYPES
from hullwatch.ais.reports import LONG_RANGE_ERROR_M, Message, static_data
from hullwatch.geometry import KNOT_M_S

MALFORMED = (AttributeError, KeyError, TypeError, ValueError)
"""What the decoders raise for JSON of another shape."""
_VESSEL = re.compile(r"vessels\.(?:urn:mrn:imo:mmsi:)?(\d{9})")


def decode_gpsd(fields: dict[str, Any]) -> Message | str:
    """An object of the class AIS. Unless it is `scaled`, its numbers are the integers of the radio message."""
    kind = fields["type"]
    if kind not in POSITION_TYPES and kind not in STATIC_TYPES:
        return "not_a_vessel" if kind in NOT_VESSELS else "other_message"
    mmsi, length_m = int(fields["mmsi"]), fields.get("to_bow", 0) + fields.get("to_stern", 0)
    static = static_data(fields.get("shipname"), length_m, fields.get("shiptype"))
    if kind not in POSITION_TYPES:
        return Message(mmsi, None, static)
    lon, lat, knots, course, heading = (
        _number(fields.get(key)) for key in ("lon", "lat", "speed", "course", "heading")
    )
    scaled = fields.get("scaled", True)
    if kind == LONG_RANGE:
        units = 1 if scaled else 600
        fix = lon / units, lat / units, math.nan if knots == 63 else knots, course, heading
        return Message(mmsi, fix, None, LONG_RANGE_ERROR_M)
    units, tenths = (1, 1) if scaled else (600_000, 10)
    return Message(mmsi, (lon / units, lat / units, knots / tenths, course / tenths, heading), static)


def decode_delta(delta: dict[str, Any]) -> Iterator[tuple[Message | str, str]]:
    """Each update of a Signal K delta, with its timestamp. Its units are metres, seconds and radians."""
    if not (vessel := _VESSEL.fullmatch(delta.get("context", ""))):
        yield "other_message", ""
        return
    for update in delta["updates"]:
        values = {item["path"]: item["value"] for item in update.get("values", ()) if item["path"]}
        names = [item["value"].get("name") for item in update.get("values", ()) if not item["path"]]
        length_m, kind = (values.get(f"design.{path}") or {} for path in ("length", "aisShipType"))
        static = static_data(next(filter(None, names), values.get("name")), length_m.get("overall"), kind.get("id"))
        fix = None
        if place := values.get("navigation.position"):
            paths = ("speedOverGround", "courseOverGroundTrue", "headingTrue")
            speed, course, heading = (_number(values.get(f"navigation.{path}")) for path in paths)
            lon, lat = _number(place.get("longitude")), _number(place.get("latitude"))
            fix = lon, lat, speed / KNOT_M_S, math.degrees(course), math.degrees(heading)
        yield Message(int(vessel[1]), fix, static), str(update.get("timestamp", ""))


def _number(value: Any) -> float:
    """gpsd writes words such as "nan" and "fast" in place of some numbers."""
    return value if isinstance(value, int | float) else math.nan
