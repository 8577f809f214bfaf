"""Scenes that a program holds: rasterio datasets, xarrays, PIL images, and arrays with a place on the map.

Each kind is told by its attributes, so none of those libraries is imported for a caller who does not use it.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.options import Reading
from hullwatch.scenes.camera import Lens, Pose
from hullwatch.scenes.exif import exif_of, upright
from hullwatch.scenes.placing import place
from hullwatch.scenes.scene import Scene
from hullwatch.scenes.telemetry.photo import place_photo
from hullwatch.scenes.times import FILE_TIME_S, imaging_time, parse_time
from hullwatch.scenes.to_rgb import ArrayScene, Storage, StoredScene

_PLAIN_MODES = ("L", "RGB", "RGBA", "I", "I;16", "F")
_SPATIAL_DIMS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"))
UNEVEN_FROM_PX = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class InMemory:
    """An image of the caller's, which can be opened as a scene any number of times. `crs` and `transform` place it."""

    name: str
    image: Any
    opener: Callable[[InMemory, Reading], Scene]
    transform: Any = None
    crs: Any = None
    video_frame: int | None = None  # its number in a stream

    def open(self, reading: Reading) -> Scene:
        return self.opener(self, reading)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled detection leaves its image behind, which may be huge, or an open file."""
        return type(None), ()


def camera_frame(
    rgb: np.ndarray, pose: Pose | None, lens: Lens, time: datetime | None = None, name: str = "camera"
) -> InMemory:
    """A camera's picture as a source for `Detector.detect`; its `open` gives the `Scene`. `rgb` is not copied.

    With no pose, or one from which no sea is within reach, the picture stays in pixels.
    """

    def opener(source: InMemory, reading: Reading) -> Scene:
        scene = ArrayScene(source.image, source.name, reading, picture=True)
        scene.time = time
        if pose is not None:
            place(scene, pose, lens)
        return scene

    return InMemory(name, rgb, opener)


def as_source(given: Any, transform: Any = None, crs: Any = None) -> str | os.PathLike[str] | np.ndarray | InMemory:
    """What a caller gave as a scene, in one of the forms that can be opened."""
    placed = transform is not None or crs is not None
    if isinstance(given, str | os.PathLike | InMemory) or hasattr(given, "dataset_mask"):
        if placed:
            raise InputError("transform and crs are for an array, an xarray or a PIL image; a file has its own")
        return _from_dataset(given) if hasattr(given, "dataset_mask") else given
    if isinstance(given, np.ndarray):
        return InMemory("array", given, _open_array, transform, crs) if placed else given
    if isinstance(given, Image.Image):
        name = os.path.basename(os.fsdecode(getattr(given, "filename", "") or "image"))
        return InMemory(name, given, _open_picture, transform, crs)
    if hasattr(given, "dims") and hasattr(given, "coords"):
        return InMemory(str(given.attrs.get("title") or "xarray"), given, _XarrayScene, transform, crs)
    raise InputError(
        f"a scene is a path, a NumPy array, a rasterio dataset, an xarray or a PIL image, not a {type(given).__name__}"
    )


def _from_dataset(dataset: Any) -> Path | InMemory:
    """A file that was opened plainly is read by its path, so its product, sidecars and EXIF count as they do there."""
    from rasterio.io import DatasetReader

    if type(dataset) is DatasetReader and not dataset.options and os.path.isfile(dataset.name):
        return Path(dataset.name)
    # A URL's query may hold a token, which has no place in a result.
    return InMemory(os.path.basename(dataset.name.partition("?")[0]).rstrip(")"), dataset, _DatasetScene)


def _georef(name: str, height: int, width: int, transform: Any, crs: Any) -> Any:
    if transform is None and crs is None:
        return None
    from pyproj.exceptions import ProjError
    from rasterio import Affine

    from hullwatch.scenes.georef import Georef

    if not isinstance(transform, Affine) or not crs:
        raise InputError(
            f"{name}: its place needs both crs and transform, which is an Affine; "
            "Affine.from_gdal(*numbers) makes one of GDAL's six numbers"
        )
    try:
        georef = Georef(height, width, crs=crs, transform=transform)
    except (ValueError, ProjError) as error:
        raise InputError(f"{name}: its crs cannot be used: {error}") from error
    if not 0 < georef.gsd_m < np.inf:
        raise InputError(f"{name}: that transform and crs do not put its centre on the Earth")
    return georef


def _open_array(source: InMemory, reading: Reading, picture: bool = False) -> Scene:
    def locate(height: int, width: int) -> Any:
        return _georef(source.name, height, width, source.transform, source.crs)

    return ArrayScene(source.image, source.name, reading, picture=picture, locate=locate)


def _open_picture(source: InMemory, reading: Reading) -> Scene:
    image = source.image
    try:
        if image.mode not in _PLAIN_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.load()
        values = np.asarray(image)
    except (OSError, ValueError) as error:
        raise InputError(f"{source.name}: the image is closed, cut off or damaged: {error}") from error
    scene, exif = _open_array(replace(source, image=values), reading, True), exif_of(source.image)
    scene.time = exif.time
    return place_photo(upright(scene, exif.orientation), exif, reading.camera)


class _DatasetScene(StoredScene):
    """A data set that no path stands for, such as a `WarpedVRT`. It stays the caller's, with the caller's settings."""

    def __init__(self, source: InMemory, reading: Reading) -> None:
        from rasterio.enums import MaskFlags

        from hullwatch.scenes.rasters import locate, storage_of

        self.name, self._dataset = source.name, source.image
        dataset, path = self._open_dataset(), Path(source.name or "dataset")
        self.height, self.width = dataset.shape
        self._has_mask = set(dataset.mask_flag_enums[0]) == {MaskFlags.per_dataset}
        self.georef, note = locate(path, dataset)
        self._assume(note)
        self.time, self.time_error_s, note = imaging_time(path, dataset.tags() | dataset.tags(ns="IMAGERY"), None)
        self._assume(note)
        self._interpret(self.name, storage_of(dataset), reading)

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        return np.dstack(self._fetch(self._open_dataset().read, [band + 1 for band in bands], window))

    def _mask(self, window: Window) -> np.ndarray | None:
        return self._fetch(self._open_dataset().read_masks, 1, window) > 0 if self._has_mask else None

    def _fetch(self, read: Callable[..., Any], bands: int | list[int], window: Window) -> Any:
        try:
            return read(bands, window=((window.row, window.bottom), (window.col, window.right)))
        except OSError as error:
            raise InputError(f"{self.name}: the dataset cannot be read: {error.__cause__ or error}") from error

    def _open_dataset(self) -> Any:
        if self._dataset.closed:
            raise InputError(f"{self.name}: the dataset is closed; use it inside its `with` block")
        return self._dataset


class _XarrayScene(StoredScene):
    """A `DataArray`, or a `Dataset` with a variable for each band. A lazy one is loaded a window at a time."""

    def __init__(self, source: InMemory, reading: Reading) -> None:
        self.name, given = source.name, source.image
        rows, cols = next((pair for pair in _SPATIAL_DIMS if set(pair) <= set(given.dims)), (None, None))
        if rows is None:
            raise InputError(f"{self.name}: its dimensions are {tuple(given.dims)}; name two of them y and x")
        self._bands_of = bands = _bands_of(self.name, given, rows, cols)
        if not bands or not bands[0][1].size:
            raise InputError(f"{self.name}: it holds no pixels")
        first = bands[0][1]
        self.height, self.width = first.shape
        crs = source.crs or _crs_of(given, first) or ("EPSG:4326" if rows != "y" else None)
        transform = source.transform or (_transform_of(self.name, first) if crs else None)
        self.georef = _georef(self.name, self.height, self.width, transform, crs)
        if self.georef is None and cols in first.coords:
            self._assume("positions are in pixels, as it names no CRS; give crs")
        stamp = first.coords.get("time")
        if stamp is not None and not stamp.ndim and (time := parse_time(str(stamp.values))):
            self.time, self.time_error_s = time, 0.0 if time.hour or time.minute or time.second else FILE_TIME_S
        else:
            tags = {str(key): str(value) for key, value in given.attrs.items()}
            self.time, self.time_error_s, note = imaging_time(Path(self.name), tags, None)
            self._assume(note)
        nodata = [band.attrs.get("_FillValue", band.attrs.get("nodata")) for _, band in bands]
        dtype = np.result_type(*(band.dtype for _, band in bands))
        storage = Storage(dtype, ["undefined"] * len(bands), [name for name, _ in bands], nodata)
        self._interpret(self.name, storage, reading)

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        try:
            return np.dstack([self._bands_of[band][1].variable[window.slices].values for band in bands])
        except OSError as error:
            raise InputError(f"{self.name}: its data cannot be read: {error}") from error

    def _mask(self, window: Window) -> None:
        return None


def _bands_of(name: str, given: Any, rows: str, cols: Any) -> list[tuple[str | None, Any]]:
    """Each band's name, and its values as (rows, columns)."""
    arrays = list(given.data_vars.values()) if hasattr(given, "data_vars") else [given]
    bands: list[tuple[str | None, Any]] = []
    for array in (array for array in arrays if {rows, cols} <= set(array.dims)):
        array = array.squeeze([dim for dim in array.dims if dim not in (rows, cols) and array.sizes[dim] == 1])
        array = array.transpose(..., rows, cols)
        if array.ndim > 3 or "time" in array.dims:
            raise InputError(f"{name}: it holds several images, as {dict(array.sizes)}; choose one, as by isel(time=0)")
        if array.ndim == 2:
            bands.append((array.name and str(array.name), array))
            continue
        # rioxarray numbers the bands from 1, and keeps the names of all of them when some are selected.
        described = array.attrs.get("long_name")
        described = dict(enumerate(described, 1)) if isinstance(described, tuple | list) else {}
        labels = array[array.dims[0]].values.tolist() if array.dims[0] in array.coords else range(1, len(array) + 1)
        bands += [
            (label if isinstance(label, str) else described.get(label), array[n]) for n, label in enumerate(labels)
        ]
    return bands


def _crs_of(given: Any, band: Any) -> Any:
    """From a CF grid mapping, as rioxarray and odc write it, or else from an attribute."""
    holders = [*band.coords.values(), *getattr(given, "data_vars", {}).values()]
    wkt = next((holder.attrs["crs_wkt"] for holder in holders if "crs_wkt" in holder.attrs), None)
    return wkt or band.attrs.get("crs") or given.attrs.get("crs")


def _transform_of(name: str, band: Any) -> Any:
    """From the coordinates of the pixels' centres. A stored transform goes stale when the array is sliced."""
    from rasterio import Affine

    names = next((pair for pair in (("yc", "xc"), band.dims) if set(pair) <= set(band.coords)), None)
    if names is None or min(band.shape) < 2:
        raise InputError(f"{name}: it has a CRS, but no coordinates along {' and '.join(band.dims)}; give transform")
    y, x = (band[axis].variable.set_dims(dict(band.sizes)).values for axis in names)
    top, left = (np.column_stack([x[edge], y[edge]]).astype(float) for edge in (np.s_[0], np.s_[:, 0]))
    across, down = ((edge[-1] - edge[0]) / (len(edge) - 1) for edge in (top, left))
    for edge, step in ((top, across), (left, down)):
        if not np.abs(edge - np.linspace(edge[0], edge[-1], len(edge))).max() < UNEVEN_FROM_PX * np.hypot(*step):
            raise InputError(f"{name}: its coordinates are not evenly spaced; resample it, or give transform")
    return Affine(*np.column_stack([across, down, top[0] - (across + down) / 2]).ravel().tolist())
