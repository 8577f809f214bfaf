"""The loop of a station on a stream: each examined frame is matched to AIS, tracked, sent, recorded and shown."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from hullwatch.outputs.send import open_senders
from hullwatch.report.live import Snapshot, smaller
from hullwatch.results import IN_PIXELS, Detection
from hullwatch.scenes.area import Area
from hullwatch.scenes.times import utc_text
from hullwatch.station.config import StationConfig
from hullwatch.station.health_files import HealthFiles
from hullwatch.station.live.board import Board
from hullwatch.station.live.capture import Camera, Capture
from hullwatch.station.live.desk import VESSELS, Desk
from hullwatch.station.live.flight import NoPose
from hullwatch.station.live.frames import Frame, SharedFrames
from hullwatch.station.live.identities import Identities
from hullwatch.station.live.pump import Pump
from hullwatch.station.live.view import Viewer
from hullwatch.station.logs import TIMESPEC, event
from hullwatch.station.messages import ExamineFrame
from hullwatch.station.metrics import LIVE_COUNTERS
from hullwatch.station.outbox import Outbox
from hullwatch.station.state import State
from hullwatch.station.supervisor import Supervisor
from hullwatch.tracks import Tracker

log = logging.getLogger(__name__)

SILENT_S = 3.0
FROZEN_S = 10.0
START_S = 10.0  # the time that the camera has to give its first frame, and the worker to examine it
FRAME_WAIT_S = 0.5  # the longest that the page waits for a frame to show
RATE_FRAMES = 100


class LiveStation:
    """`camera` stands in for the stream. `on_show` is given all that the page shows, each time that is written."""

    def __init__(
        self,
        config: StationConfig,
        camera: Callable[[SharedFrames], Camera] | None = None,
        on_show: Callable[[Snapshot], None] | None = None,
    ) -> None:
        assert config.live is not None
        self._live, self._on_show, options = config.live, on_show, config.options.absolute()
        self._config = config = replace(config, outdir=config.outdir.absolute(), options=options)
        self._counters = Counter(dict.fromkeys(LIVE_COUNTERS, 0))
        area = Area(options.aoi, options.land) if options.aoi or options.land else None
        with ExitStack() as stack:
            self._viewer = stack.enter_context(closing(Viewer(options, self._live)))
            state = stack.enter_context(closing(State(config.outdir, config.private)))
            self._senders = stack.enter_context(open_senders(config.send, config.udp, config.name))
            self._frames = frames = stack.enter_context(closing(SharedFrames()))
            self._supervisor = stack.enter_context(closing(Supervisor(config, state, self._counters, [frames.fd])))
            self._camera = camera(frames) if camera else Capture(self._live.stream, frames, self._live.frame_width)
            stack.callback(self._camera.close)
            self._ais = options.ais and stack.enter_context(closing(Identities(options.ais, area)))
            outbox = Outbox(config, state)
            outbox.clear_up()
            health = HealthFiles(config, outbox, self._supervisor, self._counters)
            self._desk = stack.enter_context(closing(Desk(config, self._live, outbox, health, self._counters)))
            self.close = stack.pop_all().close
        self._pump = Pump(self._camera, frames, self._supervisor, self._job_for, config.stall_s, self._counters)
        self._board = Board(config.outdir / VESSELS)
        self._tracker = Tracker(first_id=self._board.last_id + 1)
        self._recent: deque[tuple[float, float]] = deque(maxlen=RATE_FRAMES)  # when each frame was done, and its delay
        self._pictured: tuple[Detection, np.ndarray] | None = None
        self._no_pose: str | None = None
        self._logged: dict[str, str] = {}
        self._started = self._placed = time.monotonic()
        self._shown = self._recorded = -math.inf
        self._running_since = self._started + START_S
        self._stopping = False

    def stop(self, *signal_info: object) -> None:
        self._stopping = True

    def reload(self, *signal_info: object) -> None:
        self._supervisor.reload = True

    def run(self) -> bool:
        log.info("watching %s", self._live.stream, extra=event("started", output=self._config.outdir))
        try:
            while not self._stopping:
                if done := self._pump.step():
                    detection = self._publish(*done)
                late_s = time.monotonic() - self._shown - self._live.refresh_s
                if late_s >= (0 if done else FRAME_WAIT_S) and self._desk.idle:
                    if done:
                        self._pictured = detection, smaller(self._frames.rgb(done[0].frame))
                    self._show("running" if self._supervisor.ready else "starting")
        finally:
            self._senders.close()
            self._desk.finish()
            self._show("stopped")
            log.info("stopped", extra=event("stopped"))
        return True

    def _job_for(self, frame: Frame) -> ExamineFrame:
        taken, view = frame.arrived_s - self._live.video_delay_s, None
        try:
            view = self._viewer.at(taken)
        except NoPose as error:
            self._no_pose = str(error)
        time_s = taken + time.time() - time.monotonic()
        return ExamineFrame(str(self._live.stream), self._frames.fd, frame, time_s, view)

    def _publish(self, job: ExamineFrame, detection: Detection) -> Detection:
        rgb, time_s, board = self._frames.rgb(job.frame), job.time_s, self._board
        gap, last_id, slot = board.gap_before(time_s), board.last_id, time_s * self._config.options.fps // 1
        tracked = self._tracker.update(detection, job.frame.arrived_s, rgb if detection.georef is None else None)
        detection, camera = tracked.detection, job.view and (job.view[0].lon, job.view[0].lat)
        due = slot != self._recorded or gap is not None or board.wants_chips(detection)
        if self._ais:
            detection = self._ais.add_to(detection, job.frame.arrived_s, fresh=due)
        own_ship = camera if self._viewer.fixed else self._ais.log.own_ship if self._ais else None
        self._senders.send(detection.ships, tracked.ended, camera=camera, own_ship=own_ship)
        now = time.monotonic()
        self._recent.append((now, now - job.frame.arrived_s))
        if detection.georef is not None:
            self._no_pose, self._placed = None, now
        elif job.view:
            self._no_pose = next((note for note in detection.scene.assumed if IN_PIXELS in note), IN_PIXELS)

        chips = board.update(detection, time_s, rgb)
        self._counters.update(frames=1, tracks=board.last_id - last_id)
        if due:
            times = gap and " to ".join(utc_text(end, "seconds") for end in gap)
            self._desk.record(detection, time_s, times and f"no frame was examined from {times}", chips)
            self._recorded = slot
        return detection

    def _show(self, status: str) -> None:
        now = self._shown = time.monotonic()
        while self._desk.filed:
            self._board.file_under(*self._desk.filed.popleft())
        self._counters["connections"] = self._camera.connections
        self._counters["udp_failures"] = self._senders.udp_failures
        if self._supervisor.ready is None:
            self._running_since = now + START_S  # the first frames may have to wait for a network to be compiled
        done, delays = np.array(self._recent or np.empty((0, 2))).T
        pace_s = float(np.median(np.diff(done))) if len(done) > 1 else 0.0
        patience_s = SILENT_S + min(2 * pace_s, self._config.stall_s)
        idle_s = now - (done[-1] if len(done) else self._running_since)
        blind = status == "stopped" or not len(done) or now - done[-1] > patience_s
        feeds = self._feed_problems(now, examining=idle_s <= patience_s)
        self._log_changes(feeds)
        lately = done[done > now - max(10.0, patience_s)]
        fps = 0.0 if blind or len(lately) < 2 else round((len(lately) - 1) / float(lately[-1] - lately[0]), 1)
        in_view, earlier = self._board.lists(blind)
        problems = [*feeds.values(), *self._supervisor.problems.values(), *self._senders.problems()]
        detection, picture = self._pictured or (None, None)
        snapshot = Snapshot(status, problems, detection, picture, blind, fps, in_view, earlier, [*self._board.gaps])
        delay_s = None if blind else round(float(np.percentile(delays, 95)), 3)
        members = self._members(feeds, fps, delay_s) | {"in_view": len(in_view), "links": self._senders.states()}
        self._desk.show(snapshot, members, self._board.saver())
        if self._on_show:
            self._on_show(snapshot)

    def _feed_problems(self, now: float, examining: bool) -> dict[str, str]:
        """By the name of the event that each is logged as."""
        pump, stream, problems = self._pump, f"the stream {self._live.stream}", dict[str, Any]()
        if self._camera.failure:
            problems["stream"] = f"{stream} is down, and is being tried again: {self._camera.failure}"
        elif now - pump.received > SILENT_S and (pump.newest or now - self._started > START_S):
            problems["stream"] = f"{stream} has been silent since {self._utc(max(pump.received, self._started))}"
        elif pump.newest and pump.received - pump.changed > FROZEN_S:
            problems["stream"] = f"{stream} shows the same picture as at {self._utc(pump.changed)}"
        elif not examining and pump.newest:
            problems["detector"] = (
                f"no frame has been examined lately: {pump.failure or 'the worker is starting, or is slow'}"
            )
        lost = self._no_pose if now - self._placed > SILENT_S and not problems else None
        if cause := self._viewer.problem or lost:
            problems["telemetry"] = f"ships have no positions: {cause}"
        if self._ais:
            problems["ais"] = self._ais.log.problem or self._ais.log.staleness
        problems["disk"] = self._desk.problem
        return {name: problem for name, problem in problems.items() if problem}

    def _log_changes(self, problems: dict[str, str]) -> None:
        for name in problems.keys() | self._logged.keys():
            if name not in problems:
                log.info("this is over: %s", self._logged[name], extra=event(f"{name}_restored"))
            elif problems[name] != self._logged.get(name):
                log.error("%s", problems[name], extra=event(f"{name}_problem"))
        self._logged = problems

    def _members(self, problems: dict[str, str], fps: float, delay_s: float | None) -> dict[str, Any]:
        newest, options = self._pump.newest, self._config.options
        stream = {
            "address": str(self._live.stream),
            "up": newest is not None and "stream" not in problems,
            "last_frame": newest and self._utc(newest.arrived_s, TIMESPEC),
            "size_px": newest and [newest.width, newest.height],
            "fps": fps,
            "delay_s": delay_s,
        }
        feeds = {name: getattr(options, name) for name in ("telemetry", "ais")}
        return {"stream": stream} | {
            name: source and {"address": str(source), "up": name not in problems} for name, source in feeds.items()
        }

    def _utc(self, monotonic_s: float, timespec: str = "seconds") -> str:
        return utc_text(monotonic_s + round(time.time() - time.monotonic(), 2), timespec)
