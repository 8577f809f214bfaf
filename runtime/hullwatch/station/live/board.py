"""The vessels that a stream has shown, each as it was last seen, and the times at which nothing was watched."""

from __future__ import annotations

import json
import logging
from collections import deque
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from hullwatch.outputs.nmea import URGENCY
from hullwatch.report.live import Vessel
from hullwatch.results import Detection, SceneRecord, Ship
from hullwatch.station.live.recorder import day_of

log = logging.getLogger(__name__)

FORMAT = 1
IN_VIEW_S = 2.0  # a vessel stays on the list through a few missed frames
MOST_EARLIER, MOST_GAPS = 200, 20
TRAIL_POINTS = 20  # one for each second
CHIP_PX, CLEAR_PX = 112, 16
GAP_S = 5.0
_OF_THE_SHIP = Vessel._fields[Vessel._fields.index("ais_status") : Vessel._fields.index("chip")]
_SAVED = Vessel._fields[: Vessel._fields.index("trail")]


class Board:
    """It goes on from what `file` holds, which is the text of an earlier `saver`."""

    def __init__(self, file: Path) -> None:
        self._vessels: dict[int, Vessel] = {}  # the one seen last comes last
        self._whole: set[int] = set()  # those with a picture that no edge of the frame has cut
        self.gaps: deque[tuple[float, float]] = deque(maxlen=MOST_GAPS)
        self.last_id, self.watched_s = 0, 0.0
        try:
            stored = json.loads(file.read_bytes())
            vessels = [Vessel(**vessel) for vessel in stored["vessels"]]
            self.gaps.extend((start, end) for start, end in stored["gaps"])
            self.last_id, self.watched_s = int(stored["last_id"]), float(stored["watched_s"])
            self._vessels = {vessel.track_id: vessel for vessel in vessels}
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("the list of vessels starts anew, as %s cannot be read: %s", file, error)
        self._first_id = self.last_id + 1

    def saver(self) -> Callable[[], str]:
        """Gives the board as it is now, as text, in any thread and at any later time."""
        marks = {"format": FORMAT, "last_id": self.last_id, "watched_s": self.watched_s, "gaps": list(self.gaps)}
        vessels = list(self._vessels.values())
        return lambda: json.dumps(marks | {"vessels": [dict(zip(_SAVED, one, strict=False)) for one in vessels]})

    def gap_before(self, time_s: float) -> tuple[float, float] | None:
        return (self.watched_s, time_s) if self.watched_s and time_s - self.watched_s > GAP_S else None

    def wants_chips(self, detection: Detection) -> bool:
        """Whether a frame has the first sight of a track, or the first that shows all of it."""
        return any(self._wants_chip(ship, detection.scene) for ship in detection)

    def update(self, detection: Detection, time_s: float, rgb: np.ndarray) -> dict[str, np.ndarray]:
        """Take a frame. It returns new pictures of vessels, by the paths that they are to be written to."""
        if gap := self.gap_before(time_s):
            self.gaps.append(gap)
        self.watched_s, chips = time_s, {}
        for ship in detection:
            if (number := ship.track_id) is None:
                continue
            wanted, before = self._wants_chip(ship, detection.scene), self._vessels.pop(number, None)
            vessel = Vessel(number, time_s, time_s, *(getattr(ship, name) for name in _OF_THE_SHIP))
            if before is not None:
                trail = before.trail
                if int(time_s) != int(before.last_s) and before.lon is not None and before.lat is not None:
                    trail = (*trail[1 - TRAIL_POINTS :], (before.lon, before.lat))
                vessel = vessel._replace(first_s=before.first_s, chip=before.chip, result=before.result, trail=trail)
            if wanted:
                whole = is_whole(ship, detection.scene)
                chip = f"{day_of(time_s)}/vessel-{number}{'' if whole else '.cut'}.jpg"
                vessel, chips[chip] = vessel._replace(chip=chip), _chip(ship, rgb)
                self._whole |= {number} if whole else set()
            self._vessels[number], self.last_id = vessel, max(self.last_id, number)
        earlier = [number for number, vessel in self._vessels.items() if not self._is_in_view(vessel)]
        for number in earlier[:-MOST_EARLIER]:
            del self._vessels[number]
            self._whole.discard(number)
        return chips

    def file_under(self, result: str, detection: Detection) -> None:
        """Note which result holds the latest sighting of these vessels."""
        for number in {ship.track_id or 0 for ship in detection} & self._vessels.keys():
            self._vessels[number] = self._vessels[number]._replace(result=result)

    def lists(self, blind: bool) -> tuple[list[Vessel], list[Vessel]]:
        """Those in view, in the order in which they need attention, and the rest with the latest first."""
        in_view, earlier = list[Vessel](), list[Vessel]()
        for vessel in reversed(self._vessels.values()):
            (in_view if not blind and self._is_in_view(vessel) else earlier).append(vessel)
        in_view.sort(key=lambda vessel: (URGENCY[vessel.ais_status], vessel.course_deg is None, vessel.track_id))
        return in_view, earlier

    def _wants_chip(self, ship: Ship, scene: SceneRecord) -> bool:
        if ship.track_id is None or ship.track_id in self._whole:
            return False
        return ship.track_id not in self._vessels or is_whole(ship, scene)

    def _is_in_view(self, vessel: Vessel) -> bool:
        return vessel.track_id >= self._first_id and abs(self.watched_s - vessel.last_s) <= IN_VIEW_S


def is_whole(ship: Ship, scene: SceneRecord) -> bool:
    clear_px = np.minimum(ship.outline_px, (scene.width_px, scene.height_px) - ship.outline_px).min()
    return bool(clear_px > CLEAR_PX)


def _chip(ship: Ship, rgb: np.ndarray) -> np.ndarray:
    side = max(round(1.4 * ship.length_px), 32)
    around = cv2.getRectSubPix(rgb, (side, side), (ship.x_px, ship.y_px))
    return cv2.resize(around, (CHIP_PX, CHIP_PX), interpolation=cv2.INTER_AREA if side > CHIP_PX else cv2.INTER_CUBIC)
