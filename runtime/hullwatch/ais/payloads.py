"""AIS messages from their two binary forms: the six-bit payload of an NMEA 0183 sentence, and an NMEA 2000 PGN.

Each decoder gives a `Message`, or the kind of line that it skips.
"""

from __future__ import annotations

import binascii
import math
import struct
from functools import lru_cache
from typing import Any

import pyais
from pyais.exceptions import AISBaseException

from hullwatch.ais.reports import LONG_RANGE_ERROR_M, Message, StaticData, static_data
from hullwatch.geometry import KNOT_M_S

LONG_RANGE = 27
POSITION_TYPES = {1: 23, 2: 23, 3: 23, 18: 23, 19: 23, LONG_RANGE: 16}  # with the payload length that each needs
STATIC_TYPES = {5: 43, 19: 49, 24: 27}
NOT_VESSELS = (4, 9, 11, 21)  # base stations, rescue aircraft, aids to navigation
_TO_BASE64 = bytes.maketrans(
    bytes([*range(48, 88), *range(96, 120)]), b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
)
_HEAD_BITS = 144

POSITION_PGNS = (129038, 129039, 129040)
STATIC_PGNS = {129794: "<16x20sBH", 129809: "<5x20s", 129810: "<5xB14xH"}  # name, type and length in decimetres
_POSITION = struct.Struct("<5xiixHH3xH")  # longitude, latitude, course, speed and heading
_NOT_AVAILABLE = 0xFFFD  # and above


def decode_payload(payload: str) -> Message | str:
    """Positions, which are most of a log, are cut from the bits here: pyais takes several times as long."""
    if not payload:
        return "unreadable"
    bits = _bits(payload[:24].ljust(24, "0"))
    kind, mmsi = bits >> _HEAD_BITS - 6, bits >> _HEAD_BITS - 38 & (1 << 30) - 1
    if kind not in POSITION_TYPES and kind not in STATIC_TYPES:
        return "not_a_vessel" if kind in NOT_VESSELS else "other_message"
    if len(payload) < (POSITION_TYPES.get(kind) or STATIC_TYPES[kind]):
        return "unreadable"
    static = _static_data(payload) if len(payload) >= STATIC_TYPES.get(kind, math.inf) else None
    if kind not in POSITION_TYPES:
        return Message(mmsi, None, static)
    if kind == LONG_RANGE:
        bits >>= _HEAD_BITS - 94
        knots = bits >> 9 & 63
        lon, lat = _signed(bits >> 32, 18) / 600, _signed(bits >> 15, 17) / 600
        return Message(
            mmsi, (lon, lat, math.nan if knots == 63 else knots, bits & 511, math.nan), None, LONG_RANGE_ERROR_M
        )
    bits >>= _HEAD_BITS - (137 if kind < 4 else 133)  # both classes have the same fields up to the end of the heading
    lon, lat = _signed(bits >> 48, 28) / 600_000, _signed(bits >> 21, 27) / 600_000
    return Message(mmsi, (lon, lat, (bits >> 77 & 1023) / 10, (bits >> 9 & 4095) / 10, bits & 511), static)


def transmitted_time(payload: str) -> tuple[int, float, int] | None:
    """The sender's MMSI and longitude, and the minute of the UTC day, where a report of type 1, 2 or 4 carries that.

    It is in the SOTDMA state when the slot time-out is 1 (ITU-R M.1371). Only a station with UTC of its own is heeded.
    """
    if len(payload) != 28 or payload[0] not in "124" or payload[25] not in "456":  # a quick test of what follows
        return None
    bits = _bits(payload)
    hour, minute, lon = bits >> 9 & 31, bits >> 2 & 127, _signed(bits >> (61 if payload[0] == "4" else 79), 28)
    known = bits >> 14 & 31 == 1 and hour < 24 and minute < 60 and abs(lon) <= 180 * 600_000
    return (bits >> 130 & (1 << 30) - 1, lon / 600_000, 60 * hour + minute) if known else None


def _bits(payload: str) -> int:
    return int.from_bytes(binascii.a2b_base64(payload.encode().translate(_TO_BASE64)), "big")


def _signed(bits: int, width: int) -> int:
    sign = 1 << width - 1
    return (bits & sign - 1) - (bits & sign)


@lru_cache(maxsize=1 << 15)  # a vessel repeats the same payload all day
def _static_data(payload: str) -> StaticData | None:
    try:  # the checksums of its parts are already checked
        fields: dict[str, Any] = pyais.decode(f"!AIVDM,1,1,,A,{payload[:71]},0*00").asdict(enum_as_int=True)
    except (AISBaseException, ValueError):
        return None
    length_m = (fields.get("to_bow") or 0) + (fields.get("to_stern") or 0)
    return static_data(fields.get("shipname"), length_m, fields.get("ship_type"))


def decode_pgn(pgn: int, data: bytes) -> Message | str:
    """`data` is the whole message, with the frames of a fast packet joined."""
    mmsi = int.from_bytes(data[1:5], "little")
    try:
        if pgn in POSITION_PGNS:
            lon, lat, *motion = _POSITION.unpack_from(data)
            course, speed, heading = (value if value < _NOT_AVAILABLE else math.nan for value in motion)
            fix = lon / 1e7, lat / 1e7, speed / 100 / KNOT_M_S, math.degrees(course / 1e4), math.degrees(heading / 1e4)
            return Message(mmsi, fix)
        if pgn in STATIC_PGNS:
            fields = struct.unpack_from(STATIC_PGNS[pgn], data)
            name = fields[0].rstrip(b"\xff").decode("ascii", "replace") if isinstance(fields[0], bytes) else None
            kind, decimetres = fields[-2:] if len(fields) > 1 else (None, 0)
            return Message(mmsi, None, static_data(name, decimetres / 10, kind))
    except struct.error:
        return "unreadable"
    return "other_message"
