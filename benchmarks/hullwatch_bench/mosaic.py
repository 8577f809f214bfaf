"""A large georeferenced scene laid from small images, for timing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import rasterio

from hullwatch.errors import InputError
from hullwatch.files import atomic_path, make_folder
from hullwatch.geometry import Window
from hullwatch.labels import load_dataset
from hullwatch.scenes import find_scenes, image_size, open_scene
from hullwatch.scenes.demo import CRS, ORIGIN_M, draw_harbour

GSD_M = 0.5
BLOCK_PX = 512
DRAWN_HARBOURS = 4
SENTINEL2_GSD_M, SENTINEL2_BANDS = 10, ("B02.tif", "B03.tif", "B04.tif")
SEA_PX, SQUARES_A_SHIP = 384, 50


def cells_from(folder: Path | None) -> Iterator[np.ndarray]:
    """A folder's images in a fixed shuffle, endlessly, cut to the largest square that all hold; or drawn harbours."""
    if folder is None:
        yield from itertools.cycle([draw_harbour(BLOCK_PX, BLOCK_PX, seed).rgb for seed in range(DRAWN_HARBOURS)])
        return
    images = find_scenes([folder])
    side = min(min(image_size(image)) for image in images)
    for index in itertools.cycle(np.random.default_rng(0).permutation(len(images)).tolist()):
        with open_scene(images[index]) as scene:
            yield scene.read(Window(0, 0, side, side)).rgb


def open_sea_from(folders: Sequence[Path]) -> Iterator[np.ndarray]:
    """Squares of labelled images in a fixed shuffle, endlessly. One in fifty holds a whole ship, and the rest none.

    Where a folder has a validation split, only that is used.
    """
    with_ships: list[tuple[Path, Window]] = []
    without: list[tuple[Path, Window]] = []
    for sample in (sample for dataset in map(load_dataset, folders) for sample in dataset.val or dataset.train):
        ships = [Window.around(label.points) for label in sample.labels]
        for row, col in itertools.product(*(range(0, n - SEA_PX + 1, SEA_PX) for n in (sample.height, sample.width))):
            square = Window(row, col, SEA_PX, SEA_PX)
            if not any(ship.overlaps(square) for ship in ships):
                without.append((sample.image, square))
            elif any(ship.intersection(square) == ship for ship in ships):
                with_ships.append((sample.image, square))
    if not (with_ships and without):
        raise InputError(f"--sea needs labelled images with squares of {SEA_PX} px, both with a ship and without")
    rng = np.random.default_rng(0)
    ship_squares, empty_squares = (
        itertools.cycle([squares[n] for n in rng.permutation(len(squares))]) for squares in (with_ships, without)
    )
    for number in itertools.count():
        image, square = next(empty_squares if number % SQUARES_A_SHIP else ship_squares)
        with open_scene(image) as scene:
            yield scene.read(square).rgb


def write_mosaic(path: Path, cells: Iterator[np.ndarray], mpx: float, aspect: float = 1.0) -> None:
    """An uncompressed, tiled GeoTIFF of at least `mpx` megapixels, `aspect` times as wide as it is high."""
    first = next(cells)
    cells, side = itertools.chain([first], cells), len(first)
    rows = max(round(math.sqrt(mpx * 1e6 / aspect) / side), 1)
    cols = math.ceil(mpx * 1e6 / side**2 / rows)
    profile = {
        "height": rows * side,
        "width": cols * side,
        "crs": CRS,
        "transform": rasterio.Affine(GSD_M, 0, ORIGIN_M[0], 0, -GSD_M, ORIGIN_M[1]),
        "blockxsize": BLOCK_PX,
        "blockysize": BLOCK_PX,
    }
    with (
        atomic_path(path) as draft,
        rasterio.open(draft, "w", "GTiff", count=3, dtype="uint8", tiled=True, photometric="RGB", **profile) as raster,
    ):
        for row, col in itertools.product(range(rows), range(cols)):
            raster.write(
                next(cells).transpose(2, 0, 1), window=rasterio.windows.Window(col * side, row * side, side, side)
            )


def write_sentinel2(folder: Path, bands: Path, side_px: int) -> None:
    """A Sentinel-2 scene as cloud archives hold it, laid from the band files of a smaller one by mirroring them."""
    make_folder(folder)
    profile = {
        "crs": CRS,
        "transform": rasterio.Affine(SENTINEL2_GSD_M, 0, ORIGIN_M[0], 0, -SENTINEL2_GSD_M, ORIGIN_M[1]),
        "compress": "deflate",
        "predictor": 2,
        "zlevel": 1,
        "tiled": True,
        "blockxsize": 1024,
        "blockysize": 1024,
    }
    for name in SENTINEL2_BANDS:
        if not (bands / name).is_file():
            raise InputError(f"{bands} has no {name}; a Sentinel-2 scene is laid from {', '.join(SENTINEL2_BANDS)}")
        with rasterio.open(bands / name) as small:
            values = small.read(1)[:side_px, :side_px]
        values = np.pad(values, [(0, side_px - side) for side in values.shape], "symmetric")
        with (
            atomic_path(folder / name) as draft,
            rasterio.open(draft, "w", "GTiff", side_px, side_px, 1, dtype=values.dtype, **profile) as raster,
        ):
            raster.write(values, 1)
