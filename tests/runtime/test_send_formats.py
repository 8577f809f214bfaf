"""What --send's addresses mean, and what each format says, read back by pynmea2 and takproto."""

import dataclasses
import json
import random
import socket

import pynmea2
import pytest
import takproto

from hullwatch.addresses import parse_address, without_logins
from hullwatch.errors import InputError
from hullwatch.outputs.send import open_senders, parse_destinations
from hullwatch.outputs.send.targets import LOST_AFTER_S, TrackTable
from made_detections import box, made_detection, tracked


def datagrams(scheme, act, query=""):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        with open_senders([f"{scheme}://127.0.0.1:{peer.getsockname()[1]}?{query}"], station="quay 7") as senders:
            act(senders)
            senders.flush()
        peer.setblocking(False)
        heard = []
        with pytest.raises(BlockingIOError):
            while True:
                heard.append(peer.recv(2000))
        return heard


def sentences(act, query=""):
    heard = datagrams("nmea+udp", act, query)
    assert all(line.endswith(b"\r\n") and len(line) <= 82 for line in heard)
    return [pynmea2.parse(line.decode("ascii"), check=True) for line in heard]


def events(act):
    return [takproto.parse_proto(datagram).cotEvent for datagram in datagrams("cot+udp", act)]


def test_ttm_gives_range_bearing_course_and_speed_and_the_target_is_lost_at_the_end():
    # On the equator a minute of longitude is 1855.325 m.
    ship = tracked(70, lon=-1 / 60, lat=0.0, speed_kn=12.34, course_deg=359.97, ais_status="matched", mmsi=244000001)
    ship = dataclasses.replace(ship, vessel_name="A,VERY*LONG NAME FOR A VESSEL")
    ttm, tll, *lost = sentences(lambda senders: senders.send([ship], own_ship=(0, 0), camera=(1, 1)))
    assert [type(sentence) for sentence in (ttm, tll, *lost)] == [pynmea2.TTM, pynmea2.TLL] * 2
    assert list(map(float, (ttm.distance, ttm.bearing, ttm.speed, ttm.cog))) == [1.0018, 270, 12.3, 0]
    assert (ttm.brg_ref, ttm.cog_unit, ttm.dist_unit, ttm.status, ttm.acquisition) == ("T", "T", "N", "T", "A")
    assert ttm.name.startswith("A VERY LONG") and f"{ttm.timestamp:%T}" == "07:08:09"
    assert (ttm.target_number, tll.target_number, tll.longitude) == (1, 1, pytest.approx(-1 / 60))
    assert (lost[0].status, lost[1].target_status, lost[1].target_number) == ("L", "L", 1)


@pytest.mark.parametrize(("query", "bearing"), [("", None), ("origin=camera", 0), ("origin=1,0", 180)])
def test_a_drone_is_not_taken_for_the_own_ship_unless_asked(query, bearing):
    first = sentences(lambda senders: senders.send([tracked(1, lon=0.0, lat=0.0)], camera=(0, -1)), query)[0]
    assert getattr(first, "bearing", None) == bearing


def test_tak_gets_a_marker_and_then_its_end():
    ship = tracked(3, speed_kn=10.0, course_deg=45.0, ais_status="matched", mmsi=244000001, vessel_name='A&<B">\x01Ø')
    seen, lost = events(lambda senders: senders.send([dataclasses.replace(ship, source="\udcff</event>")]))
    assert (seen.type, seen.lon, seen.lat) == ("a-u-S", pytest.approx(ship.lon), pytest.approx(ship.lat))
    assert (seen.detail.track.speed, seen.detail.track.course) == (5.14, 45)
    assert seen.detail.contact.callsign == 'A&<B"> Ø' and "MMSI 244000001" in seen.detail.xmlDetail
    assert 1000 < seen.staleTime - seen.sendTime < 60_000
    assert lost.type == "t-x-d-d" and f'<link uid="{seen.uid}"' in lost.detail.xmlDetail
    assert events(lambda senders: senders.send([ship]))[0].uid != seen.uid  # track 3 of another run is another vessel


def test_a_scene_sent_twice_updates_its_markers():
    scene = made_detection([box(1, 1, 9, 4), box(1, 11, 9, 14)], corner=(4, 52))
    first, again = ([event.uid for event in events(lambda senders: senders.send_scene(scene))] for _ in range(2))
    assert first == again and len(set(first)) == 2


def test_json_lines_tell_of_an_empty_sea_and_of_ships_in_pixels_but_not_of_a_lone_sighting(capfd):
    with open_senders(["stdout"], station="quay") as senders:
        senders.send_scene(made_detection(source="\udcff\n.tif"))
        senders.send([tracked(5, lon=None, lat=None), tracked(None)], camera=(4, 52))
        senders.send([], [5, 6])
    scene, seen, lost = map(json.loads, capfd.readouterr().out.splitlines())
    assert (scene["type"], scene["ships"], scene["examined"], scene["station"]) == ("scene", 0, 1, "quay")
    assert (seen["status"], seen["track_id"], seen["x_px"], seen["camera"]) == ("tracking", 5, 20, [4, 52])
    assert (lost["status"], lost["track_id"], lost["seq"]) == ("lost", 5, 3)


def test_a_video_in_the_inbox_gives_each_vessel_once():
    blank = made_detection(corner=(4, 52))
    frames = [
        dataclasses.replace(blank, ships=ships, scene=dataclasses.replace(blank.scene, video_frame=frame))
        for frame, ships in enumerate([(tracked(1, lat=1.0), tracked(2, lat=2.0)), (tracked(1, lat=3.0),), ()])
    ]
    assert [target.latitude for target in sentences(lambda senders: senders.send_file(frames))] == [3, 2]
    frames[2] = dataclasses.replace(frames[2], ships=(tracked(2, lat=None),))  # the telemetry has ended
    assert [target.latitude for target in sentences(lambda senders: senders.send_file(frames))] == [3, 2]


def test_a_track_is_reported_at_intervals_and_is_lost_if_nothing_ends_it():
    table = TrackTable(1.0)
    assert [tick for tick in range(20) if table.update([tracked(1)], (), tick / 8)] == [0, 8, 16]
    assert table.update([tracked(1, ais_status="unmatched")], (), 2.5)
    assert not table.update([], (), 2 + LOST_AFTER_S)
    assert [target.status for target in table.update([], (), 3 + LOST_AFTER_S)] == ["lost"]
    assert not table.update([], [1], 4 + LOST_AFTER_S)


def test_a_vessel_keeps_its_number_and_no_two_share_one():
    rng, table, shown, alive, most = random.Random(0), TrackTable(0), {}, [], 0
    for frame in range(120):
        ended = [alive.pop(rng.randrange(len(alive))) for _ in range(min(len(alive), 2 if frame < 60 else 7))]
        alive += range(5 * frame, 5 * frame + 5)
        most = max(most, len(alive) + len(ended))
        for ship, number, status in table.update([tracked(key) for key in alive if rng.random() < 0.8], ended, 0):
            if ship.track_id not in shown:
                assert number not in shown.values() and number <= max(most, 99)
                assert number <= 99 or set(range(1, 100)) <= set(shown.values())
            assert shown.setdefault(ship.track_id, number) == number
            if status == "lost":
                del shown[ship.track_id]
        assert set(shown) <= set(alive)
    assert most > 150


def test_a_number_is_not_given_again_at_once():
    table = TrackTable(0)
    assert [table.update([tracked(key)], [key], 0)[0].number for key in range(100)] == [*range(1, 100), 1]


def test_addresses_get_their_usual_ports_and_a_repeat_counts_once():
    given = ["NMEA+UDP://bridge", "cot+tls://[::1]", "mqtts://me:p%25@a/b/", "nmea+listen://", "-", "stdout"]
    assert list(map(str, parse_destinations(given, "bridge:10110"))) == [
        "nmea+udp://bridge:10110", "cot+tls://[::1]:8089", "mqtts://a:8883/b", "nmea+listen://:10110", "stdout",
    ]  # fmt: skip


def test_a_password_may_hold_any_character_and_is_never_shown():
    rng = random.Random(0)
    for _ in range(300):
        password = "zq".join(rng.choices("@:/?#&=[] \\'é1", k=4)) + "zq"
        text = f"mqtts://me:{password}@broker:1/a?every=2"
        (destination,) = parse_destinations([text])
        assert (destination.address.password, destination.every) == (password, 2)
        assert "zq" not in f"{destination} {destination!r} {without_logins(f'cannot open {text}')}"
    assert parse_address("mqtt://me:a%40b@broker").password == "a@b"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("udp://me:secret@a:1", "nmea\\+udp://"), ("me:secret@a:1", "starts with"), ("mqtt://me:secret", "port"),
        ("mqtt://me:secret@a:0", "port"), ("mqtt://me:secret@10.1", "four numbers"), ("mqtt://me:secret@", "no host"),
        ("mqtt://me:secret@a/#", "topic"), ("mqtt://:secret@a", "no user"), ("cot+tcp://me:secret@a", "only an MQTT"),
        ("mqtt://a?password=secret", "these options"), ("mqtt://a?ca=x", "these options"), ("-?every=nan", "seconds"),
        ("mqtt://a?queue=0", "from 1"), ("nmea+udp://a?origin=91,0", "LAT,LON"), ("mqtts://a?key=k", "no cert"),
        ("mqtts://me:secret@127.0.0.1?ca=none.pem", "none.pem: No such file"), (f"cot+tls://a?cert={__file__}", "PEM"),
    ],
)  # fmt: skip
def test_a_bad_address_is_refused_without_its_password(text, cause):
    with pytest.raises(InputError, match=cause) as refused:
        open_senders([text])
    assert "secret" not in str(refused.value)
