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
LONGEST_LEAP_S = 15.0  # a fresh track is looked for under way for this long
FARTHEST_SPACINGS = 6  # beyond as many mean distances between ships, a leap could have ended at any of them
UNDER_WAY = 0.3  # the prior probability for a boat with no neighbours; one in a crowd is most likely moored
NEIGHBOURS_WITHIN_LENGTHS = 1.5
LEEWAY_RAD = 0.15  # between keel and course
LENGTH_ERROR = 0.15
AXIS_ERROR_RAD = 0.15
TURNING_RAD_S = 0.2  # how fast a vessel under way may have turned besides
SHARPEST_SWERVE = 0.5  # how far off its line that may take it, for each unit along
CUT_STRETCH = 2.0
CUT_ERROR_PER_LENGTH = 0.15
MERGED_OR_SPLIT = 0.3  # the odds of an outline that is unlike its vessel's last one, but lies where that should be
ALIKE_ODDS = 8.0  # how much likelier the same length and axis are for the same vessel than for any
NEW_FRACTION = 0.1  # of the ships around a place
REVEALED_FRACTION = 0.5  # the same where the frame before did not look
UNCONFIRMED = 0.3  # the odds of an unconfirmed track against a confirmed one


class Matches(NamedTuple):
    rows: np.ndarray  # of the table
    ships: np.ndarray
    variance: np.ndarray  # of each sighting as a measure of its track's position
    under_way: np.ndarray  # for a fresh track, whether it has moved
    turn: np.ndarray  # the variance that the turning of its keel adds to each track's velocity
    log_odds: np.ndarray


def match(
    table: Table, rows: np.ndarray, seen: Sightings, jitter: np.ndarray, revealed: np.ndarray, time_s: float
) -> Matches:
    """The best continuations for the tracks in `rows`.

    For each sighting, `jitter` is what is left of the pose's error, and `revealed` whether its place is new in view.
    """
    if not len(seen):
        return Matches(rows[:0], rows[:0], np.zeros(0), np.zeros(0, bool), np.zeros(0), np.zeros(0))
    variance = seen.error**2 + jitter**2 + seen.cut * (CUT_ERROR_PER_LENGTH * seen.length) ** 2
    unseen_s = time_s - table.seen_s
    leap_s = unseen_s * (table.fresh & (unseen_s <= LONGEST_LEAP_S))
    reach = GATE * np.sqrt(table.position_var + np.median(variance)) + FASTEST_M_S * table.metre * leap_s
    reach += np.hypot(*table.velocity.T) * unseen_s * ~table.still * SHARPEST_SWERVE
    reach = reach.clip(max=FARTHEST_SPACINGS * np.sqrt(seen.area.max() / len(seen))) + table.length / 2
    track, ship = pairs_within(table.position[rows], reach[rows], seen.position)
    track = rows[track]
    cut = seen.cut[ship] | table.cut[track]

    # These are all squares: of the distances along and across the track's keel, and of the errors to expect in them.
    offset = seen.position[ship] - table.position[track]
    along = _dot(offset, table.keel[track]) ** 2
    across = (_dot(offset, offset) - along).clip(0)
    # Where a part of a hull is cut off or missed, its centre moves by half of what is missing.
    slip_along = ((seen.length[ship] - table.length[track]) / 2) ** 2
    slip_across = ((seen.beam[ship] - table.beam[track]) / 2) ** 2 + cut * slip_along / 4
    # A vessel goes where its keel points, so one whose keel has not turned is held to its line.
    turn = _dot(table.velocity, table.velocity)[track] * _turn(table, track, seen, ship) * ~cut
    spread = table.position_var[track] + variance[ship] + turn * (unseen_s[track] / 2) ** 2
    leap = (FIRST_SPEED_M_S * table.metre * leap_s)[track] ** 2

    neighbours, lone_density, crowd_density = _crowding(seen)
    new_fraction = np.where(revealed[ship] & ~table.cut[track], REVEALED_FRACTION, NEW_FRACTION)
    new_density = lone_density[ship] + new_fraction * crowd_density[ship]
    under_way = UNDER_WAY / (1 + neighbours[ship]) ** 2
    staying = (1 - under_way) * _density(along, spread + slip_along, across, spread + slip_across)
    leaving = under_way * _density(
        along, spread + slip_along + leap, across, spread + slip_across + LEEWAY_RAD**2 * leap
    )
    alike = likeness(table, track, seen, ship, time_s)
    longer, wider = np.maximum(table.length[track], seen.length[ship]), np.maximum(table.beam[track], seen.beam[ship])
    least = (
        np.where(cut, 1, MERGED_OR_SPLIT)
        * (along < longer**2 / 3)
        * (across < wider**2 + table.cut[track] * slip_along)
    )
    # The edge may hide much of a hull's length, but cannot move it abeam, to where another boat is coming into view.
    abeam = jitter[ship] ** 2 + table.position_var[track] * ~table.cut[track] + LEEWAY_RAD**2 * leap
    alike *= ~cut | (across < wider**2 + 4 * abeam)
    # One whitecap taken for a boat that was missed would throw its track off, so an unlike shape counts heavily.
    shape = np.maximum(np.minimum(alike, alike**3), least)
    log_odds = np.log(((staying + leaving) * shape / new_density).clip(1e-30))

    chosen = assign(track, ship, log_odds + np.log(UNCONFIRMED) * (table.track_id[track] == 0))
    variance = variance[ship] + (slip_along + slip_across) * ~table.cut[track]
    return Matches(*(column[chosen] for column in (track, ship, variance, leaving > staying, turn, log_odds)))


def _crowding(seen: Sightings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sighting's count of neighbours, the density of new things in open water, and that of ships around each."""
    radius = NEIGHBOURS_WITHIN_LENGTHS * np.maximum(seen.length, seen.cut * np.median(seen.length))
    neighbours = np.bincount(pairs_within(seen.position, radius, seen.position)[0]) - 1
    lone = (0.5 + NEW_FRACTION * np.count_nonzero(neighbours == 0)) / seen.area
    return neighbours, lone, neighbours / (np.pi * radius**2)


def likeness(table: Table, track: np.ndarray, seen: Sightings, ship: np.ndarray, time_s: float) -> np.ndarray:
    """The odds, by length and axis alone, that each pair is one vessel."""
    blur = (2 * seen.error[ship] / seen.length[ship]) ** 2  # the outline of a small boat is mostly noise
    growth = np.log(seen.length[ship] / table.length[track])
    hidden = np.where(growth < 0, seen.cut[ship], table.cut[track])  # the shorter is cut, so the lengths tell little
    stretch = (growth**2 / (LENGTH_ERROR**2 + blur)).clip(max=np.where(hidden, CUT_STRETCH, np.inf))
    roundness = (seen.beam[ship] / seen.length[ship]) ** 4  # a round outline has no axis to speak of
    turning = ((TURNING_RAD_S * (time_s - table.seen_s)) ** 2 * ~table.still)[track]
    turn = _turn(table, track, seen, ship) / (AXIS_ERROR_RAD**2 + turning + blur + roundness)
    return ALIKE_ODDS * (1 + (stretch + turn) / (2 * TAIL)) ** -(TAIL + 1)


def _turn(table: Table, track: np.ndarray, seen: Sightings, ship: np.ndarray) -> np.ndarray:
    """The squared sine of the angle between each pair's keels."""
    return (1 - _dot(table.keel[track], seen.keel[ship]) ** 2).clip(0)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[:, 0] * b[:, 0] + a[:, 1] * b[:, 1]


def _density(along: np.ndarray, along_var: np.ndarray, across: np.ndarray, across_var: np.ndarray) -> np.ndarray:
    """Student's t distribution in two dimensions, at squared distances along the keel and across it."""
    falloff = (1 + (along / along_var + across / across_var) / TAIL) ** -(TAIL / 2 + 1)
    return falloff / (2 * np.pi * np.sqrt(along_var * across_var))
