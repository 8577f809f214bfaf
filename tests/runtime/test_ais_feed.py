"""Live feeds from peers on loopback, and the station's account of its AIS."""

import dataclasses
import json
import socket
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest
from pyproj import Transformer

from engine_bundle import make_bundle
from hullwatch import Detector, InputError, Options
from hullwatch.ais import AisLog, feed, log_file, store
from hullwatch.bundle import Bundle, Tiling
from hullwatch.station import service
from made_ais import HEADER, NOON, Sea, checked, encoded, iso, timed, until, verdicts
from replay import Replay, save
from station_rig import PLACE, Rig, sea

SEA = Sea()
A, B = 244000001, 244000002
LON, LAT = Transformer.from_crs(32631, 4326, always_xy=True).transform(500_064, 6_099_988)  # the rig's first ship
(AT_THE_RIG,) = encoded(type=1, mmsi=A, lon=LON, lat=LAT, speed=0)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    for name in ("RETRY_S", "LONGEST_RETRY_S", "BATCH_S"):
        monkeypatch.setattr(feed, name, 0.02)


@pytest.fixture
def server():
    """It holds its port, and refuses connections until a test has it listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        bound.settimeout(30)
        yield bound


def address(server, login=""):
    return f"tcp://{login}127.0.0.1:{server.getsockname()[1]}"


def accept(server):
    server.listen()
    return server.accept()[0]


def now(*hulls):
    return SEA.scene(*hulls, time=f"{iso(round(time.time()) - NOON)}Z")


def test_a_tcp_feed_is_timed_as_it_arrives_and_reconnects(server):
    with AisLog(address(server)) as log:
        assert "refused" in until(lambda: log.problem) and "is down" in log.match(now((0, 0))).scene.ais["reason"]
        for mmsi, east in ((A, 0), (B, 900)):
            with accept(server) as link:
                sentence = SEA.sentence(mmsi, east, 0, speed=0).encode()
                link.sendall(sentence[:20])
                time.sleep(0.05)
                link.sendall(sentence[20:] + b"\r\n")
                until(lambda: log.match(now((east, 0)))[0].mmsi == mmsi)  # noqa: B023
                assert log.problem is None
        found = log.match(now((0, 0), (900, 0), (0, 900)))
    assert verdicts(found) == [A, B, "no_data"] and found[0].ais_age_s < 30  # it has not listened for long enough


def test_a_feeds_own_times_are_used_and_an_outage_gives_no_data(server):
    def send(*times):
        with accept(server) as link:
            link.sendall("".join(timed(SEA.sentence(A, 0, 0, speed=0), t) for t in times).encode())
        until(lambda: log.match(SEA.scene()).scene.ais["last"] == f"{iso(times[-1])}Z")

    with AisLog(address(server)) as log:
        send(-900, -700, -500, -100)
        send(100, 500)
        found = [verdicts(log.match(SEA.scene((0, 0), (0, 900), time=f"{iso(t)}Z"))) for t in (-500, 0, 400)]
    assert found == [[A, "unmatched"], [A, "no_data"], [A, "unmatched"]]


def test_a_silent_feed_is_a_problem_and_is_dialled_again(server, monkeypatch):
    monkeypatch.setattr(feed, "SILENT_S", 0.2)
    server.listen()
    with AisLog(address(server)) as log, accept(server), accept(server) as link:
        assert "silent since" in log.problem
        link.sendall(b"$GPGGA,1*00\r\n")
        until(lambda: log.problem is None)


def test_gpsd_is_asked_for_its_sentences(server):
    with AisLog(address(server)), accept(server) as link:
        link.sendall(b'{"class":"VERSION","release":"3.22"}\r\n')
        assert json.loads(link.recv(100).removeprefix(b"?WATCH=").strip(b";\n")) == {"enable": True, "nmea": True}


def test_a_udp_feed_waits_for_its_port_and_takes_datagrams_whole_or_split():
    def send():
        for data in (SEA.sentence(A, 0, 0, speed=0), split[:20], split[20:] + "\r\n", "\xff" * 20_000):
            sender.sendto(data.encode(), place)
        return verdicts(log.match(now((0, 0), (900, 0)))) == [A, B]

    split = SEA.sentence(B, 900, 0, speed=0)
    with socket.socket(type=socket.SOCK_DGRAM) as holder, socket.socket(type=socket.SOCK_DGRAM) as sender:
        holder.bind(("127.0.0.1", 0))
        place = holder.getsockname()
        with AisLog(f"udp://127.0.0.1:{place[1]}") as log:
            assert "in use" in until(lambda: log.problem)
            holder.close()
            until(send)


def test_a_feed_keeps_only_so_much(server, monkeypatch):
    monkeypatch.setattr(store, "MAX_KEPT", 500)
    sentence = SEA.sentence(A, 0, 0, speed=0)
    with AisLog(address(server)) as log, accept(server) as link:
        link.sendall(b"x" * 3_000_000 + b"\n")
        for start in range(-4000, 0, 200):
            link.sendall("".join(timed(sentence, t) for t in range(start, start + 200)).encode())
            until(lambda: log.match(SEA.scene()).scene.ais["last"] == f"{iso(start + 199)}Z")  # noqa: B023
        assert 300 <= log.match(SEA.scene()).scene.ais["reports"] <= 500


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("udp://:10110", "udp://:10110"), ("TCP://me:p@ss/word@ais.example:5631/", "tcp://ais.example:5631"),
        ("tcp://[::1]:10110?token=secret", "tcp://[::1]:10110"), (Path("tcp://a:1"), "tcp://a:1"), ("a:1", Path("a:1")),
    ],
)  # fmt: skip
def test_an_address_keeps_only_its_host_and_port(given, kept):
    assert Options(ais=given).absolute().ais == (kept.absolute() if isinstance(kept, Path) else kept)


@pytest.mark.parametrize(
    "given", ["tcp://me:secret@host", "tcp://:1", "udp://:70000", "https://me:secret@a:1", "tcp://me:secret"]
)
def test_a_bad_address_is_refused_without_being_repeated(given):
    with pytest.raises(InputError, match="tcp://HOST:PORT") as refusal:
        Options(ais=given)
    assert "secret" not in str(refusal.value)


def test_the_detector_takes_a_feed(server, tmp_path, caplog):
    scene, bundle = save(tmp_path / "a.tif", sea(1), **PLACE), Bundle(Path(), "drawn", 2, Tiling(256, 32, 32))
    with Detector(bundle, backend=Replay(), ais=address(server, "me:secret@")) as detector:
        before = until(
            lambda: (found := detector.detect(scene, time=datetime.now(timezone.utc))) and caplog.text and found
        )
        with accept(server) as link:
            link.sendall(f"{AT_THE_RIG}\n".encode())
            until(lambda: detector.detect(scene, time=datetime.now(timezone.utc))[0].mmsi == A)
        assert "secret" not in f"{caplog.text}{dataclasses.asdict(before.scene)}{detector.options}"


@pytest.fixture
def rig(tmp_path, tmp_path_factory):
    rig = Rig(tmp_path, make_bundle(tmp_path_factory.mktemp("model")).root)
    yield rig
    rig.stop()


def test_the_station_keeps_its_feed_through_a_workers_death(rig, server, capfd):
    rig.start({"ais": address(server, "me:secret@"), "time": datetime.now(timezone.utc)})
    rig.problem("is down")
    with accept(server) as link:
        link.sendall(f"{AT_THE_RIG}\n".encode())
        rig.until(lambda: rig.health()["ok"])
        (rig.flags / "a.tif").write_text("kill")
        rig.drop("a.tif", 1)
        assert rig.result("a.tif")["features"][0]["properties"]["mmsi"] == A
    rig.stop()
    written = b"".join(path.read_bytes() for path in rig.out.rglob("*") if path.is_file())
    assert b"127.0.0.1" in written and b"secret" not in written and "secret" not in "".join(capfd.readouterr())


def test_health_tells_of_a_log_that_is_unreadable_old_or_deleted_and_ships_are_still_reported(rig, tmp_path):
    (log := tmp_path / "ais.csv").write_text(SEA.row(A, 0, 0, 0))  # as a rotation leaves it: without its header
    rig.start({"ais": log, "time": datetime(2024, 5, 6, 12)})
    rig.problem("CSV header")
    rig.drop("a.tif", 2)
    assert [ship["properties"]["ais_status"] for ship in rig.result("a.tif")["features"]] == ["no_data"] * 2
    log.write_text(HEADER + SEA.row(A, 0, 0, 0))
    rig.problem("no position later than 2024-05-06T12:00:00Z")
    log.write_text(HEADER + SEA.row(A, round(time.time()) - NOON, 0, 0))
    rig.until(lambda: rig.health()["ok"])
    log.unlink()
    rig.problem("No such file")
    rig.drop("b.tif", 1)
    assert rig.ships("b.tif") == 1 and not rig.health()["ok"]


def test_a_station_keeps_watch_and_can_be_stopped_while_a_large_log_is_read(rig, tmp_path, monkeypatch):
    def endless(file):
        while True:
            time.sleep(0.01)
            yield []

    asked, excerpt = [], AisLog.excerpt
    monkeypatch.setattr(log_file.LogFile, "read", endless)
    monkeypatch.setattr(AisLog, "excerpt", lambda *given: asked.append(given) or excerpt(*given))
    monkeypatch.setattr(service, "GRACE_S", 0)
    (log := tmp_path / "ais.csv").write_text(HEADER)
    rig.start({"ais": log, "time": datetime(2024, 5, 6, 12)})
    rig.drop("a.tif", 1)
    rig.until(lambda: asked)
    rig.drop("b.tif", 1)
    rig.until(lambda: rig.health()["backlog"] == 2)
    rig.stop()
    assert rig.health()["status"] == "stopped" and not rig.files("*.geojson")


def test_a_feed_tells_where_its_own_ship_is_while_that_is_fresh(server, monkeypatch):
    own = "!" + checked(AT_THE_RIG[1:-3].replace("VDM", "VDO"))
    with AisLog(address(server)) as log, accept(server) as link:
        link.sendall(f"!{checked(AT_THE_RIG[1:-3].replace('VDO', 'VDM'))}\r\n".encode())
        until(lambda: log.match(now()).scene.ais["last"])
        assert log.own_ship is None
        link.sendall(f"{own}\r\n".encode())
        assert until(lambda: log.own_ship) == pytest.approx((LON, LAT), abs=1e-5)
        link.sendall(f"${checked('GPRMC,120000,A,3330.0,S,07115.0,W,0,0,060524,,')}\r\n".encode())
        until(lambda: log.own_ship == (-71.25, -33.5))
        monkeypatch.setattr(feed, "OWN_FIX_S", 0)
        assert log.own_ship is None
