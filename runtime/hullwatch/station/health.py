"""The health of a station on an inbox: its members of health.json, and index.html for people."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hullwatch.errors import OutputError
from hullwatch.outputs.text import all_unicode, unicode
from hullwatch.report.index import IndexEntry, render_index
from hullwatch.scenes.times import utc_text
from hullwatch.station.config import ENDINGS, StationConfig
from hullwatch.station.health_files import HealthFiles
from hullwatch.station.inbox import OWN_ENDINGS, Inbox
from hullwatch.station.logs import TIMESPEC
from hullwatch.station.outbox import Outbox
from hullwatch.station.state import Record, State
from hullwatch.station.supervisor import Supervisor

SOONEST_S = 0.5  # the least time between two writes
INDEX_LATEST_S = 60.0
INDEX_SCENES = 200
MAX_PROBLEMS = 20
PASSED_OVER_EVERY_S, PASSED_OVER_NAMES = 2.0, 10
LARGE_BYTES = 1 << 20
IMAGERY = (
    ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".h5", ".hdf", ".nc", ".ecw", ".sid",
    ".heic", ".heif", ".avif", ".jxl", ".dng", ".raw", ".nef", ".cr2", ".cr3", ".arw",
)  # fmt: skip
DOCUMENTS = (".log", ".pdf", ".gml", ".kmz", ".shp", ".dbf", ".srt", *OWN_ENDINGS)


class Health:
    def __init__(
        self,
        config: StationConfig,
        state: State,
        outbox: Outbox,
        inbox: Inbox,
        supervisor: Supervisor,
        counters: Counter[str],
    ) -> None:
        self._config, self._state, self._outbox, self._inbox = config, state, outbox, inbox
        self._files = HealthFiles(config, outbox, supervisor, counters)
        self._checked = self._indexed = self._check_passed_over_at = float("-inf")
        self._index: object = None
        self._commits = -1
        self._last_success: dict[str, Any] | None = None
        self._set_aside: list[str] = []
        self._passed_over: dict[str, Any] = {}
        self._passed_over_names: list[str] = []
        self._unread: list[str] = []

    @property
    def due(self) -> bool:
        return time.monotonic() - self._checked >= SOONEST_S

    def write(
        self, status: str, problems: list[str], current: str | None, links: Sequence[dict[str, Any]] = ()
    ) -> None:
        """Write the files when something changes, and also at intervals, so that an old file means a dead station."""
        now = self._checked = time.monotonic()
        if self._commits != self._state.commits:
            self._read_records()
        if now >= self._check_passed_over_at or status == "stopped":
            self._check_passed_over()
        members = {
            "backlog": len(self._inbox.waiting),
            "current": current,
            "last_success": self._last_success,
            "set_aside": sum(name in self._inbox.tree.files for name in self._set_aside),
            "passed_over": self._passed_over,
            "links": list(links),
        }
        problems = self._files.write(status, [*problems[:MAX_PROBLEMS], *self._unread], members)
        shown = (status, problems, members["backlog"], self._passed_over)
        if shown != self._index or now - self._indexed >= INDEX_LATEST_S:
            self._index, self._indexed = shown, now
            entries = [_entry(record) for record in self._state.recent(INDEX_SCENES)]
            files = {"waiting": list(self._inbox.waiting), "passed_over": self._passed_over_names}
            with suppress(OutputError, OSError):  # health.json meets the same error, and reports it
                self._outbox.write("index.html", render_index(entries, status, problems=problems, **files))

    def _read_records(self) -> None:
        last = self._state.last_success()
        if last is not None:
            finished = utc_text(last.time, TIMESPEC)
            self._last_success = {"time": finished, "scene": last.name, "ships": last.summary["ships"]}
        self._set_aside, self._commits, self._index = self._state.set_aside(), self._state.commits, None

    def _check_passed_over(self) -> None:
        """Forget the files that have gone. One that may hold imagery is a problem, since its ships are not reported."""
        started, suspects, own = time.monotonic(), [], set(self._config.options.files)
        for name in sorted(self._inbox.passed_over):
            path, lower = self._config.inbox / name, name.lower()
            try:
                large = path.stat().st_size >= LARGE_BYTES and not lower.endswith(DOCUMENTS)
            except OSError:
                self._inbox.passed_over.remove(name)
                continue
            if (large or lower.endswith(IMAGERY)) and not (path in own or any(_same_log(path, file) for file in own)):
                suspects.append(name)
        names = self._passed_over_names = list(dict.fromkeys([*suspects, *sorted(self._inbox.passed_over)]))
        self._passed_over = {"count": len(names), "files": names[:PASSED_OVER_NAMES]}
        more = f" and {len(suspects) - 1} more" if len(suspects) > 1 else ""
        self._unread = [f"{name}{more} may hold imagery, but cannot be read as a scene" for name in suspects[:1]]
        self._check_passed_over_at = time.monotonic() + max(PASSED_OVER_EVERY_S, 100 * (time.monotonic() - started))


def _same_log(path: Path, option: Path) -> bool:
    """Whether a file is one that an option names, or a rotated copy of it."""
    return path.parent == option.parent and path.name.startswith(option.name)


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
        key=record.id,
        seen_once=summary.get("seen_once", 0),
    )
