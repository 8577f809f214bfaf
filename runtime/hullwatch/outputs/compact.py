"""A minimal CSV of scenes and ships, for a link that is paid by the byte."""

from __future__ import annotations

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hullwatch.outputs.nmea import by_urgency
from hullwatch.outputs.text import cell, image_name, unicode
from hullwatch.outputs.writer import StreamWriter
from hullwatch.results import Detection, Ship, UnseenVessel

KINDS = {"unmatched": "U", "no_data": "N", "matched": "M"}
TRACK = ("track", "speed", "course")
DEGREE_DECIMALS = 4  # 11 m


class CompactWriter(StreamWriter):
    """Each scene has a row with its name, time and the percentage examined. The rows of its ships follow it."""

    def __init__(self, path: Path, frame: str) -> None:
        super().__init__(path, frame)
        self._table = csv.writer(self.file, lineterminator="\n")
        place = ["lat", "lon", "m"] if frame == "wgs84" else ["y", "x", "px"]
        self._table.writerow(["kind", *place, "axis", "id", "time", "seen", "off", "age", "kn", "cog", "type", *TRACK])

    def add(self, detection: Detection) -> None:
        scene = detection.scene
        seen = f"{int(100 * scene.looked_at + 1e-6)}{'?' if scene.oversize else ''}"
        self._row("S", "", "", "", "", _name(image_name(scene.source, scene.video_frame)), scene.time or "", seen)
        for ship in by_urgency(detection.ships):
            if ship.lat is None or ship.lon is None:
                place = [f"{value:.0f}" for value in (ship.y_px, ship.x_px, ship.length_px)]
            else:
                place = [_degrees(ship.lat), _degrees(ship.lon), f"{ship.length_m or 0:.0f}"]
            ais = _ais_cells(ship, ship.ais_distance_m, ship.ais_age_s)
            track = [ship.track_id or "", *_motion_cells(ship.speed_kn, ship.course_deg)]
            self._row(KINDS[ship.ais_status], *place, round(ship.axis_deg) % 180, ship.mmsi or "", *ais, *track)
        for vessel in detection.unseen:
            length = f"{vessel.length_m:.0f}" if vessel.length_m else ""
            ais = _ais_cells(vessel, None, vessel.gap_s)
            self._row("A", _degrees(vessel.lat), _degrees(vessel.lon), length, "", vessel.mmsi, *ais)

    def finish(self, record: Mapping[str, Any]) -> None:
        for failure in record["failed"]:
            self._row("F", "", "", "", "", _name(failure["source"]))

    def _row(self, *cells: object) -> None:
        last = max(place for place, value in enumerate(cells) if value != "")
        self._table.writerow(cells[: last + 1])


def _ais_cells(vessel: Ship | UnseenVessel, distance_m: float | None, age_s: float | None) -> list[object]:
    """A row's cells from `time` on."""
    motion = _motion_cells(vessel.ais_speed_kn, vessel.ais_course_deg)
    return ["", "", _whole(distance_m), _whole(age_s), *motion, vessel.vessel_type or ""]


def _motion_cells(speed_kn: float | None, course_deg: float | None) -> list[object]:
    return [_whole(speed_kn), _whole(course_deg and round(course_deg) % 360)]


def _whole(number: float | None) -> int | str:
    return "" if number is None else round(number)


def _degrees(value: float) -> str:
    return f"{value:.{DEGREE_DECIMALS}f}".rstrip("0").rstrip(".")


def _name(source: str) -> str:
    """A carriage return is escaped, because the csv module quotes only the line ending that it is set to write."""
    return cell(unicode(source)).replace("\r", "\\r")
