"""The pipeline's time with the network taken out, which is what is left on a fast GPU."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import numpy as np

from hullwatch.backends import Backend
from hullwatch.detector import Detector
from hullwatch.outputs import open_output

KEY_STEP_PX = 61


class Replay(Backend):
    """Runs a backend once for each tile, and from then on gives a copy of the same maps, as from a GPU."""

    def __init__(self, backend: Backend) -> None:
        self.name, self.precision, self.device = "replay", backend.precision, backend.device
        self.batch, self.streams, self._backend = backend.batch, backend.streams, backend
        self._maps: dict[tuple[tuple[int, ...], bytes], np.ndarray] = {}

    def run(self, tiles: np.ndarray) -> np.ndarray:
        key = (tiles.shape, tiles[:, ::KEY_STEP_PX, ::KEY_STEP_PX].tobytes())
        if key not in self._maps:
            self._maps[key] = self._backend.run(tiles)
        return self._maps[key].copy()


def replayed_seconds(detector: Detector, path: Path) -> float:
    """From the file to GeoJSON, in this process, with every tile examined."""
    replaying = Detector(detector.bundle, backend=Replay(detector.backend), tile=detector.tiling.tile)

    def once() -> float:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, open_output(Path(folder) / "ships.geojson", [path]) as output:
            output.add(replaying.detect(path))
        return time.perf_counter() - start

    once()
    return min(once(), once())
