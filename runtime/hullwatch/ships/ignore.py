"""--ignore: leaving out fixed things, such as rocks and platforms, that an officer has rejected before.

A missed vessel is worse than a rock that is reported again, so every doubt keeps the detection.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from hullwatch.errors import InputError, OptionFileError
from hullwatch.geometry import Georeference, near_lon
from hullwatch.results import SceneRecord
from hullwatch.ships.hulls import Hull
from hullwatch.ships.marks import read_review

SLACK_M = 1.0  # by which two outlines of one thing may differ, or a pixel if that is more; no vessel is narrower
LEAST_AREA_FRACTION = 0.7  # of the larger of two outlines, that the smaller must have
MISPLACED_SLACKS = 15  # how far out of place a scene may be, in those metres or pixels
ROUND_TRIP_DEG = 1e-3


class FixedThings:
    """The detections that a review rejects. Those with no place on the map count only in the image of their name."""

    def __init__(self, path: Path) -> None:
        try:
            marks = [mark for mark in read_review(path)[0] if mark.verdict == "rejected"]
        except InputError as error:
            raise OptionFileError(f"--ignore {error}") from error
        if not marks:
            raise OptionFileError(f"--ignore {path} rejects nothing; give the file from the report's Save the review")
        self._placed = [mark.ring for mark in marks if mark.frame == "wgs84"]
        self._lonlat = np.array([ring[0] for ring in self._placed]).reshape(-1, 2)
        self._in_pixels: dict[tuple[str, int | None], list[np.ndarray]] = defaultdict(list)
        for mark in marks:
            if mark.frame != "wgs84":
                self._in_pixels[mark.source, mark.video_frame].append(mark.ring)

    def without(self, hulls: Sequence[Hull], scene: SceneRecord, georef: Georeference | None) -> list[Hull]:
        """The hulls that are not fixed things. Each thing accounts for one hull at most."""
        if georef is None:
            things, to_ground, slack = self._in_pixels.get((scene.source, scene.video_frame), []), np.eye(2), 1.0
        else:
            things, slack = self._on(scene, georef), max(SLACK_M, georef.gsd_m)
            to_ground = georef.ground_steps(georef.middle)[0]
        if not (things and hulls):
            return list(hulls)
        fixed, found = (
            shapely.make_valid([shapely.Polygon(ring @ to_ground.T) for ring in rings])
            for rings in (things, [hull.outline for hull in hulls])
        )
        tree = shapely.STRtree(found)
        ignored = {_find(thing, tree, slack) for thing in fixed}
        return [hull for index, hull in enumerate(hulls) if index not in ignored]

    def _on(self, scene: SceneRecord, georef: Georeference) -> list[np.ndarray]:
        """The outlines that lie on a scene or near it, in its pixels."""
        xy, size = georef.pixels(self._lonlat), np.array([scene.width_px, scene.height_px])
        near = np.flatnonzero((np.abs(xy - size / 2) < size).all(axis=1))
        # Far from its scene, a projection or a fitted polynomial can fold back into it.
        error = np.abs(near_lon(georef.lonlat(xy[near]) - self._lonlat[near], 0)).max(axis=1)
        rings = (georef.pixels(self._placed[index]) for index in near[error < ROUND_TRIP_DEG])
        return [ring for ring in rings if np.isfinite(ring).all()]


def _find(thing: shapely.Geometry, hulls: shapely.STRtree, slack: float) -> int | None:
    """The hull that is the thing. A scene that is out of place can put a neighbour of the same shape on it."""
    near = hulls.query(thing, predicate="dwithin", distance=MISPLACED_SLACKS * slack).tolist()
    alike = {index: hull for index in near if _has_its_shape(thing, hull := hulls.geometries[index], slack)}
    for index, hull in alike.items():
        on_it = thing.convex_hull.contains(hull.centroid) and hull.convex_hull.contains(thing.centroid)
        if on_it and (len(alike) == 1 or thing.centroid.distance(hull.centroid) < slack / 2):
            return index
    return None


def _has_its_shape(thing: shapely.Geometry, hull: shapely.Geometry, slack: float) -> bool:
    """Whether the hull has the thing's size and, once centred on it, no part that the thing lacks.

    A vessel that was outlined together with the thing is such a part, however small a fraction of the whole it is.
    """
    if not (hull.area and min(thing.area, hull.area) >= LEAST_AREA_FRACTION * max(thing.area, hull.area)):
        return False
    shift = np.subtract(thing.centroid.coords[0], hull.centroid.coords[0])
    return thing.buffer(slack).contains_properly(shapely.transform(hull, lambda xy: xy + shift))
