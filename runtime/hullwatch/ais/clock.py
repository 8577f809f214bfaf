"""The UTC that a log holds: that of a boat's GPS, which dates the AIS sentences between its own, and that which
vessels transmit. Either shows the zone of a logger's timestamps.
"""

from __future__ import annotations

import math
import re
from collections import Counter

BRISK_S = 10.0  # ticks this close together show how many sentences a tick usually has
LONGEST_TICK_S = 600.0
UNTIL_LEARNT = 1000  # the sentences that one tick may date while that is not known
FEW = 10  # sentences in a row, which may all have come at once
RIVAL_TICKS = 10  # another source takes over after this many ticks without one from the first
ZONE_STEP_S, LARGEST_ZONE_S, ZONE_WITHIN_S = 900, 14 * 3600, 20
DAY_S = 86_400
MINUTE_WITHIN_S = 90  # of the middle of a transmitted minute
VOTERS, FEWEST_VOTES = 9, 2

_CLOCK = r"(\d\d)(\d\d)(\d\d(?:\.\d+)?)"
_RMC = re.compile(rf"..RMC,{_CLOCK},A,(?:[^,]*,){{6}}(\d\d)(\d\d)(\d\d)\b")
_RMC_POSITION = re.compile(r"..RMC,[^,]*,A,(\d\d)(\d\d(?:\.\d*)?),([NS]),(\d{3})(\d\d(?:\.\d*)?),([EW]),")
_ZDA = re.compile(rf"..ZDA,{_CLOCK},(\d\d?),(\d\d?),(?:20)?(\d\d)\b")


def gps_time(sentence: str) -> str | None:
    """The time in an RMC or ZDA sentence, as ISO 8601. An RMC without a fix has none that can be trusted."""
    found = _RMC.match(sentence) or _ZDA.match(sentence)
    return found and "20{5}-{4}-{3} {0}:{1}:{2}Z".format(*found.groups())


def gps_position(sentence: str) -> tuple[float, float] | None:
    """The longitude and latitude in an RMC sentence that has a fix."""
    if not (found := _RMC_POSITION.match(sentence)):
        return None
    lat, lon = (int(found[at]) + float(found[at + 1]) / 60 for at in (1, 4))
    return (-lon if found[6] == "W" else lon, -lat if found[3] == "S" else lat) if lat <= 90 and lon <= 180 else None


class TransmittedZone:
    """How far a logger's timestamps are ahead of UTC, by a vote of the stations last heard, since a few are wrong."""

    def __init__(self) -> None:
        self.zone_s: float | None = None
        self._votes: dict[int, float | None] = {}

    def vote(self, stamp_s: float, mmsi: int, lon: float, minute_of_day: int) -> None:
        # With no date, +13 hours looks like -11. The side of the date line tells them apart.
        ahead_s = math.remainder(stamp_s - 60 * minute_of_day - 30, DAY_S)
        if abs(ahead_s) > DAY_S - LARGEST_ZONE_S - MINUTE_WITHIN_S and ahead_s * lon < 0:
            ahead_s -= math.copysign(DAY_S, ahead_s)
        zone_s = round(ahead_s / ZONE_STEP_S) * ZONE_STEP_S
        self._votes.pop(mmsi, None)
        self._votes[mmsi] = zone_s if abs(ahead_s - zone_s) <= MINUTE_WITHIN_S else None
        if len(self._votes) > VOTERS:
            del self._votes[next(iter(self._votes))]
        ((winner, votes),) = Counter(self._votes.values()).most_common(1)
        if winner is not None and votes >= FEWEST_VOTES and 2 * votes > len(self._votes):
            self.zone_s = winner


class GpsClock:
    """A boat may have several sources of time, and they may disagree. One is followed for as long as it ticks."""

    def __init__(self) -> None:
        self.zone_s: float | None = None  # how far the log's own timestamps are ahead of UTC
        self._source: str | None = None
        self._time_s: float | None = None
        self._interval_s = 0.0
        self._rival_ticks = self._since_tick = self._in_last_tick = 0
        self._most_in_a_tick: int | None = None

    def tick(self, source: str, time_s: float | None, stamp_s: float | None) -> None:
        """`stamp_s` is the logger's own timestamp on the line. A source that has lost its fix gives no `time_s`."""
        if source != self._source:
            self._rival_ticks += time_s is not None
            if time_s is None or (self._time_s is not None and self._rival_ticks < RIVAL_TICKS):
                return
        if time_s is not None and self._time_s is not None:
            if time_s == self._time_s:  # a plotter that has lost its GPS may repeat its last sentence for ever
                return
            if 0 < (interval_s := time_s - self._time_s) <= BRISK_S:
                self._most_in_a_tick = max(self._most_in_a_tick or 0, self._since_tick)
            if 0 < interval_s <= LONGEST_TICK_S:
                self._interval_s, self._in_last_tick = interval_s, self._since_tick
        self._source, self._time_s, self._rival_ticks, self._since_tick = source, time_s, 0, 0
        if time_s is not None and stamp_s is not None:
            # Loggers write local time without saying so, and OpenCPN's VDR plugin even ends it with a Z.
            zone_s = round((stamp_s - time_s) / ZONE_STEP_S) * ZONE_STEP_S
            if abs(zone_s) <= LARGEST_ZONE_S and abs(stamp_s - time_s - zone_s) <= ZONE_WITHIN_S:
                self.zone_s = zone_s

    def date(self) -> tuple[float | None, float]:
        """The time of the next sentence, and its error. Far more sentences than usual mean that the clock stopped."""
        self._since_tick += 1
        allowed = UNTIL_LEARNT if self._most_in_a_tick is None else 5 + 3 * self._most_in_a_tick
        elapsed = min((self._since_tick - 1) / max(self._in_last_tick, FEW), 1)  # as a fraction of a tick
        return self._time_s if self._since_tick <= allowed else None, self._interval_s * elapsed
