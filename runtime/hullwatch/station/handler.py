"""One scene's way from the inbox to a result, and what is done when it does not get there."""

from __future__ import annotations

import logging
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hullwatch.errors import OutputError
from hullwatch.files import is_full
from hullwatch.outputs.send import Senders
from hullwatch.station import messages
from hullwatch.station.config import StationConfig
from hullwatch.station.inbox import Arrival, Inbox
from hullwatch.station.logs import event
from hullwatch.station.outbox import Outbox
from hullwatch.station.state import DONE, PART, SET_ASIDE, Record, State

log = logging.getLogger(__name__)

TRIES = 3
TRIES_IF_KILLED = 10  # a worker's SIGKILL may be an operator's, or an out-of-memory killer's that leaves no sign
RETRY_S, LONGEST_RETRY_S = 1.0, 300.0
AIS_WAIT_S = 10.0  # from a scene's arrival, so that the waits of a backlog do not add up
MOST_SET_ASIDE_IN_A_ROW = 3
FULL = "its result could not be stored, because the disk is full"
WRITE_ERRORS = (OutputError, OSError, sqlite3.Error)


class Handler:
    """`ask` puts a request to the worker and gives its answer. `held` says why a scene must be retried."""

    def __init__(
        self,
        config: StationConfig,
        state: State,
        inbox: Inbox,
        outbox: Outbox,
        ask: Callable[[object], Any],
        counters: Counter[str],
        senders: Senders,
    ) -> None:
        self._config, self._state, self._inbox, self._outbox, self._ask = config, state, inbox, outbox, ask
        self._counters, self._senders = counters, senders
        self.held: dict[str, str] = {}
        self._retries: Counter[str] = Counter()
        self._sent: dict[str, str] = {}  # the stamp of each unfinished scene whose targets were queued
        self._set_aside_in_a_row = 0
        # Crashes are kept in memory only, so that a killed station or a power cut never counts against a file.
        self._crashes: dict[str, tuple[str, list[messages.Crash]]] = {}  # with the file's stamp at the time

    def handle(self, arrival: Arrival) -> None:
        name = arrival.name
        has_targets = bool(self._senders) and self._sent.get(name) != arrival.stamp
        try:
            if name in self.held and not has_targets and is_full(self._config.private):
                self._hold(name, FULL)  # examining it again would only delay the targets of newer scenes
            elif cause := self._cause_of_crashes(arrival):
                with self._outbox.scratch(name) as drafts:
                    self._give_up(arrival, drafts, self._state.latest(name), cause)
            else:
                self._examine(arrival, self._state.latest(name))
        except WRITE_ERRORS as error:
            self._hold(name, FULL if is_full(self._config.private) else f"its result could not be stored: {error}")

    def problems(self) -> list[str]:
        for name in {*self.held, *self._crashes, *self._sent} - self._inbox.waiting.keys():
            self._finish(name)
        problems = self._senders.problems()
        if self._set_aside_in_a_row >= MOST_SET_ASIDE_IN_A_ROW:
            problems.append(f"the last {self._set_aside_in_a_row} scenes were all set aside")
        return [*problems, *self.held.values()]

    def _examine(self, arrival: Arrival, earlier: Record | None) -> None:
        name, started = arrival.name, time.monotonic()
        with suppress(*WRITE_ERRORS):
            self._state.begin(name)
        known = earlier.digest if earlier and not earlier.outputs_pending else None
        wait_for_bands = not self._config.once and started < arrival.bands_deadline
        ais_wait_s = 0 if self._config.once else arrival.since + AIS_WAIT_S - started
        answer = self._ask(messages.Examine(name, known, wait_for_bands, ais_wait_s))
        if self._went_wrong(arrival, answer):
            return
        if answer == messages.INCOMPLETE:
            self._inbox.defer(name, arrival.bands_deadline)
            return
        if earlier and (answer == messages.UNCHANGED or (answer == messages.BAND and earlier.status == PART)):
            self._state.commit([replace(earlier, stamp=arrival.stamp)])
        elif answer == messages.BAND:
            with self._outbox.scratch(name) as drafts:
                self._outbox.publish(arrival, drafts, PART, "", {})
        elif not self._deliver(arrival, answer, earlier, started):
            return
        self._finish(name)

    def _deliver(self, arrival: Arrival, answer: messages.Examined, earlier: Record | None, started: float) -> bool:
        """Send the targets, which need no disk, then publish the GeoJSON and the extra formats. False if one fails."""
        published = earlier is not None and earlier.outputs_pending and earlier.digest == answer.digest
        if answer.has_results and not published and not self._send_targets(arrival):
            return False
        with self._outbox.scratch(arrival.name) as drafts:
            if not published:
                if self._failed(arrival, self._ask(messages.Write(drafts, ("geojson",)))):
                    return False
                self._publish(arrival, drafts, answer, time.monotonic() - started)
            if (record := self._state.latest(arrival.name)) and record.outputs_pending:
                done = self._ask(messages.Write(drafts, self._config.formats))
                if self._went_wrong(arrival, done):
                    return False
                self._add(replace(record, stamp=arrival.stamp), drafts, done.errors)
        return True

    def _send_targets(self, arrival: Arrival) -> bool:
        if not self._senders or self._sent.get(arrival.name) == arrival.stamp:
            return True
        if self._failed(arrival, targets := self._ask(messages.GiveTargets())):
            return False
        self._senders.send_file(targets.detections)
        self._sent[arrival.name] = arrival.stamp
        return True

    def _publish(self, arrival: Arrival, drafts: Path, answer: messages.Examined, seconds: float) -> None:
        name, summary = arrival.name, answer.summary
        outputs_pending = answer.has_results and bool(self._config.formats)
        self._outbox.publish(
            arrival, drafts, SET_ASIDE if "error" in summary else DONE, answer.digest, summary, outputs_pending
        )
        self._set_aside_in_a_row = self._set_aside_in_a_row + 1 if "error" in summary else 0
        if "error" in summary:
            self._counters["scenes_set_aside"] += 1
            log.error("set aside: %s", summary["error"], extra=event("set_aside", scene=name))
        else:
            self._counters.update(scenes=1, ships=summary["ships"], unmatched=summary["unmatched"])
            fields = event("done", scene=name, seconds=round(seconds, 3), **summary)
            log.log(logging.WARNING if summary["doubts"] else logging.INFO, "%s is done", name, extra=fields)

    def _add(self, record: Record, drafts: Path, errors: tuple[str, ...]) -> None:
        for error in errors:
            self._counters["format_failures"] += 1
            log.error("%s", error, extra=event("format_failed", scene=record.name))
        summary = record.summary | {"doubts": [*record.summary["doubts"], *errors]}
        self._outbox.add(replace(record, summary=summary), drafts)

    def _went_wrong(self, arrival: Arrival, answer: object) -> bool:
        """Handle a fault, a crash, or a file that changed while it was read, and return whether there was one."""
        name, now = arrival.name, self._inbox.inspect(arrival.name)
        if now is None or now.stamp != arrival.stamp:
            # A file that was deleted, or renamed over, was still whole for a reader that had it open.
            replaced = now is None or now.stat.inode != arrival.stat.inode
            examined = isinstance(answer, messages.Examined) and "error" not in answer.summary
            if (replaced and examined) or (now is None and isinstance(answer, messages.Done)):
                return False
            log.info("%s changed or went while it was read", name, extra=event("changed", scene=name))
            self._finish(name)
            return True
        return self._failed(arrival, answer)

    def _failed(self, arrival: Arrival, answer: object) -> bool:
        name = arrival.name
        if isinstance(answer, messages.Fault):
            self._hold(name, answer.error)
        elif isinstance(answer, messages.Crash):
            self._counters["crashes"] += 1
            self._crashes.setdefault(name, (arrival.stamp, []))[1].append(answer)
            log.error("the worker failed on %s: %s", name, answer.error, extra=event("crash", scene=name))
            self._inbox.defer(name, time.monotonic())
        else:
            return False
        return True

    def _cause_of_crashes(self, arrival: Arrival) -> str | None:
        """Why to give up on a scene that keeps crashing the worker, or None if it gets another try."""
        stamp, crashes = self._crashes.get(arrival.name, (None, []))
        if stamp != arrival.stamp:
            self._crashes.pop(arrival.name, None)
        elif len(crashes) >= TRIES_IF_KILLED or sum(not crash.maybe_outside for crash in crashes) >= TRIES:
            return f"the worker failed on it {len(crashes)} times: {crashes[-1].error}"
        return None

    def _give_up(self, arrival: Arrival, drafts: Path, earlier: Record | None, cause: str) -> None:
        """Set the file aside, unless the worker also fails on a scene that is known to be good."""
        del self._crashes[arrival.name]
        answer = self._ask(messages.CanaryCheck(drafts.with_name(".canary")))
        if not isinstance(answer, messages.Done):
            self._hold(arrival.name, f"the worker fails on a drawn scene too: {answer.error}")
            return
        if earlier and earlier.outputs_pending and earlier.stamp == arrival.stamp:
            self._add(earlier, drafts, (f"only the GeoJSON was written; {cause}",))
        else:
            self._publish(arrival, drafts, messages.Examined("", {"error": f"{arrival.name}: {cause}"}, False), 0)
        self._finish(arrival.name)

    def _hold(self, name: str, error: str) -> None:
        self.held[name] = f"{name} is held: {error}"
        wait_s = min(RETRY_S * 2 ** min(self._retries[name], 20), LONGEST_RETRY_S)
        self._retries[name] += 1
        self._counters["faults"] += 1
        self._inbox.defer(name, math.inf if self._config.once else time.monotonic() + wait_s)
        log.error("%s", self.held[name], extra=event("fault", scene=name))

    def _finish(self, name: str) -> None:
        for memory in (self._crashes, self.held, self._retries, self._sent):
            memory.pop(name, None)
        self._inbox.review([name])
