"""A station that is missing ships says so, and keeps what it needs to recover."""

import os
import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import hullwatch
from engine_bundle import make_bundle
from hullwatch.bundle import Thresholds, load_bundle
from hullwatch.engines import jetson
from hullwatch.outputs.output import is_result
from hullwatch.station import gpu_monitor, handler, health, worker
from hullwatch.station.messages import Ready
from station_rig import Rig


@pytest.fixture(scope="module", autouse=True)
def brisk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(handler, "RETRY_S", 0.1)
        for name in ("SOONEST_S", "PASSED_OVER_EVERY_S"):
            patch.setattr(health, name, 0.1)
        yield


@pytest.fixture
def rig(tmp_path):
    yield (rig := Rig(tmp_path, make_bundle(tmp_path / "model").root))
    rig.stop()


def series(rig):
    families = text_string_to_metric_families((rig.out / "health.prom").read_text())
    return {sample.name.removeprefix("hullwatch_"): sample for family in families for sample in family.samples}


def test_health_names_the_station_counts_its_work_and_is_also_a_prometheus_file(rig):
    rig.start(name='Quay "7" \\ Süd')
    for name, content in (("a.tif", 2), ("b.tif", 3), ("bad.tif", b"no image")):
        rig.drop(name, content)
    rig.drain()
    rig.until(lambda: rig.health()["counters"]["scenes"] == 3 and rig.health()["set_aside"] == 1)
    told, metrics = rig.health(), series(rig)
    assert told["versions"]["hullwatch"] == hullwatch.__version__ and "onnxruntime" in told["versions"]
    assert {sample.labels["station"] for sample in metrics.values()} == {told["station"]} == {'Quay "7" \\ Süd'}
    names = ("ok", "scenes_total", "ships_total", "scenes_set_aside_total", "set_aside_files", "gpu_in_use")
    assert [metrics[name].value for name in names] == [1, 3, 5, 1, 1, 0]
    assert metrics["model_info"].labels["checksum"] == told["model"]["checksum"]
    assert metrics["last_success_timestamp_seconds"].value == pytest.approx(time.time(), abs=120)


def test_a_blind_model_is_refused_and_the_one_before_a_sound_one_can_be_gone_back_to(rig):
    def publish(bundle):
        bundle.save()
        rig.until(lambda: rig.health()["model"]["version"] == bundle.version and rig.health()["ok"])

    first = replace(load_bundle(rig.model), version="1")
    first.save()
    rig.start()
    replace(first, version="blind", thresholds=Thresholds(score=0.999)).save()
    rig.problem("failed the self-check")
    rig.drop("a.tif", 3)
    assert rig.ships("a.tif") == 3 and rig.health()["counters"]["models_refused"] == 1
    publish(replace(first, version="2"))
    publish(replace(first, version="3"))
    rig.stop()
    previous = rig.start().health()["previous_model"]
    assert previous["version"] == "2" and len(os.listdir(Path(previous["path"]).parent)) == 2
    shutil.copytree(previous["path"], rig.model, dirs_exist_ok=True)
    rig.until(lambda: rig.health()["model"]["checksum"] == previous["checksum"])
    assert rig.health()["previous_model"]["version"] == "3"


def test_the_copy_of_a_model_holds_its_engine(tmp_path):
    bundle, engine = make_bundle(tmp_path / "model"), tmp_path / "orin.engine"
    for content in ("first", "rebuilt"):
        for path in (engine, Path(f"{engine}.json")):
            path.write_text(content)
        copy = Path(worker._keep_copy(bundle, engine, tmp_path / "copies"))
        assert [path.read_text() for path in copy.glob("orin.*")] == [content] * 2


def test_files_that_may_hold_imagery_and_a_run_of_bad_files_are_problems(rig):
    rig.start()
    rig.drop("a.md5", b"sum")
    rig.until(lambda: rig.health()["passed_over"] == {"count": 1, "files": ["a.md5"]})
    assert rig.health()["ok"]
    for name, content in (("day/pass.rar", b"Rar!"), ("frame.xyz", bytes(2 << 20))):
        rig.drop(name, content)
        rig.problem(f"{name} may hold imagery")
        (rig.inbox / name).unlink()
        rig.until(lambda: rig.health()["ok"])
    for number in range(3):
        rig.drop(f"{number}.tif", b"no image")
    rig.problem("last 3 scenes were all set aside")
    rig.drain()
    rig.until(lambda: rig.health()["ok"])


def test_a_scene_that_is_replaced_before_its_turn_is_reported(rig):
    rig.start()
    (pause := rig.flags / "pause-slow.tif").touch()
    rig.drop("slow.tif", 1)
    rig.until((rig.flags / "paused").exists)
    rig.drop("latest.tif", 1)
    rig.until(lambda: rig.health()["backlog"] == 2)
    for name in ("latest.tif", "slow.tif"):
        rig.drop(name, 2)
    rig.problem("latest.tif was replaced before")
    pause.unlink()
    rig.drain()
    rig.until(lambda: rig.health()["ok"])
    assert rig.health()["counters"]["scenes_overwritten"] == 1


def test_two_stations_with_their_outputs_in_one_inbox_take_no_result_as_a_scene(rig):
    (rig.root / "second").mkdir()
    other = Rig(rig.root / "second", rig.model)
    other.inbox, other.out, rig.out = rig.inbox, rig.inbox / "two", rig.inbox / "one"
    try:
        for station in (rig, other):
            station.start(formats=("mask", "picture"))
        for ships in (1, 2):
            rig.drop("a.tif", ships)
            for station in (rig, other):
                station.until(lambda s=station, n=ships: len(s.files("a.tif*.picture.png")) == n)
        for station in (rig, other):
            station.drain()
            assert station.files("*a.tif*.geojson") == ["a.tif.geojson", "earlier/a.tif.1.geojson"]
            assert station.health()["ok"]
    finally:
        other.stop()


def test_results_are_known_wherever_they_lie_and_scenes_with_like_names_are_not(tmp_path):
    (tmp_path / "out/.hullwatch").mkdir(parents=True)
    (tmp_path / "ships.png.scenes.json").touch()
    results = ("a.tif.mask.tif", "b.JPG.3.picture.png", "ships.png", "m.tif.scenes/a.tif", "out/d/S2.SAFE.mask.tif")
    assert all(is_result(tmp_path / name) for name in results)
    assert not any(is_result(tmp_path / name) for name in ("harbour.picture.png", "my.scenes/a.tif", "out/a.tif"))


def test_targets_go_out_once_while_results_cannot_be_written(rig):
    with socket.socket(type=socket.SOCK_DGRAM) as bridge:
        bridge.bind(("127.0.0.1", 0))
        bridge.settimeout(60)
        rig.start(udp=f"127.0.0.1:{bridge.getsockname()[1]}", formats=("csv",))
        for flag in ("full.geojson", "full.csv"):
            (rig.flags / flag).touch()
        rig.drop("a.tif", 1)
        assert b"TLL," in bridge.recv(200) and not rig.files("a.tif*")
        for flag, faults in (("full.geojson", 2), ("full.csv", 4)):
            rig.until(lambda faults=faults: rig.health()["counters"]["faults"] >= faults)
            (rig.flags / flag).unlink()
        rig.until((rig.out / "a.tif.csv").exists)
        bridge.setblocking(False)
        with pytest.raises(BlockingIOError):
            bridge.recv(200)


def test_targets_that_were_not_sent_are_a_problem_until_some_are(rig, monkeypatch):
    def unreachable(*_):
        raise OSError(101, "Network is unreachable")

    with socket.socket(type=socket.SOCK_DGRAM) as bridge:
        bridge.bind(("127.0.0.1", 0))
        rig.start(udp=f"127.0.0.1:{bridge.getsockname()[1]}")
        monkeypatch.setattr(socket.socket, "sendto", unreachable)
        rig.drop("a.tif", 1)
        rig.problem("targets were not sent")
        assert rig.ships("a.tif") == 1
        monkeypatch.undo()
        rig.drop("b.tif", 1)
        rig.until(lambda: rig.health()["ok"])
        assert rig.health()["counters"]["udp_failures"] == 1
        assert [(link["sent"], link["dropped"]) for link in rig.health()["links"]] == [(1, 1)]


def on(device):
    return Ready("", {}, None, True, device, {})


def readings(monitor, ready):
    monitor.report(ready)
    monitor._thread.join()
    return monitor.report(ready)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo '61, 37, 812, 570.86.15'", {"temperature_c": 61, "utilisation": 0.37, "memory_used_mb": 812}),
        ("echo '61, [N/A], [N/A], 570.86.15'", {"temperature_c": 61, "utilisation": None, "driver": "570.86.15"}),
        ("echo 'GPU is lost'; exit 15", {"error": "nvidia-smi failed: GPU is lost"}),
    ],
)
def test_a_gpu_is_read_with_nvidia_smi(tmp_path, monkeypatch, script, expected):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jetson, "release", lambda: None)
    report = readings(gpu_monitor.GpuMonitor("auto"), on("RTX 3060"))
    assert ({"state": "in use", "name": "RTX 3060"} | expected).items() <= report.items()


def test_a_jetson_is_read_from_sysfs_and_its_idle_gpu_is_a_problem_unless_the_cpu_was_asked_for(tmp_path, monkeypatch):
    files = {"devices/platform/gpu.0/load": "425", "class/thermal/thermal_zone1/type": "gpu-thermal"}
    files |= {"class/thermal/thermal_zone1/temp": "48500", "class/thermal/thermal_zone0/type": "cpu-thermal"}
    for name, text in (files | {"tensorrt.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu_monitor, "SYSFS", tmp_path)
    monkeypatch.setattr(jetson, "release", lambda: "R36.4.3")
    monitor = gpu_monitor.GpuMonitor("auto")
    assert readings(monitor, on("CPU")) == {
        "state": "idle",
        "driver": "R36.4.3",
        "utilisation": 0.425,
        "temperature_c": 48.5,
    }
    assert "runs on the CPU" in monitor.problems(on("CPU"))[0] and not monitor.problems(on("Orin"))
    assert not gpu_monitor.GpuMonitor("onnxruntime").problems(on("CPU"))
