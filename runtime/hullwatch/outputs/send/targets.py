"""Which tracks a peer is told of, and when: each keeps its number, and is said to be lost once."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hullwatch.outputs.nmea import by_urgency
from hullwatch.results import Ship

SEEN, TRACKING, LOST = "seen", "tracking", "lost"
LAST_STANDARD_NUMBER = 99
LOST_AFTER_S = 30.0  # for a track that nothing ends, as when its camera falls silent


class Target(NamedTuple):
    ship: Ship
    number: int
    status: str  # SEEN in a scene, or TRACKING or LOST in a stream


@dataclass
class _Track:
    ship: Ship
    number: int
    seen_s: float
    sent_s: float = -math.inf


class TargetNumbers:
    """The number that has been free for longest goes first, so that a display does not join two vessels' trails."""

    def __init__(self) -> None:
        self._standard = deque(range(1, LAST_STANDARD_NUMBER + 1))
        self._further = [LAST_STANDARD_NUMBER + 1]  # a heap, whose largest has never been used

    def take(self) -> int:
        if self._standard:
            return self._standard.popleft()
        if len(self._further) == 1:
            self._further.append(self._further[0] + 1)
        return heapq.heappop(self._further)

    def release(self, number: int) -> None:
        if number <= LAST_STANDARD_NUMBER:
            self._standard.append(number)
        else:
            heapq.heappush(self._further, number)


class TrackTable:
    """The tracks that one peer knows. Each is reported at once, when its identity changes, and each `every_s`."""

    def __init__(self, every_s: float) -> None:
        self._every_s, self._numbers = every_s, TargetNumbers()
        self._tracks: dict[int, _Track] = {}

    def update(self, ships: Sequence[Ship], ended: Iterable[int], now_s: float) -> list[Target]:
        due = []
        for ship in by_urgency(ships):
            if ship.track_id is None:
                continue
            if (track := self._tracks.get(ship.track_id)) is None:
                track = self._tracks[ship.track_id] = _Track(ship, self._numbers.take(), now_s)
            renamed = (ship.ais_status, ship.mmsi) != (track.ship.ais_status, track.ship.mmsi)
            track.ship, track.seen_s = ship, now_s
            if renamed or now_s - track.sent_s >= self._every_s:
                track.sent_s = now_s
                due.append(Target(ship, track.number, TRACKING))
        silent = [key for key, track in self._tracks.items() if now_s - track.seen_s >= LOST_AFTER_S]
        for key in (*ended, *silent):
            if track := self._tracks.pop(key, None):
                self._numbers.release(track.number)
                due.append(Target(track.ship, track.number, LOST))
        return due


def scene_targets(ships: Sequence[Ship]) -> list[Target]:
    return [Target(ship, number, SEEN) for number, ship in enumerate(by_urgency(ships), 1)]
