"""A camera's samples in time, as subtitles and flight logs both give them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from hullwatch.errors import InputError
from hullwatch.scenes.poses import DRIFT_M_S
from hullwatch.scenes.telemetry.sample import Sample

MAX_BYTES = 256 << 20  # an hour of subtitles at 120 frames a second is half of this
DEGREE_M = 111_200.0


@dataclass(frozen=True, eq=False)
class Log:
    """`times_s` ascend, and count from the log's start."""

    times_s: np.ndarray
    samples: list[Sample]
    clock_s: float | None  # what the log's clock showed at its start, in seconds since 1970
    clock_is_utc: bool = False
    of_video: bool = False  # its start is a video's
    recordings: tuple[tuple[float, float], ...] = ()  # from when to when the camera was recording

    def nearest(self, time_s: float) -> Sample:
        after = min(int(np.searchsorted(self.times_s, time_s)), len(self.samples) - 1)
        return self.samples[min((max(after - 1, 0), after), key=lambda index: abs(self.times_s[index] - time_s))]


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    try:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: it is over {MAX_BYTES >> 20} MB, the limit for one flight's telemetry")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if "\0" in file.read(64):
                raise InputError(f"{path}: it is not text in UTF-8; save the subtitles or the CSV file as that")
            file.seek(0)
            yield file
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error


def with_errors(times_s: np.ndarray, samples: list[Sample], latitudes: Iterable[str]) -> list[Sample]:
    """The samples, less sure by how coarsely their positions are written and how seldom."""
    decimals = max((len(found[0]) for text in latitudes if (found := re.search(r"(?<=[.,])\d+", text))), default=0)
    rounding_m = DEGREE_M * 10.0 ** -max(decimals, 3) / math.sqrt(2)  # any fewer are round numbers, not rounded ones
    lag_m = DRIFT_M_S * float(np.median(np.diff(times_s))) / 2 if len(times_s) > 1 else 0
    error_m = math.hypot(Sample().position_error_m, rounding_m, lag_m)
    return [dataclasses.replace(sample, position_error_m=error_m) for sample in samples]
