"""Targets for the bridge, read back by pynmea2, and the compact table."""

import dataclasses
import socket
from contextlib import closing, suppress

import pynmea2
import pytest

from hullwatch.errors import InputError
from hullwatch.outputs.send import open_senders, sockets
from hullwatch.results import Failure, UnseenVessel
from made_detections import box, made_detection, write

HULL = box(10, 10, 30, 15)


def scene(*changes, **record):
    blank = made_detection([HULL], corner=(4, 52))
    ships = tuple(dataclasses.replace(blank[0], **change) for change in changes)
    return dataclasses.replace(blank, ships=ships, scene=dataclasses.replace(blank.scene, **record))


def parsed(data):
    lines = data.decode("ascii").splitlines(True)
    assert all(line.endswith("\r\n") and len(line) <= 82 for line in lines)
    return [pynmea2.parse(line, check=True) for line in lines]


def targets(tmp_path, *changes):
    return parsed(write(tmp_path / "a.nmea", scene(*changes)).paths[0].read_bytes())


@pytest.mark.parametrize(("lon", "lat"), [(4.123456, 52.654321), (-0.000123, -7.05), (179.9999999, -59.9999999)])
def test_a_target_is_where_its_ship_is(tmp_path, lon, lat):
    (target,) = targets(tmp_path, {"lon": lon, "lat": lat})
    assert isinstance(target, pynmea2.TLL)
    assert (target.longitude, target.latitude) == pytest.approx((lon, lat), abs=1e-6)
    assert (len(target.lat), len(target.lon)) == (9, 10) and float(target.lat[2:]) < 60 > float(target.lon[3:])
    assert (target.target_number, target.target_status, f"{target.timestamp:%T}") == (1, "T", "07:08:09")


def test_unmatched_ships_come_first_and_no_number_is_used_twice(tmp_path):
    matched = [{"ais_status": "matched", "mmsi": 244000000 + n} for n in range(120)]
    found = targets(tmp_path, *matched, {}, *({"ais_status": "unmatched", "length_m": m} for m in (9.0, 80.0)))
    assert [target.target_name for target in found[:4]] == ["NO AIS 80M", "NO AIS 9M", "SHIP 22M", "244000000"]
    assert [target.target_number for target in found] == list(range(1, 124))


@pytest.mark.parametrize(
    ("name", "shown"), [("A,B*C$D!E\\F^G~H\r\nI", "A B C D E F G H I"), ("X" * 99, "X" * 29), ("船", "244000001")]
)
def test_a_name_cannot_break_its_sentence(tmp_path, name, shown):
    (target,) = targets(tmp_path, {"ais_status": "matched", "mmsi": 244000001, "vessel_name": name})
    assert (target.target_name, len(target.data)) == (shown, 9)


def test_scenes_without_a_time_or_a_place(tmp_path):
    output = write(tmp_path / "a.nmea", scene({"time": None}), made_detection([HULL, HULL]), scene())
    (target,) = parsed(output.paths[0].read_bytes())
    assert target.timestamp is None
    assert [path.name for path in output.paths] == ["a.nmea", "a.nmea.scenes.json"]
    assert "2 ship(s) are left out" in output.notes[0]


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_a_burst_reaches_a_listener_with_a_small_buffer(monkeypatch, family, host):
    try:
        listener = socket.socket(family, socket.SOCK_DGRAM)
        listener.bind((host, 0))
    except OSError:
        pytest.skip(f"this machine has no {host}")
    heard = []

    def drain(_seconds=0):
        with suppress(BlockingIOError):
            while True:
                heard.append(listener.recv(200))

    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
    listener.setblocking(False)
    monkeypatch.setattr(sockets.time, "sleep", drain)  # the listener runs only while the sender pauses
    address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    with closing(listener), open_senders([], address) as senders:
        senders.send_scene(made_detection([HULL]))
        senders.send_scene(scene(*[{}] * 2005))
        senders.flush()
        drain()
        assert senders._peers[0].link._socket.getsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST)
    assert [target.target_number for datagram in heard for target in parsed(datagram)] == list(range(1, 2006))


@pytest.mark.parametrize(
    "address",
    ["", "10110", ":10110", "bridge", "bridge:0", "bridge:65536", "::1:10110", "udp://bridge:1", "10.1:5", "a:1"],
)
def test_a_bad_address_is_refused(monkeypatch, address):
    def unknown(host, *_, **__):
        assert host == "a"
        raise socket.gaierror(-2, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(InputError, match="--udp"):
        open_senders([], address)


def test_the_compact_table(tmp_path):
    seen = scene(
        {"ais_status": "matched", "mmsi": 244000001, "lat": 51.99991, "lon": -4.0002, "axis_deg": 179.8},
        {"ais_status": "unmatched", "lat": 50.0, "lon": 4.12346, "length_m": 80.4},
        time="2024-05-06T07:08:09Z", examined=0.499, screened=0.5,
    )  # fmt: skip
    seen = dataclasses.replace(seen, unseen=(UnseenVessel("a.tif", 244000002, "ANNA", 4.5, 52.25, 1, 1, None, 5),))
    cloudy = scene(source="=b,.tif", oversize=1)
    write(tmp_path / "a.csv", seen, cloudy, Failure("c.tif", "cut"), made_detection([HULL], "d.png"), format="compact")
    assert (tmp_path / "a.csv").read_bytes().decode().split("\n") == [
        "kind,lat,lon,m,axis,id,time,seen,off,age,kn,cog,type,track,speed,course",
        "S,,,,,a.tif,2024-05-06T07:08:09Z,99",
        "U,50,4.1235,80,90",
        "M,51.9999,-4.0002,22,0,244000001",
        "A,52.25,4.5,,,244000002,,,,5",
        'S,,,,,"\'=b,.tif",,100?',
        "F,,,,,c.tif",
        "",
    ]
    assert (tmp_path / "a.pixel.csv").read_text().splitlines()[::2] == [
        "kind,y,x,px,axis,id,time,seen,off,age,kn,cog,type,track,speed,course",
        "N,12,20,20,90",
    ]
