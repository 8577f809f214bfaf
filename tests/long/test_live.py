"""The live demo with the shipped model, and the short forms of `bench live`."""

import json
import sys

import pytest

from hullwatch_bench.live import CUTS, describe


def test_the_demo_tracks_its_boats_at_their_drawn_speeds(cli, tmp_path):
    done = cli("demo", "--live", "--seconds", 20, "-o", tmp_path)
    assert done.status == 0, done.err
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.out.splitlines() if line[:1] == "|"][2:]
    assert len(rows) >= 4 and {"matched", "unmatched"} <= {row[1] for row in rows}
    assert all(abs(float(row[3]) - float(row[4])) <= 1 for row in rows), done.out
    assert "The station is stopped" in (tmp_path / "live/index.html").read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_every_cut_is_noticed_and_mended_and_no_message_is_lost(cli):
    done = cli("bench", "live", "--height", 360, "--clip", 4, "--seconds", 10, "--soak", 1, "--json")
    pace, soak = (results := json.loads(done.out)).values()
    assert pace["examined_fps"] > 0 and 0 < pace["median_delay_s"] <= pace["p95_delay_s"]
    assert list(soak["cuts"]) == list(CUTS) and "NEVER" not in describe(results)
    assert soak["messages"] > 0 and (soak["lost"], soak["crashes"], soak["files_with_the_password"]) == (0, 0, 0)
