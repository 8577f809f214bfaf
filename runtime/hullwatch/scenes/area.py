"""Where to look for ships: the polygons of --aoi and --land, in any CRS, brought onto a scene's pixel grid."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyogrio
import pyproj
import rasterio.features
import shapely

from hullwatch.errors import OptionFileError
from hullwatch.geometry import Georeference, Window, near_lon
from hullwatch.scenes.camera import CameraGeoref
from hullwatch.scenes.file_checks import name_for_gdal
from hullwatch.scenes.resampling import LARGEST_SHIP_M

SHORE_M = 20  # land counts as water this far in: coastlines and georeferencing are both off by metres
WIDEST_BEAM_M = 70
IN_MEMORY_BYTES = 60_000_000  # a larger file, such as the world's coastline, is read again for each scene
SAMPLES = 17  # points along each side of a scene, to find where it lies in the file's CRS
SEGMENTS = 200  # edges are cut this finely across a scene, since a straight line in one CRS is curved in another
WIDEST_EDGE_DEG = 270  # an edge that spans more longitude goes the short way, across the antimeridian
_OGR_OFFLINE = {"GML_DOWNLOAD_SCHEMA": "NO", "GML_DOWNLOAD_WFS_SCHEMA": "NO"}
_ogr_lock = threading.Lock()
Transform = Callable[[np.ndarray], np.ndarray]
Bounds = tuple[float, float, float, float]


class Region:
    """The part of one scene in which ships are wanted, in the resampled pixels that the network sees.

    `aoi` and `sea` are None where they set no bound. Margins are kept by measuring distances to them, because growing
    a detailed coastline takes gigabytes.
    """

    def __init__(self, aoi: shapely.Geometry | None, sea: shapely.Geometry | None, px_per_m: float) -> None:
        self._aoi, self._sea, self._px_per_m = aoi, sea, px_per_m
        self._lock = threading.Lock()  # a prepared geometry builds its index on first use
        shapely.prepare([aoi, sea])

    def reaches(self, window: Window) -> bool:
        """Whether a wanted ship could extend into the window, which must then be examined to measure it."""
        return self._near(_box(window), LARGEST_SHIP_M, SHORE_M + WIDEST_BEAM_M)

    def touches(self, outline: np.ndarray) -> bool:
        return self._near(shapely.Polygon(outline), 0, SHORE_M)

    def mask(self, window: Window) -> np.ndarray:
        return self._covered(self._aoi, window, 0) & self._covered(self._sea, window, SHORE_M * self._px_per_m)

    def _near(self, shape: shapely.Geometry, aoi_m: float, sea_m: float) -> bool:
        with self._lock:
            return all(
                bound is None or bound.intersects(shape) or (metres and bound.dwithin(shape, metres * self._px_per_m))
                for bound, metres in ((self._aoi, aoi_m), (self._sea, sea_m))
            )

    def _covered(self, bound: shapely.Geometry | None, window: Window, margin_px: float) -> np.ndarray:
        """The window's pixels that lie in `bound`, or within a margin of it."""
        around = window.grown(math.ceil(margin_px) + 1)
        with self._lock:
            everywhere = bound is None or bound.covers(_box(window))
            if bound is None or everywhere or not bound.intersects(_box(around)):
                return np.broadcast_to(everywhere, (window.height, window.width))
            parts = _polygons(shapely.clip_by_rect(bound, *_box(around).bounds))
        corner = rasterio.Affine(1, 0, around.col + 1e-6, 0, 1, around.row)  # rasterio warns of an exact identity
        outside = rasterio.features.geometry_mask(parts, (around.height, around.width), corner)
        distance = cv2.distanceTransform(outside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return distance[window.within(around)] <= margin_px


class Area:
    """Files or geometries. A ship is wanted if it touches the area of interest and is not well inland."""

    def __init__(self, aoi: Path | Any, land: Path | Any) -> None:
        self._aoi = None if aoi is None else Polygons(aoi, "aoi")
        self._land = None if land is None else Polygons(land, "land")

    def region(
        self,
        georef: Georeference,
        scene: Window,
        zoom: float,
        to_model: Transform | None = None,
    ) -> Region:
        """`to_model` takes the scene's pixels to the region's, where that is more than a multiplication by `zoom`."""
        to_model = to_model or (lambda xy: xy * zoom)
        if isinstance(georef, CameraGeoref):
            return Region(*self._in_view(georef, to_model), zoom / georef.gsd_m)
        shortest_m = np.linalg.norm(georef.ground_steps([[scene.width / 2, scene.height / 2]])[0], -2)
        around = scene.grown(math.ceil(2 * (SHORE_M + WIDEST_BEAM_M) / shortest_m))
        aoi = None if self._aoi is None else self._aoi.in_pixels(georef.lonlat, georef.pixels, scene) & _box(scene)
        sea = None if self._land is None else _box(around) - self._land.in_pixels(georef.lonlat, georef.pixels, around)
        aoi, sea = shapely.transform([aoi, sea], to_model)
        return Region(aoi, sea, zoom / georef.gsd_m)

    def _in_view(self, camera: CameraGeoref, to_model: Transform) -> tuple[Any, Any]:
        """The area of interest and the sea. They are cut out in metres, as what is behind a camera has no pixels."""
        plane, rays, ahead = camera.plane, camera.edge_rays(camera.furthest_slope), camera.pose.axes[2]
        footprint = rays[:, :2] * camera.pose.height_m / -rays[:, 2:]
        around = Window.around(footprint).grown(math.ceil(2 * (SHORE_M + WIDEST_BEAM_M)))
        # The part of that which is at least half as far in front of the camera as the nearest sea in its picture.
        least_m = ((footprint @ ahead[:2]).min() + camera.pose.height_m * ahead[2]) / 2
        in_front = _box(around)
        if (around.corners @ ahead[:2]).min() < least_m:
            (east, north), far_m = ahead[:2] / np.hypot(*ahead[:2]), 2.0 * (around.height + around.width)
            side = shapely.box(least_m / np.hypot(*ahead[:2]), -far_m, far_m, far_m)
            in_front &= shapely.transform(side, lambda xy: xy @ [[east, north], [-north, east]])

        def cut(polygons: Polygons) -> shapely.Geometry:
            return polygons.in_pixels(plane.lonlat, lambda lonlat: plane.offsets(lonlat)[:, :2], around)

        def project(xy: np.ndarray) -> np.ndarray:
            return to_model(camera.project(np.column_stack([xy, np.full(len(xy), -camera.pose.height_m)])))

        aoi = self._aoi and cut(self._aoi) & in_front & shapely.MultiPoint(footprint).convex_hull
        sea = self._land and in_front - cut(self._land)
        step_m = (around.height + around.width) / SEGMENTS / 8  # straight edges bend in the model's view
        return tuple(shapely.make_valid(shapely.transform(shapely.segmentize([aoi, sea], step_m), project)))


def _box(window: Window) -> shapely.Polygon:
    return shapely.box(window.col, window.row, window.right, window.bottom)


class Polygons:
    """Every polygon in every layer of a file that OGR reads, or in some geometries. Errors name it by its `option`."""

    def __init__(self, given: Path | Any, option: str) -> None:
        pyproj.network.set_network_enabled(False)
        if isinstance(given, Path):
            label = f"--{option} {given}"
            layers = _layers_in(given, label)
        else:
            label = option
            layers = [_Layer(partial(_read_geometries, given, label), True, label)]
        self._layers = [layer for layer in layers if layer.has_polygons]
        if not self._layers:
            raise OptionFileError(f"{label} holds no polygon; points and lines, a coastline's too, enclose no area")

    def in_pixels(self, to_lonlat: Transform, to_pixels: Transform, window: Window) -> shapely.Geometry:
        """The union of the polygons, as far as they lie in and around a window of a scene."""
        x, y = np.meshgrid(
            np.linspace(window.col, window.right, SAMPLES), np.linspace(window.row, window.bottom, SAMPLES)
        )
        lonlat = to_lonlat(np.column_stack([x.ravel(), y.ravel()]))
        lonlat = lonlat[np.isfinite(lonlat).all(axis=1)]
        east = lonlat[:, 0] >= 0
        sides = (lonlat[east], lonlat[~east]) if np.ptp(lonlat[:, 0]) > 180 else (lonlat,)  # of the antimeridian
        pieces = [piece for layer in self._layers for side in sides for piece in layer.around(side, to_pixels)]
        return shapely.union_all(pieces)


class _Layer:
    def __init__(self, read: Callable[..., tuple[Any, np.ndarray]], small: bool, label: str) -> None:
        self._read, self._label = read, label
        crs, polygons = self._read() if small else self._read(max_features=100)
        self._tree = shapely.STRtree(polygons) if small else None
        self.has_polygons = bool(len(polygons))
        if not self.has_polygons:
            return
        if crs is None:
            raise OptionFileError(f"{label} does not say its CRS; a shapefile needs its .prj beside it")
        source = pyproj.CRS(crs)
        self._geographic = source.is_geographic
        if self._geographic and (np.abs(shapely.total_bounds(polygons)) > (361, 90.001, 361, 90.001)).any():
            raise OptionFileError(f"{label} should hold longitude then latitude ({crs}), but holds numbers beyond them")
        try:
            self._to_wgs84 = pyproj.Transformer.from_crs(source, "EPSG:4326", always_xy=True)
        except pyproj.exceptions.ProjError as error:
            raise OptionFileError(f"{label} has a CRS with no place on the Earth: {source.name}") from error

    def around(self, lonlat: np.ndarray, to_pixels: Transform) -> Iterator[shapely.Geometry]:
        """The layer's polygons, clipped to a box around the points `lonlat`, in the scene's pixels."""
        points = np.column_stack(self._to_wgs84.transform(lonlat[:, 0], lonlat[:, 1], direction="INVERSE"))
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return
        if self._geographic:
            points[:, 0] = near_lon(points[:, 0], points[0, 0])
        reach = np.ptp(points, axis=0).max()
        low, high = points.min(axis=0) - reach / 8, points.max(axis=0) + reach / 8
        for turn in (-360, 0, 360) if self._geographic else (0,):  # some files count longitude from 0 to 360
            bounds = (low[0] + turn, low[1], high[0] + turn, high[1])
            clipped = _polygons(shapely.make_valid(shapely.clip_by_rect(self._within(bounds), *bounds)))
            placed = shapely.transform(
                shapely.segmentize(clipped, reach / SEGMENTS),
                lambda xy: to_pixels(np.column_stack(self._to_wgs84.transform(*xy.T))),
            )
            if not np.isfinite(shapely.get_coordinates(placed)).all():
                raise OptionFileError(f"{self._label} cannot be brought onto this scene's grid")
            yield from _polygons(shapely.make_valid(placed))

    def _within(self, bounds: Bounds) -> np.ndarray:
        if self._tree is not None:
            return self._tree.geometries[self._tree.query(shapely.box(*bounds))]
        if self._geographic and not (bounds[2] >= -180 and bounds[0] <= 360):
            return np.array([], object)
        return self._read(bbox=bounds)[1]


def _layers_in(path: Path, label: str) -> list[_Layer]:
    if not path.exists():
        raise OptionFileError(f"{label}: no such file")
    with _reading(path, label) as source:
        names = [name for name, geometry in pyogrio.list_layers(source) if geometry is not None]
    small = path.is_file() and path.stat().st_size <= IN_MEMORY_BYTES
    return [_Layer(partial(_read_layer, path.absolute(), name, label), small, label) for name in names]


def _read_layer(path: Path, name: str, label: str, **filters: object) -> tuple[str | None, np.ndarray]:
    with _reading(path, label) as source:
        meta, _, wkb, _ = pyogrio.raw.read(source, layer=name, columns=[], force_2d=True, **filters)
        return meta["crs"], _repaired(shapely.from_wkb(wkb, on_invalid="fix"), meta["crs"])


def _read_geometries(given: Any, label: str) -> tuple[Any, np.ndarray]:
    """What GeoPandas holds has its own CRS. Any other geometry is in longitude and latitude, as GeoJSON is."""
    if (crs := getattr(given, "crs", "EPSG:4326")) is None:
        raise OptionFileError(f"{label} does not say its CRS; give it one with set_crs")
    try:
        return crs, _repaired(shapely.force_2d(np.array(list(_shapes(given)), object)), crs)
    except (AttributeError, LookupError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise OptionFileError(f"{label} takes a path or geometries, such as shapely.box(*bounds): {error}") from error


def _shapes(given: Any) -> Iterator[shapely.Geometry]:
    if isinstance(given, shapely.Geometry):
        yield given
    elif hasattr(given, "total_bounds"):  # GeoPandas
        yield from getattr(given, "geometry", given)
    elif isinstance(given, list | tuple | np.ndarray):
        for part in given:
            yield from _shapes(part)
    elif "features" in (mapping := getattr(given, "__geo_interface__", given)):
        yield from _shapes(mapping["features"])
    else:
        yield shapely.geometry.shape(mapping)


def _repaired(geometries: np.ndarray, crs: Any) -> np.ndarray:
    polygons = _polygons(geometries)
    if crs and pyproj.CRS(crs).is_geographic:
        wide = np.diff(shapely.bounds(polygons)[:, ::2])[:, 0] > WIDEST_EDGE_DEG
        polygons[wide] = [_across_antimeridian(polygon) for polygon in polygons[wide]]
    return _polygons(shapely.make_valid(polygons))


def _across_antimeridian(polygon: shapely.Polygon) -> shapely.Polygon:
    """The polygon with its longitudes running on past 180, if it has edges such as one from 179.9 to -179.9."""
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]
    for ring in rings:
        jumps, on_the_cut = np.diff(ring[:, 0]), np.abs(ring[:, 0]) == 180
        # An edge from the very side of the map, or right across it, is meant as it is written.
        widest = np.where(on_the_cut[1:] | on_the_cut[:-1], 350, WIDEST_EDGE_DEG)
        turns = np.cumsum(np.sign(jumps) * ((np.abs(jumps) > widest) & (np.abs(jumps) < 360 - 1e-6)))
        if turns[-1]:  # it goes round a pole
            return polygon
        ring[1:, 0] -= 360 * turns
        if turns.any() or ring is not rings[0]:
            middle = (ring[:, 0].min() + ring[:, 0].max()) / 2
            ring[:, 0] += near_lon(middle, 0 if ring is rings[0] else rings[0][:, 0].mean()) - middle
        elif ring is rings[0]:
            return polygon
    return shapely.Polygon(rings[0], rings[1:])


def _polygons(geometries: np.ndarray) -> np.ndarray:
    parts = shapely.get_parts(shapely.get_parts(geometries))
    return parts[(shapely.get_type_id(parts) == shapely.GeometryType.POLYGON) & ~shapely.is_empty(parts)]


@contextmanager
def _reading(path: Path, label: str) -> Iterator[str]:
    """Yield the name to give OGR. Its downloads are off for the block, in the whole process: hence the lock."""
    with _ogr_lock, warnings.catch_warnings(), name_for_gdal(path) as name:
        warnings.simplefilter("ignore")  # OGR warns of winding and open rings, which are repaired after reading
        before = {key: pyogrio.get_gdal_config_option(key) for key in _OGR_OFFLINE}
        pyogrio.set_gdal_config_options(_OGR_OFFLINE)
        try:
            yield name
        except (RuntimeError, ValueError, shapely.errors.GEOSException) as error:
            raise OptionFileError(f"{label} cannot be read as a vector file: {error}") from error
        finally:
            pyogrio.set_gdal_config_options(before)
