"""Speed and course over ground, from straight lines fitted to a vessel's recent positions.

These positions are as the telemetry gave them. The filter that follows tracks works on positions that were aligned
with each other, and would take a fleet that sails together for one at anchor.
"""

from __future__ import annotations

import numpy as np

from hullwatch.geometry import KNOT_M_S

SLOTS = 32
SLOT_S = 0.7  # positions within this time are averaged, so that the history spans as long at any frame rate
PRIOR_WEIGHT = 3  # the expected error of a position counts as this many residuals
LARGEST_ERROR_M_S = 0.4  # a speed with a larger standard error is unknown
CURVE_PER_SPEED = 0.06
COURSE_FROM_ERRORS = 4  # a speed under this many standard errors gives no course
COURSE_FROM_M_S = 0.5
_TIME, _POSITION, _COUNT = 0, slice(1, 3), 3


def empty_history(tracks: int) -> np.ndarray:
    """(tracks, SLOTS, 4): the mean time, east and north of each slot, and its count. The newest comes first."""
    return np.zeros((tracks, SLOTS, 4))


def record(history: np.ndarray, rows: np.ndarray, time_s: float, position: np.ndarray) -> None:
    newest = history[rows, 0]
    full = rows[(newest[:, _COUNT] > 0) & (time_s - newest[:, _TIME] >= SLOT_S / 2)]
    history[full, 1:] = history[full, :-1]
    history[full, 0] = 0
    newest = history[rows, 0]
    newest[:, _COUNT] += 1
    sample = np.column_stack([np.full(len(rows), time_s), position])
    newest[:, :_COUNT] += (sample - newest[:, :_COUNT]) / newest[:, _COUNT:]
    history[rows, 0] = newest


def fit(
    history: np.ndarray, time_s: float, error_m: np.ndarray, clock_error_s: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 2) velocities at a time, and their standard errors, which are infinite where there is no telling.

    A line is fitted to the 2, 3, ... positions nearest in time, and the one with the least standard error is taken.
    So a steady vessel is averaged for long, and one that turns, whose older positions lie off the line, is not.
    """
    slots = max(int((history[:, :, _COUNT] > 0).sum(axis=1).max(initial=0)), 2)
    t, x, y, count = np.ascontiguousarray(history[:, :slots].T)  # each is (slots, n)
    t = t - time_s
    if (t[1] > 0).any() or (t[0] > 0).any():
        order = np.argsort(np.where(count > 0, abs(t), np.inf), axis=0)
        t, x, y, count = (np.take_along_axis(values, order, 0) for values in (t, x, y, count))
    used = count > 0
    t, x, y = t * used, (x - x[0]) * used, (y - y[0]) * used
    running_sum = np.tri(slots)
    st, sx, sy, stt, stx, sty, squares = (running_sum @ v for v in (t, x, y, t * t, t * x, t * y, x * x + y * y))
    n = np.arange(1.0, slots + 1)[:, None]
    spread = (stt - st * st / n).clip(1e-9)
    east, north = (stx - st * sx / n) / spread, (sty - st * sy / n) / spread
    speed2 = east * east + north * north
    residual = (squares - (sx * sx + sy * sy) / n - speed2 * spread).clip(0)
    # The errors of the positions that one slot averages are in part the same error.
    expected = error_m**2 / np.sqrt(running_sum @ count / n).clip(1) + speed2 * clock_error_s**2
    variance = (PRIOR_WEIGHT * expected + residual) / (PRIOR_WEIGHT + 2 * (n - 2).clip(0)) / spread
    variance[~used | (spread <= 1e-9)] = np.inf
    best = variance.argmin(axis=0), np.arange(len(history))
    # In a hard turn every line has residuals, which are the curve and not noise. Some are put up with.
    error = np.sqrt(variance[best])
    turning = error < CURVE_PER_SPEED * np.sqrt(speed2[best])
    return np.column_stack([east[best], north[best]]), np.where(
        turning, np.minimum(error, np.sqrt((expected / spread)[best])), error
    )


def speed_and_course(velocity: np.ndarray, error: np.ndarray) -> tuple[list[float | None], list[float | None]]:
    """Knots, and degrees clockwise from north. Each is None where it is too uncertain to be of use."""
    speed = np.hypot(*velocity.T)
    known = error <= LARGEST_ERROR_M_S
    under_way = known & (speed >= np.maximum(COURSE_FROM_M_S, COURSE_FROM_ERRORS * error))
    course = (np.degrees(np.arctan2(*velocity.T)) % 360).round(1) % 360
    knots = (speed / KNOT_M_S).round(1)
    return _or_none(knots, known), _or_none(course, under_way)


def _or_none(values: np.ndarray, known: np.ndarray) -> list[float | None]:
    return [value if is_known else None for value, is_known in zip(values.tolist(), known.tolist(), strict=True)]
