"""--ignore: leaving out fixed things, such as rocks and platforms, that an officer has rejected before.

A missed vessel is worse than a rock that is reported again, so every doubt keeps the detection.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from hullwatch.errors import InputError, OptionFileError
from hullwatch.geometry import Georeference, near_lon
from hullwatch.results import SceneRecord
from hullwatch.ships.hulls import Hull
from hullwatch.ships.marks import read_review

# Lengths here are in units of a metre, or of a pixel where that is more.
MISPLACED = 15.0  # how far out of place a scene may be
SAME_PLACE = 0.5
LEAST_IOU, LEAST_VOTING_IOU = 0.6, 0.7  # of two outlines of one thing, with their centres together
LEAST_AREA_FRACTION = 0.7  # an outline that has shrunk by more leaves room for a vessel inside the rejected one
RIVAL_WITHIN_IOU = 0.1
# A part this wide and this large, that the rejected outline lacks, may be a vessel. They are well under a boat's size,
# because centring splits one that lies alongside between two sides, and the thing's own outline may have shrunk.
PART_WIDTH, PART_AREA_M2 = 0.8, 1.0
VOTE_CELL, VOTE_RADIUS = 0.5, 1.5
FEWEST_VOTES, LEAD = 3, 2  # a scene's shift needs this many things, and this many times those of any other shift
LEAST_VOTING_FRACTION = 1 / 3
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
        self._placed = [mark for mark in marks if mark.frame == "wgs84"]
        self._lonlat = np.array([mark.ring[0] for mark in self._placed]).reshape(-1, 2)
        self._in_pixels: dict[tuple[str, int | None], list[np.ndarray]] = defaultdict(list)
        for mark in marks:
            if mark.frame != "wgs84":
                self._in_pixels[mark.source, mark.video_frame].append(mark.ring)

    def without(self, hulls: Sequence[Hull], scene: SceneRecord, georef: Georeference | None) -> list[Hull]:
        """The hulls that are not fixed things. Each thing accounts for one hull at most."""
        if georef is None:
            groups, to_ground, unit = [self._in_pixels.get((scene.source, scene.video_frame), [])], np.eye(2), 1.0
        else:
            groups, unit = self._on(scene, georef), max(1.0, georef.gsd_m)
            to_ground = georef.ground_steps(georef.middle)[0]
        if not (any(groups) and hulls):
            return list(hulls)

        def polygons(rings: Sequence[np.ndarray]) -> np.ndarray:
            return shapely.make_valid([shapely.Polygon(ring @ to_ground.T) for ring in rings])

        tree = shapely.STRtree(polygons([hull.outline for hull in hulls]))
        ignored = {index for things in groups if things for index in _find(polygons(things), tree, unit)}
        return [hull for index, hull in enumerate(hulls) if index not in ignored]

    def _on(self, scene: SceneRecord, georef: Georeference) -> list[list[np.ndarray]]:
        """The outlines on a scene or near it, in its pixels. Those of one reviewed image share an error, and a list."""
        xy, size = georef.pixels(self._lonlat), np.array([scene.width_px, scene.height_px])
        near = np.flatnonzero((np.abs(xy - size / 2) < size).all(axis=1))
        # Far from its scene, a projection or a fitted polynomial can fold back into it.
        error = np.abs(near_lon(georef.lonlat(xy[near]) - self._lonlat[near], 0)).max(axis=1)
        groups = defaultdict(list)
        for mark in (self._placed[index] for index in near[error < ROUND_TRIP_DEG]):
            if np.isfinite(ring := mark.pixels(georef)).all():
                groups[mark.source, mark.video_frame].append(ring)
        return list(groups.values())


class _Likeness(NamedTuple):
    """A hull near a thing, that has much the same outline."""

    hull: int  # its index
    offset: np.ndarray  # from the thing's centre to the hull's
    iou: float


def _find(things: np.ndarray, hulls: shapely.STRtree, unit: float) -> Iterator[int]:
    """The hulls that are these things.

    A scene that is out of place can put a neighbour of the same shape on a thing. So a thing with such a neighbour is
    found only if the scene's shift is known, or if there seems to be none.
    """
    likenesses = [list(_likenesses(thing, hulls, MISPLACED * unit)) for thing in things]
    shift = _common_shift(likenesses, unit)
    for thing, alike in zip(things, likenesses, strict=True):
        if not alike:
            continue
        placed = thing if shift is None else _moved(thing, shift)
        centre = placed.centroid
        distance, best = min((centre.distance(hulls.geometries[one.hull].centroid), one) for one in alike)
        hull = hulls.geometries[best.hull]
        on_it = placed.convex_hull.contains(hull.centroid) and hull.convex_hull.contains(centre)
        alone = sum(one.iou >= best.iou - RIVAL_WITHIN_IOU for one in alike) == 1
        certain = alone or distance < unit * (SAME_PLACE if shift is None else VOTE_RADIUS)
        if on_it and certain and not _may_hold_a_vessel(hull, _moved(thing, best.offset), unit):
            yield best.hull


def _likenesses(thing: shapely.Geometry, hulls: shapely.STRtree, reach: float) -> Iterator[_Likeness]:
    for index in hulls.query(thing, predicate="dwithin", distance=reach).tolist():
        hull = hulls.geometries[index]
        if min(thing.area, hull.area) > LEAST_AREA_FRACTION * max(thing.area, hull.area):
            offset = np.subtract(hull.centroid.coords[0], thing.centroid.coords[0])
            shared = _moved(thing, offset).intersection(hull).area
            if (iou := shared / (thing.area + hull.area - shared)) >= LEAST_IOU:
                yield _Likeness(index, offset, iou)


def _common_shift(likenesses: Sequence[Sequence[_Likeness]], unit: float) -> np.ndarray | None:
    """The offset at which the things recur together, if one stands out. Vessels move, so only rejected things vote."""
    voters = [
        offsets
        for alike in likenesses
        if (offsets := [one.offset / unit for one in alike if one.iou >= LEAST_VOTING_IOU])
    ]
    if len(voters) < FEWEST_VOTES:
        return None
    steps = np.arange(-MISPLACED, MISPLACED + VOTE_CELL, VOTE_CELL)
    shifts = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    votes = np.zeros(len(shifts), int)
    for offsets in voters:
        votes += (np.linalg.norm(shifts[:, None] - offsets, axis=2) <= VOTE_RADIUS).any(axis=1)
    best = shifts[votes.argmax()]
    rival = votes[np.linalg.norm(shifts - best, axis=1) > 2.5 * VOTE_RADIUS].max()
    if votes.max() < max(FEWEST_VOTES, LEAD * rival, LEAST_VOTING_FRACTION * len(voters)):
        return None
    every = np.concatenate(voters)
    return unit * np.median(every[np.linalg.norm(every - best, axis=1) <= VOTE_RADIUS], axis=0)


def _may_hold_a_vessel(hull: shapely.Geometry, thing: shapely.Geometry, unit: float) -> bool:
    """Whether the hull may be the thing, which is centred on it, outlined together with a vessel."""
    radius = PART_WIDTH * unit / 2
    parts = shapely.get_parts(hull.difference(thing).buffer(-radius).buffer(radius))
    return bool((shapely.area(parts) >= PART_AREA_M2).any())


def _moved(outline: shapely.Geometry, offset: np.ndarray) -> shapely.Geometry:
    return shapely.transform(outline, lambda xy: xy + offset)
