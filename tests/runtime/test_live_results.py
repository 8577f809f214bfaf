"""What a station on a stream keeps and shows: results by the minute, the list of vessels, identities and the page."""

import gc
import json
import os
import time
import weakref
from dataclasses import replace

import numpy as np

from hullwatch.report.live import NOW, Snapshot, position_text, render_page, render_script
from hullwatch.station.live import board as boards
from hullwatch.station.live import identities
from hullwatch.station.live.board import Board
from hullwatch.station.live.recorder import Recorder
from made_detections import box, made_detection

NOON = 1_717_243_200  # 2024-06-01T12:00:00Z
RGB = np.zeros((120, 160, 3), np.uint8)


def frame(*ships):
    """Each ship is a dict of its fields."""
    made = made_detection(
        [box(30, 30 + 20 * n, 60, 40 + 20 * n) for n in range(len(ships))], "cam", (3, 55), (120, 160)
    )
    return replace(made, ships=tuple(replace(ship, **own) for ship, own in zip(made, ships, strict=True)))


def test_each_minute_has_a_result_that_records_gaps_and_never_replaces_another(tmp_path):
    recorder = Recorder(tmp_path, ["csv"], 100, None)
    names = [recorder.add(frame({}), NOON + s, gap) for s, gap in ((58, None), (59, None), (70, "blind"), (58, None))]
    recorder.finish()
    assert [name[11:-8] for name in names] == ["120058", "120058", "120110", "120058-2"]
    results = [json.loads((tmp_path / name).read_text()) for name in names[1:]]
    assert [(len(one["features"]), one["failed"]) for one in results] == [
        (2, []), (1, [{"source": "cam", "error": "blind"}]), (1, []),
    ]  # fmt: skip
    assert len((tmp_path / "2024-06-01/120058.csv").read_text().splitlines()) == 3


def test_a_minute_is_published_though_the_camera_has_gone(tmp_path):
    recorder = Recorder(tmp_path, [], 100, None)
    name = recorder.add(frame(), NOON)
    recorder.tidy(NOON + 30)
    assert not (tmp_path / name).exists()
    recorder.tidy(NOON + 130)
    assert len(json.loads((tmp_path / name).read_text())["scenes"]) == 1


def test_the_oldest_results_give_way_and_nobody_elses_files_do(tmp_path):
    names = [f"2024-06-0{day}/{name}" for day in (1, 2, 3) for name in ("120000.geojson", "vessel-1.jpg")]
    for age, name in enumerate(["2024-06-01/notes.txt", "photos/120000.jpg", *names, "2024-06-03/.a.part.geojson"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(bytes(300_000))
        os.utime(tmp_path / name, (age, age))

    def left():
        return {str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")}

    others = {"2024-06-01/notes.txt", "photos/120000.jpg"}
    Recorder(tmp_path, [], 100, 1).tidy(NOON + 1e9)  # a clock that is years ahead
    assert left() == others | set(names[2:])
    Recorder(tmp_path, [], 1, None).tidy(NOON)
    assert left() == others | set(names[3:])


def test_the_board_is_bounded_and_outlasts_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr(boards, "MOST_EARLIER", 5)
    board = Board(file := tmp_path / "vessels.json")
    for second in range(1, 41):
        chips = board.update(frame({"track_id": 1}, {"track_id": second + 1}, {}), NOON + second, RGB)
    assert list(chips) == ["2024-06-01/vessel-41.jpg"]
    in_view, earlier = board.lists(blind=False)
    assert [[one.track_id for one in some] for some in (in_view, earlier)] == [[1, 39, 40, 41], [38, 37, 36, 35, 34]]
    assert (in_view[0].first_s, len(in_view[0].trail)) == (NOON + 1, boards.TRAIL_POINTS)
    file.write_text(board.saver()())
    again = Board(file)
    assert (again.last_id, *map(len, again.lists(blind=False))) == (41, 0, 9)
    again.update(frame(), NOON + 100, RGB)
    assert list(again.gaps) == [(NOON + 40, NOON + 100)]


def test_a_track_keeps_its_name_between_matches_and_for_a_while_but_never_shares_it(monkeypatch, tmp_path):
    named = {"ais_status": "matched", "mmsi": 7, "ais_age_s": 1.0}
    monkeypatch.setattr(identities, "compare", lambda detection, *_: frame(*verdicts))
    known = identities.Identities(tmp_path / "ais.csv", None)

    def mmsis(time_s):
        return [ship.mmsi for ship in known.add_to(frame({"track_id": 1}, {"track_id": 2}), time_s, fresh=False)]

    verdicts = [{"track_id": 1, **named}, {"track_id": 2}]
    assert mmsis(0) == [7, None]
    verdicts = [{"track_id": 1}, {"track_id": 2, **named}]
    assert (mmsis(0.5), mmsis(1)) == ([7, None], [None, 7])
    verdicts = [{"track_id": 1}, {"track_id": 2}]
    assert (mmsis(5), mmsis(12)) == ([None, 7], [None, None])
    known.close()


def test_writing_the_page_keeps_no_picture_for_the_garbage_collector():
    picture = RGB.copy()
    kept, detection = weakref.ref(picture), frame({})
    detection = replace(detection, scene=replace(detection.scene, time="2024-06-01T12:00:00Z"))
    gc.disable()
    try:
        assert "base64" in render_script(Snapshot("running", [], detection, picture, False), NOW)
        del picture
        assert kept() is None
    finally:
        gc.enable()


def test_a_position_is_written_as_a_navigator_reads_it():
    assert position_text(-3.9999999, 55.0505).replace("\N{PRIME}", "'") == "55°03.030'N 004°00.000'W"


def test_the_page_follows_the_station_keeps_names_as_text_and_tells_of_silence(tmp_path, browser, expect):
    name = "</script><img src=x>"
    detection = frame({"track_id": 4, "mmsi": 7, "vessel_name": name, "ais_status": "matched"})
    detection = replace(detection, scene=replace(detection.scene, time="2024-06-01T12:00:00Z"))
    (board := Board(tmp_path / "none")).update(detection, NOON, RGB)
    vessels = [vessel._replace(chip=None) for vessel in board.lists(blind=False)[0]]
    (tmp_path / "index.html").write_text(render_page(Snapshot("starting", []), "bridge", 0.1))
    for script in (NOW, "earlier.js"):
        (tmp_path / script).write_text(render_script(Snapshot("starting", []), script))
    page, faults = browser.new_context(offline=True).new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.clock.install(time=time.time())
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator(".health h2")).to_contain_text("Nothing is being watched yet", timeout=30_000)
    (tmp_path / "draft").write_text(render_script(Snapshot("running", [], detection, RGB, False, 9, vessels), NOW))
    (tmp_path / "draft").replace(tmp_path / NOW)
    expect(page.locator("#vessels b")).to_have_text(name, timeout=30_000)
    expect(page.locator("figure text")).to_have_text(f"4 {name}")
    page.clock.fast_forward(60_000)
    expect(page.locator(".health h2")).to_contain_text("No word from the station", timeout=30_000)
    expect(page.locator("figcaption")).to_be_visible()
    assert faults == []
