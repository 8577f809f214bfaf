"""All tracks as the columns of one table, with a constant-velocity Kalman filter that steps them together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from hullwatch.tracks.assignment import pairs_within
from hullwatch.tracks.sightings import Sightings
from hullwatch.tracks.velocity import empty_history

FIRST_SPEED_M_S = 10.0  # the standard deviation of a new track's speed, if it is under way at all
ACCELERATION_M_S2 = 0.3
TURN_RAD_S = 0.03  # a turn too slight to show in its keel accelerates a vessel in proportion to its speed
STILL_BELOW_M_S = 1.0
SWING_M2_S = 0.02  # how fast the variance of a moored vessel's position grows while it is not seen
LONG_STEP_S = 6.0  # over which the noise in a still track's velocity would carry it out of its berth
ON_HULL_BEAMS = 0.6
SHAPE_GAIN = 0.3


@dataclass(eq=False)
class Table:
    """A row for each track, in the order of `key`. The filter's covariance is the same along both axes."""

    key: np.ndarray
    track_id: np.ndarray  # 0 until it is confirmed
    position: np.ndarray
    velocity: np.ndarray
    position_var: np.ndarray
    covariance: np.ndarray
    velocity_var: np.ndarray
    keel: np.ndarray
    length: np.ndarray
    beam: np.ndarray
    cut: np.ndarray  # it has not been seen whole yet
    fresh: np.ndarray  # nothing is known of its velocity yet
    metre: np.ndarray
    born_s: np.ndarray
    seen_s: np.ndarray
    hits: np.ndarray
    unseen: np.ndarray  # frames since the last hit
    misses: np.ndarray  # frames that showed its place without it, until it was confirmed
    ended: np.ndarray
    history: np.ndarray  # see `velocity`

    @classmethod
    def empty(cls) -> Table:
        points, values = np.zeros((0, 2)), np.zeros(0)
        nothing = Sightings(points, points, values, values, values > 0, values, values, values, values)
        return cls.of(nothing, np.zeros(0, int), 0, 0.0, values)

    @classmethod
    def of(cls, seen: Sightings, rows: np.ndarray, first_key: int, time_s: float, variance: np.ndarray) -> Table:
        """New tracks for some sightings, whose positions have these variances."""
        n = len(rows)
        return cls(
            key=first_key + np.arange(n),
            velocity=np.zeros((n, 2)),
            position_var=variance,
            covariance=np.zeros(n),
            velocity_var=(FIRST_SPEED_M_S * seen.metre[rows]) ** 2,
            fresh=np.ones(n, bool),
            born_s=np.full(n, time_s),
            seen_s=np.full(n, time_s),
            hits=np.ones(n, int),
            ended=np.zeros(n, bool),
            history=empty_history(n),
            **{name: np.zeros(n, int) for name in ("track_id", "unseen", "misses")},
            **{name: getattr(seen, name)[rows] for name in ("position", "keel", "length", "beam", "cut", "metre")},
        )

    def __len__(self) -> int:
        return len(self.key)

    def extend(self, other: Table) -> None:
        for field in fields(self):
            setattr(self, field.name, np.concatenate([getattr(self, field.name), getattr(other, field.name)]))

    def keep(self, rows: np.ndarray) -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name)[rows])

    @property
    def still(self) -> np.ndarray:
        """Which tracks show no sign of being under way. The fresh are among them."""
        return np.hypot(*self.velocity.T) < np.maximum(STILL_BELOW_M_S * self.metre, 2 * np.sqrt(self.velocity_var))

    def predict(self, step_s: float) -> None:
        """Move on in time. A still track that is not seen waits where it is, and does not drift off on its noise."""
        waiting = self.fresh | (self.still & ((self.unseen > 0) | (step_s > LONG_STEP_S)))
        self.position_var += waiting * SWING_M2_S * self.metre**2 * step_s
        dt = np.where(waiting, 0, step_s)
        noise = (ACCELERATION_M_S2 * self.metre + TURN_RAD_S * np.hypot(*self.velocity.T)) ** 2
        self.position += self.velocity * dt[:, None]
        self.position_var += dt * (2 * self.covariance + dt * (self.velocity_var + noise * dt / 3))
        self.covariance += dt * (self.velocity_var + noise * dt / 2)
        self.velocity_var += dt * noise

    def set_off(self, rows: np.ndarray, under_way: np.ndarray, time_s: float) -> None:
        """Choose the prior velocity of fresh tracks that are seen again, and catch up on their prediction."""
        dt = time_s - self.seen_s[rows]
        self.velocity_var[rows] = variance = (
            np.where(under_way, 3 * FIRST_SPEED_M_S, STILL_BELOW_M_S) * self.metre[rows]
        ) ** 2
        self.covariance[rows] = variance * dt
        self.position_var[rows] += variance * dt**2

    def allow_for_turns(self, rows: np.ndarray, velocity_var: np.ndarray, time_s: float) -> None:
        """Widen the prediction of tracks whose velocity changed, on average halfway since they were last seen."""
        dt = (time_s - self.seen_s[rows]) / 2
        self.velocity_var[rows] += velocity_var
        self.covariance[rows] += velocity_var * dt
        self.position_var[rows] += velocity_var * dt**2

    def correct(
        self, rows: np.ndarray, seen: Sightings, ships: np.ndarray, variance: np.ndarray, time_s: float
    ) -> None:
        """Update the tracks in `rows` with the sightings in `ships`, whose positions have these variances."""
        total = self.position_var[rows] + variance
        innovation = seen.position[ships] - self.position[rows]
        # The centre of a hull that is crossing the picture's edge moves though the vessel does not.
        entering, leaving = self.cut[rows], seen.cut[ships] & ~self.cut[rows]
        hidden = np.hypot(self.length[rows] - seen.length[ships], self.beam[rows] - seen.beam[ships]) / 2
        innovation *= (1 - leaving * hidden / np.hypot(*innovation.T).clip(1e-9)).clip(0)[:, None]
        position_gain = np.where(entering, 1, self.position_var[rows] / total)
        velocity_gain = self.covariance[rows] / total * ~(entering | leaving)
        self.position[rows] += position_gain[:, None] * innovation
        self.velocity[rows] += velocity_gain[:, None] * innovation
        self.velocity_var[rows] -= velocity_gain * self.covariance[rows]
        self.covariance[rows] *= 1 - position_gain
        self.position_var[rows] = np.where(entering, variance, self.position_var[rows] * (1 - position_gain))
        self.fresh[rows] = entering
        # A cut outline tells nothing of a vessel that has been seen whole, and is the best so far of any other.
        gain = np.where(self.cut[rows], 1, np.where(seen.cut[ships], 0, SHAPE_GAIN))
        for name in ("length", "beam", "metre"):
            getattr(self, name)[rows] += gain * (getattr(seen, name)[ships] - getattr(self, name)[rows])
        self.keel[rows[gain > 0]] = seen.keel[ships[gain > 0]]
        self.cut[rows] &= seen.cut[ships]
        self.seen_s[rows], self.unseen[rows], self.ended[rows] = time_s, 0, False
        self.hits[rows] += 1

    def lie_on_others(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether the centre of each track in `rows` is on the hull of one of the `others`."""
        other, row = pairs_within(self.position[others], self.length[others] / 2, self.position[rows])
        other = others[other]
        offset = self.position[rows[row]] - self.position[other]
        abeam = abs(offset[:, 0] * self.keel[other, 1] - offset[:, 1] * self.keel[other, 0])
        return np.bincount(row[abeam < self.beam[other] * ON_HULL_BEAMS], minlength=len(rows)) > 0

    def warp(self, mapping: Callable[[np.ndarray], np.ndarray], with_history: bool) -> None:
        """Carry every track to another map. One that has no place there gets a position of NaN."""
        if with_history:
            places = self.history[:, :, 1:3]
            places[:] = mapping(places.reshape(-1, 2)).reshape(places.shape)
        else:
            self.history[self.history[:, 0, 3] > 0] = 0
        across = self.keel[:, ::-1] * (-1, 1)
        points = np.concatenate([self.position, self.position + self.keel, self.position + across])
        position, ahead, abeam = mapping(points).reshape(3, -1, 2)
        ahead, abeam = ahead - position, abeam - position
        forward, sideways = (np.einsum("ni,ni->n", self.velocity, axis)[:, None] for axis in (self.keel, across))
        stretch, widening = np.hypot(*ahead.T), np.hypot(*abeam.T)
        self.position, self.velocity = position, forward * ahead + sideways * abeam
        self.position[~(stretch * widening > 0)] = np.nan
        self.keel = ahead / stretch.clip(1e-12)[:, None]
        self.length, self.beam = self.length * stretch, self.beam * widening
        self.metre = self.metre * np.sqrt(stretch * widening)
        for variance in (self.position_var, self.covariance, self.velocity_var):
            variance *= stretch * widening
