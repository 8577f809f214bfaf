"""Listening for a drone's MAVLink on a UDP port. Nothing is ever sent to the drone."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from hullwatch.scenes.camera import Pose
from hullwatch.scenes.times import utc_text
from hullwatch.station.live.flight import Flight, NoPose
from hullwatch.station.live.mavlink import Message, Parser

POLL_S, RETRY_S = 0.2, 1.0
SILENT_S = 3.0
MOST_SENDERS = 16


class MavlinkFeed:
    """A thread listens until `close`. Times are those of `time.monotonic`. `system` is the only one to be heard."""

    def __init__(self, address: str, system: int | None, new_flight: Callable[[], Flight]) -> None:
        self._url, self._system, self._new_flight = urlsplit(address), system, new_flight
        self._flights: dict[int, Flight] = {}
        self._placed: dict[int, float] = {}  # when each system last gave a position
        self._heard, self.heard_s = time.monotonic(), 0.0
        self._failure: str | None = None
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="hullwatch-mavlink", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    @property
    def problem(self) -> str | None:
        if self._failure is None and time.monotonic() - self._heard > SILENT_S:
            since = f"since {utc_text(self.heard_s, 'seconds')}" if self.heard_s else "since the start"
            return f"has been silent {since}"
        return self._failure

    def view_at(self, time_s: float) -> tuple[Pose, float | None]:
        """The camera's pose, and its field of view if the drone reports that. Raises `NoPose`."""
        now = time.monotonic()
        with self._lock:
            flying = sorted(system for system, heard in self._placed.items() if now - heard <= SILENT_S)
            if len(flying) > 1:
                systems = ", ".join(map(str, flying))
                raise NoPose(f"comes from the systems {systems}; say which has the camera with --drone-id")
            if not flying:
                raise NoPose(self.problem or "gives no position; the drone must send GLOBAL_POSITION_INT")
            flight = self._flights[flying[0]]
            return flight.pose_at(time_s), flight.fov_deg

    def _run(self) -> None:
        host = self._url.hostname or ""
        while not self._stop.is_set():
            try:
                with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as link:
                    link.bind((host, self._url.port))
                    self._failure = None
                    self._listen(link)
            except OSError as error:
                self._failure = f"cannot be listened to, and is being tried again: {error.strerror or error}"
                self._stop.wait(RETRY_S)

    def _listen(self, link: socket.socket) -> None:
        parsers: dict[object, Parser] = {}
        link.settimeout(POLL_S)
        while not self._stop.is_set():
            with suppress(TimeoutError):
                data, sender = link.recvfrom(1 << 16)
                if sender not in parsers and len(parsers) >= MOST_SENDERS:
                    parsers.clear()
                for message in parsers.setdefault(sender, Parser()).read(data):
                    if self._system in (None, message.system):
                        self._add(message)

    def _add(self, message: Message) -> None:
        with self._lock:
            self._heard, self.heard_s = time.monotonic(), time.time()
            if message.system not in self._flights:
                self._flights[message.system] = self._new_flight()
            self._flights[message.system].add(message, self._heard)
            if message.name == "GLOBAL_POSITION_INT":
                self._placed[message.system] = self._heard
