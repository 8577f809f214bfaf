"""A link to one peer: a bounded queue, and a thread that empties it and reconnects for ever."""

from __future__ import annotations

import itertools
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from hullwatch.outputs.send.destination import Destination

log = logging.getLogger(__name__)

CONNECT_S = 5.0
STALL_S = 10.0  # a peer that takes nothing for this long is taken to be down
POLL_S = 0.2
RETRY_S, LONGEST_RETRY_S = 0.25, 5.0
STALE_S = 600.0  # a display is not given a target that has waited for longer


class Message(NamedTuple):
    parts: Sequence[bytes]
    source: str
    track: int | None = None


class Queued(NamedTuple):
    key: Hashable
    message: Message
    since_s: float


class Link:
    """A subclass gives `_session`, which calls `_up`, then `_take` and `_delivered` until `_stopping` or an error.

    A message is in the queue or in hand until it is delivered, and goes back to the front if the session fails.
    A display wants only each track's newest report. A JSON reader keeps a record, and is given every one.
    """

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self._is_display = destination.scheme.format != "json"
        self._changed = threading.Condition()
        self._queue: OrderedDict[Hashable, Queued] = OrderedDict()
        self._in_hand: list[Queued] = []
        self._serial = itertools.count()
        self._state, self._failure = "connecting", ""
        self._sent = self._dropped = 0
        self._overflowing = False
        self._progress_s = time.monotonic()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"send {destination}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def put(self, messages: Iterable[Message]) -> None:
        now_s = time.monotonic()
        with self._changed:
            if not self._waiting:
                self._progress_s = now_s
            for message in messages:
                newest_only = self._is_display and message.track is not None
                key = ("track", message.track) if newest_only else next(self._serial)
                self._queue[key] = Queued(key, message, now_s)
                if self._waiting > self.destination.queue:
                    self._queue.popitem(last=False)
                    self._dropped += 1
                    if not self._overflowing:
                        self._log(logging.ERROR, "link_full", "has a full queue, so its oldest messages are dropped")
                    self._overflowing = True
            self._changed.notify_all()

    def state(self) -> dict[str, Any]:
        with self._changed:
            stalled = self._waiting and time.monotonic() - self._progress_s > STALL_S
            failure = self._failure or ("it takes nothing" if stalled and self._state != "listening" else "")
            reasons = [failure, "its queue is full, so the oldest are dropped" * self._overflowing]
            reason = "; ".join(filter(None, reasons))
            return {
                "address": str(self.destination),
                "state": "down" if failure else self._state,
                "problem": f"targets were not sent to {self.destination}: {reason}" if reason else None,
                "queued": self._waiting,
                "sent": self._sent,
                "dropped": self._dropped,
            }

    def flush(self, deadline_s: float) -> bool:
        """Wait until all is delivered or the link is down. False if the monotonic clock passes the deadline first."""
        with self._changed:
            while self._waiting and self._may_deliver():
                if (left_s := deadline_s - time.monotonic()) <= 0:
                    return False
                self._changed.wait(min(left_s, POLL_S))
        return True

    def close(self) -> None:
        """A thread that is stuck in a lookup or a write is left behind; it is a daemon."""
        self._stopping.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(2 * POLL_S)
        if self._waiting and self._state != "listening":
            self._log(logging.WARNING, "link_closed", f"was closed with {self._waiting} message(s) unsent")

    @property
    def _waiting(self) -> int:
        return len(self._queue) + len(self._in_hand)

    def _may_deliver(self) -> bool:
        return self.state()["state"] in ("up", "connecting")

    def _session(self) -> None:
        raise NotImplementedError

    def _run(self) -> None:
        retry_s = RETRY_S
        while not self._stopping.is_set():
            started_s = time.monotonic()
            try:
                self._session()
            except Exception as error:  # whatever a peer makes a library raise, the link must be tried again
                self._down(getattr(error, "strerror", None) or str(error) or type(error).__name__)
            with self._changed:
                for queued in reversed(self._in_hand):
                    self._queue.setdefault(queued.key, queued)
                    self._queue.move_to_end(queued.key, last=False)
                self._in_hand.clear()
            retry_s = RETRY_S if time.monotonic() - started_s > STALL_S else min(2 * retry_s, LONGEST_RETRY_S)
            self._stopping.wait(retry_s)

    def _take(self, wait_s: float = POLL_S) -> Queued | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._stopping.is_set(), wait_s)
            while self._queue:
                queued = self._queue.popitem(last=False)[1]
                if not self._is_display or time.monotonic() - queued.since_s < STALE_S:
                    self._in_hand.append(queued)
                    return queued
                self._dropped += 1
            return None

    def _delivered(self, queued: Queued, sent: bool = True) -> None:
        with self._changed:
            self._in_hand.remove(queued)
            self._sent, self._dropped = self._sent + sent, self._dropped + (not sent)
            self._progress_s = time.monotonic()
            if not self._waiting:
                self._overflowing = False
                self._changed.notify_all()

    def _up(self, state: str = "up") -> None:
        with self._changed:
            if self._failure or self._state != state:
                level = logging.INFO if self._failure or self.destination.scheme.transport != "udp" else logging.DEBUG
                self._log(level, "link_up", f"is {state}")
                self._state, self._failure, self._progress_s = state, "", time.monotonic()

    def _down(self, reason: str) -> None:
        with self._changed:
            if reason != self._failure:
                self._log(logging.WARNING, "link_down", f"is down, and is being tried again: {reason}")
            self._failure = reason
            self._changed.notify_all()

    def _log(self, level: int, event: str, text: str, **fields: Any) -> None:
        fields = {"event": event, "address": str(self.destination), **fields}
        log.log(level, "the link to %s %s", self.destination, text, extra={"fields": fields})
