"""A stream's results on disk: a file for each minute in a folder for each day, of which the oldest give way."""

from __future__ import annotations

import itertools
import logging
import math
import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from hullwatch.outputs import Output, open_output
from hullwatch.results import Detection, Failure
from hullwatch.station.config import ENDINGS
from hullwatch.station.logs import event

log = logging.getLogger(__name__)

PERIOD_S = 60
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_OWN = re.compile(r"(\d{6}(-\d+)?|vessel-\d+)\..+")  # nothing else in a day's folder is counted or deleted
_BLOCK_BYTES = 512


def day_of(time_s: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(time_s))


class Recorder:
    """One thread uses it. After an error the minute in hand is lost, and the next frame begins another."""

    def __init__(self, outdir: Path, formats: Sequence[str], keep_mb: int, keep_days: float | None) -> None:
        self._outdir, self._formats = outdir, ("geojson", *formats)
        self._keep_bytes, self._keep_days = keep_mb * 10**6, keep_days
        self._open, self._outputs, self._period, self._stem = ExitStack(), list[Output](), 0.0, ""
        self._day_bytes: dict[str, int] = {}
        for day in self._days():
            for draft in day.glob(".*.part*"):  # of a station that was killed
                with suppress(OSError):
                    draft.unlink()

    def add(self, detection: Detection, time_s: float, gap: str | None = None) -> str:
        """Write a frame, and return the result that will hold it. `gap` tells of a time before it with no frames."""
        if time_s // PERIOD_S != self._period:
            self.finish()
        with self._open as opened:
            if not (outputs := self._outputs):
                outputs = self._begin(time_s, opened)
            self._outputs = []
            for output in outputs:
                if gap:
                    output.fail(Failure(detection.scene.source, gap))
                output.add(detection)
            self._open, self._outputs = opened.pop_all(), outputs
        return self._stem + ENDINGS["geojson"]

    @property
    def unpublished(self) -> str | None:
        """The result of the minute in hand."""
        return self._stem + ENDINGS["geojson"] if self._outputs else None

    def finish(self) -> None:
        """Publish the minute in hand."""
        self._outputs = []
        self._day_bytes.pop(self._stem.partition("/")[0], None)
        self._open.close()

    def tidy(self, now_s: float) -> None:
        """Publish a minute that is over, though no frame has followed it, and delete what is past the limits."""
        if now_s // PERIOD_S > self._period + 1:
            self.finish()
        days = self._days()
        self._day_bytes.pop(day_of(now_s), None)
        sizes = {day.name: self._day_bytes.get(day.name) or sum(size for _, _, size in _files(day)) for day in days}
        # Days are counted by their folders, so a clock that jumps ahead deletes no more than a new day would.
        expired = days[: -math.ceil(self._keep_days) - 1] if self._keep_days else []
        excess = sum(sizes.values()) - self._keep_bytes
        for day in days:
            if excess <= 0 and day not in expired:
                break
            deleted = 0
            for _, path, size in sorted(_files(day)):
                if excess > 0 or day in expired:
                    Path(path).unlink(missing_ok=True)
                    excess, sizes[day.name], deleted = excess - size, sizes[day.name] - size, deleted + 1
            with suppress(OSError):
                day.rmdir()
            if deleted:
                log.info("deleted the oldest files of %s", day.name, extra=event("expired", files=deleted))
        self._day_bytes = sizes

    def _begin(self, time_s: float, opened: ExitStack) -> list[Output]:
        first = f"{day_of(time_s)}/{time.strftime('%H%M%S', time.gmtime(time_s))}"
        (self._outdir / first).parent.mkdir(exist_ok=True)
        stems = (f"{first}-{number}" if number > 1 else first for number in itertools.count(1))
        self._stem = next(stem for stem in stems if not any(self._outdir.glob(f"{stem}.*")))  # a clock may go back
        self._period = time_s // PERIOD_S
        paths = {format: self._outdir / f"{self._stem}{ENDINGS[format]}" for format in self._formats}
        return [opened.enter_context(open_output(path, [], format)) for format, path in paths.items()]

    def _days(self) -> list[Path]:
        return sorted(day for day in self._outdir.iterdir() if _DAY.fullmatch(day.name) and day.is_dir())


def _files(day: Path) -> list[tuple[float, str, int]]:
    """When each was written, its path, and the disk that it takes."""
    found = []
    with os.scandir(day) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):  # another program may take results away
                if _OWN.fullmatch(entry.name) and entry.is_file():
                    status = entry.stat()
                    found.append((status.st_mtime, entry.path, max(status.st_blocks * _BLOCK_BYTES, status.st_size)))
    return found
