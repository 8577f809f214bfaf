"""What is left of the camera's motion, found from the ships themselves.

Telemetry can be off by more than the width of a berth. But it moves every boat alike, so their pattern gives it away.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hullwatch.tracks.assignment import pairs_within
from hullwatch.tracks.matching import likeness
from hullwatch.tracks.sightings import Sightings
from hullwatch.tracks.table import STILL_BELOW_M_S, Table
from hullwatch.tracks.view import View

LANDMARKS = 80  # more would cost time and tell no more
TOLERANCE_ERRORS = 3
AGREEMENT = 0.4  # the least fraction of the landmarks that must fit
TURN_FROM = 8  # landmarks; fewer give only a shift
ROUNDS = 3
REACH_JITTERS = 10  # how far a frame may be shifted to fit its tracks
FROM_SHIPS = 6
BLIND_FROM_SHIPS = 3  # where nothing else tells how the camera moved
BLIND_REACH, BLIND_JITTER = 0.4, 0.01  # of the picture's diagonal in a second
RETURN_FROM_SHIPS = 4
DRIFT_S = 2.0


class Alignment(NamedTuple):
    """The similarity that takes a point, as the complex number z, to `factor * z + shift`."""

    factor: complex
    shift: complex

    def __call__(self, points: np.ndarray) -> np.ndarray:
        moved = self.factor * _complex(points) + self.shift
        return np.column_stack([moved.real, moved.imag])


class Aligner:
    """Moves the tracks onto each frame's sightings, where enough of them agree on how."""

    def __init__(self) -> None:
        self._drift = np.zeros(2)  # the mean shift in a second, lately

    def align(
        self, table: Table, rows: np.ndarray, seen: Sightings, view: View, step_s: float, blind: bool
    ) -> np.ndarray:
        """Align the tracks in `rows`, and return the jitter that is left in each sighting."""
        if not (len(rows) and len(seen)):
            return seen.jitter
        jitter, reach, fewest = seen.jitter, REACH_JITTERS * float(np.median(seen.jitter)), FROM_SHIPS
        if blind and not view.plane:
            diagonal = float(np.hypot(*view.size)) * min(step_s, 1)
            jitter, reach, fewest = jitter + BLIND_JITTER * diagonal, reach + BLIND_REACH * diagonal, BLIND_FROM_SHIPS
        position, margin = table.position[rows], float(np.median(seen.length))
        among = (position > seen.position.min(axis=0) - margin) & (position < seen.position.max(axis=0) + margin)
        rows = rows[among.all(axis=1) & ~table.cut[rows]]
        if found := _fit(table, rows[table.unseen[rows] == 0], seen, reach, fewest):
            middle = seen.position.mean(axis=0, keepdims=True)
            self._drift += ((found(middle) - middle)[0] - self._drift * step_s) / max(DRIFT_S, step_s)
            # Telemetry's error is bounded, so a track that is long out of view is best left where that put it.
            moved = ~table.ended if view.plane else slice(None)
            table.position[moved] = found(table.position[moved])
            jitter = np.zeros(len(seen))
        else:
            # A fleet that sails together was held still by aligning on it. Its tracks must now move by themselves.
            if np.hypot(*self._drift) > STILL_BELOW_M_S * np.median(seen.metre):
                table.velocity[~table.ended & (table.hits > 1)] += self._drift
            self._drift = np.zeros(2)
        if found := _fit(table, rows[table.ended[rows]], seen, 2 * reach, RETURN_FROM_SHIPS):
            middle = table.position[rows[table.ended[rows]]].mean(axis=0, keepdims=True)
            table.position[table.ended] += found(middle) - middle
        return jitter


def _fit(table: Table, rows: np.ndarray, seen: Sightings, reach: float, fewest: int) -> Alignment | None:
    """The similarity, within `reach`, that lays the tracks in `rows` on the sightings, if at least `fewest` agree."""
    if min(len(rows), len(seen)) < fewest:
        return None
    rows = rows[:: math.ceil(len(rows) / LANDMARKS)]
    tolerance = TOLERANCE_ERRORS * float(np.median(seen.error))
    track, ship = pairs_within(table.position[rows], reach + tolerance, seen.position)
    alike = (likeness(table, rows[track], seen, ship) > 2) & ~seen.cut[ship]
    track, ship = track[alike], ship[alike]
    if len(track) < fewest:
        return None
    start, end = _complex(table.position[rows[track]]), _complex(seen.position[ship])
    found = Alignment(1, _commonest(end - start, tolerance))
    for slack in np.linspace(2, 1, ROUNDS):
        fits = abs(found.factor * start + found.shift - end) < slack * tolerance
        if (agreeing := len(np.unique(track[fits]))) < max(fewest, AGREEMENT * len(rows) / slack):
            return None
        before, after = start[fits], end[fits]
        offsets, factor = before - before.mean(), 1 + 0j
        if agreeing >= TURN_FROM:
            # The prior keeps a tight cluster of boats from turning the whole map.
            prior = (30 * tolerance) ** 2
            factor = (np.vdot(offsets, after - after.mean()) + prior) / (np.vdot(offsets, offsets).real + prior)
        found = Alignment(factor, after.mean() - factor * before.mean())
    return found


def _commonest(shifts: np.ndarray, tolerance: float) -> complex:
    """The mean of the fullest square among four staggered grids. Of equals, the least shift wins."""
    best, most = 0j, -np.inf
    for stagger in (0, 0.5, 0.5j, 0.5 + 0.5j):
        scaled = shifts / (2 * tolerance) + stagger
        cells = np.round(scaled.real).astype(np.int64) * 2**32 + np.round(scaled.imag).astype(np.int64)
        _, cell, votes = np.unique(cells, return_inverse=True, return_counts=True)
        support = votes[cell] + 1 / (1 + abs(scaled - stagger))
        if support.max() > most:
            best, most = shifts[cell == cell[support.argmax()]].mean(), support.max()
    return best


def _complex(points: np.ndarray) -> np.ndarray:
    return points[:, 0] + 1j * points[:, 1]
