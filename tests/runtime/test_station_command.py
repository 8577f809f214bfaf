"""`hullwatch watch` as a user or systemd runs it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from engine_bundle import make_bundle
from hullwatch.station import service
from station_rig import scene_bytes

# Python runs this first in the station and in its worker.
NO_SOCKETS = """
import os, sys
def refuse(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        os.write(2, f"network use: {event}\\n".encode())
        raise OSError("no network")
sys.addaudithook(refuse)
"""


@pytest.fixture
def planned(cli, monkeypatch):
    """The plan that a command line gives."""

    def plan(*arguments):
        plans = []
        monkeypatch.setattr(service, "serve", lambda plan: plans.append(plan) or True)
        done = cli("watch", *arguments)
        assert done.status == 0, done.err
        return plans[0]

    return plan


def test_options_come_from_a_file_and_the_command_line_wins(planned, tmp_path):
    (config := tmp_path / "station.toml").write_text(
        'inbox = "in"\noutput = "/results"\nsettle = 9\nkeep-days = 30\nlow_disk_mb = 5\nreport = false\n'
        'bands = [3, 2, 1]\ntime = 2024-06-01T10:30:00Z\nformat = ["kml", "csv"]\nais = "ais.log"\nmodel = "shipped"\n'
    )
    plan = planned("--config", config)
    assert (plan.inbox, plan.outdir, plan.options.ais) == (tmp_path / "in", Path("/results"), tmp_path / "ais.log")
    assert (plan.settle_s, plan.keep_days, plan.low_disk_mb, plan.formats) == (9, 30, 5, ("kml", "csv"))
    assert (plan.options.bands, plan.options.time.minute, plan.options.model) == ((3, 2, 1), 30, "shipped")
    plan = planned("other", "--settle", 5, "--report", "--format", "nmea", "--config", config)
    assert (plan.inbox, plan.settle_s, plan.formats, plan.keep_days) == (Path("other"), 5, ("nmea", "report"), 30)


@pytest.mark.parametrize(
    "line, status, words",
    [
        ("setle = 1", 1, "'setle' is no option"),
        ("settle = ", 1, "cannot be read as TOML"),
        ("settle = [1]", 1, "takes one value"),
        ("settle = 'soon'", 2, "--settle"),
        ("settle = inf", 1, "--settle"),
        ("keep-days = 0", 1, "--keep-days must be above 0"),
        ("keep-days = true", 2, "--keep-days"),
        ("gsd = -1", 1, "--gsd must be above 0"),
        ("format = 'pdf'", 2, "'pdf' is none of"),
        ("udp = 'nowhere'", 1, "HOST:PORT"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(cli, tmp_path, line, status, words):
    (tmp_path / "station.toml").write_text(line)
    done = cli("watch", tmp_path, "-o", tmp_path / "out", "--config", tmp_path / "station.toml")
    assert (done.status, words in done.err, (tmp_path / "out").exists()) == (status, True, False), done.err


def test_a_missing_inbox_or_model_ends_the_start(cli, tmp_path):
    done = cli("watch", tmp_path / "typo", "-o", tmp_path / "out")
    assert done.status == 1 and "typo is no folder" in done.err
    done = cli("watch", tmp_path, "-o", tmp_path / "out", "--model", tmp_path / "none")
    assert done.status == 1 and "no folder with a model.json" in done.err


def test_once_drains_the_inbox_leaves_it_untouched_and_tells_of_a_bad_file(cli, tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (inbox / "good.tif").write_bytes(scene_bytes(tmp_path, 2))
    (inbox / "empty.tif").touch()
    before = {path: path.stat().st_ctime_ns for path in (inbox, *inbox.iterdir())}
    model = make_bundle(tmp_path / "model").root
    command = ["watch", inbox, "-o", tmp_path / "out", "--model", model, "--backend", "onnxruntime", "--settle", 0]
    for status, events in ((1, ["done", "set_aside"]), (0, [])):
        done = cli(*command, "--once")
        logged = [json.loads(line)["event"] for line in done.err.splitlines()]
        assert (done.status, sorted(set(logged) & {"done", "set_aside"}), done.out) == (status, events, "")
    assert before == {path: path.stat().st_ctime_ns for path in (inbox, *inbox.iterdir())}
    index = (tmp_path / "out/index.html").read_text()
    assert 'href="./good.tif.html"' in index and "the file is empty" in index
    assert (tmp_path / "out/good.tif.html").is_file()


def test_it_reloads_on_sighup_stops_on_sigterm_and_opens_no_socket(cli, tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (inbox / "a.tif").write_bytes(scene_bytes(tmp_path, 2))
    (tmp_path / "sitecustomize.py").write_text(NO_SOCKETS)
    model = make_bundle(tmp_path / "model").root
    arguments = ["watch", inbox, "-o", tmp_path / "out", "--model", model, "--backend", "onnxruntime", "--settle", "0"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-m", "hullwatch", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment, start_new_session=True) as process:
        try:
            lines = map(json.loads, process.stderr)  # any other line fails the test
            assert next(line for line in lines if line["event"] == "done")["ships"] == 2
            second = cli(*arguments)
            assert second.status == 1 and "another station" in second.err
            os.killpg(process.pid, signal.SIGHUP)
            worker = next(line for line in lines if line["event"] == "model_ready")["worker"]
            os.killpg(process.pid, signal.SIGTERM)
            assert [line["event"] for line in lines] == ["stopped"]
            assert process.wait() == 0
        finally:
            process.kill()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)
    health = json.loads((tmp_path / "out/health.json").read_bytes())
    assert (health["status"], health["backlog"], health["last_success"]["scene"]) == ("stopped", 0, "a.tif")


def test_send_comes_from_a_file_and_no_mistake_shows_a_password(planned, cli, tmp_path):
    address = "mqtts://me:secret@127.0.0.1:1?ca="
    (config := tmp_path / "station.toml").write_text(f'send = ["stdout", "{address}ca.pem"]')
    for arguments in (["--send", "-", address], ["--settle", address], ["--config", config], ["--udp", address]):
        done = cli("watch", tmp_path, "-o", tmp_path / "out", *arguments)
        assert done.status and "secret" not in done.err
    plan = planned("in", "-o", "out", "--config", config)
    assert plan.send == ("stdout", f"{address}{tmp_path}/ca.pem") and "secret" not in repr(plan)
