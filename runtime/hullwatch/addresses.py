"""Network addresses as users write them. A login is split off at once, so that an address is safe to show."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

# A password may hold any character, so the login runs to the last @.
_LOGIN = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+]{0,19}):/{0,2}(?:(?P<login>.*)@)?(?P<rest>[^@]*)", re.DOTALL)
_PLACE = re.compile(
    r"(?:\[(?P<ipv6>[\w.]*:[\w:.%]+)\]|(?P<host>(?:[\w-]{1,63}\.)*[\w-]{0,63}))(?::(?P<port>\d{1,5}))?"
    r"(?P<path>/[^?]*)?(?:\?(?P<query>.*))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    """`str` and `repr` leave out the login, and the query, which may hold a token."""

    scheme: str
    host: str = ""
    port: int | None = None
    path: str = ""
    query: str = field(default="", repr=False)
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}{f':{self.port}' if self.port else ''}{self.path}"


def parse_address(text: str) -> Address | None:
    """`SCHEME://[USER[:PASSWORD]@][HOST][:PORT][/PATH][?QUERY]`, or None. Never quote text that gave None."""
    if not ((url := _LOGIN.fullmatch(text.strip())) and (place := _PLACE.fullmatch(url["rest"]))):
        return None
    host, port = place["ipv6"] or place["host"], int(place["port"]) if place["port"] else None
    short_ipv4 = re.fullmatch(r"[\d.]+", host) and host.count(".") != 3  # the system reads 10.1 as 10.0.0.1
    if short_ipv4 or not (port is None or 0 < port < 1 << 16):
        return None
    user, colon, password = (url["login"] or "").partition(":")
    path, query = (place["path"] or "").rstrip("/"), place["query"] or ""
    login = unquote(user) or None, unquote(password) if colon else None
    return Address(url["scheme"].lower(), host, port, path, query, *login)


def without_logins(text: str) -> str:
    """Text from elsewhere, such as a library's error, less the login of any address in it."""
    return re.sub(r"(?<=\w:/)(/?)[^\n]*@", r"\1", text)
