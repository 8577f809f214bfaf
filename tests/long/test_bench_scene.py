import itertools
import json
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from hullwatch import Detector, HullwatchError
from hullwatch.evaluation.matching import outline_iou
from hullwatch.labels import load_dataset
from hullwatch.outputs import FORMATS
from hullwatch.scenes import open_scene
from hullwatch.scenes.demo import draw_harbour
from hullwatch_bench.mosaic import open_sea_from
from hullwatch_bench.peer.accuracy import lay_out
from hullwatch_bench.process import time_command
from hullwatch_bench.scene import describe
from hullwatch_bench.wide import STORAGE
from hullwatch_train.data import load_parts
from hullwatch_train.recipe import load_recipe
from small_runs import write_chips


def test_a_mosaic_of_tiles_is_laid_detected_and_reported(cli, tmp_path):
    (tmp_path / "tiles").mkdir()
    tile = draw_harbour(300, 300).rgb
    cv2.imwrite(str(tmp_path / "tiles" / "a.png"), tile[..., ::-1])
    done = cli("bench", "scene", tmp_path / "tiles", "--mpx", 0.36, "--runs", 1, "--keep", tmp_path / "m.tif", "--json")
    result = json.loads(done.out)
    with rasterio.open(tmp_path / "m.tif") as mosaic:
        assert np.array_equal(mosaic.read().transpose(1, 2, 0), np.tile(tile, (2, 2, 1)))
    with Detector() as detector:
        assert result["ships"] == len(detector.detect(tmp_path / "m.tif"))
    assert result["mpx_per_s"] == pytest.approx(0.36 / result["seconds"], abs=0.01)
    assert set(result["stages_s"]) == {"load", "read", "screen", "network", "outline", "stitch", "measure", "write"}


def test_open_sea_has_a_whole_ship_in_one_square_of_fifty(tmp_path):
    write_chips(tmp_path, 768, train=[], val=range(3))
    bright = [bool((square > 150).any()) for square in itertools.islice(open_sea_from([tmp_path]), 150)]
    assert np.flatnonzero(bright).tolist() == [0, 50, 100]


def test_the_peers_time_is_set_against_the_whole_command(cli, tmp_path, monkeypatch):
    answer = {"tiles": 1, "tiles_per_s": {"OpenVINO, int8, latency": 0.1}, "runs_s": [30, 10, 20]}
    stand_in = tmp_path / "python"
    stand_in.write_text(f"#!/bin/sh\necho \"$3 $YOLO_OFFLINE\" >> {tmp_path}/asked\necho '{json.dumps(answer)}'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("HULLWATCH_PEER_PYTHON", str(stand_in))
    result = json.loads(cli("bench", "scene", "--mpx", 0.2, "--runs", 1, "--peer", "--json").out)
    assert result["peer"]["strict_ratio"] == pytest.approx(20 / result["seconds"], rel=0.01)
    assert (tmp_path / "asked").read_text().splitlines() == ["build 1", "network 1", "detect 1"]
    assert "strict: its network alone on 1 tiles" in describe(result)


def test_the_peer_is_given_each_ships_rectangle(tmp_path):
    parts = load_parts(write_chips(tmp_path / "data", 64, train=range(20), val=[20]), load_recipe("edge"))
    laid = load_dataset(lay_out(parts, tmp_path / "peer").parent)
    assert (len(laid.train), len(laid.val)) == (len(parts.train), len(parts.held))
    given = {sample.image.resolve(): sample.labels[0].points for sample in laid.train}
    assert all(outline_iou(given[s.image.resolve()], s.labels[0].points) > 0.99 for s in parts.train)


def test_wide_times_every_format_and_way_of_storing(cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_harbour(320, 320).rgb[..., ::-1])
    rows = json.loads(cli("bench", "wide", tmp_path, "--mpx", 0.1, "--json").out)
    assert {row["job"] for row in rows} >= {*(f"to {name}" for name in FORMATS), *STORAGE, "the chips as a video"}


def test_peak_memory_is_the_commands_own():
    idle, busy = (time_command([sys.executable, "-c", f"held = b'x' * {size}"]).peak_mb for size in (0, 100_000_000))
    assert busy - idle == pytest.approx(100, abs=10)


def test_a_failing_command_is_not_timed():
    with pytest.raises(HullwatchError, match=r"^no such scene$"):
        time_command([sys.executable, "-c", "raise SystemExit('error: no such scene')"])


def test_growth_runs_jobs_that_are_ten_times_larger(cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), draw_harbour(160, 160).rgb[..., ::-1])
    rows = {
        row["job"]: row
        for row in json.loads(cli("bench", "growth", tmp_path, "--mpx", 0.4, "--files", 1, "--json").out)
    }
    for large, small, key in (
        ("x10 area", "a scene", "mpx"),
        ("x10 width", "a scene", "width_px"),
        ("x10 ships", "a sparse scene", "ships"),
        ("x10 files", "a folder", "files"),
    ):
        assert rows[large][key] / rows[small][key] == pytest.approx(10, rel=0.3)


def test_speed_sets_each_job_beside_its_rival(cli, tmp_path, monkeypatch):
    answer = {"tiles": 2, "tiles_of_each": [2, 6], "runs_s": [10]}
    (stand_in := tmp_path / "python").write_text(f"#!/bin/sh\necho '{json.dumps(answer)}'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("HULLWATCH_PEER_PYTHON", str(stand_in))
    for name, band in zip(("B04", "B03", "B02"), draw_harbour(100, 100).rgb.transpose(2, 0, 1), strict=True):
        cv2.imwrite(str(tmp_path / f"{name}.tif"), band * np.uint16(9) + 1000)
    scenes = "--mpx", 0.2, "--mpx", 0.5, "--sentinel2", tmp_path, "--sentinel2-px", 250, "--scenes", tmp_path / "laid"
    rivals = "--peer", "--against", Path(__file__).parents[2]
    rows = json.loads(cli("bench", "speed", *scenes, *rivals, "--runs", 1, "--json").out)
    assert [row["its seconds"] for row in rows[:2]] == [10, 30]
    assert [row["against"] for row in rows[2:]] == ["one core", "the other version", "the other version"]
    assert all(row["ratio"] == pytest.approx(row["its seconds"] / row["seconds"], rel=0.1) for row in rows)
    with open_scene(tmp_path / "laid" / "sentinel2-250" / "B04.tif") as scene:
        assert (scene.height, scene.width, round(scene.georef.gsd_m)) == (250, 250, 10)
