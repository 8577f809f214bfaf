"""GeoJSON polygons over georeferenced images: a file an image, or one file for all that it covers."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import near_lon
from hullwatch.labels.classes import SHIPS_ONLY
from hullwatch.labels.collector import NO_IMAGE, Collector, Mark
from hullwatch.labels.files import head, read_json, reading
from hullwatch.labels.folder import Folder, band_count
from hullwatch.labels.names import words
from hullwatch.labels.polygons import NOTHING, box, join, ring_of_pairs
from hullwatch.scenes import Scene, open_scene

SIGNATURE = re.compile(rb'"type"\s*:\s*"FeatureCollection"')
CLASS_KEYS = ("class", "class_name", "classname", "label", "category", "type")
NOT_LABELS = {"aoi", "land", "coast", "coastline", "footprint", "footprints", "boundary", "extent"}
Transform = Callable[[np.ndarray], np.ndarray]


def find(folder: Folder) -> list[Path]:
    files = [path for path in folder.ending(".geojson", ".json") if folder.only or _may_hold_ships(path, folder)]
    return [path for path in files if path.suffix.lower() == ".geojson" or SIGNATURE.search(head(path))]


def _may_hold_ships(file: Path, folder: Folder) -> bool:
    return folder.has_image(file) or not NOT_LABELS.intersection(words(file.stem))


def read(files: list[Path], collector: Collector) -> None:
    folder = collector.folder
    owners = collector.pair(file for file in files if folder.has_image(file))
    for image, file in owners.items():
        layer = Layer(file)
        if layer.in_pixels:
            collector.add(image, [layer.mark(index, np.asarray) for index in range(len(layer.features))])
            continue
        with open_scene(image) as scene:
            if scene.georef is None:
                raise InputError(f"{file}: its coordinates are on a map, but {image} is not georeferenced")
            marks = layer.marks_on(scene)
        if marks or not layer.features:
            collector.add(image, marks or ())
        layer.count_unplaced(collector)
    for file in files:
        if not folder.has_image(file):
            _read_shared(Layer(file), owners, collector)


def _read_shared(layer: Layer, owners: dict[Path, Path], collector: Collector) -> None:
    folder, file = collector.folder, layer.file
    if layer.in_pixels:
        raise InputError(f"{file}: its coordinates are pixels, so it must have the name of its image")
    scope = folder.scope(file)
    images = [image for image in folder.images if folder.folders(image)[: len(scope)] == scope]
    for image in [image for image in images if band_count(image) >= 3] or images:
        with open_scene(image) as scene:
            marks = layer.marks_on(scene)
        if marks is None:
            continue
        if owners.setdefault(image, file) != file:
            raise InputError(f"{owners[image]} and {file} both cover {image}; give the one that holds the labels")
        collector.add(image, marks)
    layer.count_unplaced(collector)


class Layer:
    """The features of one file, in longitude and latitude unless they are a result in pixels."""

    def __init__(self, file: Path) -> None:
        self.file = file
        document = read_json(file)
        with reading(file):
            to_lonlat = _to_lonlat(document)
            self.features: list[tuple[tuple[str, ...], list[np.ndarray]]] = []
            self.in_pixels = False
            for number, feature in enumerate(document["features"], 1):
                with reading(file, f"feature {number}"):
                    self._add(feature, to_lonlat)
        self._placed: set[int] = set()
        self._drawn = [index for index, (_, rings) in enumerate(self.features) if rings]
        self._anchors = np.array([self.features[index][1][0][0] for index in self._drawn]).reshape(-1, 2)

    def mark(self, index: int, to_pixels: Transform) -> Mark:
        kind, rings = self.features[index]
        points = join([to_pixels(ring) for ring in rings]) if rings else NOTHING
        return Mark(kind, points, None, self.file, f"feature {index + 1}")

    def marks_on(self, scene: Scene) -> list[Mark] | None:
        """The features that touch a scene. None if it lies outside their extent, where nobody may have looked."""
        if scene.georef is None or not self._drawn:
            return None
        size = np.array([scene.width, scene.height])
        centre = scene.georef.lonlat([size / 2])[0]
        reach = np.abs(_offsets(scene.georef.lonlat(box(0, 0, *size)), centre)).max(axis=0)
        offsets = _offsets(self._anchors, centre)
        marks = []
        # A projection can fold the far side of the Earth onto the scene, so only nearby features are projected.
        for nearby in np.flatnonzero((np.abs(offsets) < 2 * reach + 0.01).all(axis=1)):
            mark = self.mark(self._drawn[nearby], scene.georef.pixels)
            if (mark.points.max(axis=0) > 0).all() and (mark.points.min(axis=0) < size).all():
                marks.append(mark)
                self._placed.add(self._drawn[nearby])
        among = (offsets.min(axis=0) < reach).all() and (offsets.max(axis=0) > -reach).all()
        return marks if marks or among else None

    def count_unplaced(self, collector: Collector) -> None:
        for index, (_, rings) in enumerate(self.features):
            if index not in self._placed:
                reason = NO_IMAGE if rings else "features that are not polygons"
                collector.skipped.count(reason, f"{self.file}, feature {index + 1}")

    def _add(self, feature: dict[str, Any], to_lonlat: Transform) -> None:
        properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
        name = next((properties[key] for key in CLASS_KEYS if isinstance(properties.get(key), str | int)), None)
        geometry = feature["geometry"] or {"type": None}
        polygons = geometry["coordinates"] if geometry["type"] in ("Polygon", "MultiPolygon") else []
        outers = [polygon[0] for polygon in ([polygons] if geometry["type"] == "Polygon" else polygons) if polygon]
        rings = [to_lonlat(ring_of_pairs(outer)) for outer in outers if len(outer) > 2]
        self.in_pixels |= properties.get("frame") == "pixel"
        if not self.in_pixels and not all((np.abs(ring) <= (360, 90)).all() for ring in rings):
            raise ValueError("its coordinates are not longitude and latitude; name their system in a `crs` member")
        self.features.append((SHIPS_ONLY if name in (None, "") else (str(name),), rings))


def _offsets(lonlat: np.ndarray, centre: np.ndarray) -> np.ndarray:
    lon, lat = lonlat.T
    return np.column_stack((near_lon(lon, centre[0]), lat)) - centre


def _to_lonlat(document: dict[str, Any]) -> Transform:
    """GDAL and QGIS still write the `crs` member that RFC 7946 dropped."""
    if not document.get("crs"):
        return np.asarray
    import pyproj

    name = document["crs"]["properties"]["name"]
    try:
        transformer = pyproj.Transformer.from_crs(name, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise ValueError(f"its crs, {name!r}, is not a known coordinate system") from error
    return lambda points: np.column_stack(transformer.transform(*points.T.tolist()))
