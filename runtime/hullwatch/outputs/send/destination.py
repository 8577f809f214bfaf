"""What the addresses of `--send` and `--udp` mean. No error here quotes a password."""

from __future__ import annotations

import ipaddress
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from hullwatch.addresses import Address, parse_address
from hullwatch.errors import InputError

Position = tuple[float, float]  # longitude and latitude
STDOUT = "stdout"
LONGEST_QUEUE = 10_000_000
LONGEST_TOPIC = 1000
TLS_FILES = ("ca", "cert", "key")


class Scheme(NamedTuple):
    format: str
    transport: str
    port: int | None = None
    options: tuple[str, ...] = ()


SCHEMES = {
    "nmea+udp": Scheme("nmea", "udp", 10110, ("origin", "interface")),
    "nmea+tcp": Scheme("nmea", "tcp", 10110, ("origin",)),
    "nmea+listen": Scheme("nmea", "listen", 10110, ("origin",)),
    "cot+udp": Scheme("cot", "udp", 6969, ("interface",)),
    "cot+tcp": Scheme("cot", "tcp", 8087),
    "cot+tls": Scheme("cot", "tcp", 8089, (*TLS_FILES, "name")),
    "mqtt": Scheme("json", "mqtt", 1883, ("version",)),
    "mqtts": Scheme("json", "mqtt", 8883, (*TLS_FILES, "version")),
    STDOUT: Scheme("json", STDOUT),
}


@dataclass(frozen=True)
class Destination:
    """An address, and the options in its query. `str` and `repr` hold no login."""

    address: Address
    every: float = 1.0  # seconds between two reports of one track
    queue: int = 100_000
    origin: Position | str | None = None  # of TTM's ranges: a place, "camera", or None for the own ship
    interface: str | None = None
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    name: str | None = None  # in the server's certificate, where that is not the host's
    version: str = "5"

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.address.scheme]

    @property
    def tls(self) -> bool:
        return "ca" in self.scheme.options

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.ca, self.cert, self.key) if path]

    def __str__(self) -> str:
        return STDOUT if self.address.scheme == STDOUT else str(self.address)


def parse_destinations(addresses: Iterable[str], udp: str | None = None) -> tuple[Destination, ...]:
    """The values of `--send`, and that of `--udp`. Nothing is opened or looked up."""
    given = [*map(_destination, addresses), *([] if udp is None else [_udp(udp)])]
    named: dict[str, Destination] = {}
    for destination in given:
        if named.setdefault(str(destination), destination) != destination:
            raise InputError(f"--send names {destination} twice, with different options or logins")
    return tuple(named.values())


def with_absolute_files(text: str, folder: Path) -> str:
    """An address of `--send`, with its certificates counted from `folder`."""
    if not ((address := parse_address(text)) and address.query):
        return text
    items = address.query.split("&")
    for index, (key, _, value) in enumerate(item.partition("=") for item in items):
        if key in TLS_FILES and value:
            path = str(folder / os.path.expanduser(unquote(value)))
            items[index] = f"{key}={path.replace('%', '%25').replace('&', '%26').replace('@', '%40')}"
    return text.strip().removesuffix(address.query) + "&".join(items)


def _udp(text: str) -> Destination:
    address = parse_address(f"nmea+udp://{text.strip()}")
    if not (address and address.host and address.port) or "@" in text or address.path or address.query:
        raise InputError(
            "--udp is HOST:PORT, such as 192.168.1.255:10110 or [fd00::1]:10110, with a port from 1 to 65535 and all "
            "four numbers of an IPv4 address"
        )
    return Destination(address)


def _destination(text: str) -> Destination:
    word, _, query = text.strip().partition("?")
    address = Address(STDOUT, query=query) if word.lower() in ("-", STDOUT) else parse_address(text)
    if address is None:
        raise InputError(
            "--send takes stdout, or an address such as nmea+udp://192.168.1.255:10110 or mqtts://USER:PASSWORD@HOST, "
            "with a port from 1 to 65535 and all four numbers of an IPv4 address"
        )
    if (scheme := SCHEMES.get(address.scheme)) is None or (address.scheme == STDOUT and address.host):
        kinds = ", ".join(f"{name}://" for name in SCHEMES if name != STDOUT)
        raise InputError(f"an address of --send starts with one of {kinds} or is just {STDOUT}")
    bare = Destination(replace(address, port=address.port or scheme.port, query=""))
    if not address.host and scheme.transport not in ("listen", STDOUT):
        raise InputError(f"--send {bare} names no host")
    if scheme.transport != "mqtt" and (address.path or address.user or address.password):
        raise InputError(f"--send {bare}: only an MQTT address takes a login or a topic")
    topic = unquote(address.path)
    if len(topic) > LONGEST_TOPIC or not topic.isprintable() or {"+", "#"} & set(topic) or topic.startswith("/$"):
        raise InputError(f"--send {bare}: a topic is printable text with no + or #, that does not start with $")
    if address.password and not address.user:
        raise InputError(f"--send {bare} has a password, but no user")
    destination = replace(bare, **_options(address.query, bare))
    if destination.key and not destination.cert:
        raise InputError(f"--send {bare} has a key, but no cert")
    return destination


def _options(query: str, destination: Destination) -> dict[str, Any]:
    known, options = ("every", "queue", *destination.scheme.options), {}
    for key, _, value in (item.partition("=") for item in query.split("&") if item):
        if key not in known or key in options:
            raise InputError(f"--send {destination} takes these options, each once: {', '.join(known)}")
        convert, needed = _OPTIONS[key]
        try:
            options[key] = convert(unquote(value))
        except ValueError:
            raise InputError(f"--send {destination}: {key} is {needed}") from None
    return options


def _checked(convert: Callable[[str], Any], good: Callable[[Any], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        if not (text and good(value := convert(text))):
            raise ValueError
        return value

    return read


def _origin(text: str) -> Position | str:
    if text == "camera":
        return text
    lat, lon = map(float, text.split(","))
    if not (abs(lat) <= 90 and abs(lon) <= 180):
        raise ValueError
    return lon, lat


_OPTIONS: dict[str, tuple[Callable[[str], Any], str]] = {
    "every": (_checked(float, lambda seconds: 0 <= seconds < math.inf), "a number of seconds from 0"),
    "queue": (_checked(int, lambda count: 0 < count <= LONGEST_QUEUE), f"from 1 to {LONGEST_QUEUE} messages"),
    "origin": (_origin, "camera, or LAT,LON in degrees"),
    "interface": (lambda text: str(ipaddress.IPv4Address(text)), "an IPv4 address of this machine"),
    "name": (_checked(str, lambda name: name.encode("idna")), "a host's name"),
    "version": (_checked(str, lambda version: version in ("5", "3.1.1")), "5 or 3.1.1"),
    **dict.fromkeys(TLS_FILES, (_checked(lambda text: Path(text).absolute(), bool), "a PEM file")),
}
