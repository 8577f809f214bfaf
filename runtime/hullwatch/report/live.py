"""The page of a station on a stream: the camera's view, a plot, the vessels in view, and those seen before.

It needs no server. The page loads two small scripts again and again, each of which holds some of its parts.
"""

from __future__ import annotations

import base64
import json
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from hullwatch.geometry import KNOT_M_S
from hullwatch.report.page import render, render_macro
from hullwatch.report.summary import STATUS_NAMES
from hullwatch.report.wording import plain_doubt, plain_problem
from hullwatch.results import Detection
from hullwatch.scenes.camera import CameraGeoref, TangentPlane

NOW, EARLIER = "now.js", "earlier.js"
PARTS = {NOW: ("health", "view", "plot", "vessels"), EARLIER: ("earlier", "gaps")}
SILENT_AFTER_S = 15
PICTURE_PX, QUALITY = 1280, 70
VECTOR_S = 6.0  # a vessel's line ends where it will be after this long
LETTERS_ACROSS = 80  # the picture's width over the height of its labels
_PLOT = 400


class Vessel(NamedTuple):
    """A track as it was last seen. `chip` and `result` are paths from the page."""

    track_id: int
    first_s: float
    last_s: float
    ais_status: str
    mmsi: int | None
    vessel_name: str | None
    lon: float | None
    lat: float | None
    position_error_m: float | None
    length_m: float | None
    speed_kn: float | None
    course_deg: float | None
    chip: str | None = None
    result: str | None = None
    trail: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class Snapshot:
    """All that the page shows. `picture` is the frame of `detection`, made smaller."""

    status: str
    problems: Sequence[str]
    detection: Detection | None = None
    picture: np.ndarray | None = None
    blind: bool = True  # the frame is too old to say what is there now
    fps: float = 0.0
    in_view: Sequence[Vessel] = ()
    earlier: Sequence[Vessel] = ()
    gaps: Sequence[tuple[float, float]] = ()


def smaller(rgb: np.ndarray) -> np.ndarray:
    """A copy at the page's size."""
    scale = min(PICTURE_PX / max(rgb.shape), 1)
    return cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)


def jpeg(rgb: np.ndarray, quality: int = QUALITY) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def render_page(snapshot: Snapshot, station: str, refresh_s: float) -> str:
    values = {"parts": _parts(snapshot, NOW) | _parts(snapshot, EARLIER), "station": station, "refresh_s": refresh_s}
    return "".join(render("live.html", ["index.css", "live.css"], ["words.js", "live.js"], " 'self'", **values))


def render_script(snapshot: Snapshot, name: str) -> str:
    return f"hullwatchShow({json.dumps(_parts(snapshot, name))});\n"


def _parts(snapshot: Snapshot, script: str) -> dict[str, str]:
    values = vars(snapshot) | {"names": STATUS_NAMES, "position": position_text, "motion": motion_text}
    if script == NOW:
        detection = None if snapshot.blind else snapshot.detection
        counts = Counter(vessel.ais_status for vessel in snapshot.in_view)
        values |= {
            "written": time.time(),
            "silent_after_s": SILENT_AFTER_S,
            "plain_problems": list(dict.fromkeys(map(plain_problem, snapshot.problems))),
            "doubts": list(map(plain_doubt, detection.scene.doubts())) if detection is not None else [],
            "counts": {status: counts[status] for status in STATUS_NAMES if counts[status]},
            "image": None if snapshot.picture is None else base64.b64encode(jpeg(snapshot.picture)).decode(),
            "marks": _marks(detection, snapshot.in_view) if detection is not None else [],
            "letters_across": LETTERS_ACROSS,
            "plot": _plot(detection, snapshot.in_view) if detection is not None else None,
        }
    return {part: render_macro("live-parts.html", f"{part}_part", values) for part in PARTS[script]}


def position_text(lon: float, lat: float) -> str:
    """Degrees and decimal minutes. Rounding comes first, so that 59.9996 minutes carry into the degrees."""

    def angle(degrees: float, digits: int, hemispheres: str) -> str:
        whole, thousandths = divmod(round(abs(degrees) * 60_000), 60_000)
        return f"{whole:0{digits}}°{thousandths / 1000:06.3f}\N{PRIME}{hemispheres[degrees < 0]}"

    return f"{angle(lat, 2, 'NS')} {angle(lon, 3, 'EW')}"


def motion_text(vessel: Vessel) -> str:
    course = "" if vessel.course_deg is None else f"{round(vessel.course_deg) % 360:03}°T "
    return "" if vessel.speed_kn is None else f"{course}{vessel.speed_kn:.1f} kn"


def _ahead(vessel: Vessel) -> list[tuple[float, float]]:
    """Its place now and a little later; nothing for a vessel at rest."""
    if vessel.lon is None or vessel.lat is None or vessel.course_deg is None or not vessel.speed_kn:
        return []
    run_m, course = vessel.speed_kn * KNOT_M_S * VECTOR_S, math.radians(vessel.course_deg)
    lon, lat = TangentPlane(vessel.lon, vessel.lat).lonlat([run_m * math.sin(course), run_m * math.cos(course)])[0]
    return [(vessel.lon, vessel.lat), (lon, lat)]


def _marks(detection: Detection, vessels: Sequence[Vessel]) -> list[dict[str, Any]]:
    """What is drawn over the picture, in its pixels. A sighting with no track yet has only a faint outline."""
    by_id, georef, marks = {vessel.track_id: vessel for vessel in vessels}, detection.georef, []
    for ship in detection:
        mark: dict[str, Any] = {"outline": _points(ship.outline_px), "vessel": by_id.get(ship.track_id or 0)}
        if vessel := mark["vessel"]:
            mark |= {"x": round(ship.x_px), "y": round(ship.outline_px[:, 1].min())}
            if georef is not None and (ahead := _ahead(vessel)):
                mark["vector"] = _points(georef.pixels(ahead))
                mark["trail"] = _points(georef.pixels([*vessel.trail, ahead[0]]))
        marks.append(mark)
    tracked = {mark["vessel"].track_id: mark for mark in marks if mark["vessel"]}
    size = detection.scene.width_px / LETTERS_ACROSS
    _label([tracked[vessel.track_id] for vessel in vessels if vessel.track_id in tracked], size)
    return marks


def _label(marks: Sequence[dict[str, Any]], size: float) -> None:
    """Give each mark the fullest label that covers no other. Those that come first have the first claim to room."""
    places = np.array([(mark["x"], mark["y"]) for mark in marks], float).reshape(-1, 2)
    half_widths = np.zeros(len(marks))
    for index, mark in enumerate(marks):
        vessel, (across, down) = mark["vessel"], np.abs(places - places[index]).T
        speed = f" · {vessel.speed_kn:.0f} kn" if "vector" in mark else ""
        urgent = speed or vessel.ais_status == "unmatched"
        # A vessel at rest also keeps its name off its neighbours, or one name would hide a whole pontoon.
        near = (down < 1.2 * size) & (half_widths > 0)
        beside = near if urgent else (down < 3 * size) & (np.arange(len(marks)) != index)
        for text, others in (
            (f"{vessel.track_id} {vessel.vessel_name or ''}".strip() + speed, beside),
            (f"{vessel.track_id}", near),
        ):
            half_width = (0.35 * len(text) + 0.3) * size
            if not (others & (across < half_widths + half_width)).any():
                mark["label"], half_widths[index] = text, half_width
                break


def _plot(detection: Detection, vessels: Sequence[Vessel]) -> Mapping[str, Any] | None:
    """North up, around the part of the sea that the camera shows."""
    if not isinstance(georef := detection.georef, CameraGeoref):
        return None
    reached = georef.plane.offsets(georef.lonlat(georef.reached))[:, :2]
    footprint = cv2.convexHull(reached.astype(np.float32))[:, 0]
    (east, north), radius_m = cv2.minEnclosingCircle(np.vstack([footprint, np.zeros((1, 2), np.float32)]))
    scale = _PLOT / 2.2 / radius_m

    def on_plot(metres: np.ndarray) -> np.ndarray:
        return (metres[:, :2] - (east, north)) * (scale, -scale) + _PLOT / 2

    marks = []
    for vessel in vessels:
        if vessel.lon is not None and vessel.lat is not None:
            ahead = _ahead(vessel)
            path = on_plot(georef.plane.offsets([*vessel.trail, (vessel.lon, vessel.lat), *ahead[1:]]))
            x, y = path[len(vessel.trail)].round(1).tolist()
            lines = {"trail": _points(path[:-1]), "vector": _points(path[-2:])} if ahead else {}
            marks.append({"vessel": vessel, "x": x, "y": y, "labelled": bool(ahead) or len(vessels) < 12, **lines})
    bar_m = max(step * 10**power for step in (1, 2, 5) for power in range(-3, 7) if step * 10**power <= radius_m * 0.7)
    return {
        "side": _PLOT,
        "footprint": _points(on_plot(footprint)),
        "camera": on_plot(np.zeros((1, 2)))[0].round(1).tolist(),
        "pose": georef.pose,
        "marks": marks,
        "bar": (round(bar_m * scale), f"{bar_m:g} m"),
    }


def _points(xy: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in xy.tolist() if math.isfinite(x + y))
