"""A video's telemetry: DJI's subtitles, flight logs, and lining them up with the frames."""

import dataclasses
from datetime import datetime, timezone

import numpy as np
import pytest

from hullwatch.errors import InputError
from hullwatch.results import Failure
from hullwatch.scenes.telemetry.csv_log import read_csv_log
from hullwatch.scenes.telemetry.subtitles import read_subtitles
from made_flights import LENS_24, frame, misses_m, sea, subtitles, video
from replay import replaying

SEA = sea()
POSES = [SEA.pose_looking_at((390 + 6 * n, 400), 100, (350 + 5 * n) % 360, -65) for n in range(7)]
START = datetime(2024, 6, 1, 12, 30, tzinfo=timezone.utc)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return video(tmp_path_factory.mktemp("flight") / "a.avi", [frame(SEA, pose, size=(270, 480)) for pose in POSES])


@pytest.fixture
def clip(recording, tmp_path):
    (tmp_path / "a.avi").write_bytes(recording.read_bytes())
    return tmp_path / "a.avi"


def detect(*clips, **options):
    return list(replaying().detect_many(clips, **options))


def worst_miss_m(frames):
    assert len(frames) == 4
    return max(max(misses_m(SEA, found)) for found in frames)


def airdata(path, recording=True):
    """Ten rows a second, from 20 s before the video to 10 s after it."""
    lines = [
        "time(millisecond),datetime(utc),latitude,longitude,height_above_takeoff(feet),altitude_above_seaLevel(feet),"
        "isVideo, compass_heading(degrees), pitch(degrees),gimbal_heading(degrees),gimbal_pitch(degrees),message"
    ]
    for tenth in range(335):
        step = (tenth - 200) / 5
        pose = SEA.pose_looking_at((390 + 6 * step, 400), 100, (350 + 5 * step) % 360, -65)
        clock = datetime.fromtimestamp(START.timestamp() - 20 + tenth // 10, timezone.utc)
        lines.append(
            f"{100 * tenth},{clock:%Y-%m-%d %H:%M:%S},{pose.lat:.7f},{pose.lon:.7f},328.08,999,"
            f'{int(recording and 200 <= tenth < 235)},77,-4,{pose.yaw_deg:.1f},-65,"Wind, strong"'
        )
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize(
    ("text", "expected", "focal_mm"),
    [
        (
            "HOME(3.1000,51.4000) 2017.8.5 9:01:02\nGPS(3.5712,51.4433,16) BAROMETER:61.5\nISO:100 EV: Fnum:2.2",
            (3.5712, 51.4433, 61.5, None, None),
            None,
        ),
        ("GPS(3.5712,51.4433,16) Hb:61.5 Hs:60.0", (3.5712, 51.4433, 61.5, None, None), None),
        ("2022.06.21 16:06:17\nGPS(51.4433,-3.5712,0.0M) BAROMETER:61.5M", (-3.5712, 51.4433, 61.5, None, None), None),
        (
            "F/5.6, SS 400, GPS (3.5712, 51.4433, 15), HOME (3.1, 51.4, -57.9m), D 98.70m, H 61.50m, H.S 2.00m/s, "
            "F.PRY (2.7°, -7.0°, 100.1°), G.PRY (-44.4°, 0.0°, 110.4°)",
            (3.5712, 51.4433, 61.5, 110.4, -44.4),
            None,
        ),
        (
            "[focal_len : 240] [dzoom_ratio: 20000, delta:0] [latitude : 51.4433] [longtitude : 3.5712] [altitude: 9]",
            (3.5712, 51.4433, None, None, None),
            48,
        ),
        (
            "[focal_len: 24.00] [latitude: 51.4433] [longitude: 3.5712] [rel_alt: 61.5 abs_alt: 9] "
            "[gb_yaw: -5.0 gb_pitch: -90.0 gb_roll: 0.0]",
            (3.5712, 51.4433, 61.5, -5, -90),
            24,
        ),
    ],
)
def test_each_form_of_subtitle_is_read(tmp_path, text, expected, focal_mm):
    no_fix = "1\n00:00:00,000 --> 00:00:01,000\n[latitude: 0.000000] [longitude: 0.000000]\n\n"
    (tmp_path / "a.srt").write_text(f"{no_fix}2\n00:01:01,500 --> 00:01:02,000\n{text}\n", "utf-8-sig", newline="\r\n")
    log = read_subtitles(tmp_path / "a.srt")
    (one,) = log.samples
    assert (one.lon, one.lat, one.above_takeoff_m, one.yaw_deg, one.pitch_deg) == expected
    assert log.times_s.tolist() == [61.5] and one.position_error_m > 9  # four decimals are eleven metres
    assert (one.lens and round(one.lens.focal * 34.6)) == focal_mm


def test_subtitles_that_break_off_anywhere_give_no_wrong_value(tmp_path):
    whole = subtitles(tmp_path / "a.srt", POSES[:2]).read_text()
    expected = read_subtitles(tmp_path / "a.srt").samples[1]
    for end in range(whole.rindex("[latitude"), len(whole)):
        (tmp_path / "a.srt").write_text(whole[:end])
        for sample in read_subtitles(tmp_path / "a.srt").samples[1:]:
            for name in ("lon", "lat", "above_takeoff_m", "yaw_deg", "pitch_deg"):
                assert getattr(sample, name) in (None, getattr(expected, name))


@pytest.mark.parametrize(
    "text",
    [
        "time,lat,lon,height,gimbal_yaw\n2024-06-01T12:30:00Z,51.5,3.25,61,10\n2024-06-01T12:30:01Z,51.5,3.25,61,20\n",
        "Flight 7\n\nDate;Time (UTC+2);Latitude;Longitude;Height [ft];Camera heading\n"
        "01.06.2024;14:30:01;51,5;3,25;200,1312;20\n;;;;;\n01.06.2024;14:30:00;51,5;3,25;200,1312;10\nTotal;;;;;\n",
        "timestamp\tlat_deg\tlon_deg\trel_alt_m\tgimbal_yaw_rad\n1717244999\t0\t0\t0\t0\n"
        "1717245000\t51.5\t3.25\t61\t0.174533\n1717245001\t51.5\t3.25\t61\t0.349066\n1717245002\t51.5",
        "sep=,\nCUSTOM.date [utc], CUSTOM.updateTime [utc], OSD.flyTime [s], OSD.latitude, OSD.longitude, "
        "OSD.height [m], HOME.latitude, GIMBAL.yaw [360]\n"
        "2024/6/1,12:30:00.00 PM,5.0,51.5,3.25,61,9,10\n2024/6/1,12:30:01.00 PM,6.0,51.5,3.25,61,9,20\n",
    ],
)
def test_a_flight_log_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    log = read_csv_log(tmp_path / "a.csv")
    assert log.clock_is_utc and (log.clock_s + log.times_s - START.timestamp()).tolist() == [0, 1]
    table = [(one.lon, one.lat, one.above_takeoff_m, one.yaw_deg) for one in log.samples]
    assert np.array(table) == pytest.approx(np.array([(3.25, 51.5, 61, 10), (3.25, 51.5, 61, 20)]), abs=1e-3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,x,y\n0,1,2\n", "no header names a latitude"),
        ("lat,lon\n51,3\n", "column of times"),
        ("time,lat,lon,altitude\n0,51,3,140\n", "does not say what it counts from"),
        ("time,lat,lon,height\n0,51,3,60\n1,51,3,high\n", "line 3: 'high' under 'height'"),
        ("time,lat,lon,height (fathoms)\n0,51,3,60\n", "unit of"),
        ("time,lat,lon\n01/06/2024 12:30:00,51,3\n", "day or the month first"),
        ("time,lat,lon\n45464.520833,51,3\n45464.520845,51,3\n", "counts days"),
        ("time,lat,lon\n0,51,5,3,25\n", "line 2: it has more cells"),
        ("time,lat,lon\n0,515000000,32500000\n", "decimal degrees"),
    ],
)
def test_a_flight_log_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_csv_log(tmp_path / "a.csv")


def test_a_video_is_placed_by_the_subtitles_beside_it(clip):
    subtitles(clip.with_suffix(".SRT"), POSES)
    frames = detect(clip, utc_offset=2)
    assert worst_miss_m(frames) < 0.6
    assert [found.scene.time for found in frames] == [f"2024-06-01T12:30:0{second}Z" for second in range(4)]
    assert detect(clip)[0].scene.time is None


def test_frames_stay_in_pixels_where_the_subtitles_do_not_place_them(clip):
    subtitles(clip.with_suffix(".srt"), POSES, gimbal=False)
    assert "heading (--camera-heading), pitch (--camera-pitch)" in detect(clip)[0].scene.assumed[0]
    subtitles(clip.with_suffix(".srt"), [dataclasses.replace(POSES[0], height_m=1), *POSES[1:4]])
    assert [found.scene.frame for found in detect(clip)] == ["pixel", "wgs84", "wgs84", "pixel"]
    clip.with_suffix(".srt").write_text("1\n00:00:00,000 --> 00:00:09,000\nWelcome aboard!\n")
    found = detect(clip)[0]
    assert len(found) == 3 and "a.srt: none of its subtitles has the drone's position" in found.scene.assumed[0]
    (failure,) = detect(clip, telemetry=clip.with_suffix(".srt"))
    assert isinstance(failure, Failure) and "--telemetry" in failure.error


@pytest.mark.parametrize("by", ["recording", "time", "offset", "subtitles"])
def test_a_flights_log_is_lined_up_with_its_video(clip, by):
    log = airdata(clip.with_name("log.csv"), recording=by == "recording")
    options = {"time": {"time": START}, "offset": {"telemetry_offset": 20}}.get(by, {})
    if by == "subtitles":  # they have the lens, and a clock in a zone that nothing names
        subtitles(clip.with_suffix(".srt"), POSES, gimbal=False)
    frames = detect(clip, telemetry=log, fov=None if by == "subtitles" else LENS_24.fov_deg, **options)
    assert worst_miss_m(frames) < 0.6 and frames[1].scene.time == "2024-06-01T12:30:01Z"


def test_telemetry_is_never_applied_to_a_video_on_a_guess(clip):
    log = airdata(clip.with_name("log.csv"), recording=False)
    assert "--telemetry-offset" in detect(clip, telemetry=log)[0].error
    assert "had not begun" in detect(clip, telemetry=log, time=START.replace(hour=9))[0].error
    clip.with_name("b.avi").write_bytes(clip.read_bytes())
    *first, second = detect(clip, clip.with_name("b.avi"), telemetry=subtitles(clip.with_name("c.srt"), POSES))
    assert worst_miss_m(first) < 0.6 and "one video at a time" in second.error
