"""Targets as bytes: NMEA 0183, Cursor on Target and JSON."""

from __future__ import annotations

import itertools
import time
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from hullwatch.geometry import KNOT_M_S
from hullwatch.outputs import nmea
from hullwatch.outputs.send.destination import Destination, Position
from hullwatch.outputs.send.targets import LOST, LOST_AFTER_S, SEEN, Target
from hullwatch.outputs.text import all_unicode, to_json
from hullwatch.results import Detection, Ship
from hullwatch.scenes.times import utc_text

JSON_FORMAT = 1
COT_VESSEL = "a-u-S"  # a thing on the sea's surface, of unknown affiliation
COT_DELETE = "t-x-d-d"
COT_UNKNOWN = "9999999"
SCENE_STALE_S = 3600.0
_OF_THE_PICTURE = ("quad", "length_px", "width_px")


class Viewpoint(NamedTuple):
    camera: Position | None = None
    own_ship: Position | None = None


@dataclass
class Format:
    destination: Destination
    station: str
    run: str  # differs at each start, because track ids begin again
    needs_place = True

    def target(self, target: Target, viewpoint: Viewpoint) -> list[bytes]:
        """One item for each datagram."""
        raise NotImplementedError

    def scene(self, detection: Detection) -> list[bytes]:
        return []


class Nmea(Format):
    def target(self, target: Target, viewpoint: Viewpoint) -> list[bytes]:
        """A display plots TTM from its own ship, so a drone's position must not stand in for that unasked."""
        status, origin = nmea.LOST if target.status == LOST else nmea.TRACKING, self.destination.origin
        start = viewpoint.camera if isinstance(origin, str) else origin or viewpoint.own_ship
        ranged = [nmea.ttm(target.number, target.ship, start, status)] if start else []
        # TLL comes last, so that a display that reads both is left with the position that needs no origin.
        return [sentence.encode() for sentence in (*ranged, nmea.tll(target.number, target.ship, status))]


class Cot(Format):
    def target(self, target: Target, viewpoint: Viewpoint) -> list[bytes]:
        ship, now_s = target.ship, time.time()
        station = _xml_text(self.station)
        uid = f"hullwatch.{station}." + (ship.id if target.status == SEEN else f"{self.run}.{ship.track_id}")
        fresh_s = SCENE_STALE_S if target.status == SEEN else LOST_AFTER_S + self.destination.every
        now, stale = (utc_text(seconds, "milliseconds") for seconds in (now_s, now_s + fresh_s))
        event = Element("event", version="2.0", uid=uid, type=COT_VESSEL, how="m-p", time=now, start=now, stale=stale)
        error_m = ship.properties().get("position_error_m")
        place = {"lat": f"{ship.lat:.7f}", "lon": f"{ship.lon:.7f}", "hae": COT_UNKNOWN, "le": COT_UNKNOWN}
        SubElement(event, "point", place, ce=COT_UNKNOWN if error_m is None else f"{error_m:.1f}")
        detail = SubElement(event, "detail")
        if target.status == LOST:  # without __forcedelete, TAK greys the marker and keeps its last position
            event.attrib.update(uid=f"{uid}.lost", type=COT_DELETE)
            SubElement(detail, "link", uid=uid, relation="none", type=COT_VESSEL)
        else:
            name = nmea.label(ship, _xml_text(ship.vessel_name or "").strip())
            SubElement(detail, "contact", callsign=name if ship.mmsi else f"{name} {target.number:02}")
            if ship.speed_kn is not None and ship.course_deg is not None:
                SubElement(detail, "track", course=f"{ship.course_deg:.1f}", speed=f"{ship.speed_kn * KNOT_M_S:.2f}")
            SubElement(detail, "remarks").text = _xml_text(_remarks(ship))
        return [tostring(event, "utf-8", xml_declaration=True)]


class Json(Format):
    needs_place = False

    def __init__(self, destination: Destination, station: str, run: str) -> None:
        super().__init__(destination, station, run)
        self._sequence = itertools.count(1)

    def target(self, target: Target, viewpoint: Viewpoint) -> list[bytes]:
        ship = {name: value for name, value in target.ship.properties().items() if name not in _OF_THE_PICTURE}
        places = {name: list(place) for name, place in viewpoint._asdict().items() if place}
        return self._line("target", {"status": target.status, "number": target.number} | ship | places)

    def scene(self, detection: Detection) -> list[bytes]:
        """So that an empty sea differs from a station that did not look."""
        scene = detection.scene
        counts = {"ships": len(detection), "examined": scene.looked_at, "doubts": scene.doubts()}
        return self._line("scene", {"source": scene.source, "time": scene.time} | counts)

    def _line(self, kind: str, members: dict[str, Any]) -> list[bytes]:
        head = {"format": JSON_FORMAT, "type": kind, "station": self.station, "run": self.run}
        return [to_json(all_unicode(head | {"seq": next(self._sequence)} | members)).encode()]


FORMATS = {"nmea": Nmea, "cot": Cot, "json": Json}


def _remarks(ship: Ship) -> str:
    identity = {"matched": f"MMSI {ship.mmsi or 0:09}", "unmatched": "not on AIS", "no_data": "not checked against AIS"}
    size = ship.length_m and ship.width_m and f"{ship.length_m:.0f} x {ship.width_m:.0f} m"
    seen = f"seen {ship.time or 'at an unknown time'} in {ship.source}"
    return ", ".join(filter(None, (identity[ship.ais_status], ship.vessel_type, size or "", seen)))


def _xml_text(text: str) -> str:
    """XML has no escape for control characters, or for the bytes of a file name that are no text."""
    return "".join(character if character.isprintable() else " " for character in text)
