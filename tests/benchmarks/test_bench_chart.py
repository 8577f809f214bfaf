import dataclasses
import json

import cv2
import numpy as np
import pytest

from engine_bundle import make_bundle
from hullwatch import bundle as bundles

pytest_plugins = ["stand_in_machine"]


@pytest.fixture
def chips(tmp_path):
    """Two labelled hulls, of which the bands show one."""
    root, rgb = tmp_path / "chips", np.zeros((64, 64, 3), np.uint8)
    rgb[8:16, 8:40] = 255
    root.mkdir()
    cv2.imwrite(str(root / "a.png"), rgb)
    (root / "a.txt").write_text("0 0.375 0.1875 0.5 0.125\n0 0.5 0.75 0.5 0.125\n")
    return root


def test_every_shipped_model_is_drawn_at_every_precision(machine, cli, chips, tmp_path, monkeypatch):
    monkeypatch.setattr(bundles, "SHIPPED", tmp_path / "shipped")
    for name in ("first", "second"):
        dataclasses.replace(make_bundle(bundles.SHIPPED / name), name=f"{name} $^$").save()
    done = cli("bench", "chart", chips, "-o", tmp_path / "chart.svg", "--json")
    assert done.status == 0, done.err
    points = json.loads(done.out)
    assert [(point["model"][:-4], point["precision"]) for point in points] == [
        (name, precision) for name in ("first", "second") for precision in ("fp32", "fp16", "int8")
    ]
    assert all((point["f1"], point["recall"]) == (0.6667, 0.5) and point["ms_per_mpx"] > 0 for point in points)
    assert sum(point["auto"] for point in points) == 2
    assert all(text in (tmp_path / "chart.svg").read_text() for text in ("first", "second", "FP16", "F1 per ship"))


def test_a_file_that_cannot_be_drawn_is_refused_before_the_work(cli, tmp_path):
    done = cli("bench", "chart", tmp_path / "nothing", "-o", tmp_path / "chart.txt")
    assert done.status == 2 and ".png" in done.err
