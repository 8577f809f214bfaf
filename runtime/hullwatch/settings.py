"""The options of detection as one value, which `detect`, `watch` and a cluster's workers all run from."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from hullwatch.detector import DEFAULT_FPS, Detector, Progress
from hullwatch.results import Detection, Failure

_M_ARENA_MAX = -8


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str | None = None
    backend: str = "auto"
    precision: str = "auto"
    engine: Path | None = None
    tile: int | None = None
    threshold: float | None = None
    aoi: Path | None = None
    land: Path | None = None
    ais: Path | None = None
    bands: tuple[int, ...] | None = None
    gsd: float | None = None
    time: datetime | None = None
    fps: float = DEFAULT_FPS
    screen: bool = True

    @property
    def files(self) -> list[Path]:
        """The files that these options read, which no result may replace."""
        return [path for path in (self.engine, self.aoi, self.land, self.ais) if path is not None]

    def open(self) -> Detector:
        _spare_address_space()
        keywords = ("backend", "precision", "engine", "tile", "threshold", "aoi", "land", "ais", "screen")
        return Detector(self.model, **{name: getattr(self, name) for name in keywords})

    def run(
        self,
        detector: Detector,
        paths: Sequence[Path],
        names: Sequence[str] | None = None,
        progress: Progress | None = None,
    ) -> Generator[Detection | Failure, None, None]:
        return detector.detect_many(
            paths, bands=self.bands, gsd=self.gsd, time=self.time, fps=self.fps, names=names, progress=progress
        )


def _spare_address_space() -> None:
    """glibc reserves 64 MB for each thread's heap. That costs no memory, but it counts against `ulimit -v`."""
    if platform.libc_ver()[0] == "glibc":
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
