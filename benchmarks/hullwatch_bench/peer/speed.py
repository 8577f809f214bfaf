"""The peer's time on a scene: its network alone, and from file to result."""

from __future__ import annotations

import json
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.geometry import Window
from hullwatch.scenes import image_size, open_scene
from hullwatch.text import table
from hullwatch_bench.peer.driver import TILE_PX
from hullwatch_bench.peer.environment import Peer

log = logging.getLogger(__name__)

CALIBRATION_TILES = 4


def time_network(peer: Peer, folder: Path, paths: Sequence[Path], runs: int) -> dict[str, Any]:
    """Build the peer in a folder, and time its network on the tiles of the first scene. All scenes' are counted."""
    tiles = np.zeros((CALIBRATION_TILES, TILE_PX, TILE_PX, 3), np.uint8)
    with open_scene(paths[0]) as scene:
        for number, tile in enumerate(tiles):
            corner = (number * max(side - TILE_PX, 0) // len(tiles) for side in (scene.height, scene.width))
            window = Window(next(corner), next(corner), TILE_PX, TILE_PX).intersection(scene.window)
            tile[: window.height, : window.width] = scene.read(window).rgb
    np.save(saved := folder / "tiles.npy", tiles)
    log.info("building the peer")
    peer.ask("build", folder, saved)
    log.info("timing the peer")
    network = peer.ask("network", folder, saved, runs, json.dumps(list(map(image_size, paths))))
    return network | {"network_alone_s": statistics.median_low(network["runs_s"])}


def measure_peer(path: Path, our_seconds: float, runs: int) -> dict[str, Any]:
    peer = Peer()
    with tempfile.TemporaryDirectory() as folder:
        network = time_network(peer, Path(folder), [path], runs)
        wholes = [peer.time("detect", folder, path, Path(folder) / "found.json") for _ in range(min(runs, 2))]
    whole = min(wholes, key=lambda run: run.seconds)
    return network | {
        "seconds": round(whole.seconds, 3),
        "peak_memory_mb": round(whole.peak_mb),
        "strict_ratio": round(network["network_alone_s"] / our_seconds, 2),
        "as_users_run_it_ratio": round(whole.seconds / our_seconds, 2),
    }


def describe_peer(peer: Mapping[str, Any]) -> str:
    rows = [
        [f"strict: its network alone on {peer['tiles']} tiles", peer["network_alone_s"], None, peer["strict_ratio"]],
        ["as users run it", peer["seconds"], peer["peak_memory_mb"], peer["as_users_run_it_ratio"]],
    ]
    return "\n\n".join(
        [
            table(["YOLO26n-obb", "tiles a second"], list(peer["tiles_per_s"].items())),
            table(["YOLO26n-obb with SAHI", "seconds", "peak memory, MB", "times our whole command"], rows),
        ]
    )
