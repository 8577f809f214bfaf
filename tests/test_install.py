"""A plain install, outside the checkout, is a working station."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif("HULLWATCH_INDEX" not in os.environ, reason="HULLWATCH_INDEX is not set")


@pytest.fixture(scope="module")
def station(tmp_path_factory):
    folder = tmp_path_factory.mktemp("station")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)  # by way of the sdist
    return next(folder.glob("*.whl"))


def test_the_wheel_is_small(wheel):
    assert wheel.stat().st_size < 25e6


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_detects_ships_without_torch(station, wheel, tmp_path, source):
    def run(program, *arguments):
        return subprocess.run([station / program, *arguments], cwd=tmp_path, capture_output=True, text=True)

    run("pip", "uninstall", "--yes", "hullwatch")
    installed = run("pip", "install", "--no-compile", wheel if source == "wheel" else f"git+{ROOT.resolve().as_uri()}")
    assert installed.returncode == 0, installed.stderr
    assert run("python", "-c", "import torch").returncode == 1
    assert run("hullwatch", "demo").returncode == 0
    assert run("hullwatch", "detect", "hullwatch-demo/demo-harbour.tif", "-o", "ships.geojson").returncode == 0
    assert len(json.loads((tmp_path / "ships.geojson").read_text())["features"]) > 150
    assert "non-commercial" in run("hullwatch", "doctor").stdout.lower()
    assert run("hullwatch", "service", "install", "--root", "image", "--backend", "onnxruntime").returncode == 0
    assert f'"{station}/python' in (tmp_path / "image/etc/systemd/system/hullwatch.service").read_text()
    for extra, arguments in (("train", ["train", "data", "-o", "run"]), ("export", ["export", "run", "-o", "bundle"])):
        refused = run("hullwatch", *arguments)
        assert refused.returncode == 1 and f"`{extra}` extra" in refused.stderr


@pytest.mark.parametrize("python", ["3.10", "3.12"], ids=["JetPack 6", "JetPack 7"])
def test_the_station_resolves_to_wheels_for_a_jetson(wheel, tmp_path, python):
    """On aarch64 with glibc 2.35. pip cannot do this: it takes markers from the machine that it runs on."""
    (tmp_path / "station.in").write_text(f"hullwatch[jetson] @ {wheel.as_uri()}")
    target = ["--python-version", python, "--python-platform", "aarch64-manylinux_2_35", "--only-binary", ":all:"]
    resolved = subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", *target, tmp_path / "station.in"], capture_output=True, text=True
    )
    assert "cuda-bindings==12." in resolved.stdout, resolved.stderr
    assert "openvino" not in resolved.stdout and "numpy==1." in resolved.stdout
