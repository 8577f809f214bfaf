"""The few MAVLink messages that say where a camera is and where it points, in versions 1 and 2 of the framing."""

from __future__ import annotations

import binascii
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

_V1, _V2, _SIGNED, _SIGNATURE_BYTES = 0xFE, 0xFD, 1, 13
_START = re.compile(rb"[\xfd\xfe]")
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Kind(NamedTuple):
    name: str
    crc_extra: int  # a digest of the message's definition, which goes into each checksum
    layout: str  # in the order on the wire; an x is a byte that is of no use here
    fields: str


KINDS = {
    24: Kind("GPS_RAW_INT", 24, "<28xBx", "fix_type"),
    30: Kind("ATTITUDE", 39, "<I3f12x", "time_boot_ms roll pitch yaw"),
    33: Kind("GLOBAL_POSITION_INT", 104, "<I2i4xi6xH", "time_boot_ms lat lon relative_alt hdg"),
    158: Kind("MOUNT_STATUS", 134, "<3i2x", "pointing_a pointing_b pointing_c"),
    265: Kind("MOUNT_ORIENTATION", 26, "<I3f", "time_boot_ms roll pitch yaw"),
    271: Kind("CAMERA_FOV_STATUS", 22, "<I40xf4x", "time_boot_ms hfov"),
    285: Kind("GIMBAL_DEVICE_ATTITUDE_STATUS", 137, "<I4f16xH2x", "time_boot_ms w x y z flags"),
}


class Message(NamedTuple):
    name: str
    system: int
    component: int
    fields: dict[str, float]


class Parser:
    """For one sender's bytes. A bridge from a serial port cuts its datagrams anywhere, so a message may span two."""

    def __init__(self) -> None:
        self._rest = b""

    def read(self, data: bytes) -> Iterator[Message]:
        data, at, unfinished = self._rest + data, 0, None
        while start := _START.search(data, at):
            at, v2 = start.start(), start[0][0] == _V2
            head = data[at : at + (10 if v2 else 6)].ljust(10 if v2 else 6, b"\0")
            end = at + len(head) + head[1] + 2
            number = int.from_bytes(head[7:], "little") if v2 else head[5]
            if end > len(data):  # or it only looks like a start, so the search goes on
                unfinished = at if unfinished is None else unfinished
            elif (kind := KINDS.get(number)) and data[end - 2 : end] == _checksum(data[at + 1 : end - 2], kind):
                payload = data[at + len(head) : end - 2].ljust(255, b"\0")  # version 2 drops trailing zeros
                fields = dict(zip(kind.fields.split(), struct.unpack_from(kind.layout, payload), strict=True))
                yield Message(kind.name, head[5 if v2 else 3], head[6 if v2 else 4], fields)
                at, unfinished = end - 1 + _SIGNATURE_BYTES * (v2 and head[2] & _SIGNED), None
            at += 1
        self._rest = b"" if unfinished is None else data[unfinished:]


def pack(name: str, system: int = 1, component: int = 1, /, **fields: float) -> bytes:
    """A message in version 2, for a simulated drone. A station never sends one."""
    number, kind = next(item for item in KINDS.items() if item[1].name == name)
    payload = struct.pack(kind.layout, *(fields[field] for field in kind.fields.split()))
    body = bytes([len(payload), 0, 0, 0, system, component]) + number.to_bytes(3, "little") + payload
    return bytes([_V2]) + body + _checksum(body, kind)


def _checksum(body: bytes, kind: Kind) -> bytes:
    """CRC-16/MCRF4XX, which is the standard library's CRC-CCITT with its bits in the other order."""
    crc = binascii.crc_hqx((body + bytes([kind.crc_extra])).translate(_MIRRORED), 0xFFFF)
    return crc.to_bytes(2, "big").translate(_MIRRORED)
