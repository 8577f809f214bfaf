"""Detection side by side with the peer's network, with another version of hullwatch, and with itself on one core."""

from __future__ import annotations

import logging
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hullwatch.errors import InputError
from hullwatch_bench.mosaic import SENTINEL2_BANDS, cells_from, open_sea_from, write_mosaic, write_sentinel2
from hullwatch_bench.peer.environment import Peer
from hullwatch_bench.peer.speed import time_network
from hullwatch_bench.process import time_command

log = logging.getLogger(__name__)

# It uses only what every released version has. Its arguments are the scene, the most cores, and any model.
_REPLAY = """
import os, pathlib, sys
if int(sys.argv[2]):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
from hullwatch import Detector
from hullwatch_bench.replay import replayed_seconds
print(replayed_seconds(Detector(*sys.argv[3:]), pathlib.Path(sys.argv[1])))
"""


@dataclass(frozen=True)
class Version:
    """A hullwatch to time: this one, or the one in a `checkout`. Without a `model`, it runs its own default."""

    checkout: Path | None = None
    model: str | Path | None = None

    def __post_init__(self) -> None:
        if self.checkout is not None and not (self.checkout / "runtime" / "hullwatch").is_dir():
            raise InputError(f"{self.checkout} is no checkout of hullwatch; `git worktree add FOLDER COMMIT` makes one")

    def command_s(self, scene: Path, runs: int = 1) -> float:
        """`detect` to GeoJSON from start to exit. Several runs follow one that fills the caches."""
        with tempfile.TemporaryDirectory() as folder:
            model = ("--model", self.model) if self.model else ()
            command = [sys.executable, "-m", "hullwatch", "detect", scene, "-o", f"{folder}/ships.geojson", *model]
            seconds = [time_command(command, self._variables).seconds for _ in range(runs + (runs > 1))]
        return statistics.median(seconds[-runs:])

    def replayed_s(self, scene: Path, cores: int = 0) -> float:
        """The pipeline with recorded maps, on all cores or on so many."""
        command = [sys.executable, "-c", _REPLAY, scene, cores, *filter(None, [self.model])]
        return float(time_command(command, self._variables).out)

    @property
    def _variables(self) -> dict[str, str]:
        if self.checkout is None:
            return {}
        return {"PYTHONPATH": os.pathsep.join(str(self.checkout / stage) for stage in ("runtime", "benchmarks"))}


@dataclass(frozen=True)
class Scenes:
    """The scenes to time. Each is laid in `folder` when it is first wanted, unless it is there already."""

    folder: Path
    tiles: Path | None
    sea: Sequence[Path]
    bands: Path | None
    sentinel2_px: int

    def mosaic(self, kind: str, mpx: float) -> Path:
        if not (path := self.folder / f"{kind}-{mpx:g}.tif").exists():
            log.info("laying %s", path.name)
            write_mosaic(path, open_sea_from(self.sea) if kind == "sea" else cells_from(self.tiles), mpx)
        return path

    def sentinel2(self, bands: Path) -> Path:
        if not (path := self.folder / f"sentinel2-{self.sentinel2_px}" / SENTINEL2_BANDS[-1]).exists():
            log.info("laying %s", path.parent.name)
            write_sentinel2(path.parent, bands, self.sentinel2_px)
        return path


def measure_speed(
    scenes: Scenes, sizes_mpx: Sequence[float], ours: Version, other: Version | None, peer: bool, runs: int
) -> Iterator[dict[str, Any]]:
    """A row for each job. The smallest mosaics are run `runs` times, and all else once."""
    smallest = min(sizes_mpx)
    kinds = ("harbour", "sea") if scenes.sea else ("harbour",)
    mosaics = {(kind, mpx): scenes.mosaic(kind, mpx) for kind in kinds for mpx in sorted(sizes_mpx)}
    peers = _peer_seconds(list(mosaics.values()), runs) if peer else [None] * len(mosaics)
    for ((kind, mpx), path), peer_s in zip(mosaics.items(), peers, strict=True):
        seconds = ours.command_s(path, runs if mpx == smallest else 1)
        yield _row(f"whole command, {kind}, {mpx:g} Mpx", seconds, "the peer's network alone", peer_s)
    harbour, job = mosaics["harbour", smallest], f"recorded maps, harbour, {smallest:g} Mpx"
    seconds = ours.replayed_s(harbour)
    yield _row(job, seconds, "one core", ours.replayed_s(harbour, cores=1))
    if other:
        yield _row(job, seconds, "the other version", other.replayed_s(harbour))
    if scenes.bands:
        path, job = scenes.sentinel2(scenes.bands), f"whole command, Sentinel-2, {scenes.sentinel2_px} px"
        yield _row(job, ours.command_s(path), "the other version", other.command_s(path) if other else None)


def _peer_seconds(paths: Sequence[Path], runs: int) -> list[float | None]:
    """Its network takes as long on any tile, so the time on the first scene gives that on the others."""
    with tempfile.TemporaryDirectory() as folder:
        network = time_network(Peer(), Path(folder), paths, runs)
    return [network["network_alone_s"] * tiles / network["tiles"] for tiles in network["tiles_of_each"]]


def _row(job: str, seconds: float, against: str, their_s: float | None) -> dict[str, Any]:
    log.info("%s: %.2f s", job, seconds)
    row = {"job": job, "seconds": round(seconds, 3)}
    if their_s is None:
        return row | dict.fromkeys(("against", "its seconds", "ratio"))
    return row | {"against": against, "its seconds": round(their_s, 3), "ratio": round(their_s / seconds, 2)}
