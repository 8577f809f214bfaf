"""A running station with a real worker, whose model is one convolution that replays drawn hulls."""

import io
import os
import shutil
import socket
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from pyproj import Transformer

from engine_bundle import make_bundle
from hullwatch.backends.selfcheck import write_self_check
from hullwatch.bundle import load_bundle, sha256
from hullwatch.outputs import open_output
from hullwatch.station import handler, health, service
from made_detections import box, made_detection
from made_products import DELIVERIES, packed, sentinel2
from station_rig import PLACE, Rig, scene_bytes, sea


@pytest.fixture(scope="module", autouse=True)
def brisk():
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in ((handler, "RETRY_S", 0.1), (health, "SOONEST_S", 0.1), (service, "GRACE_S", 0.2)):
            patch.setattr(module, name, value)
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_bundle(tmp_path_factory.mktemp("model")).root


@pytest.fixture(scope="module")
def running(tmp_path_factory, model):
    """One station for the tests that leave it well."""
    rig = Rig(tmp_path_factory.mktemp("station"), model).start(formats=("csv",), settle_s=0.2)
    yield rig
    rig.stop()


@pytest.fixture
def rig(tmp_path, model):
    yield (rig := Rig(tmp_path, model))
    rig.stop()


def test_a_replaced_file_and_the_same_bytes_under_another_name_are_new_scenes(running):
    running.drop("day/a.tif", 2)
    assert running.result("day/a.tif")["scenes"][0]["source"] == "day/a.tif"
    running.drain()
    running.drop("day/a.tif", 3)
    running.drop("day/b.tif", 3)
    running.drain()
    assert [running.ships(name) for name in ("day/a.tif", "day/b.tif", "earlier/day/a.tif.1")] == [3, 3, 2]
    assert running.files("a.tif*.csv") == ["day/a.tif.csv", "earlier/day/a.tif.1.csv"]
    running.until(lambda: 'href="./earlier/day/a.tif.1.geojson"' in (running.out / "index.html").read_text())


def test_a_chmod_or_a_restore_is_no_new_scene_but_a_touch_is(running):
    running.drop("same.tif", 1)
    running.drain()
    (running.inbox / "same.tif").chmod(0o444)
    shutil.copy2(running.inbox / "same.tif", running.root / "restored").replace(running.inbox / "same.tif")
    running.drain()
    assert running.files("same.tif*.geojson") == ["same.tif.geojson"]
    os.utime(running.inbox / "same.tif", (1, 1))
    assert running.ships("earlier/same.tif.1") == 1


def test_a_file_renamed_over_one_in_hand_costs_neither_its_result(running):
    (pause := running.flags / "pause-latest.tif").touch()
    running.drop("latest.tif", 1)
    running.until((running.flags / "paused").exists)
    running.drop("latest.tif", 4)
    pause.unlink()
    assert (running.ships("earlier/latest.tif.1"), running.ships("latest.tif")) == (1, 4)
    (running.flags / "paused").unlink()


def test_a_file_rewritten_while_in_hand_gives_one_result(running):
    (pause := running.flags / "pause-busy.tif").touch()
    running.drop("busy.tif", 1)
    running.until((running.flags / "paused").exists)
    (running.inbox / "busy.tif").write_bytes(scene_bytes(running.root, 2))
    pause.unlink()
    assert running.ships("busy.tif") == 2 and running.files("busy.tif*.geojson") == ["busy.tif.geojson"]
    (running.flags / "paused").unlink()


@pytest.mark.parametrize("suffix", [".tif", ".jpg", ".png"])
def test_a_cut_off_file_is_set_aside_and_done_once_its_writer_goes_on(running, suffix):
    whole = scene_bytes(running.root, 2) if suffix == ".tif" else cv2.imencode(suffix, sea(2)[..., ::-1])[1].tobytes()
    (path := running.inbox / f"slow{suffix}").write_bytes(whole[: len(whole) // 2])
    assert "cut off" in running.reason(path.name) and not running.files(f"{path.name}.geojson")
    running.until(lambda: running.health()["set_aside"] == 1)
    with path.open("ab") as file:
        file.write(whole[len(whole) // 2 :])
    assert running.ships(path.name) == 2
    assert running.files(f"{path.name}*.txt") == [f"earlier/{path.name}.1.txt"]


def test_a_world_file_that_comes_later_puts_the_scene_on_the_map(running):
    running.drop("late.png", cv2.imencode(".png", sea(1)[..., ::-1])[1].tobytes())
    assert running.result("late.png")["frame"] == "pixel"
    (running.inbox / "late.prj").write_text(rasterio.CRS.from_epsg(32631).to_wkt())
    (running.inbox / "late.pgw").write_text("1\n0\n0\n-1\n499936.5\n11.5\n")
    running.drain()
    (ship,) = running.result("late.png")["features"]
    assert (ship["properties"]["lon"], ship["properties"]["lat"]) == pytest.approx((3, 0), abs=1e-5)


def test_bands_that_arrive_one_by_one_are_one_scene_and_colour_pictures_are_several(running):
    for band, plane in (("B02", 2), ("B08", 2), ("B04", 0), ("B03", 1)):
        with rasterio.open(file := io.BytesIO(), "w", "GTiff", 128, 96, 1, dtype="uint8", **PLACE) as raster:
            raster.write(sea(3)[..., plane], 1)
        running.drop(f"T31_{band}.tif", file.getvalue())
        running.drop(f"berth_{band}.tif", 1)
        running.result(f"berth_{band}.tif")
    running.drain()
    assert running.files("T31*.geojson") == ["T31_B04.tif.geojson"] and running.ships("T31_B04.tif") == 3
    assert len(running.files("berth*.geojson")) == 4


@pytest.mark.parametrize("kind", ["landsat-9", "maxar", "zip"])
def test_a_product_that_arrives_file_by_file_or_packed_gives_one_result(running, kind, tmp_path):
    folder, lead = DELIVERIES.get(kind, sentinel2)(tmp_path / "delivery", sea(3))
    if kind == "zip":
        (packs := tmp_path / "packs").mkdir()
        folder, lead = packs, packed(folder, packs / "S2.zip")
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        running.drop(f"{kind}/{path.relative_to(folder)}", path.read_bytes())
    running.drain()
    result = f"{kind}/{lead.relative_to(folder)}"
    assert list((running.out / kind).rglob("*.geojson")) == [running.out / f"{result}.geojson"]
    assert running.ships(result) == 3 and running.result(result)["scenes"][0]["time"] == "2024-03-05T10:41:07Z"
    assert not running.station._inbox.passed_over


def test_a_mask_that_detect_wrote_is_no_scene_under_any_name(running, tmp_path):
    with open_output(tmp_path / "ships.geojson", [], mask=tmp_path / "m.tif") as output:
        output.add(made_detection([box(20, 20, 60, 30)]))
    running.drop("masks/port.tif", (tmp_path / "m.tif").read_bytes())
    running.drop("masks/sea.tif", 2)
    running.drain()
    assert running.files("masks/*.geojson") == ["masks/sea.tif.geojson"]


def test_a_video_gives_one_result(running):
    video = cv2.VideoWriter(str(running.root / "v.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 1, (128, 96))
    for ships in (1, 2, 1):
        video.write(np.ascontiguousarray(sea(ships)[..., ::-1]))
    video.release()
    running.drop("v.avi", (running.root / "v.avi").read_bytes())
    assert [scene["ships"] for scene in running.result("v.avi")["scenes"]] == [1, 2, 1]
    assert [ship["properties"]["track_id"] for ship in running.result("v.avi")["features"]] == [1, 1, None, 1]
    running.until(lambda: "<p>1 seen only once</p>" in (running.out / "index.html").read_text())
    assert "<b>1 ship</b>" in (running.out / "index.html").read_text()


def test_odd_names_stay_names(running):
    for name in (os.fsdecode(b"caf\xe9.tif"), "<b>\n'--x.tif", "n" * 251 + ".tif"):
        running.drop(f"odd/{name}", 1)
    running.drain()
    assert len(running.files("odd/*.geojson")) == len(running.files("odd/*.csv")) == 3
    running.until(lambda: "odd/&lt;b&gt;" in (running.out / "index.html").read_text())


def test_a_full_disk_holds_a_scene_without_blaming_or_doubling_it(running):
    for flag in ("full.geojson", "full.csv"):
        (running.flags / flag).touch()
    running.drop("full.tif", 2)
    running.problem("No space left")
    assert not running.health()["ok"] and running.files("full.tif*") == []
    (running.flags / "full.geojson").unlink()
    assert running.ships("full.tif") == 2
    first = (running.out / "full.tif.geojson").stat()
    running.problem("full.tif.csv")
    (running.flags / "full.csv").unlink()
    running.until(lambda: running.health()["ok"])
    assert running.files("full.tif*") == ["full.tif.csv", "full.tif.csv.scenes.json", "full.tif.geojson"]
    assert (running.out / "full.tif.geojson").stat().st_ino == first.st_ino


def test_a_file_that_brings_the_worker_down_is_set_aside_and_one_that_met_kills_is_not(rig):
    rig.start(stall_s=4)
    (rig.flags / "poison.tif").write_text("hang memory segfault segfault")
    rig.drop("poison.tif", 1)
    assert "3 times: it died of signal 11" in rig.reason("poison.tif") and (rig.inbox / "poison.tif").exists()
    (rig.flags / "unlucky.tif").write_text("kill kill kill")
    rig.drop("unlucky.tif", 2)
    assert rig.ships("unlucky.tif") == 2


@pytest.mark.parametrize("fault, words", [("backend-raises", "device is lost"), ("backend-dies", "drawn scene too")])
def test_a_broken_backend_condemns_no_file(rig, monkeypatch, fault, words):
    monkeypatch.setattr(handler, "TRIES", 1)
    rig.start()
    (rig.flags / fault).touch()
    rig.drop("a.tif", 2)
    rig.problem(words)
    (rig.flags / fault).unlink()
    assert rig.ships("a.tif") == 2 and rig.files("*.txt") == []


def test_a_stop_leaves_the_scene_in_hand_for_the_next_start_where_new_options_may_mend_a_bad_file(rig):
    with rasterio.open(rig.inbox / "five.tif", "w", "GTiff", 128, 96, 5, dtype="uint8", **PLACE) as raster:
        raster.write(sea(2)[..., [2, 2, 1, 0, 2]].transpose(2, 0, 1))
    rig.start(low_disk_mb=10**12)
    assert "--bands" in rig.reason("five.tif")
    rig.problem("low disk space for output")
    (rig.flags / "pause-a.tif").touch()
    rig.drop("a.tif", 1)
    rig.until((rig.flags / "paused").exists)
    rig.stop()
    assert (rig.health()["status"], rig.health()["backlog"]) == ("stopped", 1)
    assert rig.files("*.geojson") == [] and not list((rig.out / ".hullwatch/work").iterdir())
    (rig.flags / "pause-a.tif").unlink()
    rig.start({"bands": (4, 3, 2)})
    assert rig.ships("five.tif") == 2 and "band" in rig.reason("a.tif")


def test_a_new_model_is_taken_only_if_it_passes_its_self_check(rig, model):
    rig.model = shutil.copytree(model, rig.root / "model")
    rig.start()
    good = load_bundle(rig.model)
    files = write_self_check(rig.model, good.tiling, lambda tiles: np.full((1, 2, *tiles.shape[1:3]), 255, np.uint8))
    replace(good, name="broken", files=files).save()
    rig.problem("failed the self-check")
    (rig.flags / "a.tif").write_text("segfault")  # the next worker must find the old model too
    rig.drop("a.tif", 1)
    assert rig.result("a.tif")["scenes"][0]["model"]["checksum"] == good.checksum
    for name in files:
        shutil.copy(model / name, rig.model)
    replace(good, name="better", files={name: sha256(rig.model / name) for name in files}).save()
    rig.until(lambda: rig.health()["model"]["name"] == "better" and rig.health()["ok"])
    rig.drop("b.tif", 1)
    assert rig.result("b.tif")["scenes"][0]["model"]["name"] == "better"


def test_a_scene_waits_for_an_ais_log_that_lags_behind_it(tmp_path, model):
    lon, lat = Transformer.from_crs(32631, 4326, always_xy=True).transform(500_064, 6_099_988)
    (ais := tmp_path / "ais.csv").write_text(f"MMSI,BaseDateTime,LAT,LON\n219000009,2024-06-01T10:28:00,{lat},3.1\n")
    rig = Rig(tmp_path, model)
    try:
        rig.start({"ais": ais, "time": datetime(2024, 6, 1, 10, 30)})
        (pause := rig.flags / "pause-a.tif").touch()
        rig.drop("a.tif", 1)
        rig.until((rig.flags / "paused").exists)
        pause.unlink()
        time.sleep(1)  # long enough to have called it unmatched
        with ais.open("a") as log:
            log.write(f"219000001,2024-06-01T10:30:05,{lat},{lon}\n")
        assert rig.result("a.tif")["features"][0]["properties"]["mmsi"] == 219000001
    finally:
        rig.stop()


def test_a_growing_ais_log_targets_by_udp_and_results_in_the_inbox(tmp_path, model):
    lon, lat = Transformer.from_crs(32631, 4326, always_xy=True).transform(500_064, 6_099_988)
    (ais := tmp_path / "ais.csv").write_text("MMSI,BaseDateTime,LAT,LON\n219000009,2024-06-01T08:00:00,50,0\n")
    rig = Rig(tmp_path, model, outdir="in")
    with socket.socket(type=socket.SOCK_DGRAM) as bridge:
        bridge.bind(("127.0.0.1", 0))
        bridge.settimeout(60)
        try:
            settings = {"ais": ais, "time": datetime(2024, 6, 1, 10, 30)}
            rig.start(settings, udp=f"127.0.0.1:{bridge.getsockname()[1]}", formats=("mask", "report"))
            with ais.open("a") as log:
                log.writelines(f"219000001,2024-06-01T10:{minute}:00,{lat},{lon}\n" for minute in (29, 31))
            rig.drop("a.tif", 1)
            assert rig.result("a.tif")["features"][0]["properties"]["mmsi"] == 219000001
            assert b"TLL," in bridge.recv(200)
            rig.until((rig.out / "a.tif.html").exists)
            ais.unlink()
            time.sleep(0.2)  # long enough for the mask to settle, were it taken for a scene
            rig.drop("b.tif", 2)
            assert rig.ships("b.tif") == 2
            rig.drain()
        finally:
            rig.stop()
    assert rig.files("?.tif*.geojson") == ["a.tif.geojson", "b.tif.geojson"] and "a.tif.mask.tif" in rig.files("*")
