import json
import shutil
import socket
import subprocess
import sys

import pytest

import ray_cluster
from hullwatch.batch.cluster import scene_state
from hullwatch.scenes.demo import draw_harbour, write_harbour

ISOLATED = ["unshare", "--map-root-user", "--net"]


@pytest.mark.long
def test_two_workers_give_the_local_result_through_a_crash_and_a_resume(cli, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("no network namespace to keep a Ray cluster in")
    for seed in range(5):
        write_harbour(tmp_path / "scenes" / f"{seed}.tif", draw_harbour(300, 400, seed))
    assert cli("detect", tmp_path / "scenes", "-o", tmp_path / "local.geojson").status == 0
    (tmp_path / "scenes" / "2.tif").rename(tmp_path / "mended.tif")
    (tmp_path / "scenes" / "2.tif").write_bytes(b"II*\0")
    subprocess.run([*ISOLATED, sys.executable, ray_cluster.__file__, tmp_path], check=True, timeout=240)
    told = json.loads((tmp_path / "told.json").read_text())
    assert told["killed"]
    assert told["first"][1] == 1, told["first"]
    assert [failed["source"] for failed in told["first_result"]["failed"]] == ["2.tif"]
    assert told["second"][1] == 0 and "4 of 5 files are done already" in told["second"][0]
    assert (tmp_path / "ray.geojson").read_text() == (tmp_path / "local.geojson").read_text()
    assert not (tmp_path / "ray.geojson.journal").exists()


@pytest.mark.parametrize("changed", ["a.jp2", "a.j2w", "a.IMD", "a.jp2.aux.xml"])
def test_a_scene_is_stale_once_any_file_that_it_is_read_from_changes(tmp_path, changed):
    (tmp_path / "a.jp2").write_text("old")
    (vrt := tmp_path / "mosaic.vrt").write_text(
        '<VRTDataset><SourceFilename relativeToVRT="1">a.jp2</SourceFilename></VRTDataset>'
    )
    before = scene_state(vrt)
    (tmp_path / "b.jp2").write_text("another scene")
    assert scene_state(vrt) == before
    (tmp_path / changed).write_text("newer")
    assert scene_state(vrt) != before


def test_an_address_with_no_cluster_is_refused(cli, tmp_path):
    write_harbour(tmp_path / "a.tif", draw_harbour(200, 200))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        for address, cause in ((f"127.0.0.1:{unused.getsockname()[1]}", "cannot join"), ("local", "HOST:PORT")):
            done = cli("detect", tmp_path / "a.tif", "-o", tmp_path / "a.geojson", "--ray", address)
            assert done.status == 1 and cause in done.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
