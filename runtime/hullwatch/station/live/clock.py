"""When a frame or a message was sent, by our clock."""

from __future__ import annotations

import math

JUMP_S = 5.0
DRIFT = 1e-3  # how much slower than ours the sender's clock may run


class ArrivalClock:
    """Turns a sender's timestamps into our time. What came soonest after its timestamp sets the offset."""

    def __init__(self) -> None:
        self._offset_s, self._stamp_s = math.inf, math.nan
        self.lag_s = 0.0
        self.catching_up = True  # frames come faster than they were taken, as those read while connecting do

    def time_of(self, stamp_s: float, arrival_s: float) -> float:
        step_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        if 0 < step_s < JUMP_S:
            self.catching_up = arrival_s - stamp_s < self._offset_s - step_s / 2
            self._offset_s = min(self._offset_s + DRIFT * step_s, arrival_s - stamp_s)
        else:
            self._offset_s, self.catching_up = arrival_s - stamp_s, math.isnan(step_s)
        self.lag_s = arrival_s - stamp_s - self._offset_s
        return stamp_s + self._offset_s
