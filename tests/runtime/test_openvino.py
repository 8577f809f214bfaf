import dataclasses
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from hullwatch import Detector, files
from hullwatch.backends import openvino
from hullwatch.backends.selfcheck import write_self_check
from hullwatch.bundle import load_bundle
from hullwatch.errors import InferenceError
from hullwatch.inference.choose_backend import open_backend
from hullwatch.scenes.demo import draw_harbour

TILES = draw_harbour(192, 256).rgb[None]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HULLWATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def maps():
    backend = open_backend(load_bundle(), "openvino")
    backend.run(TILES[:, :32, :32])  # the first size always gets a network of its own
    return backend.run(TILES)


def test_fixed_cached_and_recompiled_networks_give_the_same_maps(folder, monkeypatch):
    expected = maps()
    monkeypatch.setattr(openvino, "FIX_SIZE_AFTER_PX", 0)
    assert np.array_equal(maps(), expected)
    entries = {entry: entry.stat().st_ino for entry in (folder / "openvino").iterdir()}
    assert len(entries) == 3
    assert np.array_equal(maps(), expected)
    assert entries == {entry: entry.stat().st_ino for entry in entries}
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:500_000] + bytes(entry.stat().st_size - 500_000))
    assert np.array_equal(maps(), expected)


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("in the way")
    assert maps().max() > 200


def test_only_the_entries_used_last_are_kept(folder):
    for number in range(files.CACHE_ENTRIES + 3):
        entry = files.CachedBytes("kind", number)
        entry.write(b"content")
        os.utime(entry.path, (number, number))
        assert files.CachedBytes("kind", 0).read() == b"content"
    assert len(list((folder / "kind").iterdir())) == files.CACHE_ENTRIES
    assert entry.read() == b"content" and files.CachedBytes("kind", 1).read() is None


def test_ctrl_c_still_works_after_two_detectors_are_dropped_out_of_order():
    script = """
import gc, signal, hullwatch
signal.signal(signal.SIGINT, lambda *_: print("handled"))
first, second = (hullwatch.Detector(backend="openvino") for _ in range(2))
del first
gc.collect()
del second
gc.collect()
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "handled\n"


def test_two_streams_may_start_at_once_in_a_new_process():
    script = """
import sys, threading, numpy
from hullwatch.inference.choose_backend import open_backend
from hullwatch.bundle import load_bundle
network, start = open_backend(load_bundle(), "openvino")._compile(None), threading.Barrier(2)
sys.setswitchinterval(1e-6)
def run():
    start.wait()
    network.run(numpy.zeros((1, 32, 32, 3), "u1"))
    print(end=".")
for _ in range(2):
    threading.Thread(target=run).start()
"""
    for _ in range(4):
        assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout == b".."


def test_int8_may_give_its_own_recorded_answer_to_the_self_check_and_fp32_may_not(tmp_path):
    bundle = load_bundle(shutil.copytree(load_bundle().root, tmp_path / "bundle"))
    with Detector(bundle, precision="fp32") as detector:  # the same ships, on water that FP32 does not give
        other = write_self_check(bundle.root, bundle.tiling, lambda tiles: detector.backend.run(tiles).clip(30))
    bundle = dataclasses.replace(bundle, files={**bundle.files, **other})
    assert Detector(bundle, precision="int8").detect(TILES[0]).ships
    with pytest.raises(InferenceError, match="failed the self-check"):
        Detector(bundle, precision="fp32")
