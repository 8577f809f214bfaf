"""`hullwatch watch rtsp://`, against MediaMTX on loopback."""

import functools
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import pynmea2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pyais import encode_dict

import made_ais
from engine_bundle import make_bundle
from hullwatch import Options
from hullwatch.errors import InputError
from hullwatch.scenes.camera import CameraGeoref, Lens, Pose
from hullwatch.station.config import LiveConfig, StationConfig
from hullwatch.station.live import service
from hullwatch.station.live.address import parse_stream
from hullwatch.station.live.capture import Capture
from hullwatch.station.live.frames import Frame, SharedFrames
from hullwatch.station.live.recorder import day_of
from hullwatch.station.live.simulation import HOST, free_port, mavlink_of
from hullwatch_bench.live_rig import repeating
from hullwatch_bench.rtsp import PATH, Publisher, encode, rtsp_server
from replay import draw, hull

PASSWORD = "t0p@s3cret+!"
SIZE, FPS = (96, 160), 10
POSE, SHIP_PX = Pose(4.1, 52.0, 100, 30, -90), (100, 40)


until = functools.partial(made_ais.until, limit_s=120)


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    """A server, and `filming` to publish to it. `sent` has the time at which each frame left."""
    if not (shutil.which("mediamtx") and shutil.which("ffmpeg")):
        pytest.skip("mediamtx or ffmpeg is not on PATH")
    folder, port = tmp_path_factory.mktemp("camera"), free_port()
    frames = [draw(*SIZE, [hull(*SHIP_PX, 40, 12)]) for _ in range(FPS)]
    for number, rgb in enumerate(frames):
        rgb[-16:, :, 2] = 25 * number  # the model takes no notice of blue
    clip = encode(frames, SIZE, FPS, folder / "clip.h264", 1)

    @contextmanager
    def filming():
        def emit():
            time.sleep(max(began + (number := next(numbers)) / (5 * FPS) - time.monotonic(), 0))
            publisher.send(clip[number % FPS], number / (5 * FPS))
            filming.sent = number

        began, numbers = time.monotonic(), itertools.count()
        with closing(Publisher(port)) as publisher, repeating(emit):
            yield

    filming.place = f"{HOST}:{port}"
    filming.url = f"rtsp://bridge:{PASSWORD}@{filming.place}/{PATH}"
    with rtsp_server(folder, port, "bridge", PASSWORD):
        yield filming


@pytest.mark.parametrize(
    ("given", "name", "url"),
    [
        ("RTSP://cam/a/", "rtsp://cam:554", "rtsp://cam:554/a/"),
        ("rtsp://me:p@ss w%2F@[::1]:8554/a?x=1", "rtsp://[::1]:8554", "rtsp://me:p%40ss%20w%2F@[::1]:8554/a?x=1"),
        ("rtsp://cam/user=a&password=hush", "rtsp://cam:554", "rtsp://cam:554/user=a&password=hush"),
    ],
)
def test_an_address_shows_only_its_host(given, name, url):
    stream = parse_stream(given)
    assert (str(stream), stream.url, repr(stream)) == (name, url, f"Stream(name='{name}')")


@pytest.mark.parametrize(
    "given",
    ["rtsp://me:hush/x@cam/a", "rtsp://cam/hush@other", "rtsp://me:hush", "rtsp:/me:hush@cam", "http://a:hush@c"],
)
def test_an_unclear_address_is_refused_and_not_repeated(given):
    with pytest.raises(InputError, match="a stream's address") as refusal:
        parse_stream(given)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rtsp://me:hush@127.0.0.1:1/a", "--once"], "a stream has no end"),
        (["rtsp://me:hush@127.0.0.1:1/a", "--format", "mask"], "cannot have the format mask"),
        (["rtsp://me:hush@127.0.0.1:1/a", "--telemetry", "flight.csv"], "a recorded flight"),
        (["rtsp://me:hush@127.0.0.1:1/a", "--video-delay", "nan"], "--video-delay is from"),
        (["rtsp://me:hush@127.0.0.1:1/a", "--udp", "127.0.0.1:1"], "only with --telemetry"),
        ([".", "--telemetry", "udp://127.0.0.1:14550"], "is for a stream"),
        ([".", "--keep-mb", "5"], "need a stream"),
    ],
)
def test_options_that_do_not_suit_the_source_are_refused(cli, tmp_path, arguments, cause):
    done = cli("watch", *arguments, "-o", tmp_path / "out")
    assert done.status and cause in done.err and "hush" not in done.err


def test_detect_sends_a_stream_to_watch_and_does_not_repeat_it(cli, tmp_path):
    done = cli("detect", "rtsp://me:hush@127.0.0.1:1/a", "-o", tmp_path / "a.geojson")
    assert done.status == 2 and "hullwatch watch" in done.err and "hush" not in done.err


def test_a_refused_password_is_named_and_ffmpeg_prints_nothing(camera, capfd, monkeypatch):
    monkeypatch.setenv("OPENCV_FFMPEG_DEBUG", "1")
    stream = parse_stream(camera.url.replace(PASSWORD, "wrong"))
    with closing(SharedFrames()) as frames, closing(Capture(stream, frames)) as capture:
        assert until(lambda: capture.poll() or capture.failure) == "the user or the password was refused"
    assert capfd.readouterr() == ("", "")


def test_a_slow_reader_gets_the_newest_frame_and_not_the_next(camera):
    def take():
        capture.ask(1)
        return until(capture.poll)

    with camera(), closing(SharedFrames()) as frames, closing(Capture(parse_stream(camera.url), frames, 80)) as capture:
        first, sent = take(), camera.sent
        until(lambda: camera.sent > sent + 25)
        second = take()
        assert second.number - first.number >= 25
        rgb = frames.rgb(second)
        assert rgb.shape == (48, 80, 3) and rgb[20, 50, 0] > 200 > rgb[20, 50, 2]
        assert rgb[-3, 40, 2] == pytest.approx(25 * (second.number % FPS), abs=10)


def test_a_station_sends_located_tracks_and_outlives_its_camera_and_its_worker(camera, tmp_path):
    out, port = tmp_path / "out", free_port(socket.SOCK_DGRAM)
    options = ["--model", make_bundle(tmp_path / "model").root, "--backend", "onnxruntime", "--refresh", 0.05]
    options += ["--telemetry", f"udp://{HOST}:{port}", "--send", "stdout?every=0.1", "--low-disk-mb", 0]
    (own_report,) = encode_dict({"type": 1, "mmsi": 244000001, "lon": 4, "lat": 50}, sentence_type="VDO")
    ais_port = free_port(socket.SOCK_DGRAM)
    options += ["--ais", f"udp://{HOST}:{ais_port}"]
    command = [sys.executable, "-m", "hullwatch", "-v", "watch", camera.url, "-o", out, *options]

    def health():
        assert station.poll() is None, (tmp_path / "log").read_text()
        return json.loads((out / "health.json").read_text()) if (out / "health.json").exists() else {"problems": []}

    def target_after(time_s):
        lines = map(json.loads, (tmp_path / "sent").read_text().split("\n")[:-1])
        after = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time_s)) + f".{int(time_s % 1 * 1000):03}"
        return health() and next((line for line in lines if line["time"][:-1] > after and line["lon"]), None)

    def fly():
        link.sendto(mavlink_of(POSE, time.monotonic() % 1e6), (HOST, port))
        link.sendto(own_report.encode(), (HOST, ais_port))
        time.sleep(0.1)

    with ExitStack() as stack:
        link = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        stack.enter_context(repeating(fly))
        sent, log = (stack.enter_context((tmp_path / name).open("w")) for name in ("sent", "log"))
        station = stack.enter_context(subprocess.Popen(list(map(str, command)), stdout=sent, stderr=log))
        stack.callback(station.kill)
        with camera():
            target = until(lambda: target_after(0))
            until(lambda: health().get("worker_pid"))
        os.kill(health()["worker_pid"], signal.SIGKILL)
        until(lambda: any(f"the stream rtsp://{camera.place} is down" in problem for problem in health()["problems"]))
        with camera():
            restored_s = time.time()
            until(lambda: target_after(restored_s) and health()["ok"])
            assert target_after(restored_s)["own_ship"] == [4, 50]
            station.terminate()
            assert station.wait(60) == 0

    ((lon, lat),) = CameraGeoref(POSE, Lens.from_fov(70), *SIZE).lonlat(SHIP_PX)
    assert (target["lon"], target["lat"]) == pytest.approx((lon, lat), abs=2e-5)
    features = [one for path in out.glob("*/??????.geojson") for one in json.loads(path.read_text())["features"]]
    assert target["track_id"] in {one["properties"]["track_id"] for one in features}
    assert len({one["properties"]["id"] for one in features}) == len(features)
    assert list(out.glob(f"*/vessel-{target['track_id']}.jpg")) and "Seen earlier" in (out / "index.html").read_text()
    metrics = {one.name: one.samples for one in text_string_to_metric_families((out / "health.prom").read_text())}
    assert metrics["hullwatch_connections"][0].value >= 2 and len(metrics["hullwatch_feed_up"]) == 3
    events = [json.loads(line)["event"] for line in (tmp_path / "log").read_text().splitlines()]
    assert {"stream_problem", "stream_restored"} <= set(events) and events.count("model_ready") == 2
    for path in (tmp_path / "sent", tmp_path / "log", *filter(os.path.isfile, out.rglob("*"))):
        assert b"s3cret" not in path.read_bytes(), path


class StillCamera:
    failure, connections, waitables = None, 1, ()

    def __init__(self, frames):
        self.frames, self.slot, self.numbers = frames, None, itertools.count()

    def ask(self, slot):
        self.slot = slot

    def poll(self):
        if self.slot is None:
            return None
        frame, self.slot = Frame(self.slot, *SIZE, next(self.numbers), time.monotonic()), None
        self.frames.rgb(frame)[:] = draw(*SIZE, [hull(*SHIP_PX, 40, 12)])
        return frame

    def close(self):
        pass


def test_a_fixed_camera_gives_ranges_through_a_frozen_picture_a_bad_disk_and_a_stalled_worker(tmp_path, monkeypatch):
    def problem(words):
        return until(lambda: shown and any(words in problem for problem in shown[-1].problems))

    monkeypatch.setattr(service, "FROZEN_S", 0.2)
    (pose := tmp_path / "pose.toml").write_text("lon=4\nlat=52\nheight_m=100\nyaw_deg=0\npitch_deg=-90\nfov_deg=90")
    (out := tmp_path / "out").mkdir()
    blocked = {out / day_of(time.time() + ahead_s) for ahead_s in (0, 600)}
    for file in blocked:
        file.touch()
    options, shown = Options(model=str(make_bundle(tmp_path / "model").root), backend="onnxruntime", telemetry=pose), []
    with socket.socket(type=socket.SOCK_DGRAM) as display:
        display.bind((HOST, 0))
        display.settimeout(120)
        live = LiveConfig(parse_stream("rtsp://127.0.0.1:1/unused"), refresh_s=0.05)
        config = StationConfig(out, out, options, (), f"{HOST}:{display.getsockname()[1]}", stall_s=2, live=live)

        def run():
            with closing(service.LiveStation(config, StillCamera, shown.append)) as run.station:
                run.station.run()

        (thread := threading.Thread(target=run)).start()
        try:
            ttm = pynmea2.parse(display.recv(200).decode(), check=True)
            problem("shows the same picture")
            problem("the output folder cannot be written")
            for file in blocked:
                file.unlink()
            until(lambda: len(shown[-1].problems) == 1)
            worker_pid = until(lambda: json.loads((out / "health.json").read_text())["worker_pid"])
            os.kill(worker_pid, signal.SIGSTOP)
            until(lambda: json.loads((out / "health.json").read_text())["worker_pid"] not in (None, worker_pid))
        finally:
            run.station.stop()
            thread.join()
    # A pixel is 1.25 m, and the ship is 20 to the right of the middle and 8 above it.
    assert (float(ttm.distance) * 1852, float(ttm.bearing)) == pytest.approx((26.9, 68.2), abs=1.5)
    counters = json.loads((out / "health.json").read_text())["counters"]
    assert counters["crashes"] >= 1 and counters["frames_unrecorded"] >= 1 and list(out.glob("*/*.geojson"))
