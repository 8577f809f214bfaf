"""Counting vessels, not sightings, across the scenes of a batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from hullwatch.results import Detection

Place = tuple[int, int]  # a scene's number in the batch, and the index in its ships followed by its unseen vessels
CUT_BELOW = 0.85  # a sighting this much shorter than a vessel's longest shows only a part of it


@dataclass
class _Vessel:
    statuses: Counter[str] = field(default_factory=Counter)
    best: dict[str, Place] = field(default_factory=dict)  # for each status, the last sighting that shows it whole
    longest: float = 0.0

    @property
    def status(self) -> str:
        """What most of the frames that had AIS data say. A tie is `unmatched`, which calls for a look."""
        if not (self.statuses["matched"] or self.statuses["unmatched"]):
            return "no_data"
        return "matched" if self.statuses["matched"] > self.statuses["unmatched"] else "unmatched"


class VesselCount:
    """A track is one vessel, and so is each ship of a scene that was not tracked.

    A ship with no track in a scene that was tracked is counted apart, in `seen_once`.
    """

    def __init__(self, detections: Iterable[Detection] = ()) -> None:
        self.sightings = self.seen_once = self._scenes = 0
        self._untracked = Counter[str]()
        self._tracks: dict[int, _Vessel] = {}
        self._unseen: dict[tuple[str | None, int], Place] = {}  # by the video, or None for photographs, and the MMSI
        self._matched: set[tuple[str | None, int]] = set()
        for detection in detections:
            self.add(detection)

    def add(self, detection: Detection) -> None:
        scene, number = detection.scene, self._scenes
        self._scenes += 1
        self.sightings += len(detection)
        if scene.tracked_by is None:
            self._untracked.update([*(ship.ais_status for ship in detection), *["unseen"] * len(detection.unseen)])
            return
        footage = None if scene.video_frame is None else scene.source
        self._matched.update((footage, ship.mmsi) for ship in detection if ship.mmsi is not None)
        for index, unseen in enumerate(detection.unseen, len(detection)):
            self._unseen[footage, unseen.mmsi] = number, index
        for index, ship in enumerate(detection):
            if ship.track_id is None:
                self.seen_once += 1
                continue
            vessel = self._tracks.get(ship.track_id) or self._tracks.setdefault(ship.track_id, _Vessel())
            vessel.statuses[ship.ais_status] += 1
            vessel.longest = max(vessel.longest, length := ship.length_m or ship.length_px)
            if length >= CUT_BELOW * vessel.longest or ship.ais_status not in vessel.best:
                vessel.best[ship.ais_status] = number, index

    @property
    def ships(self) -> int:
        return self._untracked.total() - self._untracked["unseen"] + len(self._tracks)

    @property
    def statuses(self) -> Counter[str]:
        """Vessels by `ais_status`, and as `unseen` those on AIS that no frame of their footage showed."""
        tracked = Counter(vessel.status for vessel in self._tracks.values())
        return self._untracked + tracked + Counter(unseen=len(self._unseen.keys() - self._matched))

    @property
    def best_sightings(self) -> list[Place]:
        """The one sighting that stands for each vessel of the tracked scenes."""
        unseen = [place for key, place in self._unseen.items() if key not in self._matched]
        return [vessel.best[vessel.status] for vessel in self._tracks.values()] + unseen
