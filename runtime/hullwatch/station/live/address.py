"""A stream's address, kept apart from the name that may be shown for it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import quote

from hullwatch.addresses import Address, parse_address
from hullwatch.errors import InputError

DEFAULT_PORT = 554
LONGEST = 1000  # FFmpeg cuts a longer address short
# With an @ after the host, there is no telling whether the path or the password has it.
_CLEAR = re.compile(r"rtsp://(?:[^/?#]*@)?[^/?#@]+(?P<path>[/?][^\s@]*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Stream:
    """`name` is the host and the port alone, because some cameras take their password in the path or the query."""

    name: str
    url: str = field(repr=False)

    def __str__(self) -> str:
        return self.name


def is_address(text: str) -> bool:
    return re.match(r"(?i)\s*([a-z][a-z0-9+]+://|rtsps?:)", text) is not None


def parse_stream(text: str) -> Stream:
    """No error repeats the text, as it may hold a password."""
    text = text.strip()
    if not text.lower().startswith("rtsp:"):
        raise InputError("a stream's address begins with rtsp://; a relay such as MediaMTX can turn any other into one")
    clear = _CLEAR.fullmatch(text) if len(text) <= LONGEST and text.isprintable() else None
    if clear is None or not ((address := parse_address(text)) and address.host):
        raise InputError(
            "a stream's address is rtsp://[USER:PASSWORD@]HOST[:PORT]/PATH; "
            "in a password write / as %2F, ? as %3F and # as %23, and in a path write @ as %40"
        )
    name = str(Address("rtsp", address.host, address.port or DEFAULT_PORT))
    login = ":".join(quote(word or "", safe="") for word in (address.user, address.password)) + "@"
    return Stream(name, name.replace("//", f"//{login}" if login != ":@" else "//") + (clear["path"] or ""))
