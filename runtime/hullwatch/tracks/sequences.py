"""Tracks in finished footage: the frames of each video, and each run of overlapping photographs."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from hullwatch.errors import InputError
from hullwatch.results import Detection, Failure
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.scenes.exif import camera_clock
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.scene import overview
from hullwatch.scenes.video import THUMBNAIL_PX, thumbnail_of
from hullwatch.tracks.tracker import Tracked, Tracker, seconds_of

HINDSIGHT_S, HINDSIGHT_FRAMES = 10.0, 6  # a frame is held until both have passed
LONGEST_PAUSE_S = 600.0  # between two photographs of one run
WHOLE_SECONDS_ERROR_S = 12**-0.5  # the standard deviation of a time that was cut to the second
SAME_SECOND_S = 0.5


class _Shot(NamedTuple):
    """A frame or a photograph."""

    detection: Detection
    time_s: float

    def follows(self, other: _Shot) -> bool:
        this, last = self.detection.scene, other.detection.scene
        if this.video_frame is not None and last.video_frame is not None:
            return this.source == last.source and this.video_frame > last.video_frame
        if this.video_frame is not None or last.video_frame is not None or this.frame != last.frame:
            return False
        one_camera = this.frame == "wgs84" or (this.width_px, this.height_px) == (last.width_px, last.height_px)
        return one_camera and 0 <= self.time_s - other.time_s <= LONGEST_PAUSE_S


def track(results: Iterable[Detection | Failure]) -> Generator[Detection | Failure, None, None]:
    """The results of `Detector.detect_many`, in order, with tracks for the ships of videos and of photographs.

    A photograph is tracked with the one before it if the same camera could have taken both within ten minutes.
    Other scenes pass unchanged. No two vessels share a `track_id`. It reads a few seconds of frames ahead.

    >>> for frame in hullwatch.track(detector.detect_many(["flight.mp4"])):
    ...     print([(ship.track_id, ship.speed_kn) for ship in frame])
    """
    sequence: _Sequence | None = None
    last_id = 0
    for result in results:
        shot = None if isinstance(result, Failure) else _shot(result)
        if sequence and shot and shot.follows(sequence.newest):
            yield from sequence.add(shot)
        elif sequence and isinstance(result, Failure):  # one bad photograph does not end a flight
            yield from sequence.add(result)
        else:
            if sequence:
                yield from sequence.finish()
                last_id = sequence.last_id
            sequence = None if shot is None else _Sequence(shot, last_id)
            if sequence is None:
                yield result
    if sequence:
        yield from sequence.finish()


class _Sequence:
    """One camera's shots, held back until the tracker has seen enough of what follows each."""

    def __init__(self, first: _Shot, last_id: int) -> None:
        self.newest, self.last_id = first, last_id
        self._ids_from = last_id
        self._is_video = first.detection.scene.video_frame is not None
        coarse = not (self._is_video or first.time_s % 1)
        self._tracker = Tracker(clock_error_s=WHOLE_SECONDS_ERROR_S * coarse, photographs=not self._is_video)
        self._time_s = -np.inf
        self._held: deque[_Shot | Tracked | Failure] = deque([first])
        if self._is_video:
            self._held[0] = self._update(first)

    def add(self, shot: _Shot | Failure) -> Iterator[Detection | Failure]:
        if isinstance(shot, _Shot):
            if self._held and isinstance(self._held[0], _Shot):  # a lone photograph would not have been read again
                self._held[0] = self._update(self._held[0])
            self.newest = shot
        self._held.append(self._update(shot) if isinstance(shot, _Shot) else shot)
        while self._held and self._is_due(self._held[0]):
            yield self._release()

    def finish(self) -> Iterator[Detection | Failure]:
        while self._held:
            yield self._release()

    def _is_due(self, oldest: _Shot | Tracked | Failure) -> bool:
        if not isinstance(oldest, Tracked):
            return isinstance(oldest, Failure)
        return len(self._held) > HINDSIGHT_FRAMES and self._time_s - oldest.time_s >= HINDSIGHT_S

    def _update(self, shot: _Shot) -> Tracked:
        detection = shot.detection
        self._time_s = shot.time_s if self._is_video else max(shot.time_s, self._time_s + SAME_SECOND_S)
        if detection.scene.tracked_by:  # where it was detected, on a cluster
            return Tracked(detection, (), self._time_s, np.zeros(0, int), np.zeros(0))
        held = (one.time_s for one in self._held if isinstance(one, Tracked))
        self._tracker.hold_from_s = next(held, self._time_s)
        unplaced = detection.thumbnail is None and detection.georef is None
        return self._tracker.update(detection, self._time_s, _picture(detection) if unplaced else None)

    def _release(self) -> Detection | Failure:
        oldest = self._held.popleft()
        if not isinstance(oldest, Tracked):
            return oldest if isinstance(oldest, Failure) else oldest.detection
        detection = self._tracker.revise(oldest) if len(oldest.keys) else oldest.detection
        if self._ids_from:
            ships = (
                dataclasses.replace(s, track_id=s.track_id + self._ids_from) if s.track_id else s for s in detection
            )
            detection = dataclasses.replace(detection, ships=tuple(ships))
        self.last_id = max([self.last_id, *(ship.track_id or 0 for ship in detection)])
        return detection


def _shot(detection: Detection) -> _Shot | None:
    """None for a scene that is not a camera's: a map-projected image, or a plain one that has no time."""
    if detection.scene.video_frame is not None:
        return _Shot(detection, seconds_of(detection))
    if detection.georef is not None and not isinstance(detection.georef, CameraGeoref):
        return None
    # The camera's own clock comes first: its zone is of no account here, and --time gives all photographs one time.
    if detection.path is not None and (clock := camera_clock(detection.path)) is not None:
        return _Shot(detection, clock)
    return _Shot(detection, seconds_of(detection)) if detection.georef and detection.scene.time else None


def _picture(detection: Detection) -> np.ndarray | None:
    """Without it, the ships alone tell how the camera moved."""
    try:
        with reopen(detection) as scene:
            return thumbnail_of(overview(scene, THUMBNAIL_PX)[0])
    except InputError:
        return None
