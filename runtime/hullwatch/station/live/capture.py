"""The station's side of a stream: it starts a decoder, starts another whenever that ends, and says what is wrong."""

from __future__ import annotations

import os
import re
import subprocess
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Protocol

from hullwatch.scenes.video import CAPTURE_OPTIONS
from hullwatch.station.child import Child
from hullwatch.station.live.address import Stream
from hullwatch.station.live.frames import Frame, SharedFrames

RETRY_S, LONGEST_RETRY_S = 0.25, 4.0
HUNG_S = 30.0  # FFmpeg's own timeouts are shorter, but do not cover the look-up of a name
_ENVIRONMENT = {
    CAPTURE_OPTIONS: "rtsp_flags;prefer_tcp|allowed_media_types;video|protocol_whitelist;tcp,udp,rtp",
    "OPENBLAS_NUM_THREADS": "1",
}
# FFmpeg's and OpenCV's messages can quote the address, so they are only searched, and never passed on.
_CAUSES = {
    rb"failed: 40[13]": "the user or the password was refused",
    rb"failed: 404": "the server has no stream at that path",
    rb"Connection refused": "the connection was refused",
    rb"No route to host|Network is unreachable": "there is no route to it",
    rb"Failed to resolve": "its name is not known",
    rb"timed out|timeout triggered": "it does not answer",
    rb"Could not find decoder|Failed to initialize VideoCapture": "its codec cannot be decoded; use H.264 or H.265",
}
_KEPT_BYTES = 4096


class Camera(Protocol):
    """A source of frames that never blocks."""

    failure: str | None  # why there are no frames, where that is known
    connections: int

    @property
    def waitables(self) -> list[Connection]:
        """What becomes readable when `poll` has something new."""

    def ask(self, slot: int) -> None:
        """Have the next frame put in this slot. Ask again only after `poll` has given it."""

    def poll(self) -> Frame | None: ...

    def close(self) -> None: ...


class Capture:
    """The `Camera` of an RTSP stream."""

    def __init__(self, stream: Stream, frames: SharedFrames, widest_px: int | None = None) -> None:
        self._stream, self._frames, self._widest_px = stream, frames, widest_px
        self._decoder: Child | None = None
        self._slot: int | None = None
        self._retry_at, self._retry_s, self._heard = 0.0, RETRY_S, 0.0
        self._said, self._delivered = b"", False
        self.failure: str | None = None
        self.connections = 0
        self._first_number = self._next_number = 0  # frames are numbered on across connections, as ships' ids need

    @property
    def waitables(self) -> list[Connection]:
        return [self._decoder.answers] if self._decoder else []

    def ask(self, slot: int) -> None:
        self._slot, self._heard = slot, time.monotonic()
        if self._decoder:
            self._decoder.send(slot)

    def poll(self) -> Frame | None:
        if self._decoder is None:
            if time.monotonic() >= self._retry_at:
                self._connect()
            return None
        self._listen()
        try:
            answer = self._decoder.answers.recv() if self._decoder.answers.poll() else None
        except (EOFError, OSError):
            self._listen()
            causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, self._said))
            answer = "the decoder failed" if self._delivered else next(causes, "it gives no video")
        if isinstance(answer, Frame):
            if not self._delivered:
                self.connections, self._first_number = self.connections + 1, self._next_number
            answer = answer._replace(number=self._first_number + answer.number)
            self._next_number = answer.number + 1
            self._slot, self.failure, self._retry_s, self._delivered = None, None, RETRY_S, True
            return answer
        if answer is None and self._slot is not None and time.monotonic() - self._heard > HUNG_S:
            answer = "it does not answer"
        if answer is not None:
            self.close()
            self.failure, self._retry_at = answer, time.monotonic() + self._retry_s
            self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)
        return None

    def close(self) -> None:
        if self._decoder:
            self._decoder.close()
        self._decoder = None

    def _connect(self) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENCV_")}
        self._decoder = decoder = Child(
            "hullwatch.station.live.decoder",
            shared=[self._frames.fd],
            env=inherited | _ENVIRONMENT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert decoder.process.stdout is not None
        os.set_blocking(decoder.process.stdout.fileno(), False)
        self._said, self._delivered = b"", False
        # The address is sent, because any user could read it as an argument.
        decoder.send((self._stream.url, self._frames.fd, self._widest_px))
        if self._slot is not None:
            self.ask(self._slot)

    def _listen(self) -> None:
        assert self._decoder is not None and self._decoder.process.stdout is not None
        with suppress(BlockingIOError):
            self._said = (self._said + os.read(self._decoder.process.stdout.fileno(), 1 << 16))[-_KEPT_BYTES:]
