"""The incremental tracker, on drawn boats whose identities and motion are known."""

from collections import defaultdict

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from hullwatch import InputError
from hullwatch.tracks import Tracker
from hullwatch.tracks.assignment import assign, pairs_within
from hullwatch.tracks.camera_motion import camera_motion, project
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


def test_memory_stays_flat_over_an_endless_harbour(monkeypatch):
    monkeypatch.setattr("hullwatch.tracks.tracker.MOST_REMEMBERED", 20)
    boats = [Boat(40 * n, 30 * (n % 3), speed_kn=n % 2 * 4, at_s=10 + n) for n in range(160)]
    poses = flight(speed_m_s=40, course_deg=90, turn_deg_s=0)
    tracker, sizes = Tracker(), []
    for frame, _ in sightings(boats, poses, range(150), whitecaps=2):
        tracker.update(frame)
        sizes.append(len(tracker._table))
    assert max(tracker.active) > 120 and max(sizes[100:]) <= 1.2 * max(sizes[:75])


def test_tracks_outlast_a_gap_in_the_telemetry():
    boats = [Boat(0, 0, 12, 65, at_s=10), Boat(0, 30), Boat(-40, -20, length_m=20)]
    poses, times = flight(speed_m_s=2, turn_deg_s=0), np.arange(4, 20, 0.25)
    placed, plain = (list(sightings(boats, poses, times, missed=0, located=located)) for located in (True, False))
    seen = follow(placed[:16] + plain[16:32] + placed[32:])
    assert [ids(seen[boat]) for boat in range(3)] == [{1}, {2}, {3}]
    assert seen[0][31].speed_kn is None and seen[0][-1].speed_kn == pytest.approx(12, abs=1)


@pytest.mark.parametrize(("turn_deg", "zoom", "shift"), [(0, 1, (3.4, -2)), (2, 1.03, (20, 9)), (150, 0.8, (90, 40))])
def test_the_cameras_motion_is_found_in_the_pictures(turn_deg, zoom, shift):
    ground = cv2.resize(
        np.random.default_rng(0).integers(0, 256, (50, 80), np.uint8), (480, 300), interpolation=cv2.INTER_CUBIC
    )
    truth = cv2.getRotationMatrix2D((240, 150), turn_deg, zoom) + np.column_stack([np.zeros((2, 2)), shift])
    found = camera_motion(ground, cv2.warpAffine(ground, truth, (480, 300)), np.eye(3))
    points = np.array([[100.0, 80], [400, 250]])
    assert project(found, points, np.array([480, 300])) == pytest.approx(points @ truth[:, :2].T + truth[:, 2], abs=0.5)


def test_a_calm_sea_or_another_place_tells_nothing_of_the_cameras_motion():
    here, there = np.random.default_rng(0).integers(0, 256, (2, 200, 300), np.uint8)
    calm = cv2.rectangle(np.full((200, 300), 40, np.uint8), (100, 90), (130, 100), 255, -1)
    assert camera_motion(here, there, np.eye(3)) is None
    assert camera_motion(calm, np.roll(calm, 4, axis=1), np.eye(3)) is None
