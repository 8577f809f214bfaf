"""health.json and health.prom, with what every station says in them: its model, its disks and its GPU."""

from __future__ import annotations

import json
import logging
import os
import platform
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from hullwatch import __version__
from hullwatch.errors import OutputError
from hullwatch.outputs.text import all_unicode
from hullwatch.scenes.times import utc_text
from hullwatch.station.config import StationConfig
from hullwatch.station.gpu_monitor import GpuMonitor
from hullwatch.station.logs import TIMESPEC, event
from hullwatch.station.metrics import as_prometheus
from hullwatch.station.outbox import Outbox
from hullwatch.station.supervisor import Supervisor

log = logging.getLogger(__name__)

FORMAT = 1
LATEST_S = 10.0  # the most time between two writes
PROBLEMS_IN_PLACE = 4


class HealthFiles:
    def __init__(self, config: StationConfig, outbox: Outbox, supervisor: Supervisor, counters: Counter[str]) -> None:
        self._config, self._outbox, self._supervisor = config, outbox, supervisor
        self._counters, self._gpu = counters, GpuMonitor(config.options.backend)
        self._started, self._written = utc_text(time.time(), TIMESPEC), float("-inf")
        self._health: dict[str, Any] = {}
        self._low: set[str] = set()
        self._unwritten = False

    def write(self, status: str, problems: list[str], members: Mapping[str, Any]) -> list[str]:
        """Write the files when something changes, and also at intervals, so that an old file means a dead station.

        It returns the problems, with those of the disks and the GPU.
        """
        free_mb, ready, worker = self._free_mb(), self._supervisor.ready, self._supervisor.worker
        problems = [*problems, *self._low_disks(free_mb), *self._gpu.problems(ready)]
        health = {
            "station": self._config.name or platform.node(),
            "status": status,
            "ok": status != "stopped" and not problems,
            "problems": problems,
            **members,
            "model": ready and ready.model,
            "previous_model": self._supervisor.previous,
            "worker_pid": worker.pid if worker and status != "stopped" else None,
            "counters": dict(self._counters),
            "versions": {"hullwatch": __version__, "python": platform.python_version()}
            | (ready.versions if ready else {}),
        }
        if health != self._health or time.monotonic() - self._written >= LATEST_S:
            head = {"format": FORMAT, "updated": utc_text(time.time(), TIMESPEC), "started": self._started}
            readings = {"gpu": self._gpu.report(ready), "free_mb": free_mb, "pid": os.getpid()}
            self._publish(all_unicode(head | health | readings))
            self._health, self._written = health, time.monotonic()
        return problems

    def _publish(self, health: dict[str, Any]) -> None:
        """Where the files cannot be replaced, as on a full disk, they are overwritten, so that neither stays `ok`."""
        try:
            for name, text in _files(health):
                self._outbox.write(name, text)
            self._unwritten = False
        except (OutputError, OSError) as error:
            problem = f"the output folder cannot be written: {getattr(error.__cause__ or error, 'strerror', error)}"
            if not self._unwritten:
                log.error("%s", problem, extra=event("fault"))
            self._unwritten = True
            problems = [problem, *health["problems"][:PROBLEMS_IN_PLACE]]
            for name, text in _files(health | {"ok": False, "problems": problems}):
                with suppress(OSError):
                    self._outbox.overwrite(name, text)

    def _free_mb(self) -> dict[str, int]:
        free = {}
        inbox = {} if self._config.live else {"inbox": self._config.inbox}
        for place, folder in {"output": self._config.outdir, **inbox, "temporary": None}.items():
            with suppress(OSError):
                path = folder or tempfile.gettempdir()
                if place == "output" or not os.statvfs(path).f_flag & os.ST_RDONLY:
                    free[place] = shutil.disk_usage(path).free // 10**6
        return free

    def _low_disks(self, free_mb: dict[str, int]) -> list[str]:
        least = self._config.low_disk_mb
        low = {f"low disk space for {at}: under {least} MB (--low-disk-mb)" for at, mb in free_mb.items() if mb < least}
        for warning in sorted(low - self._low):
            log.warning("%s", warning, extra=event("low_disk", free_mb=free_mb))
        self._low = low
        return sorted(low)


def _files(health: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "health.prom", as_prometheus(health)
    yield "health.json", json.dumps(health, indent=1) + "\n"
