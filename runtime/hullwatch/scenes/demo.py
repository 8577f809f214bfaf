"""A drawn harbour with known ships, for the first run and the self-check. It uses no real imagery."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import cv2
import numpy as np

from hullwatch.files import atomic_path

GSD_M = 0.3
CRS = "EPSG:32631"
ORIGIN_M = (500_000, 6_100_000)  # in the North Sea, so that it is nobody's real harbour
TIME = datetime(2024, 6, 1, 10, 30)
FIRST_MMSI = 200_000_000  # no country has the prefix 200
_SHIFT = 4
# Half a hull from stern to bow, as fractions of its length and beam.
_HALF_HULL = np.array([[-0.5, 0.4], [-0.35, 0.48], [0, 0.5], [0.2, 0.44], [0.35, 0.3], [0.45, 0.13], [0.5, 0]])
_HULL = np.concatenate([_HALF_HULL, _HALF_HULL[-2::-1] * (1, -1)])
_PAINTS = ((238, 238, 234), (226, 229, 233), (244, 241, 230), (214, 218, 222))
_CANVASES = ((44, 70, 128), (196, 188, 170), (205, 208, 212), (60, 64, 72), (228, 228, 226))


@dataclass(frozen=True, eq=False)
class Harbour:
    rgb: np.ndarray
    outlines: list[np.ndarray]


def draw_harbour(height: int = 768, width: int = 1024, seed: int = 0) -> Harbour:
    """A quay on the left, pontoons with moored boats off it, and larger vessels at anchor on the right."""
    rng = np.random.default_rng(seed)
    rgb = textured(rng, height, width, (30, 58, 66), 2.5)
    quay, reach = width // 14, int(width * 0.58)
    rgb[:, :quay] = textured(rng, height, quay, (128, 124, 114), 6)
    outlines = []
    centre: tuple[float, float]
    for row in range(70, height - 60, 125):
        _fill(rgb, _box(quay, reach, row - 3, row + 3), (150, 144, 132))
        for side in (-1, 1):
            for col in range(quay + 24, reach - 8, 26):
                _fill(rgb, _box(col - 14, col - 12, row, row + side * 30), (140, 134, 124))
                if rng.random() < 0.8:
                    length = rng.uniform(30, 46)
                    centre = (col, row + side * (7 + length / 2))
                    outlines.append(draw_boat(rgb, rng, centre, length, -side * 90 + rng.uniform(-4, 4)))
    for row in range(80, height - 60, 150):
        for col in range(reach + 70, width - 30, 150):
            centre = (col + rng.uniform(-15, 15), row + rng.uniform(-25, 25))
            outlines.append(draw_boat(rgb, rng, centre, rng.uniform(36, min(100, width / 6)), rng.uniform(0, 360)))
    grain = rng.normal(0, 1.5, (height, width, 1))
    return Harbour((cv2.GaussianBlur(rgb, (0, 0), 0.7) + grain).clip(0, 255).astype(np.uint8), outlines)


def write_harbour(path: Path, harbour: Harbour) -> None:
    """Save it as a GeoTIFF."""
    import rasterio

    height, width = harbour.rgb.shape[:2]
    transform = rasterio.Affine(GSD_M, 0, ORIGIN_M[0], 0, -GSD_M, ORIGIN_M[1])
    profile = {"height": height, "width": width, "count": 3, "dtype": "uint8", "crs": CRS, "transform": transform}
    with rasterio.MemoryFile() as memory, atomic_path(path) as draft:
        with memory.open(driver="GTiff", photometric="RGB", compress="deflate", **profile) as raster:
            raster.write(harbour.rgb.transpose(2, 0, 1))
            raster.update_tags(ACQUISITION_TIME=f"{TIME.isoformat()}Z")
        draft.write_bytes(memory.read())


def write_ais_log(path: Path, harbour: Harbour) -> None:
    """An invented log, in which one boat in eight keeps its transponder off."""
    import pyproj

    to_lonlat = pyproj.Transformer.from_crs(CRS, "EPSG:4326", always_xy=True).transform
    lines = ["MMSI,Time,Latitude,Longitude,VesselName"]
    for number, outline in enumerate(reversed(harbour.outlines)):
        lon, lat = to_lonlat(*(outline.mean(axis=0) * (GSD_M, -GSD_M) + ORIGIN_M))
        if number % 8:
            lines.append(f"{FIRST_MMSI + number},{TIME.isoformat()},{lat:.6f},{lon:.6f},DEMO {number}")
    with atomic_path(path) as draft:
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")


def textured(rng: np.random.Generator, height: int, width: int, colour: tuple[int, ...], depth: float) -> np.ndarray:
    grids = [rng.normal(0, depth, (height // cell + 2, width // cell + 2)) for cell in (3, 120)]
    octaves = [cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC) for grid in grids]
    return (np.sum(octaves, axis=0)[..., None] * 0.7 + colour).clip(0, 255).astype(np.uint8)


def _box(left: float, right: float, top: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def _fill(rgb: np.ndarray, points: np.ndarray, colour: tuple[int, ...]) -> None:
    cv2.fillPoly(rgb, [((points - 0.5) * 2**_SHIFT).round().astype(np.int32)], colour, cv2.LINE_AA, _SHIFT)


def draw_boat(
    rgb: np.ndarray, rng: np.random.Generator, centre: tuple[float, float], length: float, bow_deg: float
) -> np.ndarray:
    cos, sin = math.cos(math.radians(bow_deg)), math.sin(math.radians(bow_deg))
    beam = length * rng.uniform(0.28, 0.34)
    axes = np.array([[cos * length, sin * length], [-sin * beam, cos * beam]])
    paint = _PAINTS[rng.integers(len(_PAINTS))]
    outline = _HULL @ axes + centre
    _fill(rgb, outline + 1.8, (14, 28, 34))
    parts = (
        (_HULL * (0.98, 0.92), paint),
        (_box(-0.44, -0.24, -0.26, 0.26), (156, 134, 106)),  # cockpit
        (_HULL * (0.42, 0.6) + (0.03, 0), (70, 80, 92)),  # windows
        (_HULL * (0.32, 0.5) + (-0.02, 0), paint),  # roof
        (_box(-0.25, -0.08, -0.28, 0.28), _CANVASES[rng.integers(len(_CANVASES))]),
        (_box(0.3, 0.33, -0.04, 0.04), (130, 136, 142)),  # hatch
    )
    for shape, colour in parts:
        _fill(rgb, shape @ axes + centre, colour)
    return outline
