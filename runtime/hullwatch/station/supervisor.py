"""Starting and watching worker processes, so that one is ready with the newest model that passed its self-check."""

from __future__ import annotations

import logging
import os
import re
import signal
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hullwatch.bundle import MANIFEST, load_bundle
from hullwatch.errors import HullwatchError
from hullwatch.files import remove
from hullwatch.station.child import Child
from hullwatch.station.config import StationConfig
from hullwatch.station.logs import event
from hullwatch.station.messages import PROGRESS, Crash, Fault, Ready
from hullwatch.station.state import State
from hullwatch.station.tree import Stat

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.5
RETRY_S, LONGEST_RETRY_S = 1.0, 60.0
LOAD_S = 3600  # a TensorRT engine may have to be built first


class Worker(Child):
    """A handle on a worker process. Its first answer is `Ready`, or says why the model cannot be used.

    Closing it kills it. It writes only drafts, so nothing is lost.
    """

    def __init__(self, config: StationConfig, shared: Sequence[int] = ()) -> None:
        super().__init__("hullwatch.station.worker", shared)
        self.pid = self.process.pid
        self.ask((config, logging.getLogger("hullwatch").getEffectiveLevel()), LOAD_S)

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, request: object, stall_s: float) -> None:
        self._stall_s, self._heard, self._oom_kills = stall_s, time.monotonic(), _oom_kills()
        self.send(request)

    def answer(self, wait_s: float = 0) -> Any:
        """The worker's answer, or None while it is still at work."""
        try:
            while self.answers.poll(wait_s):
                self._heard, wait_s = time.monotonic(), 0
                if (answer := self.answers.recv()) != PROGRESS:
                    return answer
        except (EOFError, OSError):
            return self._death()
        if time.monotonic() - self._heard > self._stall_s:
            return Crash(f"it made no progress for {self._stall_s:g} s (--stall)")
        return None

    def _death(self) -> Crash:
        self.wait()
        status = self.process.returncode
        if status is None or status >= 0:
            return Crash(f"it exited with status {status}")
        if status != -signal.SIGKILL:
            return Crash(f"it died of signal {-status} ({signal.strsignal(-status)})")
        if _oom_kills() != self._oom_kills:
            return Crash("it ran out of memory")
        return Crash("it was killed", maybe_outside=True)


def _oom_kills() -> list[str]:
    try:
        return re.findall(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)
    except OSError:
        return []


class Supervisor:
    """A new model loads in a second worker while the first works on. Set `reload` to ask for that."""

    def __init__(self, config: StationConfig, state: State, counters: Counter[str], shared: Sequence[int] = ()) -> None:
        self._config, self._state, self._counters, self._shared = config, state, counters, shared
        self.worker: Worker | None = None
        self.ready: Ready | None = None
        self.problems: dict[str, str] = {}
        self.reload = True
        self._loading: Worker | None = None
        self._loading_copy = False
        self._retry_at, self._retry_s = 0.0, RETRY_S
        self._option = config.options.model and os.path.abspath(config.options.model)
        option, copy = state.note("model") or (None, None)
        self._copy = str(config.private / "models" / copy) if copy and option == self._option else None
        self.previous = self._describe(state.note("previous_model"))
        self._seen = self._loaded = self._folder_state()
        self._looked = self._changed = time.monotonic()

    def poll(self) -> bool:
        """Call between scenes. True when a worker has just become ready. Raises if the first one fails to load."""
        if self.worker is not None and not self.worker.alive:
            log.warning("the worker died between scenes", extra=event("worker_died"))
            self.discard_worker()
        self._look_at_folder()
        if self._loading is not None:
            return self._poll_loading(self._loading)
        if self.reload:
            self.reload, self._loaded = False, self._seen
            self._load(copy=False)
        elif self.worker is None and time.monotonic() >= self._retry_at:
            self._load(copy=self._copy is not None)
        return False

    def discard_worker(self) -> None:
        if self.worker is not None:
            self.worker.close()
        self.worker = None

    def close(self) -> None:
        self.discard_worker()
        if self._loading is not None:
            self._loading.close()

    def _load(self, copy: bool) -> None:
        options = self._config.options
        if copy and self._copy:
            engine = options.engine and Path(self._copy, options.engine.name)
            options = replace(
                options, model=self._copy, engine=engine if engine and engine.exists() else options.engine
            )
        self._loading, self._loading_copy = Worker(replace(self._config, options=options), self._shared), copy

    def _poll_loading(self, loading: Worker) -> bool:
        if (answer := loading.answer()) is None:
            return False
        self._loading = None
        if isinstance(answer, Ready) and self.ready is not None and self.ready.self_checked > answer.self_checked:
            answer = Fault(f"{self._config.options.model} is a training run, which has no self-check; export it")
        if isinstance(answer, Ready):
            self._take(loading, answer)
            return True
        loading.close()
        error = answer.error if isinstance(answer, Fault) else f"the worker could not load the model: {answer.error}"
        if self.worker is not None or (self._copy is not None and not self._loading_copy):
            self.problems["new"] = f"the model was not reloaded, and the last good one goes on: {error}"
            log.error("%s", self.problems["new"], extra=event("model_refused"))
            self._counters["models_refused"] += 1
        elif self.ready is None or self._config.once:
            raise HullwatchError(error)
        else:
            self.problems["none"] = f"no scene can be examined: {error}"
            log.error("%s", self.problems["none"], extra=event("fault"))
            self._retry_at, self._retry_s = time.monotonic() + self._retry_s, min(2 * self._retry_s, LONGEST_RETRY_S)
            self.reload = self.reload or self._loading_copy  # in case the copy is what is broken
        return False

    def _take(self, worker: Worker, ready: Ready) -> None:
        self.discard_worker()
        self.worker, self.ready, self._copy, self._retry_s = worker, ready, ready.copy, RETRY_S
        self.problems.pop("none", None)
        log.info("using %s", ready.description, extra=event("model_ready", model=ready.model, worker=worker.pid))
        if not self._loading_copy:
            self.problems.clear()
            with suppress(OSError, sqlite3.Error):  # on a full disk, the older copy stays the one to restart with
                self._keep_two_copies(ready.copy and Path(ready.copy).name)

    def _keep_two_copies(self, current: str | None) -> None:
        """Delete every copy but those of the model in use and of the one before it."""
        _, last = self._state.note("model") or (None, None)
        if last not in (None, current):
            self._state.set_note("previous_model", last)
        self._state.set_note("model", [self._option, current])
        previous = self._state.note("previous_model")
        self.previous = None if previous == current else self._describe(previous)
        for copy in (self._config.private / "models").iterdir():
            if copy.name not in (current, previous):
                remove(copy)

    def _describe(self, copy: str | None) -> dict[str, str] | None:
        if copy is not None:
            with suppress(HullwatchError):
                kept = load_bundle(self._config.private / "models" / copy)
                return {"name": kept.name, "version": kept.version, "checksum": kept.checksum, "path": str(kept.root)}
        return None

    def _look_at_folder(self) -> None:
        if (now := time.monotonic()) - self._looked < LOOK_EVERY_S:
            return
        self._looked, seen = now, self._folder_state()
        if seen != self._seen:
            self._seen, self._changed = seen, now
        elif seen != self._loaded and now - self._changed >= self._config.settle_s:
            self.reload = True

    def _folder_state(self) -> dict[str, Stat]:
        """The files of the model's folder and of the engine. Either may be absent while it is being replaced."""
        engine, files = self._config.options.engine, {}
        with suppress(OSError):
            for path in (engine, Path(f"{engine}.json")) if engine else ():
                files[str(path)] = Stat.of(path.stat())
        with suppress(OSError):
            for path in Path(self._option.removesuffix(f"/{MANIFEST}")).iterdir() if self._option else ():
                if path.is_file():
                    files[str(path)] = Stat.of(path.stat())
        return files
