import dataclasses
import json
import os
import shutil
import subprocess
import sys
import zlib

import numpy as np
import onnx
import pytest
import torch

from hullwatch import scenes
from hullwatch.backends import BackendOptions, openvino
from hullwatch.bundle import WEIGHTS, Thresholds, load_bundle
from hullwatch.errors import InferenceError, OutputError
from hullwatch.inference.choose_backend import open_backend
from hullwatch.labels import load_dataset
from hullwatch_export import export as exporting
from hullwatch_export.compact import write_compact_weights
from hullwatch_export.folder import bundle_folder
from hullwatch_export.gate import write_graph
from hullwatch_export.graph import Draft, Index
from hullwatch_export.samples import calibration_tiles
from hullwatch_export.trace import trace
from hullwatch_train.data import thin_out
from hullwatch_train.models import PRESETS, build_model
from hullwatch_train.weights import load_model, save_model
from small_graphs import noise
from small_runs import TINY, chip, learn, write_chips

SIZE = 32
CARD = {"thresholds": Thresholds(score=0.6), "terms": "Für Tests", "gsd_range_m": (0.2, 2.0)}
TRAINING = {
    "recipe": {"holdout_fraction": 0.25},
    "init": "/home/ann/runs/first",
    "notes": ["C:\\Users\\ann\\chips", "a/b"],
}
QUICK = ("--tiles", 6)


@pytest.fixture(scope="module", autouse=True)
def tiny_preset():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "tiny", TINY)
        yield


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    return write_chips(tmp_path_factory.mktemp("chips"), SIZE, range(16), val=range(16, 18))


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_preset):
    return learn("tiny", tmp_path_factory.mktemp("run"), SIZE, range(16), 300, 0.02, 2, **CARD, training=TRAINING)[0]


@pytest.fixture(scope="module")
def traced(run):
    return trace(load_model(run), run.tiling)


@pytest.fixture(scope="module")
def bundle(run, chips, tmp_path_factory):
    return exporting.export(run.root, tmp_path_factory.mktemp("out") / "bundle", [chips], tiles=6)


@pytest.fixture
def export(cli, run, chips, traced, monkeypatch, tmp_path):
    """The command, without the cost of tracing again."""
    monkeypatch.setattr(exporting, "trace", lambda *_: traced)
    return lambda *more, source=run.root, data=chips: cli(
        "export", source, "-o", tmp_path / "bundle", "--calibrate", data, *QUICK, *more
    )


def changed(model, name, change):
    old = Index(model)
    new = Draft(old)
    stored = next(node.input[1] for node in old.nodes if node.name == name)
    new.constant(stored, change(old.constants[stored]), np.float32)
    for node in old.nodes:
        new.copy(node)
    return new.finish()


def test_a_bundle_has_four_measured_graphs_and_the_run_s_card(run, bundle):
    kinds = [(graph.precision, graph.target) for graph in bundle.graphs]
    assert kinds == [("fp32", "any"), ("fp16", "any"), ("int8", "cpu"), ("int8", "tensorrt")]
    assert all(graph.accuracy["recall"] == 1 and graph.accuracy["ships"] == 4 for graph in bundle.graphs)
    assert all(map(bundle.passes_gate, bundle.graphs))
    assert (bundle.tiling, *(getattr(bundle, key) for key in CARD)) == (run.tiling, *CARD.values())
    assert bundle.path(WEIGHTS).read_bytes() == run.path(WEIGHTS).read_bytes()
    listed = {"model.json", *bundle.files, *(graph.file for graph in bundle.graphs)}
    assert set(os.listdir(bundle.root)) == listed and os.listdir(bundle.root.parent) == ["bundle"]
    record = json.loads(bundle.path("export.json").read_text())
    assert record["gate"] == {"split": "held", "images": 4, "ships": 4}
    assert "rounded to FP16" in record["graphs"]["fp16.onnx"]["measured_with"]


def test_a_compact_bundle_compresses_better_and_finds_the_same_ships(run, bundle, chips, tmp_path):
    compact = exporting.export(run.root, tmp_path / "compact", [chips], tiles=6, compact=True, int8_for=["cpu"])
    assert [graph.file for graph in compact.graphs] == ["fp32.onnx", "fp16.onnx", "int8-cpu.onnx"]
    assert all(graph.accuracy["f1"] == bundle.graphs[0].accuracy["f1"] for graph in compact.graphs)
    for file in (WEIGHTS, "fp32.onnx"):
        small, whole = (len(zlib.compress(made.path(file).read_bytes())) for made in (compact, bundle))
        assert small < 0.8 * whole
    for kept, exact in zip(load_model(compact).parameters(), load_model(run).parameters(), strict=True):
        assert torch.equal(kept, exact.bfloat16().float() if exact.ndim > 1 else exact)


def test_compact_weights_keep_their_eight_bits_when_norms_are_folded(tmp_path):
    torch.manual_seed(0)
    model = build_model("separable-unet").eval()
    unit = model.network.down_full[0]
    unit.bn.weight.data = torch.tensor([0, -0.3, 0.01, 0.7, 1, 1.3, 5, 0.9])
    unit.bn.running_var, unit.bn.running_mean = torch.tensor([1, 2, 0, 0, 1e-6, 0.3, 7, 1]), torch.randn(8)
    pixels = torch.randn(1, 3, 8, 8)
    before = unit.bn(unit.conv(pixels))
    write_compact_weights(model, tmp_path / WEIGHTS)
    error = (unit.bn(unit.conv(pixels)) - before).abs().amax((2, 3))
    assert (error <= 0.01 * before.abs().amax((2, 3))).all() and unit.bn.running_var.min() >= 0
    folded = torch.nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn).weight
    assert torch.allclose(folded.bfloat16().float(), folded, rtol=1e-5, atol=0)


def test_a_bundle_tells_nothing_of_the_machine_that_made_it(bundle, tmp_path_factory):
    assert bundle.training == {**TRAINING, "init": "first", "notes": ["chips", "a/b"]}
    for path in (path for path in bundle.root.iterdir() if path.suffix in (".json", ".onnx")):
        for secret in (str(tmp_path_factory.getbasetemp()), sys.prefix, "segmenter.py", "stack_trace"):
            assert secret.encode() not in path.read_bytes()


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
@pytest.mark.parametrize(("precision", "levels"), [("fp32", 0.01), ("int8", 2)])
def test_graphs_take_any_batch_and_size(bundle, name, precision, levels):
    tiles = np.stack([chip(52, seed)[0][:44] for seed in range(3)])
    wanted = load_model(bundle).quantised_maps(torch.from_numpy(tiles)).numpy()
    with open_backend(bundle, name, BackendOptions(precision)) as backend:
        assert np.abs(backend.run(tiles).astype(int) - wanted).mean() < levels < wanted.std()


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_openvino_gives_the_same_maps_once_it_fixes_a_size(bundle, monkeypatch, precision):
    monkeypatch.setattr(openvino, "FIX_SIZE_AFTER_PX", 3 * (24 * 40 + openvino.CHANGE_OF_SIZE_PX))
    tiles, other = np.stack([chip(40, 1)[0][:24]] * 2), noise(1)
    with open_backend(bundle, "openvino", BackendOptions(precision)) as backend:
        backend.run(noise(1)[:, :8, :8])  # the first size has a network of its own at once
        before = backend.run(tiles), backend.run(other)
        assert list(backend._fixed) == [(8, 8)]
        after = backend.run(tiles), backend.run(other)
        assert list(backend._fixed) == [(8, 8), (24, 40)]
    assert all(map(np.array_equal, before, after)) and np.ptp(before[0]) > 200


def test_int8_on_a_cpu_without_vnni_passes_the_self_check(bundle):
    code = "import sys, hullwatch; hullwatch.Detector(sys.argv[1], backend='openvino', precision='int8')"
    subprocess.run(
        [sys.executable, "-c", code, bundle.root], env={**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True
    )


@pytest.mark.parametrize("name", ["onnxruntime", "openvino"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_nan_comes_out_as_zero(bundle, tmp_path, name, precision):
    model = Index(onnx.load(bundle.root / f"{precision}.onnx"))
    bias = next(node.input[2] for node in reversed(model.nodes) if node.op_type == "Conv")
    new = Draft(model)
    new.constant(bias, model.constants[bias] * np.nan)
    for node in model.nodes:
        new.copy(node)
    copy = dataclasses.replace(bundle, root=tmp_path)
    copy = dataclasses.replace(copy, graphs=(write_graph(copy, new.finish(), precision, "any"),))
    assert not open_backend(copy, name, BackendOptions(precision)).run(noise()).any()


def test_a_bundle_is_exported_again_over_an_older_one(export, bundle, tmp_path):
    shutil.copytree(bundle.root, tmp_path / "bundle")
    (tmp_path / "bundle/fp16.onnx").write_text("stale")
    (tmp_path / "bundle/notes.txt").write_text("mine")
    done = export(source=bundle.root)
    assert done.status == 0 and done.out.count("passed") == 4 and "rests on 4 ships" in done.err
    assert load_bundle(tmp_path / "bundle").path("fp16.onnx") and os.listdir(tmp_path) == ["bundle"]
    assert (tmp_path / "bundle/notes.txt").read_text() == "mine"


def test_a_graph_that_differs_from_pytorch_fails_and_leaves_the_old_bundle(
    export, bundle, traced, monkeypatch, tmp_path
):
    shutil.copytree(bundle.root, tmp_path / "bundle")
    monkeypatch.setattr(exporting, "trace", lambda *_: changed(traced, "2", lambda weight: weight * 1.1))
    done = export()
    assert done.status == 1 and "differs from PyTorch" in done.err
    assert load_bundle(tmp_path / "bundle").checksum == bundle.checksum and os.listdir(tmp_path) == ["bundle"]


def test_a_graph_that_fails_lint_fails_the_export(export, monkeypatch, tmp_path):
    monkeypatch.setattr("hullwatch_export.lint.OPSET", 20)
    done = export()
    assert done.status == 1 and "fails the graph lint" in done.err and not os.listdir(tmp_path)


def test_layers_go_to_float_until_the_gate_passes(export, monkeypatch, tmp_path):
    real = exporting.to_int8

    def ruin_layer_2(graph, ranges, scheme):
        if "2" not in scheme.in_float:
            graph = Index(changed(graph.model, "2", np.zeros_like))
        return real(graph, ranges, scheme)

    for module in ("export", "tune"):
        monkeypatch.setattr(f"hullwatch_export.{module}.to_int8", ruin_layer_2)
    assert export().out.count("passed") == 4
    assert json.loads((tmp_path / "bundle/export.json").read_text())["graphs"]["int8-cpu.onnx"]["in_float"] == ["2"]

    done = export("--float-layers", 0)
    failed = load_bundle(tmp_path / "bundle")
    assert done.status == 0 and done.out.count("failed") == 2 and "`auto` will not take" in done.err
    assert open_backend(failed, "onnxruntime").precision == "fp32"


def test_validation_images_are_never_read(export, monkeypatch):
    read = []
    real = scenes.Scene.__enter__
    monkeypatch.setattr(scenes.Scene, "__enter__", lambda scene: read.append(scene.name) or real(scene))
    assert export().status == 0
    assert read and not [name for name in read if "val" in name]


def test_with_nothing_held_back_it_says_what_it_used(export, tmp_path_factory, tmp_path):
    done = export(data=write_chips(tmp_path_factory.mktemp("one"), SIZE, [0], val=[1]))
    assert done.status == 0 and "measured on training images" in done.err
    assert json.loads((tmp_path / "bundle/export.json").read_text())["gate"]["split"] == "train"


def test_calibration_tiles_hold_the_ships_of_a_large_image(run, tmp_path):
    samples = load_dataset(write_chips(tmp_path, 2000, [0])).train
    tiles = calibration_tiles(run, [samples], 12)
    assert tiles.shape == (12, 256, 256, 3) and tiles.min(axis=(1, 2, 3)).all()
    assert [np.count_nonzero(tile[..., 0] > 150) for tile in tiles] == [128, 128, 128, 0, 128, 0] * 2


def test_the_gate_s_images_are_capped_by_their_pixels(chips):
    samples = load_dataset(chips).train
    assert [len(thin_out(samples, images * SIZE**2)) for images in (0.1, 5, 99)] == [1, 5, 16]


def test_without_data_it_names_calibrate(cli, run, tmp_path):
    done = cli("export", run.root, "-o", tmp_path / "new/bundle")
    assert done.status == 1 and "--calibrate" in done.err and not os.listdir(tmp_path)


def test_diverged_weights_are_refused(export, run, tmp_path_factory):
    model = load_model(run)
    model.network[0].bias.data[0] = torch.nan
    done = export(source=save_model(model, tmp_path_factory.mktemp("nan"), SIZE).root)
    assert done.status == 1 and "not finite" in done.err


def test_only_a_bundle_or_an_empty_folder_is_replaced(run, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.jpg").write_text("mine")
    shutil.copytree(run.root, tmp_path / "other-run")
    (tmp_path / "link").symlink_to(run.root)
    refused = {
        run.root: "being exported", run.root.parent: "being exported", tmp_path / "link": "being exported",
        tmp_path / "photos": "not a bundle", tmp_path / "photos/a.jpg": "not a bundle",
        tmp_path / "other-run": "training run", tmp_path / "photos/a.jpg/bundle": "cannot write",
    }  # fmt: skip
    for path, why in refused.items():
        with pytest.raises(OutputError, match=why), bundle_folder(path, run.root):
            pytest.fail("it went ahead")
    (tmp_path / "empty").mkdir()
    with bundle_folder(tmp_path / "empty", run.root) as draft:
        (draft / "a").touch()
    assert os.listdir(tmp_path / "empty") == ["a"]


def test_a_network_that_onnx_cannot_hold_is_named(run):
    model = load_model(run)
    model.network.register_forward_hook(lambda _, inputs, logits: logits + 1 if logits.sum() > 0 else logits)
    with pytest.raises(InferenceError, match=r"cannot export tiny .* --backend torch"):
        trace(model, run.tiling)
