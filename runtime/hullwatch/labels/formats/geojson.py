"""GeoJSON polygons: a file for each image, one file for all that it covers, or a result of `hullwatch detect`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import bounds, near_lon
from hullwatch.labels.classes import SHIPS_ONLY, Category
from hullwatch.labels.collector import NO_IMAGE, NOT_THERE, Annotation, Collector
from hullwatch.labels.files import head, read_json, reading
from hullwatch.labels.folder import Folder, band_count
from hullwatch.labels.names import words
from hullwatch.labels.polygons import box, join, ring_of_pairs
from hullwatch.scenes import Scene, open_scene
from hullwatch.scenes.camera import CameraGeoref, outline_pixels
from hullwatch.scenes.placing import place_as_recorded

SIGNATURE = re.compile(rb'"type"\s*:\s*"FeatureCollection"')
CLASS_KEYS = ("class", "class_name", "classname", "label", "category", "type")
NOT_LABELS = {"aoi", "land", "coast", "coastline", "footprint", "footprints", "boundary", "extent"}
SAME_PASS = timedelta(minutes=10)  # the most by which the tiles of one acquisition differ in time
Transform = Callable[[np.ndarray], np.ndarray]


def find(folder: Folder) -> list[Path]:
    files = [path for path in folder.ending(".geojson", ".json") if folder.only or _may_hold_ships(path, folder)]
    return [path for path in files if path.suffix.lower() == ".geojson" or SIGNATURE.search(head(path))]


def _may_hold_ships(file: Path, folder: Folder) -> bool:
    return folder.has_image(file) or not NOT_LABELS.intersection(words(file.stem))


def read(files: list[Path], collector: Collector) -> None:
    folder, owners = collector.folder, dict[Path, Path]()
    named = {file: image for image, file in collector.pair(filter(folder.has_image, files)).items()}
    for file in (*named, *(file for file in files if not folder.has_image(file))):
        layer = Layer(file)
        if file in named and len(layer.sources) < 2:
            labelled = {named[file]: _annotations_of(layer, named[file], None)}
        else:
            labelled = _by_source(layer, collector) or _by_extent(layer, folder)
        for image, own in labelled.items():
            if own is None:
                continue
            if owners.setdefault(image, file) != file:
                raise InputError(f"{owners[image]} and {file} both cover {image}; give the one that holds the labels")
            collector.add(image, own)
        layer.count_unplaced(collector)
        for source in layer.in_part:
            collector.notes.count("images whose result left out an area, which counts as free of ships", source)


def _annotations_of(layer: Layer, image: Path, source: str | None) -> list[Annotation] | None:
    """The features on an image that the file is known to label. None if it has some, but all lie elsewhere."""
    own = [index for index, feature in enumerate(layer.features) if source is None or feature.source in (source, None)]
    if layer.in_pixels:
        return [layer.place(index, np.asarray) for index in own]
    with open_scene(image) as scene:
        with reading(layer.file):
            place_as_recorded(scene, layer.cameras.get(source or image.name))
        if scene.georef is None:
            raise InputError(f"{layer.file}: its coordinates are on a map, but {image} is not georeferenced")
        to_pixels = functools.partial(outline_pixels, scene.georef)
        annotations = [layer.place(index, to_pixels) for index in sorted(set(own) & set(layer.touching(scene)))]
    return (
        annotations if annotations or not any(source in (None, layer.features[index].source) for index in own) else None
    )


def _by_source(layer: Layer, collector: Collector) -> dict[Path, list[Annotation] | None]:
    """A result names the images that it was made from, also those in which it found no ship."""
    images = {source: collector.folder.image(layer.file, source) for source in layer.sources}
    if not any(images.values()):
        return {}
    if layer.in_pixels and len(images) > 1 and any(feature.source is None for feature in layer.features):
        raise InputError(f"{layer.file}: it labels several images in pixels, so each feature needs its `source`")
    for source in (source for source, image in images.items() if image is None):
        collector.skipped.count(NOT_THERE, f"{source} in {layer.file}")
    return {image: _annotations_of(layer, image, source) for source, image in images.items() if image}


def _by_extent(layer: Layer, folder: Folder) -> dict[Path, list[Annotation] | None]:
    """The images within the extent of the features. Outside it, nobody may have looked for ships."""
    if layer.in_pixels:
        raise InputError(f"{layer.file}: its coordinates are pixels, so it must have the name of its image")
    scope, labelled = folder.scope(layer.file), dict[Path, list[Annotation] | None]()
    images = [image for image in folder.images if folder.folders(image)[: len(scope)] == scope]
    first_seen: dict[int, tuple[datetime, Path]] = {}
    for image in [image for image in images if band_count(image) >= 3] or images:
        with open_scene(image) as scene:
            if scene.georef is None or not ((touching := layer.touching(scene)) or layer.surrounds(scene)):
                continue
            labelled[image] = [layer.place(index, scene.georef.pixels) for index in touching]
        if scene.time is None:
            continue
        for index in touching:
            time, other = first_seen.setdefault(index, (scene.time, image))
            if abs(scene.time - time) > SAME_PASS:
                raise InputError(
                    f"{layer.file} covers {other} and {image}, which were imaged at different times, and so hold "
                    "different ships; give it the name of the image that it labels"
                )
    return labelled


class Feature(NamedTuple):
    kind: Category
    rings: list[np.ndarray]  # a point or a line is one ring of its two ends
    source: str | None  # the image that a result found it in


class Layer:
    """The features of one file, in longitude and latitude unless they are a result in pixels."""

    def __init__(self, file: Path) -> None:
        self.file = file
        document = read_json(file)
        with reading(file):
            frames = [entry.get("properties") or {} for entry in document["features"]]
            self.in_pixels = any(entry.get("frame") == "pixel" for entry in (document, *frames))
            to_lonlat = np.asarray if self.in_pixels else _to_lonlat(document)
            self.features = []
            for number, feature in enumerate(document["features"], 1):
                with reading(file, f"feature {number}"):
                    self.features.append(self._feature(feature, to_lonlat))
            scenes = document.get("scenes", ()) if "hullwatch_format" in document else ()
            listed = [scene["source"] for scene in scenes if "file" not in scene]
            self.in_part = [scene["source"] for scene in scenes if "file" not in scene and scene.get("masked")]
            self.cameras = {scene["source"]: scene.get("camera") for scene in scenes}
            self.sources = sorted(set(listed) if scenes else {f.source for f in self.features if f.source})
        self._placed: set[int] = set()
        self._drawn = [index for index, feature in enumerate(self.features) if feature.rings]
        self._anchors = np.array([self.features[index].rings[0][0] for index in self._drawn]).reshape(-1, 2)

    def place(self, index: int, to_pixels: Transform) -> Annotation:
        self._placed.add(index)
        return Annotation(
            self.features[index].kind, self._points(index, to_pixels), None, self.file, f"feature {index + 1}"
        )

    def touching(self, scene: Scene) -> list[int]:
        """The features that touch a georeferenced scene."""
        assert scene.georef is not None
        offsets, reach = self._around(scene)
        # A projection can fold the far side of the Earth onto the scene, so only nearby features are projected.
        nearby = [self._drawn[row] for row in np.flatnonzero((np.abs(offsets) < 2 * reach + 0.01).all(axis=1))]
        boxes = bounds([self._points(index, scene.georef.pixels) for index in nearby])
        inside = (boxes[:, 2:] > 0).all(axis=1) & (boxes[:, :2] < (scene.width, scene.height)).all(axis=1)
        return list(itertools.compress(nearby, np.ravel(inside)))

    def surrounds(self, scene: Scene) -> bool:
        offsets, reach = self._around(scene)
        return bool(len(offsets) and (offsets.min(axis=0) < reach).all() and (offsets.max(axis=0) > -reach).all())

    def count_unplaced(self, collector: Collector) -> None:
        for index, feature in enumerate(self.features):
            if index not in self._placed:
                reason = NO_IMAGE if feature.rings and len(feature.rings[0]) > 2 else "features that are not polygons"
                collector.skipped.count(reason, f"{self.file}, feature {index + 1}")

    def _points(self, index: int, to_pixels: Transform) -> np.ndarray:
        rings = list(map(to_pixels, self.features[index].rings))
        return rings[0] if len(rings) == 1 else join(rings)

    def _around(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """In degrees from the scene's centre: the first point of each drawn feature, and its furthest corner."""
        assert scene.georef is not None
        centre, georef = scene.georef.lonlat(scene.georef.middle)[0], scene.georef
        edge = box(0, 0, scene.width, scene.height)
        corners = (
            georef.lay_down(edge, georef.slopes(edge)) if isinstance(georef, CameraGeoref) else georef.lonlat(edge)
        )
        return _offsets(self._anchors, centre), np.abs(_offsets(corners, centre)).max(axis=0)

    def _feature(self, feature: dict[str, Any], to_lonlat: Transform) -> Feature:
        properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
        name = next((properties[key] for key in CLASS_KEYS if isinstance(properties.get(key), str | int)), None)
        rings = [to_lonlat(ring_of_pairs(ring)) for ring in _outer_rings(feature["geometry"] or {"type": None})]
        if not self.in_pixels and not all((np.abs(ring) <= (360, 90)).all() for ring in rings):
            raise ValueError("its coordinates are not longitude and latitude; name their system in a `crs` member")
        source = properties.get("source") if properties.get("frame") in ("pixel", "wgs84") else None
        return Feature(SHIPS_ONLY if name in (None, "") else (str(name),), rings, str(source) if source else None)


def _outer_rings(geometry: dict[str, Any]) -> list[Any]:
    kind, coordinates = geometry["type"], geometry.get("coordinates")
    if kind in ("Point", "LineString") and coordinates:
        return [[coordinates] * 2 if kind == "Point" else [coordinates[0], coordinates[-1]]]
    polygons = {"Polygon": [coordinates], "MultiPolygon": geometry.get("coordinates", ())}.get(kind, ())
    return [polygon[0] for polygon in polygons if polygon and len(polygon[0]) > 2]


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
