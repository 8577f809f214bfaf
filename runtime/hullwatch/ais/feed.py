"""A live feed of AIS messages over TCP or UDP, read into the store as they arrive."""

from __future__ import annotations

import math
import re
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlsplit

from hullwatch.ais.log_file import LONGEST_LINE, to_text
from hullwatch.ais.messages import MessageReader
from hullwatch.ais.reports import TIME, Batch
from hullwatch.scenes.times import utc_text

CONNECT_S = 5.0
RETRY_S, LONGEST_RETRY_S = 0.5, 10.0
BATCH_S, BATCH_LINES = 0.5, 5000
SILENT_S, LONGEST_SILENT_S = 30.0, 600.0  # between these, a feed is silent after three times its longest recent pause
PAUSES = 200
OWN_FIX_S = 5.0  # a GPS or a transponder gives its position every second or two
GPSD_GREETING, GPSD_WATCH = b'{"class":"VERSION"', b'?WATCH={"enable":true,"nmea":true};\n'
_WHOLE = re.compile(rb"(,[0-5]\*[0-9A-Fa-f]{2}.*|\}|^\$.*\*[0-9A-Fa-f]{2})$")


class Feed:
    """Call `run` in a thread. It gives `deliver` each batch, and the time since which lines may have been missed.

    `address` is as `options.feed_address` gives it, so it holds no password.
    """

    def __init__(self, address: str, deliver: Callable[[Batch, float | None], None]) -> None:
        self._url, self._deliver = urlsplit(address), deliver
        self._reader = MessageReader()
        self._failure: str | None = None
        self._heard, self._heard_s = time.monotonic(), time.time()
        self._pauses_s: deque[float] = deque(maxlen=PAUSES)
        self._silent_s = SILENT_S
        self._lost_from_s: float | None = -math.inf
        self._last_s = -math.inf
        self.skipped: Counter[str] = Counter()

    @property
    def problem(self) -> str | None:
        """The end of a sentence that begins with the feed's name."""
        if self._failure is None and time.monotonic() - self._heard > self._silent_s:
            return f"has been silent since {utc_text(self._heard_s, 'seconds')}"
        return self._failure

    @property
    def assumes_utc(self) -> bool:
        return self._reader.assumes_utc

    @property
    def own_ship(self) -> tuple[float, float] | None:
        arrival_s, lon, lat = self._reader.own_fix
        return (lon, lat) if abs(time.time() - arrival_s) <= OWN_FIX_S else None

    def run(self, stop: threading.Event) -> None:
        retry_s = RETRY_S
        while not stop.is_set():
            heard = self._heard
            try:
                with closing(self._open()) as link:
                    self._listen(link, stop)
            except OSError as error:
                self._failure = f"is down, and is being tried again: {error.strerror or error}"
            self._lost_from_s = self._last_s
            self._store([])
            retry_s = RETRY_S if self._heard > heard else min(2 * retry_s, LONGEST_RETRY_S)
            stop.wait(retry_s)

    def _open(self) -> socket.socket:
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "tcp":
            return socket.create_connection((host, port or 0), CONNECT_S)
        link = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            link.bind((host, port))
        except OSError:
            link.close()
            raise
        self._failure = None
        return link

    def _listen(self, link: socket.socket, stop: threading.Event) -> None:
        """Return when asked to stop, or when a connection has been silent for so long that it may be dead."""
        stream, opened, rest = link.type == socket.SOCK_STREAM, time.monotonic(), b""
        link.settimeout(BATCH_S / 2)
        arrived: list[tuple[float, list[bytes]]] = []
        stored, count = opened, 0
        try:
            while not stop.is_set():
                try:
                    data = link.recv(1 << 16)
                except TimeoutError:
                    self._failure = None
                    if time.monotonic() - max(self._heard, opened) > self._silent_s:
                        self._lost_from_s = self._last_s
                        if stream:
                            return
                else:
                    if stream and not data:
                        raise ConnectionResetError("the other end closed the connection")
                    if stream and data.startswith(GPSD_GREETING):  # gpsd sends nothing until it is asked
                        link.sendall(GPSD_WATCH)
                    *lines, rest = re.split(rb"[\r\n]", rest + data)
                    if not stream and _WHOLE.search(rest[-200:]):  # a datagram need not end in a line break
                        lines, rest = [*lines, rest], b""
                    rest, count = rest[-LONGEST_LINE:], count + len(lines) + 1
                    arrived.append((time.time(), lines))
                    self._hear()
                if time.monotonic() - stored >= BATCH_S or count >= BATCH_LINES:
                    self._store(arrived)
                    stored, count = time.monotonic(), 0
        finally:
            self._store(arrived)

    def _hear(self) -> None:
        now = time.monotonic()
        if int(now) != int(self._heard):  # so that a burst does not push out what is known of the pauses
            self._pauses_s.append(now - self._heard if now - self._heard < LONGEST_SILENT_S else 0)
            self._silent_s = min(max(3 * max(self._pauses_s), SILENT_S), LONGEST_SILENT_S)
        self._heard, self._heard_s, self._failure = now, time.time(), None

    def _store(self, arrived: list[tuple[float, list[bytes]]]) -> None:
        batch = self._reader.read_live((arrival_s, to_text(line)) for arrival_s, lines in arrived for line in lines)
        arrived.clear()
        self.skipped = +self._reader.skipped
        self._deliver(batch, self._lost_from_s)
        self._lost_from_s = None
        if len(batch.reports):
            self._last_s = min(batch.reports[-1, TIME], time.time())
