"""The one interface behind which networks run."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from hullwatch.bundle import SEGMENT, Bundle
from hullwatch.errors import InputError

BackendT = TypeVar("BackendT", bound="Backend")
INPUT, OUTPUT = "tiles", "maps"
# How a CPU's INT8 graph holds its logits, which is part of the bundle format. Beyond 6.3, a map is 1 or 255.
LOGITS, LOGIT_STEP = "maps/logits", 6.3 / 127
THREADS_VARIABLE = "HULLWATCH_THREADS"
BLOCKS_AT_ONCE = 8  # of the closer look, in one call. Together they are smaller than a tile
MAX_CPU_STREAMS = 4  # each holds a tile's activations, so memory would otherwise grow with the cores


@dataclass(frozen=True)
class BackendOptions:
    precision: str = "auto"
    engine: Path | None = None  # a TensorRT engine built beforehand
    window: int | None = None  # the longest side of any tile to come; the bundle's own for None
    role: str = SEGMENT  # which of the bundle's networks; only a backend that `screens` takes another


class Backend(ABC):
    """A loaded network. The constructor raises `UnavailableError` where this machine cannot run it."""

    name: str
    precision: str  # what really runs
    device: str
    screens: bool = False  # on a GPU, the model is quicker than a screen on the CPU
    batch: int = 1  # how many tiles it takes best in one call
    sides: tuple[int, ...] = ()  # if it has any, it fills each tile up with black to the least square that holds it
    streams: int = 1  # how many threads should call `run` at once

    @abstractmethod
    def __init__(self, bundle: Bundle, options: BackendOptions) -> None: ...

    @abstractmethod
    def run(self, tiles: np.ndarray) -> np.ndarray:
        """uint8 RGB (N, H, W, 3) to uint8 (N, maps, H, W), which the caller keeps. Any N; safe from any thread.

        A map holds 1 + 254 * probability, so 0 marks a NaN or a buffer that was never written.
        """

    def close(self) -> None:  # noqa: B027 - most backends are freed with the object
        """Release the device's memory."""

    def __enter__(self: BackendT) -> BackendT:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_plan() -> tuple[int, int]:
    """Streams, and threads in each. A tile to a core beats all cores on one tile, which wait on each other."""
    cores = usable_cores()
    if (limit := os.environ.get(THREADS_VARIABLE)) is not None:
        if not limit.isdecimal() or not int(limit):
            raise InputError(f"{THREADS_VARIABLE} is how many cores to use, 1 or more, not {limit!r}")
        cores = min(cores, int(limit))
    streams = min(cores, MAX_CPU_STREAMS)
    return streams, cores // streams
