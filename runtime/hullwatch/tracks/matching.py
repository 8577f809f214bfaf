"""Which sighting continues which track, by the odds of that against its being something new."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hullwatch.tracks.assignment import assign, pairs_within
from hullwatch.tracks.sightings import Sightings
from hullwatch.tracks.table import FIRST_SPEED_M_S, Table

GATE = 6  # standard deviations
TAIL = 4  # the degrees of freedom of a position's error; outlines merge and split, so its tails are long
FASTEST_M_S = 26.0  # 50 knots
LONGEST_LEAP_S = 15.0  # a vessel that was seen once is looked for under way for this long
FARTHEST_SPACINGS = 6  # beyond as many mean distances between ships, a leap could have ended at any of them
UNDER_WAY = 0.3  # the prior probability
LEEWAY_RAD = 0.15  # between keel and course
LENGTH_ERROR = 0.15
AXIS_ERROR_RAD = 0.15
ODD_SHAPE = 0.1  # the probability that an outline is unlike its vessel's last one
ALIKE_ODDS = 8.0  # how much likelier the same length and axis are for the same vessel than for any
NEW_FRACTION = 0.05  # of a frame's ships
UNCONFIRMED = 0.3  # the odds of an unconfirmed track against a confirmed one


class Matches(NamedTuple):
    rows: np.ndarray  # of the table
    ships: np.ndarray
    variance: np.ndarray  # of each sighting as a measure of its track's position
    under_way: np.ndarray  # for a track that was seen once, whether it has moved


def match(table: Table, rows: np.ndarray, seen: Sightings, jitter: np.ndarray, time_s: float) -> Matches:
    """The best continuations for the tracks in `rows`. `jitter` is what is left of the pose's error."""
    if not len(seen):
        return Matches(rows[:0], rows[:0], np.zeros(0), np.zeros(0, bool))
    variance = seen.error**2 + jitter**2
    since_s = np.where((table.hits == 1) & (time_s - table.seen_s <= LONGEST_LEAP_S), time_s - table.seen_s, 0)
    reach = GATE * np.sqrt(table.position_var + np.median(variance)) + FASTEST_M_S * table.metre * since_s
    reach = reach.clip(max=FARTHEST_SPACINGS * np.sqrt(seen.area / len(seen)))
    track, ship = pairs_within(table.position[rows], (reach + table.length / 2)[rows], seen.position)
    track = rows[track]
    offset = seen.position[ship] - table.position[track]
    along = np.einsum("ni,ni->n", offset, table.keel[track]) ** 2
    across = (np.einsum("ni,ni->n", offset, offset) - along).clip(0)
    # Where a part of a hull is cut off or missed, its centre moves by half of what is missing.
    slip_along = ((seen.length[ship] - table.length[track]) / 2) ** 2
    slip_across = ((seen.beam[ship] - table.beam[track]) / 2) ** 2
    cut = seen.cut[ship] | table.cut[track]
    spread = table.position_var[track] + variance[ship]
    spread_along = spread + slip_along + cut * (table.length[track] / 8) ** 2
    staying = _density(along, spread_along, across, spread + slip_across + cut * slip_along / 4)
    leap = (FIRST_SPEED_M_S * table.metre[track] * since_s[track]) ** 2
    leaving = UNDER_WAY * _density(along, spread_along + leap, across, spread + slip_across + LEEWAY_RAD**2 * leap)
    new_density = (0.5 + NEW_FRACTION * len(seen)) / seen.area
    odds = ((1 - UNDER_WAY) * staying + leaving) / new_density * np.where(cut, 2, likeness(table, track, seen, ship))
    chosen = assign(track, ship, np.log(odds * np.where(table.track_id[track] > 0, 1, UNCONFIRMED)))
    under_way = leaving > (1 - UNDER_WAY) * staying
    return Matches(track[chosen], ship[chosen], (variance[ship] + slip_along + slip_across)[chosen], under_way[chosen])


def likeness(table: Table, track: np.ndarray, seen: Sightings, ship: np.ndarray) -> np.ndarray:
    """The odds, by length and axis alone, that each pair is one vessel."""
    blur = (2 * seen.error[ship] / seen.length[ship]) ** 2  # the outline of a small boat is mostly noise
    stretch = np.log(seen.length[ship] / table.length[track]) ** 2 / (LENGTH_ERROR**2 + blur)
    turn = 1 - np.einsum("ni,ni->n", table.keel[track], seen.keel[ship]) ** 2
    roundness = (seen.beam[ship] / seen.length[ship]) ** 4  # a round outline has no axis to speak of
    return ODD_SHAPE + ALIKE_ODDS * np.exp(-(stretch + turn / (AXIS_ERROR_RAD**2 + blur + roundness)) / 2)


def _density(along: np.ndarray, along_var: np.ndarray, across: np.ndarray, across_var: np.ndarray) -> np.ndarray:
    """Student's t distribution in two dimensions, at squared distances along the keel and across it."""
    falloff = (1 + (along / along_var + across / across_var) / TAIL) ** -(TAIL / 2 + 1)
    return falloff / (2 * np.pi * np.sqrt(along_var * across_var))
