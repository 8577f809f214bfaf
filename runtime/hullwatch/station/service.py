"""The station's loop: watch the inbox, keep a worker ready, hand it each scene that is due, and report on health."""

from __future__ import annotations

import logging
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hullwatch.errors import InputError
from hullwatch.files import is_full
from hullwatch.outputs.send import open_senders
from hullwatch.station import messages
from hullwatch.station.config import StationConfig
from hullwatch.station.handler import RETRY_S, WRITE_ERRORS, Handler
from hullwatch.station.health import Health
from hullwatch.station.inbox import Inbox
from hullwatch.station.logs import event, json_logs
from hullwatch.station.metrics import COUNTERS
from hullwatch.station.outbox import EXPIRED_AT_ONCE, Outbox, expire
from hullwatch.station.state import State
from hullwatch.station.supervisor import Supervisor

if TYPE_CHECKING:
    from hullwatch.station.live.service import LiveStation

log = logging.getLogger(__name__)

TICK_S = 0.05
GRACE_S = 5.0  # how long the current scene may take to finish after a request to stop
HOUSEKEEPING_EVERY_S = 60.0


def serve(config: StationConfig) -> bool:
    """Run until SIGTERM or SIGINT, or with `config.once` until the inbox is done. False if `once` met any trouble."""
    with json_logs(), ExitStack() as stack:
        station: Station | LiveStation
        if config.live:
            from hullwatch.station.live import service as live

            station = stack.enter_context(closing(live.LiveStation(config)))
        else:
            station = stack.enter_context(closing(Station(config)))
        handlers = {signal.SIGTERM: station.stop, signal.SIGINT: station.stop, signal.SIGHUP: station.reload}
        for number, handler in handlers.items():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        return station.run()


class _Abandoned(Exception):
    """The station is stopping, and the scene in hand is left for the next start."""


class Station:
    def __init__(self, config: StationConfig) -> None:
        self._config = config = _checked(config)
        self._counters = Counter(dict.fromkeys(COUNTERS, 0))
        with ExitStack() as stack:
            self._senders = stack.enter_context(open_senders(config.send, config.udp, config.name))
            self._state = stack.enter_context(closing(State(config.outdir, config.private)))
            self._outbox = Outbox(config, self._state)
            self._supervisor = stack.enter_context(closing(Supervisor(config, self._state, self._counters)))
            self._inbox = Inbox(config, self._state.finished)
            stack.callback(self._inbox.tree.close)
            self._handler = Handler(
                config, self._state, self._inbox, self._outbox, self._ask, self._counters, self._senders
            )
            self._health = Health(config, self._state, self._outbox, self._inbox, self._supervisor, self._counters)
            self._ais = None
            if config.options.ais is not None:
                from hullwatch.ais import AisLog

                self._ais_thread = stack.enter_context(ThreadPoolExecutor(1))
                self._ais = stack.enter_context(AisLog(config.options.ais, strict=False))
            self.close = stack.pop_all().close
        self._stop_by: float | None = None
        self._housekeeping_at = 0.0
        self._current: str | None = None
        self._unreadable: set[str] = set()
        self._overwritten: str | None = None
        self._ais_problem: str | None = None
        self._new_worker = False

    def stop(self, *signal_info: object) -> None:
        self._stop_by = self._stop_by or time.monotonic() + GRACE_S

    def reload(self, *signal_info: object) -> None:
        self._supervisor.reload = True

    def run(self) -> bool:
        log.info("watching %s", self._config.inbox, extra=event("started", output=self._config.outdir))
        if is_full(self._config.private):
            log.error("the disk of %s is full, so scenes will be held", self._config.outdir, extra=event("disk_full"))
        try:
            with suppress(_Abandoned):
                self._supervisor.poll()
                self._queue_what_is_there()
                while self._stop_by is None and not self._drained():
                    self._step()
        finally:
            self._current = None
            self._senders.close()
            self._report("stopped")
            log.info("stopped", extra=event("stopped", backlog=len(self._inbox.waiting)))
        failures = self._counters["scenes_set_aside"] + self._counters["format_failures"]
        return not (self._config.once and (failures or self._inbox.waiting or self._problems()))

    def _queue_what_is_there(self) -> None:
        self._inbox.refresh()
        # A file that takes the machine down looks like a power cut, so it is not set aside, but is queued last.
        last = max(self._inbox.waiting.values(), default=0.0)
        for name, times in self._state.interrupted().items():
            if name in self._inbox.waiting and times > 1:
                self._inbox.defer(name, last + times * 1e-3)

    def _drained(self) -> bool:
        def idle() -> bool:
            return self._inbox.waiting.keys() <= self._handler.held.keys()

        if not self._config.once or self._supervisor.ready is None or not self._housekeeping_at or not idle():
            return False
        self._inbox.refresh(thorough=True)
        return idle() and self._senders.flush(TICK_S)

    def _step(self) -> None:
        self._watch()
        try:
            if self._supervisor.poll():
                self._new_worker, self._housekeeping_at = True, 0.0
            self._housekeeping()
        except WRITE_ERRORS as error:
            log.error("%s", error, extra=event("fault"))
            time.sleep(RETRY_S)
        if self._supervisor.worker is None or (arrival := self._inbox.take()) is None:
            time.sleep(TICK_S)
            return
        self._count_overwritten()
        self._current = arrival.name
        self._handler.handle(arrival)
        self._count_overwritten()
        self._current = None

    def _ask(self, job: object) -> Any:
        worker = self._supervisor.worker
        assert worker is not None
        worker.ask(job, self._config.stall_s)
        while (answer := worker.answer(TICK_S)) is None or isinstance(answer, messages.AisWanted):
            if answer is not None and self._ais is not None:
                excerpt = self._ais_thread.submit(self._ais.excerpt, answer.query)
                while wait([excerpt], TICK_S).not_done:  # a large log takes minutes to read
                    self._watch_during_a_job()
                worker.ask(excerpt.result(), self._config.stall_s)
            self._watch_during_a_job()
        if isinstance(answer, messages.Crash) or (isinstance(answer, messages.Fault) and answer.restart):
            self._supervisor.discard_worker()
        return answer

    def _watch_during_a_job(self) -> None:
        if self._stop_by is not None and time.monotonic() > self._stop_by:
            self._supervisor.discard_worker()
            raise _Abandoned
        self._watch()

    def _retry_if_options_changed(self) -> None:
        """Another model, or an option such as --bands, may mend what was set aside."""
        assert self._supervisor.ready is not None
        in_force = ascii((self._config.options, self._supervisor.ready.model, self._config.stall_s))
        if self._state.note("options") != in_force:
            records = list(filter(None, map(self._state.latest, self._state.set_aside())))
            self._state.commit([replace(record, stamp="", digest="") for record in records])
            self._state.set_note("options", in_force)
            self._inbox.review(record.name for record in records)

    def _housekeeping(self) -> None:
        if time.monotonic() < self._housekeeping_at:
            return
        self._housekeeping_at = time.monotonic() + min(HOUSEKEEPING_EVERY_S, (self._config.keep_days or 1) * 86400)
        if expire(self._config, self._state, self._inbox) == EXPIRED_AT_ONCE:
            self._housekeeping_at = 0.0
        self._outbox.clear_up()
        if self._new_worker:
            self._retry_if_options_changed()
            self._new_worker = False

    def _watch(self) -> None:
        self._inbox.refresh()
        unreadable = set(self._inbox.tree.problems.values())
        for problem in sorted(unreadable - self._unreadable):
            log.error("%s", problem, extra=event("inbox_unreadable"))
        self._unreadable = unreadable
        self._count_overwritten()
        if self._health.due:
            self._report("starting" if self._supervisor.ready is None else "running")

    def _count_overwritten(self) -> None:
        """The scene in hand is not lost when it is replaced, because the worker has it open."""
        while self._inbox.overwritten:
            if (name := self._inbox.overwritten.pop()) != self._current:
                self._overwritten = f"{name} was replaced before it could be examined; give scenes distinct names"
                self._counters["scenes_overwritten"] += 1
                log.error("%s", self._overwritten, extra=event("overwritten", scene=name))

    def _problems(self) -> list[str]:
        self._overwritten = self._overwritten if self._inbox.waiting else None
        lost = [self._overwritten] if self._overwritten else []
        unreadable = [*self._ais_problems(), *sorted(self._unreadable)]
        return [*self._supervisor.problems.values(), *unreadable, *lost, *self._handler.problems()]

    def _ais_problems(self) -> list[str]:
        """An old log is no problem to a station that only works through an archive."""
        problem = self._ais and (self._ais.problem or (None if self._config.once else self._ais.staleness))
        if problem and problem != self._ais_problem:
            log.error("%s", problem, extra=event("ais_problem"))
        self._ais_problem = problem or None
        return [problem] if problem else []

    def _report(self, status: str) -> None:
        self._counters["udp_failures"] = self._senders.udp_failures
        self._health.write(status, self._problems(), self._current, self._senders.states())


def _checked(config: StationConfig) -> StationConfig:
    """Make the paths absolute, and refuse a setting that would fail for every scene."""
    if not config.inbox.is_dir():
        raise InputError(f"{config.inbox} is no folder; make the inbox, or mount it, first")
    return replace(
        config, inbox=config.inbox.absolute(), outdir=config.outdir.absolute(), options=config.options.absolute()
    )
