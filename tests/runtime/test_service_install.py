"""`hullwatch service install`. Every test writes below a scratch root, and systemd's tools are stand-ins."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
import tomllib

from engine_bundle import make_bundle
from hullwatch.engines import gpu, jetson
from hullwatch.station import install
from station_rig import scene_bytes

pytest_plugins = ["stand_in_machine"]
ANALYZE = shutil.which("systemd-analyze")


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """It also takes the place of the system's root, where the tools only note how they were called."""
    (tools := tmp_path / "tools").mkdir()
    for name in ("systemctl", "systemd-sysusers", "chown"):
        (tools / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n')
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setenv("HULLWATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr(install, "SYSTEM_ROOT", tmp_path / "root")
    monkeypatch.setattr(gpu, "PCI_DEVICES", tmp_path / "pci")
    return tmp_path / "root"


@pytest.fixture
def installed(cli, root):
    def run(*arguments):
        done = cli("service", "install", "--root", root, *arguments)
        assert done.status == 0, done.err
        settings = defaultdict(list)
        for line in install.under(root, install.UNIT).read_text().splitlines():
            if "=" in line and not line.startswith("#"):
                key, _, value = line.partition("=")
                settings[key] += shlex.split(value)
        return settings, tomllib.loads(install.under(root, install.CONFIG).read_text())

    return run


def with_systemd(root):
    for folder in ("run/systemd/system", "etc/systemd/system"):
        (root / folder).mkdir(parents=True)


def test_by_default_it_runs_this_python_with_no_network_and_starts_nothing(installed, root, tmp_path):
    unit, options = installed()
    assert options == {"inbox": "/var/lib/hullwatch/inbox", "output": "/var/lib/hullwatch/results"}
    assert unit["ExecStart"][-6:] == [sys.executable, "-m", "hullwatch", "watch", "--config", str(install.CONFIG)]
    assert (unit["IPAddressDeny"], unit["IPAddressAllow"], unit["ReadWritePaths"]) == (["any"], [], [])
    assert (root / "etc/sysusers.d/hullwatch.conf").read_text().startswith("u hullwatch ")
    assert not (tmp_path / "calls").exists()


def test_the_units_command_and_configuration_run_a_station(installed, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.tif").write_bytes(scene_bytes(tmp_path, 2))
    make_bundle(tmp_path / "model")
    unit, _ = installed("in", "-o", "out", "--model", "model", "--settle", 0, "--name", "007", "--no-report")
    command = [*unit["ExecStart"][:-1], install.under(root, install.CONFIG), "--once"]
    environment = {"HULLWATCH_CACHE": str(tmp_path / "cache"), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, env=environment, cwd=root, check=True)
    health = json.loads((tmp_path / "out/health.json").read_text())
    assert (health["station"], health["last_success"]["ships"]) == ("007", 2) and not list(
        tmp_path.glob("out/*.tif.html")
    )


def test_the_sandbox_opens_for_what_the_options_name(installed):
    unit, _ = installed(
        "/data/in", "-o", "/home/ann/out", "--ais", "/home/ann/ais/live.nmea", "--udp", "192.0.2.255:10110"
    )
    assert (unit["ReadWritePaths"], unit["BindPaths"]) == ([], ["/home/ann/out"])
    assert "-/home/ann/ais" in unit["BindReadOnlyPaths"] and unit["IPAddressAllow"] == ["192.0.2.255"]
    unit, _ = installed("--keep-days", 30, "--udp", "bridge.invalid:10110")
    assert (unit["ReadWritePaths"], unit["IPAddressDeny"]) == (["/data/in"], [])


def test_a_feed_is_let_through_and_its_password_is_not_stored(installed, root):
    unit = installed("--ais", "tcp://me:secret@192.0.2.7:10110")[0]
    assert unit["IPAddressAllow"] == ["192.0.2.7"]
    assert 'ais = "tcp://192.0.2.7:10110"' in (root / "etc/hullwatch/station.toml").read_text()


def test_an_environment_in_a_home_folder_is_mounted_back_in(installed, monkeypatch):
    monkeypatch.setattr(sys, "prefix", "/home/ann/hullwatch-env")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/lib:/not/there:")
    unit, _ = installed()
    assert "-/home/ann/hullwatch-env" in unit["BindReadOnlyPaths"] and unit["ProtectHome"] == ["tmpfs"]
    assert "LD_LIBRARY_PATH=/usr/lib" in unit["ExecStart"]


def test_installing_again_keeps_the_options_the_account_and_the_comments(installed, root, tmp_path):
    (tmp_path / "fleet.toml").write_text('format = ["kml"]\nland = "coast.gpkg"\nreport = false\nsettle = 9\n')
    installed("--config", tmp_path / "fleet.toml", "--settle", 2, "--user", "ann")
    config = install.under(root, install.CONFIG)
    config.write_text(mine := config.read_text() + '# mine\naoi = "bay.geojson"\n')
    unit, options = installed()
    assert config.read_text() == mine and unit["User"] == ["ann"]
    assert (options["land"], options["settle"], options["report"]) == (str(tmp_path / "coast.gpkg"), "2", False)
    assert installed("--name", "quay-7")[1] == options | {"name": "quay-7"}
    assert config.with_suffix(".toml.bak").read_text() == mine


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--setle", 1], 2, "--setle"),
        (["--settle", "soon"], 2, "--settle"),
        (["a", "b"], 2, "too many"),
        (["-o", "a", "-o", "b"], 2, "takes one value"),
        (["--udp", "nowhere"], 1, "HOST:PORT"),
        (["--once"], 1, "--once"),
        (["--user", "a b"], 1, "--user"),
        (["-o", "/data/a\nb"], 1, "printable"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(cli, root, arguments, status, words):
    done = cli("service", "install", "--root", root, *arguments)
    assert (done.status, words in done.err, root.exists()) == (status, True, False), done.err


def test_a_gpu_gets_its_module_and_the_engines_that_were_built(machine, installed, cli, root, tmp_path):
    model = make_bundle(tmp_path / "model").root
    assert cli("build", model).status == 0
    unit, _ = installed("--model", model, "--backend", "tensorrt")
    assert unit["ExecStartPre"][0].startswith("-+") and "nvidia-modprobe -u" in unit["ExecStartPre"][-1]
    built = {path.name for path in (tmp_path / "cache").rglob("*.engine")}
    assert built and {path.name for path in (root / "var/cache/hullwatch").rglob("*.engine")} == built


def test_a_jetson_whose_environment_hides_tensorrt_is_not_left_on_the_cpu(machine, installed, cli, root):
    jetson.RELEASE_FILE.write_text("# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n")
    (jetson.SYSTEM_LIBRARIES / "python3.10/dist-packages/tensorrt").mkdir(parents=True)
    machine.install(None)
    done = cli("service", "install", "--root", root)
    assert done.status == 1 and "--system-site-packages" in done.err and not root.exists()
    assert not installed("--backend", "onnxruntime")[0]["ExecStartPre"]


def test_on_a_system_it_makes_the_account_and_starts_the_service(cli, root, tmp_path):
    assert "systemd is not running" in cli("service", "install").err
    with_systemd(root)
    done = cli("service", "install", "-o", "/data/results")
    assert done.status == 0 and (root / "data/results").is_dir(), done.err
    assert (tmp_path / "calls").read_text().splitlines() == [
        "systemd-sysusers /etc/sysusers.d/hullwatch.conf",
        "chown -R hullwatch: /var/lib/hullwatch/inbox /data/results",
        "systemctl daemon-reload",
        "systemctl enable hullwatch.service",
        "systemctl restart hullwatch.service",
    ]
    (tmp_path / "tools/systemctl").write_text("#!/bin/sh\necho Failed to connect >&2; exit 1\n")
    done = cli("service", "install", "-o", "/data/other")
    assert done.status == 1 and "daemon-reload` failed: Failed to connect" in done.err


def test_on_a_system_what_could_never_start_is_refused(cli, root, tmp_path):
    with_systemd(root)
    (root / "data/private").mkdir(parents=True)
    os.chmod(root / "data/private", 0o700)
    for arguments, words in (
        (["-o", "/data/private"], "could not write to /data/private"),
        (["/data/private/in"], "because of the permissions of /data/private"),
        (["--model", tmp_path / "none"], "no folder with a model.json"),
        (["--user", "nobody-here"], "no such account"),
    ):
        done = cli("service", "install", *arguments)
        assert done.status == 1 and words in done.err, done.err
    assert not (tmp_path / "calls").exists() and not install.under(root, install.UNIT).exists()


@pytest.mark.skipif(not ANALYZE, reason="systemd-analyze is not installed")
def test_systemd_accepts_the_unit_and_reads_odd_paths_as_they_are(machine, installed, root):
    odd = 'a b:100%h "q" $HOME'
    installed(f"/home/ann/{odd}", "-o", f"/data/{odd}", "--udp", "[2001:db8::1]:10110", "--backend", "tensorrt")
    command = [ANALYZE, "verify", "--man=no", install.under(root, install.UNIT)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "hullwatch.service" not in done.stderr, done.stderr
    dump = subprocess.run(command, capture_output=True, text=True, env={"SYSTEMD_LOG_LEVEL": "debug"}).stdout
    assert f"ReadWritePaths: /data/{odd}\n" in dump and f"BindReadOnlyPaths: -/home/ann/{odd}:" in dump


def test_a_stream_is_installed_with_its_address_kept_secret(installed, cli, root):
    url = "rtsp://192.168.144.25:8554/main?token=hush"
    unit, options = installed(url, "--keep-mb", 500)
    assert (options["inbox"], unit["IPAddressAllow"]) == (url, ["192.168.144.25"])
    assert install.under(root, install.CONFIG).stat().st_mode & 0o077 == 0
    assert "hush" not in install.under(root, install.UNIT).read_text()
    (root / "run/systemd/system").mkdir(parents=True)
    done = cli("service", "install", "--telemetry", "udp://:14550")
    assert "watches rtsp://192.168.144.25:8554." in done.out and "hush" not in done.out + done.err
    assert "IPAddressDeny" not in install.under(root, install.UNIT).read_text()


def test_a_password_is_stored_for_the_service_alone_and_its_peers_are_allowed(installed, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unit, options = installed("--send", "mqtts://me:secret@192.0.2.1?ca=keys/ca.pem", "--send", "cot+udp://239.2.3.1")
    assert options["send"] == [f"mqtts://me:secret@192.0.2.1?ca={tmp_path}/keys/ca.pem", "cot+udp://239.2.3.1"]
    assert unit["IPAddressAllow"] == ["192.0.2.1", "239.2.3.1"] and "secret" not in str(unit)
    assert installed("--name", "quay")[1]["send"] == options["send"]
    assert "IPAddressDeny" not in installed("--send", "nmea+listen://")[0]
    holders = [path for path in root.rglob("*") if path.is_file() and "secret" in path.read_text()]
    assert [path.stat().st_mode & 0o77 for path in holders] == [0]
    for address in ("mqtt://me:secret@192.0.2.1", "mqtt:me:secret@192.0.2.1"):
        installed("--send", address)
        assert install.under(root, install.CONFIG).stat().st_mode & 0o77 == 0


@pytest.mark.parametrize("option", ["--camera-height", "--camera-heading", "--utc-offset"])
def test_a_stream_refuses_an_option_that_it_would_not_use(cli, root, option):
    done = cli("service", "install", "--root", root, "rtsp://127.0.0.1/main", option, 10)
    assert f"a stream takes no {option}" in done.err
