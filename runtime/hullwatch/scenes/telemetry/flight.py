"""A video's telemetry: finding it, lining it up with the frames, and placing each frame by it."""

from __future__ import annotations

import dataclasses
import math
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from hullwatch.errors import InputError, OptionFileError
from hullwatch.options import CameraOptions
from hullwatch.scenes.camera import TangentPlane
from hullwatch.scenes.placing import place
from hullwatch.scenes.poses import LONGEST_GAP_S, PoseTrack
from hullwatch.scenes.scene import Scene
from hullwatch.scenes.sidecars import subtitles_of
from hullwatch.scenes.telemetry.csv_log import read_csv_log
from hullwatch.scenes.telemetry.log import Log
from hullwatch.scenes.telemetry.sample import Placement, complete, unplaced
from hullwatch.scenes.telemetry.subtitles import read_subtitles
from hullwatch.scenes.times import NO_ZONE
from hullwatch.scenes.video import length_s

SAME_LENGTH_S = 2.0
SAME_PLACE_M = 50.0
ZONE_STEP_S = 900  # every time zone is a whole number of quarter hours from UTC
NOT_COVERED = "the telemetry has nothing near this frame's time"


class Flight:
    """Where the camera was during one video. `start` is the time of its first frame, if the user gave that.

    Telemetry that was named and cannot be used raises `InputError`. Subtitles that merely lie beside the video may be
    anything, so those leave it in pixels, with the reason.
    """

    def __init__(self, video: Path, options: CameraOptions, start: datetime | None = None) -> None:
        self._options, self._problem = options, ""
        self._log: Log | None = None
        self._subtitles: Log | None = None
        self.is_tied = False  # whether the options would give any other video these same poses
        self._offset_s, self._start_s = options.telemetry_offset or 0.0, None
        if isinstance(named := options.telemetry, str):
            raise InputError(f"{video}: --telemetry {named} is for a live stream; a video needs its log as a file")
        if not options.camera:
            return
        log = None if named is None else _read(named)
        if named is not None and _is_subtitles(named):
            self._subtitles = log
        elif beside := subtitles_of(video):
            try:
                self._subtitles = read_subtitles(beside)
            except InputError as error:
                self._problem = str(error).replace(str(beside), beside.name)
        self._log = log or self._subtitles
        if log is not None and options.telemetry_offset is None and not log.of_video:
            self._offset_s = self._line_up(log, video, start)
        self.is_tied = bool(log and (log.of_video or start or options.telemetry_offset is not None))
        if (start_s := self._utc_s(self._log)) is not None:
            self._start_s = start_s + self._offset_s
        else:
            self._start_s = self._utc_s(self._subtitles)
        self._time_is_unknown = start is None and self._start_s is None

    def place(self, scene: Scene, video_s: float) -> None:
        """Give a frame its place, and the time at which the video starts."""
        if self._log is None and not self._problem:
            return
        if self._start_s is not None:
            scene.time = datetime.fromtimestamp(round(self._start_s, 3), timezone.utc)
        pose, lens, notes = self._at(video_s, scene.height / scene.width)
        scene.assumed = (*scene.assumed, *notes)
        if pose and lens:
            place(scene, pose, lens)
            if self._time_is_unknown and any(log and log.clock_s for log in (self._log, self._subtitles)):
                scene.assumed = (*scene.assumed, NO_ZONE)

    def _at(self, video_s: float, tallness: float) -> Placement:
        if (log := self._log) is None:
            return unplaced(self._problem)
        time_s = video_s + self._offset_s
        lens = self._subtitles.nearest(video_s).lens if self._subtitles else None
        if lens and tallness > 1:
            lens = dataclasses.replace(lens, focal=lens.focal * tallness)  # the camera was turned upright
        after = int(np.searchsorted(log.times_s, time_s, "right"))
        near = {}
        for index in range(max(after - 1, 0), min(after + 1, len(log.samples))):
            sample = log.samples[index]
            sample = dataclasses.replace(sample, lens=None) if log is self._subtitles else sample
            near[float(log.times_s[index])] = complete(sample, self._options, lens)
        nearest_s = min(near, key=lambda at: abs(at - time_s))
        if near[nearest_s].pose is None and abs(nearest_s - time_s) <= LONGEST_GAP_S:
            return near[nearest_s]
        pose = PoseTrack((at, one.pose) for at, one in near.items() if one.pose).at(time_s)
        return near[nearest_s]._replace(pose=pose) if pose else unplaced(NOT_COVERED)

    def _utc_s(self, log: Log | None) -> float | None:
        """When a log starts, if the zone of its clock is known."""
        if log is None or log.clock_s is None or log.clock_is_utc:
            return log.clock_s if log else None
        return None if self._options.utc_offset is None else log.clock_s - 3600 * self._options.utc_offset

    def _line_up(self, log: Log, video: Path, start: datetime | None) -> float:
        """How far into a flight's log a video starts: by the clocks, or else by the length of its recording."""
        first_s, last_s = log.times_s[[0, -1]].tolist()
        video_length_s = length_s(video)
        if start is not None and (log_start_s := self._utc_s(log)) is not None:
            offset_s = start.replace(tzinfo=start.tzinfo or timezone.utc).timestamp() - log_start_s
            if not first_s - video_length_s <= offset_s <= last_s:
                raise InputError(f"{video}: at its --time, {self._options.telemetry} had not begun or had ended")
            return offset_s
        if self._subtitles and len(offsets_s := _by_clocks(log, self._subtitles)) == 1:
            return offsets_s[0]
        spans = log.recordings or ((first_s, last_s),)
        if len(fitting := [at for at, end in spans if abs(end - at - video_length_s) <= SAME_LENGTH_S]) == 1:
            return fitting[0]
        raise InputError(
            f"{video}: nothing tells where in {self._options.telemetry} it starts; give --telemetry-offset SECONDS, "
            "or --time if the log has times in UTC"
        )


def _is_subtitles(path: Path) -> bool:
    return path.suffix.lower() == ".srt"


def _read(path: Path) -> Log:
    try:
        return read_subtitles(path) if _is_subtitles(path) else read_csv_log(path)
    except InputError as error:
        raise OptionFileError(f"--telemetry {error}") from error


def _by_clocks(log: Log, subtitles: Log) -> list[float]:
    """The video's offsets into the log that put the drone in the same place by both, whatever their clocks' zones."""
    if log.clock_s is None or subtitles.clock_s is None:
        return []
    own, at_s, offsets_s = subtitles.samples[0], float(subtitles.times_s[0]), []
    plane = TangentPlane(own.lon or 0, own.lat or 0)
    for zone_s in range(-14 * 3600, 14 * 3600 + 1, ZONE_STEP_S):
        offset_s = subtitles.clock_s - zone_s - log.clock_s
        if log.times_s[0] - LONGEST_GAP_S <= offset_s + at_s <= log.times_s[-1]:
            logged = log.nearest(offset_s + at_s)
            if math.hypot(*plane.offsets((logged.lon or 0, logged.lat or 0))[0]) <= SAME_PLACE_M:
                offsets_s.append(offset_s)
    return offsets_s
