"""A mask on the scene's own grid, as a cloud-optimised GeoTIFF."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from hullwatch.geometry import Window
from hullwatch.outputs.footprints import Footprints
from hullwatch.outputs.text import unicode
from hullwatch.outputs.writer import Writer
from hullwatch.results import Detection
from hullwatch.scenes import Scene

NO_SHIP, SHIP, NODATA = 0, 1, 255
COLOURS = {NO_SHIP: (0, 0, 0), SHIP: (255, 255, 255)}
BLOCK_PX = 512
READ_PX = 4 * BLOCK_PX
SPARSE_ABOVE_PX = 1 << 30  # Pillow and OpenCV cannot read a TIFF that leaves blocks out, nor one this large
CACHE_BYTES = 64 << 20


class MaskWriter(Writer):
    """A block that a TIFF leaves out reads as nodata, or as 0 where no nodata value is set.

    So a scene with data everywhere needs only the blocks that hold a ship drawn, and any other those that hold data.
    """

    one_scene = True
    sidecars = (".aux.xml", ".ovr", ".msk")

    def add(self, detection: Detection) -> None:
        # GDAL can lose the error of a full disk as it closes a file. Compressed, a mask is small enough for memory.
        with ExitStack() as stack:
            stack.enter_context(rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES))
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            scene = None
            if detection.scene.nodata and detection.path is not None:
                scene = stack.enter_context(detection.open_scene())
            elif detection.scene.nodata:
                self.notes.append(f"The mask of {detection.scene.source} shows its nodata as water with no ship.")
            tiled, optimised = stack.enter_context(MemoryFile()), stack.enter_context(MemoryFile())
            _draw(detection, scene, tiled)
            rasterio.shutil.copy(
                tiled.name, optimised.name, driver="COG", compress="deflate", blocksize=BLOCK_PX, resampling="nearest",
                num_threads="all_cpus",
                sparse_ok=detection.scene.height_px * detection.scene.width_px > SPARSE_ABOVE_PX,
            )  # fmt: skip
            with self.path.open("wb") as file:
                shutil.copyfileobj(optimised, file)


def _draw(detection: Detection, scene: Scene | None, file: MemoryFile) -> None:
    with file.open(
        driver="GTiff", width=detection.scene.width_px, height=detection.scene.height_px, count=1, dtype="uint8",
        nodata=None if scene is None else NODATA, tiled=True, blockxsize=BLOCK_PX, blockysize=BLOCK_PX,
        compress="packbits", sparse_ok=True, **(detection.georef.profile() if detection.georef else {}),
    ) as raster:  # fmt: skip
        raster.write_colormap(1, COLOURS)
        raster.update_tags(source=unicode(detection.scene.source))
        for window, values in _parts(detection, scene):
            raster.write(values, 1, window=((window.row, window.bottom), (window.col, window.right)))


def _parts(detection: Detection, scene: Scene | None) -> Iterator[tuple[Window, np.ndarray]]:
    """The parts of the mask that have to be drawn. `scene` tells where there is no data."""
    side = BLOCK_PX if scene is None else READ_PX
    footprints = Footprints(detection, side)
    for row in range(0, footprints.scene.height, side):
        for col in range(0, footprints.scene.width, side):
            window = Window(row, col, side, side).intersection(footprints.scene)
            ships = footprints.near(window)
            valid = None if scene is None else scene.read(window).valid
            if not ships and (scene is None or (valid is not None and not valid.any())):
                continue
            values = np.full((window.height, window.width), NO_SHIP, np.uint8)
            if valid is not None:
                values[valid == 0] = NODATA
            for index in ships:
                footprints.paint(values, window, index, SHIP)
            yield window, values
