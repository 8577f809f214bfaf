"""Hulls in pixels to located, measured ships."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import Georeference, near_lon
from hullwatch.results import SceneRecord, Ship, size_class
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.ships.hulls import Hull
from hullwatch.ships.keel import Keels, Rings, fit_keels

DEGREE_DECIMALS = 8  # a millimetre
_IMAGE_UP = np.array([[1.0, 0.0], [0.0, -1.0]])


class _Located(NamedTuple):
    """Longitudes and latitudes."""

    centres: np.ndarray
    corners: np.ndarray
    points: np.ndarray


def measure(hulls: Sequence[Hull], scene: SceneRecord, georef: Georeference | None) -> Iterator[Ship]:
    """A ship for each of one or more hulls. Without a `georef`, metres come from the scene's `gsd_m`, if it has one."""
    rings = _valid(Rings.of([hull.outline for hull in hulls]))
    in_pixels = fit_keels(rings)
    located: _Located | None
    if isinstance(georef, CameraGeoref):
        centres, on_ground, located = _in_perspective(rings, in_pixels.centre, georef)
    else:
        centres, on_ground, located = _on_a_grid(rings, in_pixels.centre, scene, georef)
    unknown = [None] * len(hulls)
    columns: dict[str, Iterable[Any]] = dict.fromkeys(
        ("lon", "lat", "length_m", "width_m", "area_m2", "size_class"), unknown
    )
    if located is None:
        columns |= {
            "quad": in_pixels.corners().round(2),
            "outline": _anticlockwise(rings.with_points(rings.points.round(3)), in_pixels),
        }
    else:
        places, corners, points = located
        columns["quad"] = _rounded(corners, places.repeat(4, axis=0)).reshape(-1, 4, 2)
        columns["outline"] = _anticlockwise(rings.with_points(_rounded(points, places[rings.owner])), on_ground)
        columns["lon"], columns["lat"] = places.round(DEGREE_DECIMALS).T.tolist()
        if isinstance(georef, CameraGeoref):
            columns["position_error_m"] = georef.position_error_m(georef.pixels(places)).round(1).tolist()
    if scene.gsd_m is not None:
        areas = np.abs(on_ground.signed_area).round(2).tolist()
        columns |= {"area_m2": areas, "size_class": map(size_class, areas)}
        columns |= {"length_m": on_ground.length.round(2).tolist(), "width_m": on_ground.width.round(2).tolist()}
    columns["x_px"], columns["y_px"] = centres.round(2).T.tolist()
    columns["length_px"], columns["width_px"] = in_pixels.length.round(2).tolist(), in_pixels.width.round(2).tolist()
    columns["axis_deg"] = ((np.degrees(np.arctan2(*on_ground.direction.T)) % 180).round(1) % 180).tolist()
    columns["score"] = [round(hull.score, 4) for hull in hulls]
    columns["outline_px"] = rings.polygons()
    columns["id"] = map(_ship_id, repeat(scene), columns["x_px"], columns["y_px"], columns["length_px"])
    shared = {name: getattr(scene, name) for name in ("source", "time", "frame", "video_frame", "video_s")}
    return map(Ship, *(columns.get(f.name, repeat(shared.get(f.name, f.default))) for f in fields(Ship)))


def _on_a_grid(
    rings: Rings, centres: np.ndarray, scene: SceneRecord, georef: Georeference | None
) -> tuple[np.ndarray, Keels, _Located | None]:
    """The centres in pixels, the keels in metres east and north, and their place on the map if they have one."""
    if georef is None:
        steps = np.broadcast_to(_IMAGE_UP * (scene.gsd_m or 1), (len(centres), 2, 2))
    else:
        steps = georef.ground_steps(centres)
        if not np.isfinite(steps).all() or not np.linalg.det(steps).all():
            raise InputError(f"{scene.source} has ships where its georeferencing gives no place on the Earth")
    # Each hull in metres east and north of its own centre: pixels need be neither square nor north-up.
    offsets = rings.points - centres[rings.owner]
    keels = fit_keels(rings.with_points(np.einsum("nij,nj->ni", steps[rings.owner], offsets)))
    if georef is None:
        return centres, keels, None
    corners = centres[:, None] + np.einsum("nij,nkj->nki", np.linalg.inv(steps), keels.corners())
    return centres, keels, _Located(*map(georef.lonlat, (centres, corners.reshape(-1, 2), rings.points)))


def _in_perspective(rings: Rings, centres: np.ndarray, camera: CameraGeoref) -> tuple[np.ndarray, Keels, _Located]:
    """As `_on_a_grid`. The scale changes along a hull, so each point is placed before the hull is measured."""
    points = camera.lay_down(rings.points, np.maximum.reduceat(camera.slopes(rings.points), rings.starts)[rings.owner])
    keels = fit_keels(rings.with_points(camera.plane.offsets(points)[:, :2]))
    places = camera.plane.lonlat(keels.centre)
    centres = np.where(camera.within_reach(centres)[:, None], camera.pixels(places), centres)
    return centres, keels, _Located(places, camera.plane.lonlat(keels.corners()), points)


def _ship_id(scene: SceneRecord, x_px: float, y_px: float, length_px: float) -> str:
    """The letter keeps a spreadsheet from reading an id such as 12e345 as a number."""
    name = f"{scene.source!a} {scene.video_frame} {x_px} {y_px} {length_px}"
    return "s" + hashlib.blake2b(name.encode(), digest_size=6).hexdigest()


def _valid(rings: Rings) -> Rings:
    """Simplifying can pinch a ragged outline until it touches itself; such a one gives way to its convex hull."""
    doubtful = np.flatnonzero(~_star_shaped(rings))
    if not len(doubtful):
        return rings
    import shapely

    polygons = rings.polygons()
    some = Rings.of([polygons[index] for index in doubtful])
    shapes = shapely.polygons(shapely.linearrings(some.points, indices=some.owner))
    pinched = ~shapely.is_valid(shapes)
    for index, shape in zip(doubtful[pinched], shapes[pinched], strict=True):
        polygons[index] = shapely.get_coordinates(shape.convex_hull)[:-1]
    return Rings.of(polygons) if pinched.any() else rings


def _star_shaped(rings: Rings) -> np.ndarray:
    """Whether each ring goes once around its mean point and never turns back, as nearly all do. Those are valid."""
    counts = rings.ends - rings.starts
    x, y = (axis - (np.add.reduceat(axis, rings.starts) / counts).repeat(counts) for axis in rings.points.T)
    after = np.arange(1, len(x) + 1)
    after[rings.ends - 1] = rings.starts
    turns = x * y[after] - x[after] * y
    onward = abs(np.add.reduceat(np.sign(turns.round(6)), rings.starts)) == counts
    return onward & (np.add.reduceat((y > 0) != (y[after] > 0), rings.starts) == 2)


def _anticlockwise(rings: Rings, keels: Keels) -> list[np.ndarray]:
    start, end, index = rings.starts[rings.owner], rings.ends[rings.owner], np.arange(len(rings.points))
    order = np.where(keels.signed_area[rings.owner] < 0, start + end - 1 - index, index)
    return rings.with_points(rings.points[order]).polygons()


def _rounded(lonlat: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lonlat[:, 0] = near_lon(lonlat[:, 0], centres[:, 0])
    return np.ascontiguousarray(lonlat.round(DEGREE_DECIMALS))
