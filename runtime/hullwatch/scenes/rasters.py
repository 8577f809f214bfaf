"""Scenes that GDAL reads, from one file or from the many of a product."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pyproj.exceptions import ProjError
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.rpc import RPC

from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.options import Reading
from hullwatch.results import INCOMPLETE
from hullwatch.scenes.blocks import MAX_CACHE_BYTES, MIN_CACHE_BYTES
from hullwatch.scenes.file_checks import opened
from hullwatch.scenes.gdal import GDAL_ERRORS, block_cache, gdal_env, host_cache_bytes
from hullwatch.scenes.georef import Georef
from hullwatch.scenes.mosaic import Mosaic
from hullwatch.scenes.products.base import Layer, Product
from hullwatch.scenes.scene import Cloud, Pixels
from hullwatch.scenes.times import imaging_time
from hullwatch.scenes.to_rgb import Storage, StoredScene


class RasterScene(StoredScene):
    """`path` names the scene, and `product` gives its files. `page` is one of several images in a file, from 1."""

    def __init__(
        self,
        path: Path,
        product: Product,
        reading: Reading,
        camera_time: datetime | None = None,
        page: int | None = None,
    ) -> None:
        self.name, self._product = path.name, product
        self._lock = threading.Lock()
        self._cache_bytes = MIN_CACHE_BYTES
        # The cache goes back to the host's size between reads, so only what fits in that size stays cached.
        cache_limit = min(MAX_CACHE_BYTES, host_cache_bytes()) // len(product.layers)
        with ExitStack() as stack:
            layers = [(Mosaic(layer.tiles, page, cache_limit, stack), layer) for layer in product.layers]
            main = layers[0][0]
            for other, _ in layers[1:]:
                _check_same_grid(path, main, other)
            self._masked = [mosaic for mosaic, _ in layers if mosaic.has_mask]
            self._describe(layers)
            if product.infrared is not None:
                with suppress(InputError):
                    layer = Layer.of_band(product.infrared, "nir")
                    _check_same_grid(path, main, infrared := Mosaic(layer.tiles, None, cache_limit, stack))
                    layers.append((infrared, layer))
            self._band_sources = [(mosaic, band) for mosaic, _ in layers for band in range(mosaic.first.count)]
            self.height, self.width = main.shape
            with gdal_env(path):
                storage = _storage_of_product(layers, product)
                self.georef, note = locate(main.path, main.first, main, product.grid)
                self._assume(note)
                tags = {**main.first.tags(), **main.first.tags(ns="IMAGERY")}
                self.time, self.time_error_s, note = product.time or imaging_time(main.path, tags, camera_time)
                self._assume(note)
                if page is None and (images := len(main.first.subdatasets)):
                    self._assume(f"the file holds {images} images, and this is the first")
            self._interpret(str(path), storage, reading)
            self._resources = stack.pop_all()

    def read(self, window: Window) -> Pixels:
        with self._lock:
            return super().read(window)

    def cloud(self) -> Cloud:
        if (cloud := self._product.cloud_mask()) is None:
            return Cloud(self._product.cloud_fraction)
        bounds = self._band_sources[0][0].first.bounds  # the image may have been cropped, and its mask not
        fits = np.allclose(cloud.bounds, bounds, rtol=0, atol=abs(bounds.right - bounds.left) / 100)
        return cloud if fits else Cloud(cloud.fraction)

    def own(self, *others: ExitStack) -> None:
        """Release these too when the scene is closed, after its own files."""
        files, self._resources = self._resources, ExitStack()
        for resources in (*reversed(others), files):
            self._resources.enter_context(resources)

    def close(self) -> None:
        with self._lock:  # after Ctrl-C a reader may still be inside GDAL, and closing under it would crash
            self._resources.close()

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        wanted: dict[Mosaic, list[int]] = {}
        for mosaic, band in (self._band_sources[band] for band in bands):
            wanted.setdefault(mosaic, []).append(band)
        needed = sum(mosaic.plan(window) for mosaic in wanted)
        needed += len(self._masked) * window.height * self.width * 5 // 4  # a mask always goes through the cache
        self._cache_bytes = min(max(needed, MIN_CACHE_BYTES), MAX_CACHE_BYTES)
        with block_cache(self._cache_bytes):
            parts = {mosaic: mosaic.read(window, own) for mosaic, own in wanted.items()}
        if len(parts) == 1:
            return parts.popitem()[1]
        sources = (self._band_sources[band] for band in bands)
        return np.stack([parts[mosaic][..., wanted[mosaic].index(band)] for mosaic, band in sources], axis=2)

    def _mask(self, window: Window) -> np.ndarray | None:
        if not self._masked:
            return None
        with block_cache(self._cache_bytes):
            return np.logical_and.reduce([mosaic.mask(window) for mosaic in self._masked])

    def _describe(self, layers: Sequence[tuple[Mosaic, Layer]]) -> None:
        product, tiles = self._product, len(layers[0][1].tiles)
        files = ", ".join(mosaic.path.name for mosaic, _ in layers) + (f" and {tiles - 1} more" if tiles > 1 else "")
        if product.title or len(layers) > 1:
            self._assume(f"read as one {product.title} product: {files}" if product.title else f"its bands are {files}")
        if product.missing:
            self._assume(f"{INCOMPLETE} {', '.join(product.missing[:8])}")


def _check_same_grid(path: Path, main: Mosaic, other: Mosaic) -> None:
    a, b = main.first, other.first
    if (main.shape, a.dtypes[0], a.crs, a.transform) != (other.shape, b.dtypes[0], b.crs, b.transform):
        raise InputError(
            f"{path}: the band files {main.path.name} and {other.path.name} differ in size, type or place; "
            "--bands 1 reads this file alone, as grey"
        )


def locate(
    path: Path, dataset: DatasetReader, mosaic: Mosaic | None = None, grid: Mapping[str, Any] | None = None
) -> tuple[Georef | None, str | None]:
    """A data set's georeferencing, and a note on what it assumes or on why it cannot be used.

    If it is the first tile of a `mosaic`, that is located instead. `grid` is what the product's metadata says.
    """
    (gcps, gcp_crs), gridded = dataset.gcps, not dataset.transform.is_identity
    shape, (rows, cols) = (mosaic.shape, mosaic.first_at) if mosaic else (dataset.shape, (0, 0))
    try:
        crs = (dataset.crs or _projection_file(path)) if gridded or gcps else None
        if gridded and crs:
            grid = {"crs": crs, "transform": dataset.transform}
        elif grid and mosaic:
            rows, cols = (-offset for offset in mosaic.origin)
        elif dataset.rpcs:
            grid = {"rpcs": dataset.rpcs}
        elif len(gcps) >= 3 and (gcp_crs or crs):
            grid = {"crs": gcp_crs or crs, "gcps": gcps}
        elif gridded or gcps:
            few = not gridded and len(gcps) < 3
            raise ValueError("it has under three control points" if few else "it names no CRS; add a .prj file")
        else:
            return None, None
        georef = Georef(*shape, **_shifted(grid, rows, cols))
        if not (math.isfinite(georef.gsd_m) and georef.gsd_m > 0):
            raise ValueError("it does not put the scene's centre on the Earth")
    except (*GDAL_ERRORS, ProjError, KeyError, IndexError) as error:
        return None, f"positions are in pixels, as the georeferencing cannot be used: {error}"
    if "rpcs" in grid:
        return georef, "located by RPCs, at mean sea level"
    return georef, f"located by a fit to {len(gcps)} control points" if "gcps" in grid else None


def _shifted(grid: Mapping[str, Any], rows: int, cols: int) -> Mapping[str, Any]:
    """The georeferencing of a raster in which the grid's first pixel lies at this row and column."""
    if not rows and not cols:
        return grid
    if "rpcs" in grid:
        rpcs = grid["rpcs"]
        return {"rpcs": RPC(**rpcs.to_dict() | {"line_off": rpcs.line_off + rows, "samp_off": rpcs.samp_off + cols})}
    if "gcps" in grid:
        return {**grid, "gcps": [GroundControlPoint(p.row + rows, p.col + cols, p.x, p.y, p.z) for p in grid["gcps"]]}
    a, b, c, d, e, f = grid["transform"][:6]
    return {**grid, "transform": Affine(a, b, c - a * cols - b * rows, d, e, f - d * cols - e * rows)}


def _storage_of_product(layers: Sequence[tuple[Mosaic, Layer]], product: Product) -> Storage:
    """What the files say of their bands, but where the product's metadata says otherwise."""
    roles, names, nodata = list[str](), list[str | None](), list[float | None]()
    stored = [storage_of(mosaic.first) for mosaic, _ in layers]
    for own, (_, layer) in zip(stored, layers, strict=True):
        known = next((names for names in layer.band_names if len(names) == len(own.roles) and any(names)), None)
        roles += ["undefined"] * len(known) if known else own.roles
        names += known or own.names
        nodata += [product.nodata if value is None else value for value in own.nodata]
    first = stored[0]
    if first.dtype == np.uint8 and not product.title:  # in a picture's own bands, 0 is only black
        nodata = [value for own in stored for value in own.nodata]
    calibration = None
    if product.raw_in_8_bits or first.dtype != np.uint8:
        colours = [name for name in names if name in ("red", "green", "blue", "nir")]
        known_to_all = all(product.calibration.get(name, (0, 0))[0] > 0 for name in colours)
        usual = product.calibration[colours[0]] if colours and known_to_all else (1, 0)
        calibration = [product.calibration.get(name or "", usual) if known_to_all else usual for name in names]
    palette = first.palette if len(layers) == 1 else None
    return replace(first, roles=roles, names=names, nodata=nodata, palette=palette, calibration=calibration)


def storage_of(dataset: DatasetReader) -> Storage:
    dtype, roles = np.result_type(*dataset.dtypes), [role.name.lower() for role in dataset.colorinterp]
    bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0)) if dtype.kind == "u" else 0
    palette = None
    if roles[0] == "palette" and dtype in (np.uint8, np.uint16):
        palette = np.array([colour for _, colour in sorted(dataset.colormap(1).items())]).astype(np.uint8)
    elif dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES" and dtype in (np.uint8, np.uint16):
        grey = np.linspace(255, 0, 2 ** (bits or 8 * dtype.itemsize)).round().astype(np.uint8)
        palette = np.column_stack([grey, grey, grey, np.full_like(grey, 255)])
    nodata = dataset.nodatavals
    if len(colour := dataset.tags().get("NODATA_VALUES", "").split()) == dataset.count:
        nodata = tuple(map(float, colour))
    return Storage(dtype, roles, dataset.descriptions, nodata, dataset.driver == "PNG", palette, bits or None)


def _projection_file(path: Path) -> CRS | None:
    """A world file has no room for a CRS, and GDAL does not look for the .prj that GIS programs write beside it."""
    for name in (path.with_suffix(".prj"), path.with_suffix(".PRJ")):
        if os.path.isfile(name) and os.path.getsize(name):
            with opened(name) as file:
                return CRS.from_wkt(file.read(1 << 16).decode("utf-8-sig", errors="replace"))
    return None
