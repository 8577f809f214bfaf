"""A detection as the JSON data that the report's scripts read."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hullwatch.geometry import Window
from hullwatch.report.page import format_time, percent, visible
from hullwatch.report.places import lattice
from hullwatch.report.summary import FRACTION_NAMES, coverage, fraction_names, headline
from hullwatch.report.wording import plain_doubt, plain_failure
from hullwatch.results import Detection, Failure, SceneRecord, Ship, UnseenVessel
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.scenes.unexamined import CLOUD, LETTERS
from hullwatch.text import counted

SMALLEST_VIEW_PX = 40
VIEW_PER_LENGTH = 1.5
UNSEEN_VIEW_M = 120  # AIS gives only a rough position, so the chip shows the water around it
RECORDED = (
    "time", "frame", "width_px", "height_px", "gsd_m", "video_frame", "examined", "screened", "unexamined", "camera",
)  # fmt: skip
"""What an exported file says of each scene, beside its name."""


class Scale(NamedTuple):
    """A pixel's size at the scene's centre, in `unit`. `compass` holds the directions of north and east on the map."""

    unit: str
    step_x: float
    step_y: float
    compass: list[list[float]] | None


def scale_of(detection: Detection) -> Scale:
    scene = detection.scene
    if detection.georef is not None:
        steps = detection.georef.ground_steps(detection.georef.middle)[0]
        if scene.camera:  # a photograph is shown as it was taken, so its scale holds across its middle
            left, _, right = np.linalg.svd(steps)
            steps = left @ right * np.hypot(*steps[:, 0])
        if np.isfinite(steps).all() and np.linalg.det(steps):
            step_x, step_y = sizes = np.hypot(*steps)
            east, north = np.linalg.inv(steps / sizes).T.round(4).tolist()
            return Scale("m", float(step_x), float(step_y), [north, east])
    return Scale("px", 1, 1, None) if scene.gsd_m is None else Scale("m", scene.gsd_m, scene.gsd_m, None)


def describe_vessels(detection: Detection, scale: Scale) -> list[dict[str, Any]]:
    """The ships, then the unseen AIS vessels. `view` is the side of a vessel's chip, in the scale's unit."""
    smallest = SMALLEST_VIEW_PX * max(scale.step_x, scale.step_y)
    vessels = [_ship(ship, scale) for ship in detection] + [_unseen(vessel, scale) for vessel in detection.unseen]
    if isinstance(camera := detection.georef, CameraGeoref):
        for ship, vessel in zip(detection, vessels, strict=False):
            if not camera.within_reach(ship.outline_px).all():  # the page can place only what lies flat on the sea
                vessel["ring"] = ship.outline.tolist()
    for vessel in vessels:
        vessel["view"] = round(max(vessel["view"], smallest), 2)
    return [{key: value for key, value in vessel.items() if value is not None} for vessel in vessels]


def chip_window(vessel: dict[str, Any], scale: Scale) -> Window:
    half_x, half_y = vessel["view"] / 2 / scale.step_x, vessel["view"] / 2 / scale.step_y
    row, col = math.floor(vessel["y"] - half_y), math.floor(vessel["x"] - half_x)
    return Window(row, col, math.ceil(vessel["y"] + half_y) - row, math.ceil(vessel["x"] + half_x) - col)


def describe_scene(detection: Detection, scale: Scale) -> dict[str, Any]:
    scene, georef = detection.scene, detection.georef
    fractions = {name: getattr(scene, name) for name in FRACTION_NAMES}
    looked = scene.looked_at
    return {
        "title": visible(title_of(scene)),
        "time": scene.time and format_time(scene.time),
        "record": {name: getattr(scene, name) for name in RECORDED} | {"source": _as_in_results(scene.source)},
        "tracked": scene.tracked_by is not None,
        "lattice": georef and lattice(georef, scene.height_px, scene.width_px),
        "coverage": coverage(scene),
        "finding": headline(scene.ships, coverage(scene)),
        "width": scene.width_px,
        "height": scene.height_px,
        "unit": scale.unit,
        "step": [scale.step_x, scale.step_y],
        "compass": scale.compass,
        "shares": [
            [name, fraction, f"{percent(fraction)} {fraction_names(scene)[name]}"]
            for name, fraction in fractions.items()
            if fraction or name == "examined"
        ],
        "keys": list(_keys(scene)),
        "looked": [looked, percent(looked)],
        "doubts": [visible(plain_doubt(doubt)) for doubt in scene.doubts()],
        "facts": [[name, visible(text)] for name, text in _facts(scene)],
        "technical": [[name, visible(text)] for name, text in _technical(scene)],
    }


def describe_failure(failure: Failure) -> dict[str, Any]:
    return {
        "title": visible(failure.source),
        "coverage": "none",
        "finding": headline(0, "none"),
        "doubts": [visible(plain_failure(failure.source, failure.error))],
        "technical": [["Error", visible(failure.error)]],
        "failure": {"source": _as_in_results(failure.source), "error": _as_in_results(failure.error)},
    }


def title_of(scene: SceneRecord) -> str:
    if scene.video_frame is None:
        return scene.source
    minutes, tenths = divmod(round((scene.video_s or 0) * 10), 600)
    return f"{scene.source} at {minutes}:{tenths / 10:04.1f} (frame {scene.video_frame})"


def _cloud_is_drawn(scene: SceneRecord) -> bool:
    return scene.unexamined is not None and LETTERS[CLOUD] in scene.unexamined["cells"]


def _keys(scene: SceneRecord) -> Iterator[tuple[str, str]]:
    """The map's hatchings that are not among the scene's four fractions."""
    if _cloud_is_drawn(scene):
        yield "cloud", "cloud"
    if scene.oversize:
        yield "oversize", f"{counted(scene.oversize, 'area')} too large for a ship"


def _facts(scene: SceneRecord) -> Iterator[tuple[str, str]]:
    yield "Smallest findable ship", "unknown" if scene.smallest_ship_m is None else f"{scene.smallest_ship_m:.3g} m"
    yield "Resolution", "unknown" if scene.gsd_m is None else f"{scene.gsd_m:.3g} m a pixel"
    if scene.cloud is not None:
        unmarked = scene.cloud and not _cloud_is_drawn(scene)
        yield "Under cloud", f"{scene.cloud:.0%}" + (", not marked on the map" if unmarked else "")
    if scene.ais and scene.ais["reason"]:
        yield "No AIS data", scene.ais["reason"]


def _technical(scene: SceneRecord) -> Iterator[tuple[str, str]]:
    model, ais = scene.model, scene.ais
    yield "Size", f"{scene.width_px:,} by {scene.height_px:,} px"
    if ais is not None:
        yield "AIS log", f"{ais['log']}, {counted(ais['reports'], 'report')} near the time"
    yield from (("Assumed", assumption) for assumption in scene.assumed)
    yield "Model", f"{model['name']} {model['checksum'][:8]} on {model['backend']}, {model['precision']}"


def _ship(ship: Ship, scale: Scale) -> dict[str, Any]:
    offsets = ship.outline_px - (ship.x_px, ship.y_px)
    reach = float(np.abs(offsets * (scale.step_x, scale.step_y)).max())
    return _vessel(ship) | {
        "id": visible(ship.id),
        "status": ship.ais_status,
        "length": ship.length_px if ship.length_m is None else ship.length_m,
        "beam": ship.width_px if ship.width_m is None else ship.width_m,
        "unit": "px" if ship.length_m is None else "m",
        "axis": ship.axis_deg,
        "positionError": ship.position_error_m,
        "lengthPx": ship.length_px,
        "beamPx": ship.width_px,
        "score": ship.score,
        "distance": ship.ais_distance_m,
        "age": ship.ais_age_s,
        "track": ship.track_id,
        "trackSpeed": ship.speed_kn,
        "trackCourse": ship.course_deg,
        "outline": np.rint(offsets * 10).astype(np.int32).ravel(),  # in tenths of a pixel, from the centre
        "view": 2 * reach * VIEW_PER_LENGTH,
    }


def _unseen(vessel: UnseenVessel, scale: Scale) -> dict[str, Any]:
    view = max(UNSEEN_VIEW_M, 2 * (vessel.length_m or 0)) if scale.unit == "m" else 0
    return _vessel(vessel) | {
        "status": "unseen",
        "length": vessel.length_m,
        "unit": "m",
        "age": vessel.gap_s,
        "view": view,
    }


def _vessel(vessel: Ship | UnseenVessel) -> dict[str, Any]:
    return {
        "x": vessel.x_px,
        "y": vessel.y_px,
        "lon": vessel.lon,
        "lat": vessel.lat,
        "mmsi": vessel.mmsi,
        "name": visible(vessel.vessel_name) if vessel.vessel_name else None,
        "type": vessel.vessel_type,
        "speed": vessel.ais_speed_kn,
        "course": vessel.ais_course_deg,
    }


def _as_in_results(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
