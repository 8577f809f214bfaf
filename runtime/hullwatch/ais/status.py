"""A scene against an excerpt of a log: each ship's status, the vessels that were not seen, and the scene's record."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hullwatch.ais.coverage import covered, interrupted, why_not_covered
from hullwatch.ais.excerpt import Excerpt, Query, places_in, unmatchable
from hullwatch.ais.pairs import Candidates, Hulls
from hullwatch.ais.plane import Plane, norm
from hullwatch.ais.reports import HEADING, TIME, StaticData
from hullwatch.ais.tracks import WINDOW_S, Vessels
from hullwatch.ais.verdicts import MAX_NAMING_ERROR_M, VAGUE_M, Verdicts, judge
from hullwatch.geometry import KNOT_M_S, Window
from hullwatch.results import Detection, UnseenVessel
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.times import utc_text

if TYPE_CHECKING:
    from hullwatch.scenes.area import Area

ROUND_TRIP_M = 1000.0
DISAGREEING_VESSELS, DISAGREEING_FOUND = 4, 0.25  # of this many that should show, no more than this fraction does
ASSUMED_UTC = "the AIS times name no zone and the log does not show one, so they are taken as UTC"
TOO_FAR = "ships near the horizon are placed too roughly to be matched"
NO_DATA: dict[str, Any] = dict.fromkeys(
    ("mmsi", "vessel_name", "vessel_type", "ais_distance_m", "ais_age_s", "ais_speed_kn", "ais_course_deg")
) | {"ais_status": "no_data"}
UNMATCHED = NO_DATA | {"ais_status": "unmatched"}


def compare(detection: Detection, query: Query | None, excerpt: Excerpt, area: Area | None = None) -> Detection:
    """`excerpt` answers `query`. `area` is where the scene was searched, if that was not everywhere."""
    fields, unseen = [NO_DATA] * len(detection), tuple[UnseenVessel, ...]()
    reason = unmatchable(detection) or excerpt.problem
    facts = {"reports": 0, "without_heading": 0, "ambiguous": 0, "shift_m": None, "reason": reason}
    if query is not None and excerpt.tracks is not None:
        near = _placed_well(detection)
        comparison = _Comparison(replace(detection, ships=tuple(detection[i] for i in near)), query, excerpt, area)
        unseen, facts = tuple(comparison.unseen()), comparison.facts()
        for index, own in zip(near, comparison.ship_fields(), strict=True):
            fields[index] = own
        if len(near) < len(detection):
            facts["reason"] = facts["reason"] or TOO_FAR
    counts = Counter(ship["ais_status"] for ship in fields)
    first_s, last_s = excerpt.span_s
    record = {
        "log": excerpt.log,
        "first": utc_text(first_s, "seconds") if first_s <= last_s else None,
        "last": utc_text(last_s, "seconds") if first_s <= last_s else None,
        "skipped": dict(sorted(excerpt.skipped.items())),
        **{status: counts[status] for status in ("matched", "unmatched", "no_data")},
        "unseen": len(unseen),
        **facts,
    }
    ships = tuple(replace(ship, **own) for ship, own in zip(detection, fields, strict=True))
    assumed = [note for note in detection.scene.assumed if note != ASSUMED_UTC] + [ASSUMED_UTC] * excerpt.assumes_utc
    scene = replace(detection.scene, ais=record, assumed=tuple(assumed))
    return replace(detection, ships=ships, scene=scene, unseen=unseen)


def _placed_well(detection: Detection) -> list[int]:
    if isinstance(camera := detection.georef, CameraGeoref):
        return np.flatnonzero(camera.within_reach([(ship.x_px, ship.y_px) for ship in detection])).tolist()
    return list(range(len(detection)))


def _as_seen_by(camera: CameraGeoref, vessels: Vessels, plane: Plane) -> Vessels:
    """The vessels, less sure by the error of the camera's pose. It grows with distance, so no common shift mends it."""
    pixels = camera.pixels(plane.lonlat(vessels.xy))
    near = np.isfinite(pixels[:, 0]) & camera.within_reach(pixels)
    errors_m = camera.position_error_m(np.where(near[:, None], pixels, camera.middle))
    # The error is a bound of about two standard deviations, and lies mostly along one axis.
    return replace(vessels, covariance=vessels.covariance + np.eye(2) * (errors_m[:, None, None] / 2) ** 2 / 2)


class _Comparison:
    def __init__(self, detection: Detection, query: Query, excerpt: Excerpt, area: Area | None) -> None:
        assert excerpt.tracks is not None and excerpt.static_data is not None
        self._detection, self._query, self._excerpt, self._tracks = detection, query, excerpt, excerpt.tracks
        scene, plane = detection.scene, excerpt.tracks.plane
        self._hulls = Hulls.of(detection, plane) if detection.ships else None
        grid = plane.xy(places_in(detection))
        self._vessels = vessels = self._tracks.at(*query[:2], np.array([grid.min(axis=0), grid.max(axis=0)]))
        if isinstance(detection.georef, CameraGeoref):
            self._vessels = vessels = _as_seen_by(detection.georef, vessels, plane)
        # Where two vessels share an MMSI, there is no telling whose name and length are whose.
        known = [
            (StaticData(), False) if shared else excerpt.static_data[mmsi]
            for mmsi, shared in zip(vessels.mmsi.tolist(), vessels.shared.tolist(), strict=True)
        ]
        self._known = [static for static, _ in known]
        self._lengths_m = np.array([static.length_m if recent else None for static, recent in known], float)
        if self._hulls and len(vessels):
            self._verdicts = judge(Candidates(self._hulls, vessels, self._lengths_m, scene.gsd_m or 0.0))
        else:
            nothing = np.full(len(detection), -1), np.zeros(len(detection), bool)
            self._verdicts = Verdicts(*nothing, np.ones(len(vessels), bool), vessels.xy)
        self._covered = covered(self._hulls.xy if self._hulls else grid, *query[:2], self._tracks)
        self._covered &= not interrupted(excerpt, query.time_s)
        self._unseen, self._unseen_px = self._in_view(area)
        unexplained = (self._verdicts.vessel < 0) & ~self._verdicts.possible
        self._disagreement = self._disagree(int(unexplained.sum()))
        self._unmatched = unexplained & self._covered & (self._disagreement is None) if self._hulls else unexplained

    def ship_fields(self) -> list[dict[str, Any]]:
        fields = [UNMATCHED if unmatched else NO_DATA for unmatched in self._unmatched.tolist()]
        if self._hulls:
            ships = np.flatnonzero(self._verdicts.vessel >= 0)
            rows = self._verdicts.vessel[ships]
            distances_m = self._hulls.distance_m(ships, self._vessels.xy[rows]).round(1).tolist()
            for ship, distance_m, (age_s, own) in zip(ships.tolist(), distances_m, self._describe(rows), strict=True):
                fields[ship] = own | {"ais_status": "matched", "ais_distance_m": distance_m, "ais_age_s": age_s}
        return fields

    def unseen(self) -> Iterator[UnseenVessel]:
        rows, source = self._unseen, self._detection.scene.source
        places = np.column_stack([self._tracks.plane.lonlat(self._vessels.xy[rows]).round(6), self._unseen_px.round(2)])
        for row, (lon, lat, x_px, y_px), (age_s, own) in zip(rows, places.tolist(), self._describe(rows), strict=True):
            length_m = self._known[row].length_m
            yield UnseenVessel(source, lon=lon, lat=lat, x_px=x_px, y_px=y_px, length_m=length_m, gap_s=age_s, **own)

    def facts(self) -> dict[str, Any]:
        (time_s, error_s, *_), verdicts = self._query, self._verdicts
        used = self._tracks.reports[np.abs(self._tracks.reports[:, TIME] - time_s) <= WINDOW_S]
        unnamed = verdicts.vessel < 0
        ambiguous = int(np.count_nonzero(unnamed & verdicts.possible))
        reason = self._disagreement
        if not (self._covered[unnamed & ~verdicts.possible].all() if self._hulls else self._covered.any()):
            reason = why_not_covered(self._excerpt, time_s, error_s)
        elif ambiguous and not reason:
            cause = f"the scene's time may be {error_s / 60:.0f} minutes out, so " if error_s else ""
            reason = f"{cause}some ships may be vessels of the log, but none of those fits clearly enough to be named"
        shifts = (self._vessels.xy - verdicts.xy)[verdicts.vessel[~unnamed]]
        return {
            "reports": len(used),
            "without_heading": int(np.isnan(used[:, HEADING]).sum()),
            "ambiguous": ambiguous,
            "shift_m": (np.median(shifts, axis=0).round(1) + 0).tolist() if shifts.any() else None,
            "reason": reason,
        }

    def _describe(self, rows: np.ndarray) -> Iterator[tuple[float, dict[str, Any]]]:
        """The age of each vessel's report, and the fields that a match and an unseen vessel both have."""
        vessels = self._vessels[rows]
        numbers = np.column_stack([vessels.age_s, vessels.speed_m_s / KNOT_M_S, vessels.course_deg]).round(1).tolist()
        for row, mmsi, (age_s, knots, course) in zip(rows.tolist(), vessels.mmsi.tolist(), numbers, strict=True):
            name, _, kind = self._known[row]
            knots, course = None if math.isnan(knots) else knots, None if math.isnan(course) else course % 360
            own = {
                "mmsi": mmsi,
                "vessel_name": name,
                "vessel_type": kind,
                "ais_speed_kn": knots,
                "ais_course_deg": course,
            }
            yield age_s, own

    def _in_view(self, area: Area | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the vessels that have no hull though their place was examined, and those places in pixels."""
        scene, georef, plane = self._detection.scene, self._detection.georef, self._tracks.plane
        rows = np.flatnonzero(self._verdicts.unseen & (self._vessels.error_m <= MAX_NAMING_ERROR_M))
        camera = georef if isinstance(georef, CameraGeoref) else None
        if georef is None or not len(rows) or not scene.looked_at or (scene.masked and not (area or camera)):
            return rows[:0], np.empty((0, 2))
        pixels = georef.pixels(plane.lonlat(self._verdicts.xy[rows]))
        inside = ((pixels >= 0) & (pixels < (scene.width_px, scene.height_px))).all(axis=1)
        rows, pixels = rows[inside], pixels[inside]
        # Far from its scene, a projection or a fitted polynomial can fold back into it.
        examined = norm(plane.xy(georef.lonlat(pixels)) - self._verdicts.xy[rows]) < ROUND_TRIP_M
        if camera:
            examined &= camera.within_reach(pixels)
        windows = [Window(int(y), int(x), 1, 1) for x, y in pixels]
        if windows and area and scene.masked:
            region = area.region(georef, Window(0, 0, scene.height_px, scene.width_px), 1)
            examined &= [region.mask(window).item() for window in windows]
        if windows and scene.nodata and self._detection.can_reopen:
            with reopen(self._detection) as image:
                for place in np.argsort(pixels[:, 1]):  # some formats can only be read from the top down
                    valid = image.read(windows[place]).valid
                    examined[place] &= valid is None or valid.item()
        return rows[examined], pixels[examined]

    def _disagree(self, unexplained: int) -> str | None:
        """Vessels with no hull, beside as many hulls with no vessel, show a wrong time or place."""
        vessels, smallest_m = self._vessels, self._detection.scene.smallest_ship_m or 0
        missing = np.isin(np.arange(len(vessels)), self._unseen)
        expected = (
            (missing | ~self._verdicts.unseen) & (vessels.error_m < VAGUE_M) & ~(self._lengths_m < 2 * smallest_m)
        )
        if 2 <= (total := np.count_nonzero(expected)) <= unexplained and missing[expected].all():
            return f"none of the {total} vessels in view has a hull, so the scene's time or place may be wrong"
        for some, kind, cause in (
            (expected, "vessels", "time or place"),
            (expected & vessels.moving, "vessels under way", "time"),
        ):
            total, lost = np.count_nonzero(some), np.count_nonzero(some & missing)
            if lost >= DISAGREEING_VESSELS and total - lost <= DISAGREEING_FOUND * total and 2 * unexplained >= lost:
                return f"{lost} of the {total} {kind} in view have no hull, so the scene's {cause} may be wrong"
        return None
