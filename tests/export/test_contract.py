"""What every preset of ours must do, from a first batch to engines and ships."""

import json
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

from hullwatch import Detector
from hullwatch.backends import BackendOptions
from hullwatch.errors import InputError
from hullwatch.inference.choose_backend import open_backend
from hullwatch.scenes import open_scene
from hullwatch_export.export import export
from hullwatch_export.fp16 import SAFE_PEAK
from hullwatch_export.samples import extreme_tiles
from hullwatch_export.simulate import Simulation
from hullwatch_train.weights import load_model
from small_runs import chip, learn, write_chips

SEEDS = (0, 1)
LESSONS = {  # crop, steps, rate, maps
    "separable-unet-edge": (64, 60, 0.01, 2),
    "mobilenet-unet": (64, 60, 0.01, 2),
    "separable-unet": (64, 60, 0.03, 1),
    "mvsegnet-slim": (64, 30, 0.01, 1),
    "mvsegnet": (32, 12, 0.001, 1),
}
PRESETS = [pytest.param(name, marks=pytest.mark.long) if name == "mvsegnet" else name for name in LESSONS]


@pytest.fixture(scope="module", params=PRESETS)
def made(request, tmp_path_factory):
    root, (size, steps, lr, maps) = tmp_path_factory.mktemp("contract"), LESSONS[request.param]
    run, model, losses = learn(request.param, root / "run", size, SEEDS, steps, lr, maps)
    chips = write_chips(root / "chips", size, SEEDS * 2, val=SEEDS[:1])
    bundle = export(run.root, root / "bundle", [chips], tiles=2, float_layers=0)
    tiles = np.stack([chip(size, seed)[0] for seed in SEEDS])
    return SimpleNamespace(size=size, run=run, model=model, losses=losses, bundle=bundle, tiles=tiles, chips=chips)


def in_torch(model, tiles):
    with torch.no_grad():
        return model.quantised_maps(torch.from_numpy(tiles)).numpy().astype(int)


def test_it_learns_and_saves(made):
    assert made.losses[-1] < made.losses[0] / 4
    assert np.array_equal(in_torch(load_model(made.run), made.tiles), in_torch(made.model, made.tiles))


def test_it_names_the_nearest_size_that_works(made):
    with pytest.raises(InputError, match="nearest size that works is 32x64"):
        made.model.check_size(33, 63)
    assert in_torch(made.model, np.zeros((1, 32, 64, 3), np.uint8)).shape == (1, made.model.maps, 32, 64)


def test_it_agrees_in_onnx_runtime(made):
    tiles = np.concatenate([made.tiles, extreme_tiles(made.size)[-1:]])
    with open_backend(made.bundle, "onnxruntime", BackendOptions("fp32")) as backend:
        assert np.abs(backend.run(tiles) - in_torch(made.model, tiles)).max() <= 1


def check_fp16(made, tiles):
    fp16 = Simulation(onnx.load(made.bundle.path("fp16.onnx")), "fp16").run(tiles)
    assert fp16.min() > 0 and np.abs(fp16 - in_torch(made.model, tiles)).mean(axis=(1, 2, 3)).max() < 1


def test_fp16_overflows_on_no_drawn_white_black_or_glint_tile(made):
    check_fp16(made, np.concatenate([made.tiles, extreme_tiles(made.size)]))
    notes = json.loads(made.bundle.path("export.json").read_text())["graphs"]["fp16.onnx"]
    reasons = " ".join(notes["in_fp32"].values())
    assert ("it reaches" in reasons) == (notes["largest_value"] > SAFE_PEAK)
    assert ("attention" in reasons) == made.bundle.name.startswith("mvsegnet")


def test_fp16_overflows_on_no_real_tile(made, data):
    tiles = []
    for path in sorted((data / "harbours/images/train").iterdir())[::600]:
        with open_scene(path) as scene:
            tiles.append(scene.read(scene.window).rgb[: made.size, : made.size])
    check_fp16(made, np.stack(tiles))


@pytest.mark.parametrize("file", ["fp16.onnx", "int8-tensorrt.onnx"])
def test_polygraphy_finds_no_fault(made, file, tmp_path, monkeypatch, capfd):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("POLYGRAPHY_USE_TENSORRT_RTX", "1")
    monkeypatch.chdir(tmp_path)
    from polygraphy.tools._main import main

    path, shape = str(made.bundle.path(file)), f"tiles:[1,{made.size},{made.size},3]"
    assert main(["check", "lint", path, "--input-shapes", shape, "--providers", "cpu", "-o", "lint.json"]) == 0
    report = json.loads((tmp_path / "lint.json").read_text())
    assert report["summary"]["passing"] and not report["summary"]["failing"] and not report["lint_entries"]
    main(["inspect", "capability", path])
    assert "fully supported" in capfd.readouterr().out


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_it_builds_an_engine(made, precision, cli, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    done = cli("build", made.bundle.root, "--precision", precision, "--target", "sm86", "-o", tmp_path / "a.engine")
    assert done.status == 0 and f"{precision} engine" in done.err
    assert (tmp_path / "a.engine").stat().st_size > sum(weight.numel() for weight in made.model.parameters()) / 2


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_it_detects_its_ship_in_a_scene_of_an_odd_size(made, precision):
    rgb, corners = chip(made.size, SEEDS[0])
    # Opened apart: a model that has learnt two chips by heart need not pass the gate, and so nor the self-check.
    with Detector(made.bundle, backend=open_backend(made.bundle, options=BackendOptions(precision))) as detector:
        ships = detector.detect(rgb[:-1, :-1])
    assert min(np.linalg.norm((ship.x_px, ship.y_px) - corners.mean(axis=0)) for ship in ships) < 2
