import dataclasses
import json

import pytest

from hullwatch import bundle as bundles
from hullwatch.bundle import DEFAULT_MODEL, Bundle, Graph, Tiling, load_bundle, sha256
from hullwatch.errors import InputError

FASTEST_FIRST = ("int8", "fp16", "fp32")


@pytest.fixture
def bundle(tmp_path):
    root = tmp_path / "bundle"
    root.mkdir()
    (root / "a.onnx").write_bytes(b"graph")
    graphs = tuple(
        Graph("a.onnx", sha256(root / "a.onnx"), precision, target, accuracy={"f1": f1, "recall": recall})
        for precision, target, f1, recall in (
            ("fp32", "any", 0.8, 0.8),
            ("fp16", "any", 0.8, 0.8),
            ("int8", "cpu", 0.79, 0.79),
            ("int8", "tensorrt", 0.81, 0.78),
        )
    )
    made = Bundle(root, "drawn", 2, Tiling(256, 32, 32), graphs=graphs, gsd_range_m=(0.1, 3))
    made.save()
    return made


def test_a_bundle_reads_back_the_same(bundle):
    assert load_bundle(bundle.root) == bundle


def test_auto_takes_the_fastest_precision_within_the_gate(bundle):
    assert bundle.graph("cpu", "auto", FASTEST_FIRST).precision == "int8"
    assert bundle.graph("tensorrt", "auto", FASTEST_FIRST).precision == "fp16"
    assert bundle.graph("tensorrt", "int8", FASTEST_FIRST).precision == "int8"
    assert not bundle.passes_gate(dataclasses.replace(bundle.graphs[1], accuracy={}))


def test_a_changed_file_is_refused(bundle):
    (bundle.root / "a.onnx").write_bytes(b"graph, cut")
    with pytest.raises(InputError, match="checksum"):
        bundle.path("a.onnx")


@pytest.mark.parametrize("name", ["../outside", "link"])
def test_files_stay_inside_the_folder(bundle, name):
    outside = bundle.root.parent / "outside"
    outside.write_bytes(b"other")
    (bundle.root / "link").symlink_to(outside)
    with pytest.raises(InputError, match="outside its folder"):
        dataclasses.replace(bundle, files={name: sha256(outside)}).path(name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "format 3"),
        ({"tiling": {"tile": 250, "halo": 32, "multiple": 32}}, "no multiple of 32"),
        ({"thresholds": {"score": 7}}, "between 0 and 1"),
        ({"graphs": [{}]}, "cannot be read as a bundle"),
    ],
)
def test_a_bad_manifest_names_its_fault(bundle, change, cause):
    manifest = bundle.root / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        load_bundle(bundle.root)


def test_each_shipped_model_is_found_by_its_name(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "SHIPPED", tmp_path / "shipped")
    for name in ("another", DEFAULT_MODEL, ".unfinished.part"):
        dataclasses.replace(bundle, root=bundles.SHIPPED / name, name=name).save()
    assert [load_bundle(name).name for name in (None, "another")] == [DEFAULT_MODEL, "another"]
    with pytest.raises(InputError, match=rf"no shipped model \({DEFAULT_MODEL}, another\)"):
        load_bundle("third")
