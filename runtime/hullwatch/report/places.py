"""A scene's georeferencing as a lattice, from which the page can place any pixel with no projection library."""

from __future__ import annotations

import numpy as np

from hullwatch.geometry import Georeference, near_lon

TOLERANCE_PX = 0.1
MOST_CELLS = 64  # along each side


def lattice(georef: Georeference, height: int, width: int) -> np.ndarray:
    """(n, n, 2) longitudes and latitudes, evenly spaced from corner to corner, to be interpolated bilinearly.

    The cells are halved until that is true at their middles. Longitudes run on across the antimeridian.
    """
    centre_lon, cells = georef.lonlat(georef.middle)[0, 0], 1
    while True:
        xy = np.stack(np.meshgrid(np.linspace(0, width, 2 * cells + 1), np.linspace(0, height, 2 * cells + 1)), axis=-1)
        lonlat = georef.lonlat(xy).reshape(xy.shape)
        lonlat[..., 0] = near_lon(lonlat[..., 0], centre_lon)
        nodes = rows = lonlat[::2, ::2]
        for axis in (0, 1):
            middles = (np.delete(rows, 0, axis) + np.delete(rows, -1, axis)) / 2
            rows = np.insert(rows, range(1, cells + 1), middles, axis)
        errors_px = np.abs(georef.pixels(rows) - georef.pixels(lonlat))
        if cells >= MOST_CELLS or not (errors_px > TOLERANCE_PX).any():
            return np.ascontiguousarray(nodes.round(8))
        cells *= 2
