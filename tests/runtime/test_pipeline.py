"""Batches, and failures on the way."""

import os
import threading
from datetime import datetime, timedelta, timezone

import cv2
import numpy as np
import pytest

from hullwatch import Failure
from hullwatch.errors import InferenceError, InputError
from hullwatch.scenes.inputs import reopen
from replay import Replay, draw, hull, replaying


def chip(path, ships):
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), draw(100, 300, [hull(30 + 50 * n, 50, 30, 10) for n in range(ships)])[..., ::-1])
    return path


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("hullwatch_")]


def test_a_bad_file_costs_only_itself_and_the_order_is_kept(tmp_path):
    paths = [chip(tmp_path / f"{n}.png", n) for n in range(6)]
    paths[2].write_bytes(paths[2].read_bytes()[:200])
    paths[4].unlink()
    shares = []
    found = list(replaying(tile=64).detect_many(paths, progress=shares.append))
    assert [f.source if isinstance(f, Failure) else len(f) for f in found] == [0, 1, "2.png", 3, "4.png", 5]
    assert shares == sorted(shares) and shares[-1] == 1


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    paths = [chip(tmp_path / folder / name, 1) for folder, name in (("a", "x.png"), ("b", "x.png"), ("b", "y.png"))]
    found = list(replaying().detect_many(paths))
    assert [f.scene.source for f in found] == ["a/x.png", "b/x.png", "y.png"]
    assert len({f[0].id for f in found}) == 3
    assert replaying(tile=32).detect(paths[2])[0].id == found[2][0].id


def test_nan_is_an_error_and_never_no_ships():
    class Overflowing(Replay):
        def run(self, tiles):
            return np.zeros_like(super().run(tiles))

    with pytest.raises(InferenceError, match="NaN"):
        replaying(backend=Overflowing()).detect(np.zeros((600, 600, 3), np.uint8))


@pytest.mark.parametrize("fault", [RuntimeError, KeyboardInterrupt])
def test_a_failing_thread_stops_the_rest(fault):
    class Failing(Replay):
        def run(self, tiles):
            if self.tiles >= 3:
                raise fault
            return super().run(tiles)

    with pytest.raises(fault):
        replaying(tile=32, backend=Failing()).detect(np.zeros((600, 600, 3), np.uint8))
    assert not workers()


def test_reading_runs_only_a_little_ahead_of_the_caller():
    backend = Replay()
    results = replaying(backend=backend).detect_many([np.zeros((64, 64, 3), np.uint8)] * 100)
    next(results)
    results.close()
    assert backend.tiles <= 6
    assert not workers()


def test_the_time_is_given_in_utc():
    noon = datetime(2024, 6, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    assert replaying().detect(draw(50, 50, [hull(25, 25, 20, 8)]), time=noon)[0].time == "2024-06-01T10:00:00Z"


@pytest.mark.parametrize("gsd", [0, -1, float("nan")])
def test_an_impossible_resolution_is_refused(gsd):
    with pytest.raises(InputError, match="--gsd"):
        replaying().detect(np.zeros((8, 8, 3), np.uint8), gsd=gsd)


@pytest.fixture
def video(tmp_path):
    """Five seconds at 10 frames a second, of a ship that moves 2 px a frame."""
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 10, (160, 96))
    for frame in range(50):
        writer.write(draw(96, 160, [hull(30 + 2 * frame, 48, 36, 14)])[..., [1, 1, 0]])
    writer.release()
    return (tmp_path / "clip.avi").rename(tmp_path / "fl\udcffight %d.AVI")


def test_a_videos_ships_carry_their_frame_and_time(video):
    found = list(replaying().detect_many([video], fps=2, time=datetime(2024, 6, 1, 10)))
    assert [ship.video_frame for (ship,) in found] == list(range(0, 50, 5))
    assert [ship.x_px for (ship,) in found] == pytest.approx(range(30, 130, 10), abs=1)
    assert (found[3][0].video_s, found[3][0].time) == (1.5, "2024-06-01T10:00:01.500000Z")
    with reopen(found[3]) as scene:
        assert replaying().detect(scene.read(scene.window).rgb)[0].x_px == found[3][0].x_px


def test_a_cut_off_video_keeps_its_first_frames_and_says_so(video):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    *frames, failure = replaying().detect_many([video])
    assert len(frames[0]) == 1
    assert "cut off" in failure.error


def test_a_playlist_under_a_videos_name_is_refused(video):
    real = video.rename(video.with_name("real.avi"))
    real.with_name("list.mp4").write_text("ffconcat version 1.0\nfile real.avi\n")
    (failure,) = replaying().detect_many([real.with_name("list.mp4")])
    assert "is no MP4" in failure.error


def test_reading_a_video_leaves_the_callers_ffmpeg_options_as_they_were(video, monkeypatch):
    monkeypatch.setenv("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_transport;tcp")
    assert list(replaying().detect_many([video]))
    assert os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] == "rtsp_transport;tcp"


@pytest.mark.parametrize(
    ("source", "keywords", "cause"),
    [([[0]], {}, "not a list"), ("a.tif", {"time": "noon"}, "datetime"), ("a.tif", {"bands": "1,2,3"}, "not the text")],
)
def test_an_argument_of_the_wrong_type_is_named(source, keywords, cause):
    with pytest.raises(InputError, match=cause):
        replaying().detect(source, **keywords)
