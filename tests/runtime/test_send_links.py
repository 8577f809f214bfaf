"""--send against real peers on loopback, which are slow, absent, or cut and restored."""

import json
import logging
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pynmea2
import pytest
import takproto
import trustme

from broker import PASSWORD, USER, Broker, free_port
from engine_bundle import make_bundle
from hullwatch.outputs.send import link, mqtt, open_senders, senders, sockets, targets
from made_ais import until
from made_detections import box, made_detection, tracked
from station_rig import Rig


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(link, "LONGEST_RETRY_S", 0.05)
    monkeypatch.setattr(mqtt, "POLL_S", 0.02)
    monkeypatch.setattr(senders, "CLOSE_S", 0.5)


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.stop(abruptly=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("keys"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("takserver", "takserver"), ("client", "station")):
        authority.issue_cert(identity).private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    return folder


def login(broker, scheme="mqtt", password=PASSWORD):
    return f"{scheme}://{USER}:{password}@127.0.0.1:{broker.port}"


def state(sending):
    return sending.states()[0]


def problem(sending, words):
    return until(lambda: words in (state(sending)["problem"] or ""))


def listener(port=0):
    server = socket.create_server(("127.0.0.1", port))
    server.settimeout(30)
    return server


def lines(peer, count):
    peer.settimeout(30)
    with peer.makefile(newline="") as stream:
        return [pynmea2.parse(stream.readline(), check=True) for _ in range(count)]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_no_message_is_lost_while_the_broker_is_down_or_dies_with_some_in_flight(broker, version):
    def report(numbers):
        for number in numbers:
            sending.send([tracked(1, x_px=number)])

    broker.start().stop()
    with open_senders([f"{login(broker)}?every=0&version={version}"], station="quay/7") as sending:
        report(range(300))
        problem(sending, "refused")
        assert (state(sending)["state"], state(sending)["queued"]) == ("down", 300)
        broker.start()
        until(lambda: state(sending)["sent"] == 300)
        assert [message["x_px"] for message in broker.heard(300)] == list(range(300))
        assert broker.retained("hullwatch/quay_7/status") == "online" and not sending.problems()
        broker.freeze()
        report(range(300, 600))
        until(lambda: sending._peers[0].link._in_hand)
        broker.stop(abruptly=True)
        broker.start()
        until(lambda: state(sending)["sent"] == 600)
    heard = broker.heard(301)
    assert [message["seq"] for message in heard] == list(range(301, 602)) and heard[-1]["status"] == "lost"
    assert broker.retained("hullwatch/quay_7/status") == "offline"


def test_a_full_queue_drops_the_oldest_and_says_so(broker):
    broker.start().stop()
    with open_senders([f"{login(broker)}/a/b?queue=10"]) as sending:
        sending.send([tracked(key) for key in range(25)])
        problem(sending, "queue is full")
        assert (state(sending)["queued"], state(sending)["dropped"]) == (10, 15)
        broker.start()
        until(lambda: not sending.problems())
        assert [message["track_id"] for message in broker.heard(10)] == list(range(15, 25))


def test_a_broker_that_refuses_a_login_or_a_topic_is_a_problem_that_names_no_password(broker, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("hullwatch"), "propagate", True)
    (broker.folder / "acl").write_text(f"user {USER}\ntopic write only/the/targets\n")
    broker.start(f"acl_file {broker.folder}/acl")
    for address, words in ((login(broker, password="s3cr-wrong"), "the connection"), (login(broker), "a message")):
        with open_senders([address]) as sending:
            sending.send([tracked(1)])
            problem(sending, f"refused {words}")
            assert (state(sending)["queued"], state(sending)["sent"]) == (1, 0)
            assert "s3cr" not in json.dumps(sending.states()) + caplog.text
    assert "Not authorized" in caplog.text and "unsent" in caplog.text
    with open_senders([f"{login(broker)}/only/the"]) as sending:  # that it may not write its status does no harm
        sending.send([tracked(1)])
        until(lambda: state(sending)["sent"] and not sending.problems())


def test_mqtts_checks_the_broker_and_shows_its_own_certificate(broker, keys):
    pem = keys / "server.pem"
    broker.start(f"cafile {keys}/ca.pem", f"certfile {pem}", f"keyfile {pem}", "require_certificate true")
    with open_senders([f"{login(broker, 'mqtts')}?cert={keys}/client.pem"]) as sending:
        problem(sending, "certificate verify failed")
    with open_senders([f"{login(broker, 'mqtts')}?ca={keys}/ca.pem&cert={keys}/client.pem"]) as sending:
        sending.send([tracked(1)])
        assert broker.heard(1)[0]["track_id"] == 1


def test_a_tak_server_over_tls_must_have_the_right_name(keys):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.pem")
    context.load_cert_chain(keys / "takserver.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    address = f"cot+tls://127.0.0.1:{{}}?ca={keys}/ca.pem&cert={keys}/client.pem"
    with listener() as server, open_senders([address.format(server.getsockname()[1])]) as sending:
        with pytest.raises(OSError):
            context.wrap_socket(server.accept()[0], server_side=True)
        problem(sending, "mismatch")
    with listener() as server, open_senders([address.format(server.getsockname()[1]) + "&name=takserver"]) as sending:
        sending.send([tracked(1)])
        with context.wrap_socket(server.accept()[0], server_side=True) as peer:
            peer.sendall(b"<event/>" * 1000)  # a server relays everyone else's
            assert takproto.parse_proto(peer.recv(2000)).cotEvent.type == "a-u-S"


def test_a_display_that_comes_back_gets_the_newest_of_each_target():
    port = free_port()
    with open_senders([f"nmea+tcp://127.0.0.1:{port}?every=0"]) as sending:
        with listener(port) as server, server.accept()[0] as display:
            sending.send([tracked(8, lat=1.0), tracked(9, lat=2.0)])
            assert [target.target_number for target in lines(display, 2)] == [1, 2]
        problem(sending, "refused")
        for lat in (3.0, 4.0):
            sending.send([tracked(9, lat=lat)], [8])
        with listener(port) as server, server.accept()[0] as display:
            heard = [(target.target_number, target.latitude, target.target_status) for target in lines(display, 2)]
            assert heard == [(2, 4, "T"), (1, 1, "L")] and state(sending)["state"] == "up"


def test_displays_may_connect_and_hear_that_a_silent_cameras_targets_are_lost(monkeypatch):
    monkeypatch.setattr(senders, "SWEEP_S", 0.02)
    place = ("127.0.0.1", free_port())
    with open_senders([f"nmea+listen://127.0.0.1:{place[1]}"]) as sending:
        sending.send([tracked(1)])
        until(lambda: state(sending)["state"] == "listening")
        assert not sending.problems()
        with socket.create_connection(place) as first:
            assert lines(first, 1)[0].target_status == "T"
        until(lambda: state(sending)["state"] == "listening")
        with socket.create_connection(place) as second:
            monkeypatch.setattr(targets, "LOST_AFTER_S", 0)
            assert lines(second, 1)[0].target_status == "L"


def test_a_peer_that_reads_nothing_holds_up_neither_the_caller_nor_another_link(monkeypatch, capfd):
    monkeypatch.setattr(link, "STALL_S", 0.3)
    scene = made_detection([box(1, 1, 9, 4)] * 1500, corner=(4, 52))
    with listener() as deaf, open_senders([f"cot+tcp://127.0.0.1:{deaf.getsockname()[1]}", "-"]) as sending:
        sending.send_scene(scene)
        until(lambda: sending.states()[1]["sent"] == 1501 and state(sending)["sent"])
        problem(sending, "takes nothing")
        assert state(sending)["queued"] > 500
    assert len(capfd.readouterr().out.splitlines()) == 1501


def test_a_name_that_is_not_known_yet_is_waited_for(monkeypatch):
    def unknown(destination):
        raise socket.gaierror(-2, "Name or service not known")

    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        monkeypatch.setattr(sockets, "look_up", unknown)
        with open_senders([f"nmea+udp://127.0.0.1:{peer.getsockname()[1]}"]) as sending:
            sending.send_scene(made_detection([box(1, 1, 9, 4)] * 3, corner=(4, 52)))
            sending.flush()
            assert "not known" in sending.problems()[0] and (sending.udp_failures, state(sending)["dropped"]) == (1, 3)
            monkeypatch.undo()
            sending.send_scene(made_detection([box(1, 1, 9, 4)], "b.tif", corner=(4, 52)))
            sending.flush()
            assert not sending.problems() and peer.recv(200).startswith(b"$RATLL")


def test_a_program_ends_though_nothing_reads_its_output():
    script = """
from hullwatch.outputs.send import open_senders, senders
from made_detections import tracked
senders.CLOSE_S = 0.1
with open_senders(["-"]) as sending:
    sending.send([tracked(key) for key in range(1000)])
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[1], **pipes) as process:
        assert process.wait(60) == 0 and b"unsent" in process.stderr.read()


def test_an_inbox_station_goes_on_while_its_broker_is_down_and_shows_that_in_health(broker, tmp_path, capfd):
    broker.start().stop()
    rig = Rig(tmp_path, make_bundle(tmp_path / "model").root)
    with ExitStack() as stack:
        stack.callback(rig.stop)
        rig.start(send=(login(broker),), name="quay")
        rig.drop("a.tif", 2)
        assert rig.ships("a.tif") == 2 and rig.problem(f"mqtt://127.0.0.1:{broker.port}")
        rig.until(lambda: rig.health()["links"][0]["queued"] == 3)
        assert f'link_up{{station="quay",address="mqtt://127.0.0.1:{broker.port}"}} 0' in (
            (rig.out / "health.prom").read_text()
        )
        broker.start()
        assert [message["type"] for message in broker.heard(3)] == ["scene", "target", "target"]
        rig.until(lambda: rig.health()["ok"])
    stored = b"".join(path.read_bytes() for path in rig.out.rglob("*") if path.is_file())
    assert b"s3cr" not in stored + "".join(capfd.readouterr()).encode()
