"""The incremental tracker, on drawn boats whose identities and motion are known."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from hullwatch import InputError
from hullwatch.tracks import Tracker
from hullwatch.tracks.assignment import assign, pairs_within
from hullwatch_bench.traffic import Boat, flight, frame_of, sightings
from made_detections import made_detection

HOVER = flight(speed_m_s=0, turn_deg_s=0)


def follow(frames, tracker=None):
    """Each boat's ships, in order."""
    tracker, seen = tracker or Tracker(), defaultdict(list)
    for detection, boats in frames:
        for boat, ship in zip(boats, tracker.update(detection).detection, strict=True):
            seen[boat].append(ship)
    return seen


def ids(ships):
    return {ship.track_id for ship in ships} - {None}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(1, 12), st.integers(1, 12))
def test_the_assignment_gains_as_much_as_scipys(seed, n, m):
    random = np.random.default_rng(seed)
    gain = random.normal(1, 2, (n, m)).round(seed % 3) * (random.random((n, m)) < 0.5)
    rows, cols = np.nonzero(gain)
    chosen = assign(rows, cols, gain[rows, cols])
    assert len(set(rows[chosen])) == len(set(cols[chosen])) == len(chosen)
    best = gain.clip(0)[linear_sum_assignment(gain.clip(0), maximize=True)].sum()
    assert gain[rows, cols][chosen].sum() == pytest.approx(best)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.integers(0, 20), st.integers(0, 20))
def test_the_pairs_within_reach_are_those_of_a_full_search(seed, n, m):
    random = np.random.default_rng(seed)
    centres, points, reach = random.uniform(0, 9, (n, 2)), random.uniform(0, 9, (m, 2)), random.uniform(0, 4, n)
    near = np.linalg.norm(centres[:, None] - points, axis=2) <= reach[:, None]
    assert sorted(zip(*pairs_within(centres, reach, points), strict=True)) == sorted(map(tuple, np.argwhere(near)))


@pytest.mark.parametrize("fps", [1, 10])
def test_a_boat_gets_its_speed_and_course_from_the_frames_so_far(fps):
    boats = [Boat(0, 0, 12, 65, at_s=10), Boat(0, 30)]
    seen = follow(sightings(boats, flight(), np.arange(4, 16, 1 / fps), missed=0))
    assert len(ids(seen[0])) == len(ids(seen[1])) == 1 and ids(seen[0]) != ids(seen[1])
    assert (seen[0][0].track_id, seen[0][0].speed_kn) == (None, None)
    assert seen[0][-1].speed_kn == pytest.approx(12, abs=1) and seen[0][-1].course_deg == pytest.approx(65, abs=5)
    assert seen[1][-1].speed_kn < 1 and seen[1][-1].course_deg is None


def test_a_track_ends_once_and_only_after_its_ship_has_been_gone_a_while():
    tracker = Tracker()
    follow(sightings([Boat(0, 0, 10, 90)], HOVER, range(5), missed=0), tracker)
    assert tracker.active == (1,)
    ended = {t: tracker.update(frame_of([], t, t, HOVER(t))).ended for t in range(5, 30)}
    assert {t: gone for t, gone in ended.items() if gone} == {15: (1,)}
    assert tracker.active == ()


def test_a_scene_without_a_time_is_refused():
    with pytest.raises(InputError, match=r"a\.tif has no time"):
        Tracker().update(made_detection())
