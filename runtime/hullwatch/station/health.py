"""What the station tells of itself: health.json for programs, and index.html for people."""

from __future__ import annotations

import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Container
from contextlib import suppress
from typing import Any

from hullwatch.errors import OutputError
from hullwatch.outputs.text import all_unicode, unicode
from hullwatch.report.index import IndexEntry, render_index
from hullwatch.scenes.times import utc_text
from hullwatch.station.logs import TIMESPEC, event
from hullwatch.station.outbox import Outbox
from hullwatch.station.plan import ENDINGS, Plan
from hullwatch.station.state import Record, State

log = logging.getLogger(__name__)

FORMAT = 1
SOONEST_S, LATEST_S = 0.5, 10.0  # between writes
INDEX_LATEST_S = 60.0
INDEX_SCENES = 200
MAX_PROBLEMS = 20


class Health:
    def __init__(self, plan: Plan, state: State, outbox: Outbox, present: Container[str]) -> None:
        self._plan, self._state, self._outbox, self._present = plan, state, outbox, present
        self._started = utc_text(time.time(), TIMESPEC)
        self._checked = self._written = self._indexed = float("-inf")
        self._health: dict[str, Any] = {}
        self._index: object = None
        self._low: set[str] = set()
        self._unwritten = False
        self._commits = -1
        self._last_success: dict[str, Any] | None = None
        self._set_aside: list[str] = []

    @property
    def due(self) -> bool:
        return time.monotonic() - self._checked >= SOONEST_S

    def write(self, status: str, problems: list[str], **facts: Any) -> None:
        """Write what has changed, and now and then what has not, so that its age shows a dead station."""
        now = self._checked = time.monotonic()
        free_mb = self._free_mb()
        low = {
            f"low disk space for {place}: under {self._plan.low_disk_mb} MB (--low-disk-mb)"
            for place, free in free_mb.items()
            if free < self._plan.low_disk_mb
        }
        for warning in sorted(low - self._low):
            log.warning("%s", warning, extra=event("low_disk", free_mb=free_mb))
        self._low = low
        problems = [*problems[:MAX_PROBLEMS], *sorted(low)]
        if self._commits != self._state.commits:
            self._read_records()
        health = {"status": status, "ok": status != "stopped" and not problems, "problems": problems}
        health |= facts | {"last_success": self._last_success}
        health["set_aside"] = sum(name in self._present for name in self._set_aside)
        try:
            if health != self._health or now - self._written >= LATEST_S:
                head = {"format": FORMAT, "updated": utc_text(time.time(), TIMESPEC), "started": self._started}
                whole = head | health | {"free_mb": free_mb, "pid": os.getpid()}
                self._outbox.write("health.json", json.dumps(all_unicode(whole), indent=1) + "\n")
                self._health, self._written = health, now
            line = " ".join([f"{status}, with {facts['backlog']} waiting.", *(f"{p}." for p in problems)])
            if line != self._index or now - self._indexed >= INDEX_LATEST_S:
                entries = [_entry(record) for record in self._state.recent(INDEX_SCENES)]
                heading = unicode(f"At {utc_text(time.time(), 'seconds')}: {line}")
                self._outbox.write("index.html", render_index(entries, heading))
                self._index, self._indexed = line, now
        except (OutputError, OSError) as error:
            if not self._unwritten:
                log.error("the health file or the index is out of date: %s", error, extra=event("fault"))
            self._unwritten = True
        else:
            self._unwritten = False

    def _read_records(self) -> None:
        last = self._state.last_success()
        if last is not None:
            finished = utc_text(last.time, TIMESPEC)
            self._last_success = {"time": finished, "scene": last.name, "ships": last.summary["ships"]}
        self._set_aside, self._commits, self._index = self._state.set_aside(), self._state.commits, None

    def _free_mb(self) -> dict[str, int]:
        free = {}
        for place, folder in (("output", self._plan.outdir), ("inbox", self._plan.inbox), ("temporary", None)):
            with suppress(OSError):
                path = folder or tempfile.gettempdir()
                if place == "output" or not os.statvfs(path).f_flag & os.ST_RDONLY:
                    free[place] = shutil.disk_usage(path).free // 10**6
        return free


def _entry(record: Record) -> IndexEntry:
    summary = all_unicode(record.summary)
    replaced = ["a later result under this name has replaced it"] if summary.get("replaced") else []
    return IndexEntry(
        source=unicode(record.name),
        processed=utc_text(record.time, "seconds"),
        time=summary.get("imaged"),
        ships=summary.get("ships", 0),
        unmatched=summary.get("unmatched", 0),
        unseen=summary.get("unseen", 0),
        examined=summary.get("examined", 0.0),
        report=record.files.get(ENDINGS["report"]),
        result=record.files.get(ENDINGS["geojson"]),
        error=summary.get("error"),
        doubts=(*summary.get("doubts", ()), *replaced),
    )
