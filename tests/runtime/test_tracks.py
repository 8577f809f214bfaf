"""Tracks in finished footage: videos and runs of photographs, through `track`, `detect`, the report and the station."""

import csv
import json
from collections import defaultdict
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from browsing import changed
from hullwatch import Failure, UnseenVessel, VesselCount, track
from hullwatch.batch.journal import pack, unpack
from hullwatch.options import AS_STORED
from hullwatch_bench.traffic import Boat, flight, passages, sightings
from made_detections import box, made_detection, write
from replay import Replay, draw, hull, replaying

HOVER = flight(speed_m_s=0, turn_deg_s=0)


def tracked(frames):
    """Each boat's ships, in order."""
    found, truth = zip(*frames, strict=True)
    seen = defaultdict(list)
    for frame, boats in zip(track(found), truth, strict=True):
        for boat, ship in zip(boats, frame, strict=True):
            seen[boat].append(ship)
    return seen


def assert_one_track_each(seen):
    ids = [{ship.track_id for ship in ships} for boat, ships in seen.items() if boat is not None]
    assert all(len(own) == 1 and None not in own for own in ids) and len(set.union(*ids)) == len(ids)


def berths(seed=0):
    """Rows of boats 4 m apart, much alike, with a few berths empty."""
    random = np.random.default_rng(seed)
    places = [(east, north) for east in range(-100, 100, 4) for north in (-20, -7, 25) if random.random() < 0.85]
    return [Boat(east, north + random.normal(0, 0.5), length_m=random.uniform(8, 11)) for east, north in places]


def marina():
    """A picture of 48 boats, on a ground whose texture is in the blue band, which the replayed model ignores."""
    hulls = [hull(60 + 44 * col + 7 * row, 50 + 70 * row, 36, 12, 10) for row in range(3) for col in range(16)]
    rgb = draw(240, 800, hulls)
    rgb[..., 2] = cv2.resize(np.random.default_rng(0).integers(0, 2, (40, 134), np.uint8) * 255, (800, 240))
    return rgb


def film(path, frames):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"FFV1"), 1, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame[..., ::-1].copy())
    video.release()
    return path


def pan(path):
    """The camera moves by one berth a second, so the boats alone would seem to stand still. Frame 5 has a whitecap."""
    rgb = marina()
    frames = [rgb[:, left : left + 360].copy() for left in range(0, 441, 44)]
    frames[5] |= draw(240, 360, [hull(180, 225, 16, 10)])
    return film(path, frames)


@pytest.mark.parametrize(("fps", "pitch_deg", "trials"), [(1, -90, 6), (1, -55, 3), (5, -90, 1)])
def test_boats_that_pass_under_a_moving_camera_keep_their_tracks_speeds_and_courses(fps, pitch_deg, trials):
    row = passages(trials, fps, pitch_deg)
    assert (row["boats"], row["swaps"], row["breaks"]) == (4 * trials, 0, 0)
    assert row["with_speed"] > 0.95 and row["kn_p95"] <= 1 and row["deg_p95"] <= 5


@pytest.mark.parametrize(("turn_deg_s", "fps"), [(-6, 1), (15, 5)])
def test_a_fast_boat_keeps_its_track_through_a_turn(turn_deg_s, fps):
    boat = Boat(0, 0, 20, 90, at_s=10, turn_deg_s=turn_deg_s)
    ships = tracked(sightings([boat], HOVER, np.arange(3, 18, 1 / fps).tolist(), missed=0))[0]
    assert {ship.track_id for ship in ships} == {1}
    assert ships[7 * fps].speed_kn == pytest.approx(20, abs=1) and ships[7 * fps].course_deg == pytest.approx(90, abs=5)


@pytest.mark.parametrize("fps", [1, 5])
def test_ships_near_the_horizon_keep_their_tracks_though_their_range_jumps_about(fps):
    pose = flight(speed_m_s=0, course_deg=0, height_m=60, pitch_deg=-15, turn_deg_s=0)
    boats = [Boat(-150, 400, length_m=40), Boat(200, 800, length_m=60), Boat(-100, 1500, length_m=120)]
    seen = tracked(sightings(boats, pose, np.arange(0, 12, 1 / fps).tolist(), missed=0))
    assert_one_track_each(seen)
    assert len(seen) == 3 and all((ship.speed_kn or 0) < 2 for ships in seen.values() for ship in ships)


def test_a_marina_is_counted_once_though_the_camera_leaves_and_comes_back():
    out = flight(speed_m_s=25, course_deg=90, turn_deg_s=0)
    seen = tracked(sightings(berths(), lambda t: out(min(t, 60 - t)), range(61)))
    assert len({ship.track_id for ships in seen.values() for ship in ships}) == pytest.approx(len(berths()), rel=0.03)
    legs = [
        [[s.track_id for s in ships if (s.video_s < 30) == leg] for leg in (True, False)] for ships in seen.values()
    ]
    assert [there[-1] for there, _ in legs] == [back[0] for _, back in legs]
    assert np.percentile([ship.speed_kn or 0 for ships in seen.values() for ship in ships], 95) < 1


def test_a_fleet_that_sails_together_is_not_taken_for_the_cameras_motion():
    fleet = [Boat(18 * (n % 4), 14 * (n // 4), 6, 90, at_s=0) for n in range(12)]
    seen = tracked(sightings(fleet, HOVER, np.arange(20, 42, 0.5).tolist()))
    assert_one_track_each(seen)
    assert np.median([ship.speed_kn for ships in seen.values() for ship in ships if ship.speed_kn]) == pytest.approx(
        6, abs=0.3
    )


@pytest.mark.parametrize("speed_kn", [0, 15])
def test_a_ship_that_is_missed_for_some_frames_keeps_its_track(speed_kn):
    frames = list(sightings([Boat(0, 0, speed_kn, 80, at_s=8)], HOVER, range(16), missed=0))
    frames[5:11] = [(replace(frame, ships=()), []) for frame, _ in frames[5:11]]
    assert [ship.track_id for ship in tracked(frames)[0]] == [1] * 10


def test_a_flight_across_the_antimeridian_keeps_its_track_and_course(monkeypatch):
    from hullwatch.scenes.camera import TangentPlane

    monkeypatch.setattr("hullwatch_bench.traffic.SEA", TangentPlane(179.97, 60))
    boat, poses = Boat(0, 0, 30, 90, at_s=10), flight(30 * 1852 / 3600, 90, turn_deg_s=0)
    ships = tracked(sightings([boat], poses, range(10, 260, 2), missed=0))[0]
    assert ships[0].lon > 0 > ships[-1].lon and {ship.track_id for ship in ships} == {1}
    assert all(abs(ship.speed_kn - 30) < 1 and abs(ship.course_deg - 90) < 5 for ship in ships)


def test_a_pan_without_telemetry_counts_its_boats_and_writes_the_whitecap(tmp_path):
    frames = list(track(replaying().detect_many([pan(tmp_path / "pan.avi")])))
    count = VesselCount(frames)
    assert (count.ships, count.seen_once) == (48, 1) and count.sightings > 200
    assert {frame.scene.tracked_by for frame in frames} == {"pictures"} and frames[0].thumbnail is None
    write(tmp_path / "ships.csv", *frames)
    rows = list(csv.DictReader((tmp_path / "ships.csv").read_text().splitlines()))
    assert [(row["video_frame"], row["y_px"]) for row in rows if not row["track_id"]] == [("5", "225.0")]
    assert {row["speed_kn"] for row in rows} == {""}


def test_detect_counts_vessels_and_not_sightings(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hullwatch.batch.run.Detector", lambda options: replaying())
    done = cli("detect", pan(tmp_path / "pan.avi"), "-o", tmp_path / "ships.geojson")
    assert done.out.startswith("48 ships in 11 scenes, and 1 seen only once"), done.err
    features = json.loads((tmp_path / "ships.geojson").read_text())["features"]
    assert {feature["properties"]["track_id"] for feature in features} == {None, *range(1, 49)}


def test_no_two_videos_share_an_id_and_other_results_keep_their_places(tmp_path):
    video = film(tmp_path / "a.avi", [draw(64, 96, [hull(40, 30, 30, 12)])] * 3)
    results = list(replaying().detect_many([video, tmp_path / "gone.png", draw(64, 96, [hull(40, 30, 30, 12)]), video]))
    ids = [None if isinstance(one, Failure) else [ship.track_id for ship in one] for one in track(results)]
    assert ids == [[1], [1], [1], None, [None], [2], [2], [2]]
    # A cluster's workers track each video by itself, and hand it back through the journal.
    on_cluster = list(unpack(pack(track(results[:3])), video, AS_STORED))
    assert [ship.track_id for frame in track(on_cluster * 2) for ship in frame] == [1, 1, 1, 2, 2, 2]


def photograph(path, rgb, clock):
    exif = Image.Exif()
    if clock:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:06:01 {clock}"
    Image.fromarray(rgb).save(path, exif=exif, quality=98, subsampling=0)
    return path


@pytest.mark.parametrize(
    ("clocks", "linked"),
    [(("10:00:00", "10:00:04", "10:00:08"), True), (("10:00:00", "11:00:00", "12:00:00"), False), ((None,) * 3, False)],
)
def test_overlapping_photographs_share_tracks_if_they_are_of_one_flight(tmp_path, clocks, linked):
    crops = [marina()[:, left : left + 480] for left in (0, 150, 320)]
    paths = [
        photograph(tmp_path / f"{n}.jpg", crop, clock)
        for n, (crop, clock) in enumerate(zip(crops, clocks, strict=True))
    ]
    count = VesselCount(track(replaying().detect_many(paths)))
    assert count.sightings > 80 and count.ships == (48 if linked else count.sightings)


def test_photographs_of_other_places_share_no_track(tmp_path):
    rgb = draw(240, 320, [hull(100, 100, 36, 12)])
    paths = [photograph(tmp_path / f"{n}.jpg", rgb, f"10:00:0{n}") for n in (1, 5)]
    assert [ship.track_id for one in track(replaying().detect_many(paths)) for ship in one] == [1, 2]


def with_ais(*statuses):
    """Frames of one tracked ship, which has each status in turn. The last frame has a ship with no track too."""
    frames = []
    for number, status in enumerate(statuses):
        frame = made_detection(
            [box(5, 5, 25, 12), box(40, 30, 48, 34)][: 1 + (number == len(statuses) - 1)], "a.mp4", (4, 52)
        )
        first = replace(frame[0], id=f"s{number}", ais_status=status, mmsi=7 if status == "matched" else None)
        first = replace(first, track_id=9, speed_kn=12.3, course_deg=45.0)
        unseen = [UnseenVessel("a.mp4", mmsi, None, 4, 52, 60, 20, None, 5) for mmsi in (7, 8) if mmsi != first.mmsi]
        frame = replace(frame, ships=(first, *frame.ships[1:]), unseen=tuple(unseen))
        frames.append(changed(frame, video_frame=number, video_s=float(number), tracked_by="telemetry"))
    return frames


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["matched", "no_data", "no_data"], {"matched": 1, "unseen": 1}),
        (["matched", "unmatched"], {"unmatched": 1, "unseen": 1}),
        (["no_data", "no_data"], {"no_data": 1, "unseen": 2}),
    ],
)
def test_a_vessel_has_one_ais_status(statuses, expected):
    count = VesselCount(with_ais(*statuses))
    assert (count.ships, count.seen_once, count.statuses) == (1, 1, expected)


def test_every_format_of_ships_has_the_track(tmp_path):
    import pyogrio.raw

    frames = with_ais("no_data")
    for name in ("a.geojson", "a.gpkg", "a.kml"):
        write(tmp_path / name, *frames)
        meta, _, _, columns = pyogrio.raw.read(tmp_path / name, max_features=1)
        row = {field: column[0] for field, column in zip(meta["fields"], columns, strict=True)}
        if name == "a.kml":  # GDAL's simpler driver skips typed fields
            assert '"track_id">9</SimpleData><SimpleData name="speed_kn">12.3<' in (tmp_path / name).read_text()
        else:
            assert (row["track_id"], row["speed_kn"], row["course_deg"]) == (9, 12.3, 45)
    write(tmp_path / "coco.json", *frames, format="coco")
    assert json.loads((tmp_path / "coco.json").read_text())["annotations"][0]["attributes"]["track_id"] == 9
    write(tmp_path / "short.csv", *frames, format="compact")
    row = list(csv.DictReader((tmp_path / "short.csv").read_text().splitlines()))[1]
    assert (row["track"], row["speed"], row["course"]) == ("9", "12", "45")


def test_the_report_lists_each_vessel_once_and_marks_all_its_sightings(tmp_path, visit, expect):
    write(tmp_path / "r.html", *with_ais("matched", "matched", "no_data"))
    page = visit(tmp_path / "r.html")
    rows = page.locator("#vessels .row")
    expect(page.locator("#headline")).to_have_text("1 ship")
    expect(page.locator("#coverage")).to_contain_text("1 seen only once")
    expect(page.locator("#statuses button")).to_have_text(["0 Not on AIS", "1 On AIS, not seen", "1 On AIS"])
    expect(rows).to_contain_text(["On AIS, not seen", "045°T 12.3 kn", "Seen only once"])
    rows.nth(1).click()
    expect(page.locator("#facts")).to_contain_text("track 9, in 3 frames")
    page.click("#previous")
    page.check("#this-scene input")
    page.click("#vessels .row:has-text('#2')")
    page.click("#reject")
    expect(page.locator("#tally")).to_have_text("1 rejected · 1 to review")
    page.uncheck("#this-scene input")
    expect(page.locator("#vessels .row[aria-selected=true]")).to_contain_text("Rejected")
    page.click("#export")
    page.select_option("#format", "csv")
    exported = list(csv.DictReader(page.input_value("#preview").splitlines()))
    assert [(row["track_id"], row["speed_kn"]) for row in exported] == [("", ""), ("9", "12.3"), ("", "")]


def test_placed_photographs_give_a_boat_under_way_its_speed():
    frames = []
    for frame, boats in sightings([Boat(0, 0, 10, 200, at_s=10), Boat(20, 30)], flight(), range(2, 20, 3), missed=0):
        time = f"2024-06-01T10:00:{frame.scene.video_s:02}Z"
        frames.append((changed(frame, source=f"{time}.jpg", time=time, video_frame=None, video_s=None), boats))
    seen = tracked(frames)
    assert_one_track_each(seen)
    assert seen[0][2].speed_kn == pytest.approx(10, abs=1) and seen[0][2].course_deg == pytest.approx(200, abs=5)


def test_the_benchmarks_pan_counts_a_marina_with_telemetry_and_without(tmp_path, monkeypatch):
    from hullwatch import Detector, Options
    from hullwatch.scenes.simulated_camera import Ground
    from hullwatch_bench import marina_pan

    hulls = [hull(50 + 30 * col, 60 + 90 * row, 50, 18, 10) for row in range(8) for col in range(10)]
    rgb = draw(760, 400, hulls)
    rgb[..., 2] = cv2.resize(np.random.default_rng(0).integers(0, 2, (76, 40), np.uint8) * 255, (400, 760))
    monkeypatch.setattr(marina_pan, "ROUTES", [marina_pan.Route("short", [(0, 0.5, 0.7, 0), (4, 0.5, 0.3, 8)])])
    monkeypatch.setattr(marina_pan, "Detector", partial(Detector, replaying().bundle, backend=Replay()))
    rows = list(marina_pan.pans(Options(), Ground(rgb, 4, 52, 0.25), hulls, [1], tmp_path))
    assert [(row["telemetry"], row["boats"], row["tracks"]) for row in rows] == [(True, 80, 80), (False, 80, 80)]
