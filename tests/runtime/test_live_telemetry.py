"""MAVLink to a pose. The messages in hex were packed by pymavlink 2.4, which is no dependency."""

import math
import random
import socket
import time
from contextlib import closing

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hullwatch import Options
from hullwatch.errors import InputError
from hullwatch.scenes.camera import Pose
from hullwatch.station.config import LiveConfig
from hullwatch.station.live import telemetry
from hullwatch.station.live.address import parse_stream
from hullwatch.station.live.clock import ArrivalClock
from hullwatch.station.live.flight import Flight, NoPose
from hullwatch.station.live.mavlink import Parser, pack
from hullwatch.station.live.simulation import HOST, free_port, mavlink_of
from hullwatch.station.live.view import Viewer

STREAM = parse_stream("rtsp://127.0.0.1/unused")
HEARTBEAT = bytes.fromhex("fd0900000001010000000000000002030004034ad7")
# 33.8568 S, 151.2153 E, 120 m above the take-off, heading 090
_PLACE = "e8030000c0dcd1eba89f215ad0fb0100c0d401000000000000002823"
POSITION = bytes.fromhex(f"fd1c0000000101210000{_PLACE}2a9f")
POSITION_V1 = bytes.fromhex(f"fe1c00010121{_PLACE}29f3")
POSITION_SIGNED = bytes.fromhex(f"fd1c0100000101210000{_PLACE}75250001000000000016e2b22e9785")
ATTITUDE = bytes.fromhex("fd1000000001011e0000e8030000c2b8b23dc2b832bedb0fc93ffdf3")  # roll 5, pitch -10, yaw 90
NO_FIX = bytes.fromhex("fd1e000000010118000000000000000000000000000000000000000000000000000000000000010309cb")
_TURN = "7dad593f387adf3d4502fabea023273e"  # roll 3, pitch -60, yaw 20, as are the mounts'
_GIMBAL = f"fd2500000001011d0100e8030000{_TURN}{'00' * 16}"
GIMBALS = {
    "in the vehicle's frame": (f"{_GIMBAL}308eaa", 110),
    "in the earth's frame": (f"{_GIMBAL}404a5a", 20),
    "locked, with no flag for the frame": (f"{_GIMBAL}10bd89", 20),
    "MOUNT_ORIENTATION": ("fd140000000101090100e803000000004040000070c20000a0410000dc42351a", 110),
    "MOUNT_STATUS": ("fd0a00000001019e000090e8ffff2c010000d0076578", 110),
}
FOV = bytes.fromhex(f"fd3400000001010f0100e8030000{'00' * 24}{_TURN}00007a420000204231c8")  # 62.5 degrees


def flown(*timed, mount_deg=None):
    flight = Flight(10, 3, mount_deg)
    for arrival_s, data in timed:
        for message in Parser().read(data):
            flight.add(message, arrival_s)
    return flight


@pytest.mark.parametrize("position", [POSITION, POSITION_V1, POSITION_SIGNED])
@pytest.mark.parametrize(("gimbal", "yaw_deg"), GIMBALS.values(), ids=GIMBALS)
def test_a_drones_messages_give_its_cameras_pose(position, gimbal, yaw_deg):
    flight = flown((5, HEARTBEAT + position + bytes.fromhex(gimbal) + FOV))
    pose = flight.pose_at(5)
    assert (pose.lon, pose.lat, pose.height_m, flight.fov_deg) == pytest.approx((151.2153, -33.8568, 130, 62.5))
    assert (pose.yaw_deg, pose.pitch_deg, pose.roll_deg) == pytest.approx((yaw_deg, -60, 3), abs=1e-3)


def test_a_camera_with_no_gimbal_turns_with_the_airframe():
    pose = flown((5, POSITION + ATTITUDE), mount_deg=-70).pose_at(5)
    camera = Rotation.from_euler("ZYX", [90, -10, 5], degrees=True) * Rotation.from_euler("Y", -70, degrees=True)
    assert (pose.yaw_deg, pose.pitch_deg, pose.roll_deg) == pytest.approx(
        camera.as_euler("ZYX", degrees=True), abs=1e-3
    )


@pytest.mark.parametrize(
    ("data", "at_s", "cause"),
    [
        (POSITION, 5, "--camera-pitch"),
        (NO_FIX + mavlink_of(Pose(3, 55, 100, 0), 1), 5, "no satellite fix"),
        (mavlink_of(Pose(0, 0, 100, 0), 1), 5, "no position"),
        (mavlink_of(Pose(3, 55, 100, 0), 1), 9, "no position"),
        (pack("GLOBAL_POSITION_INT", time_boot_ms=1, lon=1, lat=1, relative_alt=-9500, hdg=0), 5, "not in the air"),
    ],
)
def test_no_pose_is_invented(data, at_s, cause):
    with pytest.raises(NoPose, match=cause):
        flown((5, data)).pose_at(at_s)


def test_a_pose_is_carried_forward_through_jitter_north_and_the_antimeridian():
    def truth(seconds):  # 15 m/s to the east, turning at 20 degrees a second
        return Pose((179.9997 + seconds * 15 / 111_320 + 180) % 360 - 180, 0.001, 100, (320 + 20 * seconds) % 360, -90)

    rng, timed = random.Random(0), []
    for seconds in np.arange(0, 4, 0.2):
        timed.append((100 + seconds + rng.uniform(0, 0.15) * (seconds > 0), mavlink_of(truth(seconds), seconds + 1e-6)))
        if seconds:
            pose, true = flown(*timed).pose_at(100 + seconds + 0.19), truth(seconds + 0.19)
            assert abs(pose.lon - true.lon) * 111_320 < 0.2
            assert np.allclose(pose.axes, true.axes, atol=math.radians(0.2))
    assert flown(*timed).pose_at(106).position_error_m > 20


def test_the_parser_finds_each_message_however_it_is_cut_and_whatever_lies_between():
    rng = random.Random(1)
    for _ in range(100):
        kinds = [POSITION, POSITION_V1, POSITION_SIGNED]
        data = b"".join(rng.randbytes(rng.randrange(40)) + HEARTBEAT + rng.choice(kinds) for _ in range(10))
        parser, cuts = Parser(), sorted(rng.sample(range(len(data)), 20))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert [message.fields["lat"] for piece in pieces for message in parser.read(piece)] == [-338568000] * 10


def test_a_message_with_any_bit_wrong_is_dropped():
    for bit in range(8 * len(POSITION)):
        assert not list(Parser().read((int.from_bytes(POSITION, "big") ^ 1 << bit).to_bytes(len(POSITION), "big")))


def test_the_clock_takes_out_jitter_and_knows_a_backlog():
    clock = ArrivalClock()
    for stamp_s in (0, 0.1, 0.2, 0.3):  # read all at once, on connecting
        clock.time_of(stamp_s, 50 + stamp_s / 100)
        assert clock.catching_up
    assert clock.time_of(0.4, 50.15) == pytest.approx(50.103, abs=0.001) and not clock.catching_up
    assert clock.time_of(0.5, 53.2) == pytest.approx(50.203, abs=0.001) and clock.lag_s == pytest.approx(3, abs=0.01)
    assert clock.time_of(0, 54) == 54  # the sender has started again


def test_over_udp_two_drones_are_told_apart_and_silence_is_named(monkeypatch):
    def cause(viewer):
        try:
            return viewer.at(time.monotonic())
        except NoPose as error:
            return str(error)

    def send_until(viewer, port, done):
        other = pack("GLOBAL_POSITION_INT", 7, time_boot_ms=0, lon=1, lat=1, relative_alt=9000, hdg=0)
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            for _ in range(3000):
                link.sendto(other + mavlink_of(Pose(3, 55, 100, 40, -50), 0), (HOST, port))
                if done(found := cause(viewer)):
                    return found
                time.sleep(0.01)
        pytest.fail(str(found))

    options = Options(telemetry=f"udp://{HOST}:{(port := free_port(socket.SOCK_DGRAM))}")
    with closing(Viewer(options, LiveConfig(STREAM))) as viewer:
        send_until(viewer, port, lambda found: "systems 1, 7; say which has the camera with --drone-id" in found)
    with closing(Viewer(options, LiveConfig(STREAM, drone_id=1))) as viewer:
        pose, lens = send_until(viewer, port, lambda found: isinstance(found, tuple))
        assert (pose.lon, pose.yaw_deg, lens.fov_deg, pose.height_error_m) == pytest.approx((3, 40, 70, 30))
        monkeypatch.setattr(telemetry, "SILENT_S", 0)
        assert "has been silent since 20" in cause(viewer)


POSE_FILE = "lon = 3\nlat = 55.5\nheight_m = 80\nyaw_deg = 45\npitch_deg = -60\nfov_deg = 70\n"


def test_a_fixed_pose_is_read_as_an_editor_may_save_it(tmp_path):
    (file := tmp_path / "pose.toml").write_bytes(POSE_FILE.upper().replace("\n", "\r\n").encode("utf-8-sig"))
    pose, lens = Viewer(Options(telemetry=file), LiveConfig(STREAM)).at(0)
    assert pose == Pose(3, 55.5, 80, 45, -60) and lens.fov_deg == pytest.approx(70)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("yaw_deg", "heading", "'heading' is no part of a pose"),
        ("fov_deg = 70", "", "lacks fov_deg"),
        ("-60", "60", "pitch_deg is from 0"),
        ("55.5", '"55 30 N"', "lat is a number"),
        ("55.5", "155", "needs a longitude"),
        ("55.5", "55,5", "cannot be read as TOML"),
    ],
)
def test_a_bad_pose_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    (file := tmp_path / "pose.toml").write_text(POSE_FILE.replace(old, new))
    with pytest.raises(InputError, match=f"pose.toml.*{cause}"):
        Viewer(Options(telemetry=file), LiveConfig(STREAM))
