"""All that a station on a stream writes to disk. A thread does it, so that a slow disk delays no target."""

from __future__ import annotations

import logging
import math
import platform
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from hullwatch.errors import OutputError
from hullwatch.files import atomic_path
from hullwatch.report.live import EARLIER, NOW, Snapshot, jpeg, render_page, render_script
from hullwatch.results import Detection
from hullwatch.station.config import LiveConfig, StationConfig
from hullwatch.station.health_files import HealthFiles
from hullwatch.station.live.recorder import Recorder
from hullwatch.station.outbox import Outbox

log = logging.getLogger(__name__)

VESSELS = "vessels.json"
MOST_WAITING = 100
HEALTH_S, LISTS_S, PAGE_S, TIDY_S = 2.0, 3.0, 60.0, 20.0  # how often each is seen to, unless the problems change
CHIP_QUALITY = 88
UNWRITTEN = "the output folder cannot be written"


class Desk:
    """`filed` gains each recorded frame with the result that holds it, for the station's own thread to take."""

    def __init__(
        self, config: StationConfig, live: LiveConfig, outbox: Outbox, health: HealthFiles, counters: Counter[str]
    ) -> None:
        self._config, self._live, self._outbox, self._health, self._counters = config, live, outbox, health, counters
        self._recorder = Recorder(config.outdir, config.formats, live.keep_mb, config.keep_days)
        self._thread = ThreadPoolExecutor(1, "hullwatch-desk")
        self._waiting: deque[Future[None]] = deque()
        self._showing: Future[None] | None = None
        self._done_at: dict[str, float] = {}
        self._texts: dict[str, str] = {}
        self._state: object = None
        self._problems: list[str] = []
        self._errors: dict[str, str] = {}
        self.filed: deque[tuple[str, Detection]] = deque(maxlen=MOST_WAITING)

    @property
    def problem(self) -> str | None:
        return min(self._errors.copy().values(), default=None)

    @property
    def idle(self) -> bool:
        """Whether `show` may be called. It raises what nothing expected in the last call."""
        if self._showing is not None and self._showing.done():
            self._showing.result()
            self._showing = None
        return self._showing is None

    def record(self, detection: Detection, time_s: float, gap: str | None, chips: Mapping[str, np.ndarray]) -> None:
        while self._waiting and self._waiting[0].done():
            self._waiting.popleft().result()
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append(self._thread.submit(self._record, detection, time_s, gap, chips))
        else:
            self._counters["frames_unrecorded"] += 1
            self._errors["result"] = f"{UNWRITTEN}: it is too slow, so frames are being left out"

    def show(self, snapshot: Snapshot, members: Mapping[str, Any], saved: Callable[[], str]) -> None:
        """`members` are for health.json, and `saved` gives the text of the list of vessels."""
        self._showing = self._thread.submit(self._show, snapshot, members, saved)

    def finish(self) -> None:
        """Publish the result in hand."""
        self._thread.submit(self._try, "result", self._recorder.finish).result()

    def close(self) -> None:
        self._thread.shutdown()

    def _record(self, detection: Detection, time_s: float, gap: str | None, chips: Mapping[str, np.ndarray]) -> None:
        def write() -> None:
            self.filed.append((self._recorder.add(detection, time_s, gap), detection))
            for name, rgb in chips.items():
                with atomic_path(self._config.outdir / name) as draft:
                    draft.write_bytes(jpeg(rgb, CHIP_QUALITY))

        self._counters["frames_unrecorded"] += not self._try("result", write)

    def _show(self, snapshot: Snapshot, members: Mapping[str, Any], saved: Callable[[], str]) -> None:
        state = (snapshot.status, snapshot.problems, snapshot.blind)
        if state != self._state:
            self._state, self._done_at = state, {"tidy": self._done_at.get("tidy", -math.inf)}
        if self._due("tidy", TIDY_S):
            self._try("tidy", lambda: self._recorder.tidy(time.time()))
        if self._due("health", HEALTH_S):
            self._problems = self._health.write(snapshot.status, list(snapshot.problems), members)
        later = self._recorder.unpublished
        earlier = [one._replace(result=None) if one.result == later else one for one in snapshot.earlier]
        snapshot = replace(snapshot, problems=self._problems, earlier=earlier)
        self._try("page", lambda: self._write_page(snapshot, saved))

    def _write_page(self, snapshot: Snapshot, saved: Callable[[], str]) -> None:
        if self._due("lists", LISTS_S):
            self._write_if_changed(VESSELS, saved())
            self._write_if_changed(EARLIER, render_script(snapshot, EARLIER))
        self._outbox.write(NOW, render_script(snapshot, NOW))
        if self._due("page", PAGE_S):
            station = self._config.name or platform.node()
            self._outbox.write("index.html", render_page(snapshot, station, self._live.refresh_s))

    def _write_if_changed(self, name: str, text: str) -> None:
        if self._texts.get(name) != text:
            self._outbox.write(name, text)
            self._texts[name] = text

    def _due(self, what: str, every_s: float) -> bool:
        if due := time.monotonic() - self._done_at.get(what, -math.inf) >= every_s:
            self._done_at[what] = time.monotonic()
        return due

    def _try(self, what: str, work: Callable[[], None]) -> bool:
        try:
            work()
        except (OutputError, OSError) as error:
            self._errors[what] = f"{UNWRITTEN}: {getattr(error.__cause__ or error, 'strerror', None) or error}"
        except Exception as error:  # the targets matter more than their record
            if what not in self._errors:
                log.exception("an error that nothing expects")
            self._errors[what] = f"{UNWRITTEN}: {type(error).__name__} in its {what}"
        else:
            self._errors.pop(what, None)
        return what not in self._errors
