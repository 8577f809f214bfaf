"""`Tracker`: frame by frame, which sightings are one vessel, and how fast it goes."""

from __future__ import annotations

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from hullwatch.errors import InputError
from hullwatch.results import Detection, Ship
from hullwatch.scenes.video import thumbnail_of
from hullwatch.tracks import velocity
from hullwatch.tracks.alignment import Aligner
from hullwatch.tracks.matching import LONGEST_LEAP_S, Matches, match
from hullwatch.tracks.sightings import Sightings, sightings_of
from hullwatch.tracks.table import Table
from hullwatch.tracks.view import CameraFollower, Step, View

COAST_S, COAST_FRAMES = 10.0, 6  # a track ends when it has not been seen for both
LONGEST_COAST_S = 60.0  # or for this long, however few the frames
TRIAL_S, TRIAL_MISSES = 1.0, 5  # an unconfirmed track is given up when it has been missed for both
REMEMBER_S = 1200.0  # a moored vessel that comes back into view within this time has its old track
MOST_REMEMBERED = 4000
STEADY_S = 2.0
SURE_LOG_ODDS = 7.0  # from which a second sighting confirms a track
SHORTEST_STEP_S = 0.001


@dataclass(frozen=True, eq=False)
class Tracked:
    """A frame after tracking. A ship has no `track_id` until its second sighting, or its third if it moves fast."""

    detection: Detection
    ended: tuple[int, ...]  # the tracks that were given up at this frame; a moored vessel's may come back
    time_s: float
    keys: np.ndarray = field(repr=False)  # each ship's track, confirmed or not
    error: np.ndarray = field(repr=False)  # the standard deviation of each ship's position


class Tracker:
    """Follows the vessels in one camera's frames. Its memory and its time for a frame do not grow with the stream.

    Tracks are numbered from `first_id`. `clock_error_s` is the standard deviation of a coarse clock's times.
    `photographs` says that a frame may show another place altogether than the last, unless something links them.

    >>> tracker = Tracker()
    >>> for time_s, rgb in frames:
    ...     tracked = tracker.update(detector.detect(rgb), time_s, rgb)
    """

    def __init__(self, *, first_id: int = 1, clock_error_s: float = 0.0, photographs: bool = False) -> None:
        self.hold_from_s = math.inf  # frames from this time on can still be given to `revise`
        self._clock_error_s, self._photographs = clock_error_s, photographs
        self._table, self._follower, self._aligner = Table.empty(), CameraFollower(), Aligner()
        self._view: View | None = None
        self._time_s = -math.inf
        self._next_key, self._last_id = 0, first_id - 1

    @property
    def active(self) -> tuple[int, ...]:
        """The confirmed tracks that have not ended."""
        table = self._table
        return tuple(table.track_id[(table.track_id > 0) & ~table.ended].tolist())

    def update(self, detection: Detection, time_s: float | None = None, picture: np.ndarray | None = None) -> Tracked:
        """Take the next frame, and give its ships their `track_id`, `speed_kn` and `course_deg`.

        `time_s` is on any steady clock; by default it is the scene's `video_s`, or else its `time`. `picture` is the
        frame as 8-bit RGB or grey. It shows how the camera moved where the detection has no place on the map.
        """
        time_s = seconds_of(detection) if time_s is None else time_s
        if not math.isfinite(time_s):
            raise InputError(f"{detection.scene.source} needs a finite time to be tracked, not {time_s}")
        time_s = max(time_s, self._time_s + SHORTEST_STEP_S)
        table, before, step_s = self._table, self._view, time_s - self._time_s
        view = View.of(detection, detection.thumbnail if picture is None else thumbnail_of(picture), before)
        seen = sightings_of(detection, view.plane)
        self._view, self._time_s = view, time_s
        step = Step(None, None, "telemetry" if view.plane else "pictures", step_s)
        if before is not None:
            step = self._follower.step(before, view, step_s)
            table.predict(step_s)
            if step.forward:
                table.warp(step.forward, with_history=bool(before.plane and view.plane))
            if self._photographs and step.known_by == "ships":
                table.position[:], before = np.nan, None
        ended = self._end_tracks()

        candidates = np.flatnonzero(~self._given_up())
        jitter = self._aligner.align(table, candidates, seen, view, step, time_s)
        earlier = step.back(seen.position) if step.back else seen.position
        revealed = ~before.shows(earlier) if before and step_s <= LONGEST_LEAP_S else np.ones(len(seen), bool)
        matches = match(table, candidates, seen, jitter, revealed, time_s)
        self._continue_tracks(view, seen, matches)
        rows = np.full(len(seen), -1)
        rows[matches.ships] = matches.rows
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = self._start_tracks(seen, new, jitter)
            if before and len(new := new[~revealed[new]]):
                table.misses[rows[new]] = before.shows(earlier[new], seen.length[new] / 2)
        self._confirm(rows[np.array([ship.mmsi is not None for ship in detection], bool)])
        if view.plane:
            velocity.record(table.history, rows[~seen.cut], time_s, seen.position[~seen.cut])

        scene = dataclasses.replace(detection.scene, tracked_by=step.known_by)
        detection = dataclasses.replace(detection, scene=scene, thumbnail=None)
        return self._described(Tracked(detection, ended, time_s, table.key[rows], np.hypot(seen.error, seen.jitter)))

    def revise(self, earlier: Tracked) -> Detection:
        """An earlier frame, no older than `hold_from_s`, in the light of those that came after it.

        A track's first sightings get its id, and speeds are fitted on both sides of the frame. A ship whose place no
        other frame showed gets a track too, since nothing speaks against it.
        """
        rows = np.searchsorted(self._table.key, earlier.keys)
        self._confirm(rows[self._table.misses[rows] == 0])
        return self._described(earlier).detection

    def _given_up(self) -> np.ndarray:
        table = self._table
        unseen_s, unconfirmed = self._time_s - table.seen_s, table.track_id == 0
        refuted = unconfirmed & (table.misses >= TRIAL_MISSES) & (unseen_s > TRIAL_S)
        gone = table.ended & (~table.still | (unseen_s > REMEMBER_S) | (unconfirmed & (table.misses > 0)))
        return refuted | gone | np.isnan(table.position[:, 0])

    def _end_tracks(self) -> tuple[int, ...]:
        """Mark the tracks that have gone unseen too long, and forget those that cannot come back."""
        table = self._table
        unseen_s = self._time_s - table.seen_s
        over = ((unseen_s > COAST_S) & (table.unseen >= COAST_FRAMES)) | (unseen_s > LONGEST_COAST_S)
        over |= np.isnan(table.position[:, 0])
        ended = table.track_id[over & ~table.ended & (table.track_id > 0)]
        table.ended |= over
        forgotten = self._given_up()
        remembered = np.flatnonzero(table.ended & ~forgotten)
        if len(remembered) > MOST_REMEMBERED:
            forgotten[remembered[np.argsort(unseen_s[remembered])[MOST_REMEMBERED:]]] = True
        if (forgotten := forgotten & (table.seen_s < self.hold_from_s)).any():
            table.keep(~forgotten)
        return tuple(ended.tolist())

    def _continue_tracks(self, view: View, seen: Sightings, matches: Matches) -> None:
        table = self._table
        fresh, second = table.fresh[matches.rows], table.hits[matches.rows] == 1
        table.set_off(matches.rows[fresh], matches.under_way[fresh], self._time_s)
        table.allow_for_turns(matches.rows, matches.turn, self._time_s)
        table.unseen += 1
        table.correct(matches.rows, seen, matches.ships, matches.variance, self._time_s)
        lately = self._time_s - table.seen_s <= LONGEST_LEAP_S  # later on, it may simply have sailed away
        if len(doubtful := np.flatnonzero((table.track_id == 0) & (table.unseen > 0) & lately)):
            table.misses[doubtful] += view.shows(table.position[doubtful], table.length[doubtful] / 2)
        # Two whitecaps can pass for one boat under way, but three seldom lie in step on a line.
        sure = ~second | (~matches.under_way & (matches.log_odds > SURE_LOG_ODDS))
        if len(rows := matches.rows[sure & (table.track_id[matches.rows] == 0)]):
            # An outline that breaks in two now and then is still one vessel. Two that were taken for one stay apart.
            steady = (self._time_s - table.born_s[rows] >= STEADY_S) & (table.hits[rows] > 2 * table.misses[rows])
            self._confirm(
                rows[steady | ~table.lie_on_others(rows, np.flatnonzero((table.track_id > 0) & ~table.ended))]
            )

    def _start_tracks(self, seen: Sightings, ships: np.ndarray, jitter: np.ndarray) -> np.ndarray:
        rows = len(self._table) + np.arange(len(ships))
        self._table.extend(Table.of(seen, ships, self._next_key, self._time_s, (seen.error**2 + jitter**2)[ships]))
        self._next_key += len(ships)
        return rows

    def _confirm(self, rows: np.ndarray) -> None:
        rows = np.sort(rows[self._table.track_id[rows] == 0])
        self._table.track_id[rows] = self._last_id + 1 + np.arange(len(rows))
        self._last_id += len(rows)

    def _described(self, frame: Tracked) -> Tracked:
        """The frame with what is known by now of each ship's track."""
        rows = np.searchsorted(self._table.key, frame.keys)
        ids = self._table.track_id[rows]
        speeds: Sequence[float | None] = [None] * len(rows)
        courses = speeds
        if frame.detection.georef is not None and len(rows):
            found, doubt = velocity.fit(self._table.history[rows], frame.time_s, frame.error, self._clock_error_s)
            speeds, courses = velocity.speed_and_course(found, np.where(ids > 0, doubt, np.inf))
        track_ids = [track_id or None for track_id in ids.tolist()]
        ships = _replaced(frame.detection.ships, track_id=track_ids, speed_kn=speeds, course_deg=courses)
        return dataclasses.replace(frame, detection=dataclasses.replace(frame.detection, ships=ships))


def _replaced(ships: Sequence[Ship], **columns: Iterable[object]) -> tuple[Ship, ...]:
    """`dataclasses.replace` for each ship. That would take as long as all the tracking, so this fills slot by slot."""
    copies = tuple(object.__new__(Ship) for _ in ships)
    for name in Ship.__slots__:
        slot = getattr(Ship, name)
        deque(map(slot.__set__, copies, columns[name] if name in columns else map(slot.__get__, ships)), maxlen=0)
    return copies


def seconds_of(detection: Detection) -> float:
    scene = detection.scene
    if scene.video_s is not None:
        return scene.video_s
    if scene.time is None:
        raise InputError(f"{scene.source} has no time, and tracking needs one; give time_s")
    return datetime.fromisoformat(scene.time.replace("Z", "+00:00")).timestamp()
