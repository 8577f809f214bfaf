"""Where a scene's pixels lie on the Earth."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyproj
import rasterio
from numpy.typing import ArrayLike
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import Affine, RPCTransformer

from hullwatch.geometry import near_lon
from hullwatch.scenes.control_points import ControlFit
from hullwatch.scenes.geoid import sea_level_m

_ELLIPSOID = pyproj.Geod(ellps="WGS84")
_HALF_STEPS = np.array([[0.5, 0.0], [0.0, 0.5]])


class Georef:
    """Maps pixels to WGS 84 and back, by one of `crs` with `transform`, `crs` with `gcps`, or `rpcs`.

    Pixel coordinates are (x, y) from the top-left corner of the top-left pixel. A point with no counterpart, such as
    one in the sky beside the Earth's disc, comes out as NaN. It holds no file, pickles, and works from any thread.
    """

    def __init__(
        self,
        height: int,
        width: int,
        *,
        crs: CRS | str | None = None,
        transform: Affine | None = None,
        gcps: Sequence[GroundControlPoint] = (),
        rpcs: RPC | None = None,
    ) -> None:
        self._centre = np.array([[width / 2, height / 2]])
        self._transform, self._gcps, self._rpcs = transform, list(gcps), rpcs
        with rasterio.Env():
            self._wkt = CRS.from_user_input(crs or "EPSG:4326").to_wkt(version="WKT2_2019")
        pyproj.network.set_network_enabled(False)
        source = pyproj.CRS(self._wkt)
        if self._gcps and source.is_geographic:
            # No polynomial fits longitudes that jump from 180 to -180.
            self._gcps = [GroundControlPoint(p.row, p.col, near_lon(p.x, gcps[0].x), p.y, p.z) for p in gcps]
        if self._gcps:
            points = np.array([(p.col, p.row, p.x, p.y) for p in self._gcps], np.float64)
            self._fit = ControlFit(points[:, :2], points[:, 2:], np.array([width, height]))
        # force_over lets a grid run on past 180 degrees, as one that crosses the antimeridian does.
        self._to_wgs84 = pyproj.Transformer.from_crs(source, "EPSG:4326", always_xy=True, force_over=True)

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling calls the constructor again, because a pickled Transformer loses force_over.
        width, height = self._centre[0] * 2
        return partial(Georef, **self.profile()), (height, width)

    def lonlat(self, xy: ArrayLike) -> np.ndarray:
        """(n, 2) longitudes, -180 to 180, and latitudes of (n, 2) pixel coordinates."""
        lonlat = self._unwrapped(_points(xy))
        lonlat[:, 0] = near_lon(lonlat[:, 0], 0.0)
        return lonlat

    def pixels(self, lonlat: ArrayLike) -> np.ndarray:
        """(n, 2) pixel coordinates of (n, 2) longitudes and latitudes."""
        lon, lat = _points(lonlat).T
        on_map = _finite(self._to_wgs84.transform(near_lon(lon, self._centre_lon), lat, direction="INVERSE"))
        return self._from_map(on_map)

    def ground_steps(self, xy: ArrayLike) -> np.ndarray:
        """(n, 2, 2) metres east (row 0) and north (row 1) for one pixel's step in x (column 0) and y (column 1)."""
        centres = _points(xy)
        ends = centres[:, None, None] + np.stack([_HALF_STEPS, -_HALF_STEPS])  # point, sign, axis, xy
        starts = np.repeat(self.lonlat(centres), 4, axis=0)
        azimuth, _, metres = _ELLIPSOID.inv(*starts.T, *self.lonlat(ends).T)
        azimuth = np.radians(azimuth)
        offsets = np.stack([metres * np.sin(azimuth), metres * np.cos(azimuth)], axis=-1).reshape(-1, 2, 2, 2)
        return (offsets[:, 0] - offsets[:, 1]).transpose(0, 2, 1)

    @cached_property
    def gsd_m(self) -> float:
        """The side of a square with the ground area of the pixel at the scene's centre."""
        (a, b), (c, d) = self.ground_steps(self._centre)[0]
        return float(np.sqrt(abs(a * d - b * c)))

    @property
    def middle(self) -> np.ndarray:
        return self._centre[0]

    def profile(self) -> dict[str, Any]:
        """The keywords of `rasterio.open` that put another raster of this size on the same grid."""
        if self._rpcs is not None:
            return {"rpcs": self._rpcs}
        grid = {"gcps": list(self._gcps)} if self._gcps else {"transform": self._transform}
        return {"crs": CRS.from_wkt(self._wkt), **grid}

    @cached_property
    def _centre_lon(self) -> float:
        return float(self._unwrapped(self._centre)[0, 0])

    def _unwrapped(self, xy: np.ndarray) -> np.ndarray:
        lonlat = _finite(self._to_wgs84.transform(*self._to_map(xy).T))
        lonlat[np.abs(lonlat[:, 1]) > 90] = np.nan
        return lonlat

    def _to_map(self, xy: np.ndarray) -> np.ndarray:
        if self._transform is not None:
            return _apply(self._transform, xy)
        if self._gcps:
            return self._fit.to_map(xy)
        if not len(xy):
            return xy.copy()
        with rasterio.Env(), self._rpc_model() as model:
            return _finite(model.xy(xy[:, 1], xy[:, 0], zs=np.full(len(xy), self._height_m), offset="ul"))

    def _from_map(self, on_map: np.ndarray) -> np.ndarray:
        if self._transform is not None:
            return _apply(~self._transform, on_map)
        if self._gcps:
            return self._fit.from_map(on_map)
        if not len(on_map):
            return on_map.copy()
        with rasterio.Env(), self._rpc_model() as model:
            return _finite(model.rowcol(*on_map.T, zs=np.full(len(on_map), self._height_m), op=np.positive)[::-1])

    def _rpc_model(self) -> RPCTransformer:
        # By default GDAL stops iterating within 0.1 px, which is a tenth of the step that ground_steps measures.
        return RPCTransformer(self._rpcs, RPC_PIXEL_ERROR_THRESHOLD="0.00001", RPC_MAX_ITERATIONS="50")

    @cached_property
    def _height_m(self) -> float:
        """Ships are at sea level, or on a lake at the nearest height that the RPCs cover."""
        assert self._rpcs is not None
        middle, reach = self._rpcs.height_off, abs(self._rpcs.height_scale)
        return float(np.clip(sea_level_m(self._rpcs.long_off, self._rpcs.lat_off), middle - reach, middle + reach))


def _points(points: ArrayLike) -> np.ndarray:
    return np.asarray(points, dtype=np.float64).reshape(-1, 2)


def _apply(transform: Affine, points: np.ndarray) -> np.ndarray:
    x, y = points.T
    t = transform
    return np.column_stack([t.a * x + t.b * y + t.c, t.d * x + t.e * y + t.f])


def _finite(columns: Sequence[ArrayLike]) -> np.ndarray:
    points = np.column_stack(columns).astype(np.float64)
    points[~np.isfinite(points).all(axis=1)] = np.nan
    return points
