"""Keeping the worker busy with the newest frame. No frame waits in a queue, so the station cannot fall behind."""

from __future__ import annotations

import logging
import math
import time
import zlib
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import wait

from hullwatch.results import Detection, Failure
from hullwatch.station import messages
from hullwatch.station.live.capture import Camera
from hullwatch.station.live.frames import SLOTS, Frame, SharedFrames
from hullwatch.station.logs import event
from hullwatch.station.supervisor import Supervisor

log = logging.getLogger(__name__)

TICK_S = 0.02
LEAD_S = 0.05  # frames are asked for from this long before the worker should be done, as each costs a conversion
LONGEST_PAUSE_S = 0.5  # but at least this often, to know that the camera is alive
STALE_S = 1.0


class Pump:
    """`job_for` makes a frame's request to the worker. Times are those of `time.monotonic`."""

    def __init__(
        self,
        camera: Camera,
        frames: SharedFrames,
        supervisor: Supervisor,
        job_for: Callable[[Frame], messages.ExamineFrame],
        stall_s: float,
        counters: Counter[str],
    ) -> None:
        self._camera, self._frames, self._supervisor, self._job_for = camera, frames, supervisor, job_for
        self._stall_s, self._counters = stall_s, counters
        self._ready: Frame | None = None
        self._job: messages.ExamineFrame | None = None
        self._asked = False
        self._began = self._took_s = 0.0
        self._digest = 0
        self.newest: Frame | None = None
        self.received = self.changed = -math.inf  # when a frame last came, and when one last differed
        self.failure: str | None = None  # why the last frame was not examined

    def step(self) -> tuple[messages.ExamineFrame, Detection] | None:
        """Wait a moment for the camera or the worker. A returned frame's pixels hold until the next call."""
        worker = self._supervisor.worker
        wait([*self._camera.waitables, *([worker.answers] if worker and self._job else [])], TICK_S)
        if frame := self._camera.poll():
            self._receive(frame)
        done = self._collect()
        if self._job is None:
            self._supervisor.poll()
            self._dispatch()
        now = time.monotonic()
        due = self._began + self._took_s - LEAD_S if self._supervisor.worker else math.inf
        if not self._asked and now >= min(due, self.received + LONGEST_PAUSE_S):
            held = (self._ready, self._job and self._job.frame, done and done[0].frame)
            self._camera.ask(min(set(range(SLOTS)) - {frame.slot for frame in held if frame}))
            self._asked = True
        return done

    def _receive(self, frame: Frame) -> None:
        self._ready = self.newest = frame
        self._asked, self.received = False, time.monotonic()
        if (digest := zlib.crc32(self._frames.rgb(frame)[::16, ::16, 1].tobytes())) != self._digest:
            self._digest, self.changed = digest, self.received

    def _dispatch(self) -> None:
        if self._ready is not None and (worker := self._supervisor.worker):
            frame, self._ready, now = self._ready, None, time.monotonic()
            if now - self.received < STALE_S:
                self._job, self._began = self._job_for(frame), now
                worker.ask(self._job, self._stall_s)

    def _collect(self) -> tuple[messages.ExamineFrame, Detection] | None:
        worker, job = self._supervisor.worker, self._job
        if worker is None or job is None or (answer := worker.answer()) is None:
            return None
        self._job, self._took_s = None, min(time.monotonic() - self._began, 2 * self._took_s + LEAD_S)
        if isinstance(answer, Detection):
            self.failure = None
            return job, answer
        self.failure = answer.error
        self._counters["frames_failed"] += 1
        if isinstance(answer, messages.Crash):
            self.failure = f"the worker failed: {answer.error}"
            self._counters["crashes"] += 1
            log.error("%s", self.failure, extra=event("crash"))
        if not isinstance(answer, Failure) and (isinstance(answer, messages.Crash) or answer.restart):
            self._supervisor.discard_worker()
        return None
