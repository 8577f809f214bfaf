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
from hullwatch.tracks.velocity import fit
from hullwatch.tracks.view import Step, View

LANDMARKS = 80  # more would cost time and tell no more
TOLERANCE_ERRORS = 2
AGREEMENT = 0.4  # the least fraction of the landmarks that must fit
BEYOND_DOUBT = 0.9  # the fraction at which no other shift is tried
TURN_FROM = 8  # landmarks; fewer give only a shift
TURN_PRIOR_TOLERANCES = 30  # landmarks that spread less than this hardly turn the map
SLACKS = (1.5, 1.2, 1.0)  # the tolerance in each round of fitting
REACH_ERRORS = 4  # the reach, in standard deviations of the shift
REACH_JITTERS = 10  # how far a frame may be shifted to fit its tracks
FROM_SHIPS = 6
BLIND_FROM_SHIPS = 3  # where nothing else tells how the camera moved
BLIND_REACH, BLIND_JITTER = 0.4, 0.002  # of the picture's diagonal in a second
RETURN_FROM_SHIPS = 4
AWAY_S = 3.0  # a track that comes back into view after this long is aligned apart from the others


class Alignment(NamedTuple):
    """The similarity that takes a point, as the complex number z, to `factor * z + shift`."""

    factor: complex
    shift: complex

    def __call__(self, points: np.ndarray) -> np.ndarray:
        moved = self.factor * _complex(points) + self.shift
        return np.column_stack([moved.real, moved.imag])


class _Pairs(NamedTuple):
    """Each landmark with each sighting that could be it."""

    track: np.ndarray
    start: np.ndarray
    end: np.ndarray
    odds: np.ndarray


class Aligner:
    """Moves the tracks onto each frame's sightings, where enough of them agree on how."""

    def __init__(self) -> None:
        self._held_by_ships = False

    def align(
        self, table: Table, rows: np.ndarray, seen: Sightings, view: View, step: Step, time_s: float
    ) -> np.ndarray:
        """Align the tracks in `rows`, and return the jitter that is left in each sighting."""
        if not (len(rows) and len(seen)):
            return seen.jitter
        jitter, reach, fewest = seen.jitter, REACH_JITTERS * float(np.median(seen.jitter)), FROM_SHIPS
        if step.known_by == "ships" and not view.plane:
            diagonal = float(np.hypot(*view.size)) * min(step.seconds, 1)
            jitter, reach, fewest = jitter + BLIND_JITTER * diagonal, reach + BLIND_REACH * diagonal, BLIND_FROM_SHIPS
        position, margin = table.position[rows], float(np.median(seen.length))
        among = (position > seen.position.min(axis=0) - margin) & (position < seen.position.max(axis=0) + margin)
        rows = rows[among.all(axis=1)]
        rows = rows[view.shows(table.position[rows])]  # a track outside would favour any shift that brings it in
        whole, found = rows[~table.cut[rows]], None
        if step.known_by != "pictures":  # those are more exact than any outline
            found = _fit(table, whole[table.unseen[whole] == 0], seen, time_s, reach, fewest)
        if found:
            # Telemetry's error is bounded, so a track that is long out of view is best left where that put it.
            moved = time_s - table.seen_s <= AWAY_S if view.plane else np.ones(len(table), bool)
            moved[rows[~table.ended[rows]]] = True
            table.position[moved] = found(table.position[moved])
            jitter = np.zeros(len(seen))
        elif self._held_by_ships and view.plane:
            _release(table, time_s, float(np.median(np.hypot(seen.error, seen.jitter))))
        self._held_by_ships = found is not None
        away = (time_s - table.seen_s > AWAY_S) & (table.unseen > 0)
        if len(back := whole[away[whole]]) >= RETURN_FROM_SHIPS:
            here = rows[~away[rows]]
            free = np.ones(len(seen), bool)
            free[pairs_within(table.position[here], table.beam[here] / 2, seen.position)[1]] = False
            if found := _fit(table, back, seen, time_s, 2 * reach, RETURN_FROM_SHIPS, free):
                middle = table.position[back].mean(axis=0, keepdims=True)
                table.position[away] += found(middle) - middle
        return jitter


def _release(table: Table, time_s: float, error_m: float) -> None:
    """A fleet that sails together was held still by aligning on it. Its tracks must now move by themselves."""
    rows = np.flatnonzero(table.still & ~table.fresh & (time_s - table.seen_s <= AWAY_S))
    velocity, error = fit(table.history[rows], time_s, np.full(len(rows), error_m))
    under_way = np.hypot(*velocity.T) > STILL_BELOW_M_S + 3 * error
    table.velocity[rows[under_way]] = velocity[under_way]


def _fit(
    table: Table,
    rows: np.ndarray,
    seen: Sightings,
    time_s: float,
    reach: float,
    fewest: int,
    free: np.ndarray | None = None,
) -> Alignment | None:
    """The similarity, within `reach`, that lays the tracks in `rows` on the (`free`) sightings, if `fewest` agree."""
    if min(len(rows), len(seen)) < fewest:
        return None
    rows = rows[:: math.ceil(len(rows) / LANDMARKS)]
    tolerance = TOLERANCE_ERRORS * float(np.median(seen.error))
    track, ship = pairs_within(table.position[rows], reach + tolerance, seen.position)
    odds = likeness(table, rows[track], seen, ship, time_s)
    alike = (odds > 1) & ~seen.cut[ship] & (True if free is None else free[ship])
    if alike.sum() < fewest:
        return None
    pairs = _Pairs(
        track[alike], _complex(table.position[rows[track[alike]]]), _complex(seen.position[ship[alike]]), odds[alike]
    )
    # Rows of berths repeat, so the commonest shift may be a berth out. It must do better than none at all.
    best, most = None, -np.inf
    for voted in (False, True):
        shift = _commonest(pairs.end - pairs.start, tolerance) if voted else 0
        found, agreeing, evidence = _refine(pairs, Alignment(1, shift), tolerance)
        middle = pairs.start.mean()
        evidence -= (REACH_ERRORS * abs((found.factor - 1) * middle + found.shift) / reach) ** 2 / 2
        if agreeing >= max(fewest, AGREEMENT * len(rows)) and evidence > most:
            best, most = found, evidence
        if agreeing >= BEYOND_DOUBT * len(rows):
            break
    return best


def _refine(pairs: _Pairs, found: Alignment, tolerance: float) -> tuple[Alignment, int, float]:
    """Iterate closest points. Returns the alignment, how many tracks fit it, and its log-likelihood ratio."""
    start, end = pairs.start, pairs.end
    for slack in (*SLACKS, None):
        squares = abs(found.factor * start + found.shift - end) ** 2 / (tolerance * (slack or 1)) ** 2
        weights = pairs.odds * np.exp(-2 * squares)
        of_track = np.bincount(pairs.track, weights)
        agreeing = int(np.sum(of_track > 1))
        if slack is None or not agreeing:
            break
        weights /= 1 + of_track[pairs.track]
        before, after = weights @ start / weights.sum(), weights @ end / weights.sum()
        factor = 1 + 0j
        if agreeing >= TURN_FROM:
            prior = (TURN_PRIOR_TOLERANCES * tolerance) ** 2
            offsets = weights * (start - before)
            factor = (np.vdot(offsets, end - after) + prior) / (np.vdot(offsets, start - before).real + prior)
        found = Alignment(factor, after - factor * before)
    return found, agreeing, float(np.log1p(of_track).sum())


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
