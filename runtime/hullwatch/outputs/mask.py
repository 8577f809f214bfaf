"""The pixels that ships cover, and a mask of them on the scene's own grid as a cloud-optimised GeoTIFF."""

from __future__ import annotations

import os
import shutil
import struct
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import TiffImagePlugin

from hullwatch.geometry import Window, rasterise
from hullwatch.outputs.text import unicode
from hullwatch.outputs.writer import Writer
from hullwatch.results import Detection
from hullwatch.scenes.exif import GDAL_METADATA_TAG
from hullwatch.scenes.inputs import reopen
from hullwatch.scenes.scene import Scene, split

NO_SHIP, SHIP, NODATA = 0, 1, 255
COLOURS = {NO_SHIP: (0, 0, 0), SHIP: (255, 255, 255)}
BLOCK_PX = 512
READ_PX = 4 * BLOCK_PX
SPARSE_ABOVE_PX = 1 << 30  # Pillow and OpenCV cannot read a sparse TIFF, but they cannot read one this large either
CACHE_BYTES = 64 << 20


class MaskWriter(Writer):
    one_scene = True
    sidecars = (".aux.xml", ".ovr", ".msk")

    def add(self, detection: Detection) -> None:
        import rasterio.shutil  # the Airbus writer imports this module, and needs no GDAL

        from hullwatch.scenes.gdal import block_cache

        record = detection.scene
        with block_cache(CACHE_BYTES), warnings.catch_warnings(), ExitStack() as stack:
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            scene = None
            if record.nodata and detection.can_reopen:
                scene = stack.enter_context(reopen(detection))
            elif record.nodata:
                self.notes.append(f"The mask of {record.source} shows its nodata as water with no ship.")
            # GDAL can lose the error of a full disk as it closes a file, so the compressed mask is made in memory.
            tiled, optimised = stack.enter_context(rasterio.MemoryFile()), stack.enter_context(rasterio.MemoryFile())
            with tiled.open(
                driver="GTiff", width=record.width_px, height=record.height_px, count=1, dtype="uint8",
                nodata=None if scene is None else NODATA, tiled=True, blockxsize=BLOCK_PX, blockysize=BLOCK_PX,
                compress="packbits", sparse_ok=True, **(detection.georef.profile() if detection.georef else {}),
            ) as raster:  # fmt: skip
                raster.write_colormap(1, COLOURS)
                raster.update_tags(source=unicode(record.source))
                for window, values in _blocks_to_write(detection, scene):
                    raster.write(values, 1, window=((window.row, window.bottom), (window.col, window.right)))
            rasterio.shutil.copy(
                tiled.name, optimised.name, driver="COG", compress="deflate", blocksize=BLOCK_PX, resampling="nearest",
                num_threads="all_cpus", sparse_ok=record.height_px * record.width_px > SPARSE_ABOVE_PX,
            )  # fmt: skip
            with self.path.open("wb") as file:
                shutil.copyfileobj(optimised, file)


def is_mask(path: Path) -> bool:
    """Whether `MaskWriter` wrote a file, whatever it is called now: it has that palette, and names its source."""
    if not os.path.isfile(path):  # opening a pipe would block
        return False
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tags = TiffImagePlugin.TiffImageFile(file).tag_v2
            palette, metadata = tags.get(TiffImagePlugin.COLORMAP, ()), tags.get(GDAL_METADATA_TAG, "")
    except (OSError, SyntaxError, ValueError, TypeError, ArithmeticError, struct.error):
        return False
    lit = [index for index, level in enumerate(palette) if level]  # all reds come first, then greens, then blues
    return lit == [SHIP, 256 + SHIP, 512 + SHIP] and '<Item name="source">' in metadata


def _blocks_to_write(detection: Detection, scene: Scene | None) -> Iterator[tuple[Window, np.ndarray]]:
    """The blocks that hold a ship. If `scene` is given, to show where there is no data, also those that hold data.

    The rest can be left out: a missing block reads as the file's nodata value, or as 0 if it has none.
    """
    side = BLOCK_PX if scene is None else READ_PX
    footprints = Footprints(detection, side)
    for window in split(footprints.scene, side):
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


class Footprints:
    """Rasterises a scene's ships, and finds those in a window through a grid index of `block_px` squares."""

    def __init__(self, detection: Detection, block_px: int) -> None:
        self._ships, self._block_px = detection.ships, block_px
        self.scene = Window(0, 0, detection.scene.height_px, detection.scene.width_px)
        self.windows = [Window.around(ship.outline_px).intersection(self.scene) for ship in detection]
        self._in_block = defaultdict(list)
        for index, window in enumerate(self.windows):
            for block in self._blocks(window):
                self._in_block[block].append(index)

    def near(self, window: Window) -> set[int]:
        """The ships whose windows overlap this one."""
        nearby = {index for block in self._blocks(window) for index in self._in_block.get(block, ())}
        return {index for index in nearby if self.windows[index].overlaps(window)}

    def mask(self, index: int) -> np.ndarray:
        """A ship's pixels in its own window."""
        mask = rasterise(self._ships[index].outline_px, self.windows[index])
        if mask.size and not mask.any():  # a boat in a coarse scene can lie between the centres of pixels
            mask[mask.shape[0] // 2, mask.shape[1] // 2] = 1
        return mask

    def paint(self, canvas: np.ndarray, window: Window, index: int, value: int) -> None:
        """Set a ship's pixels in a canvas that covers `window`."""
        shared = self.windows[index].intersection(window)
        canvas[shared.within(window)][self.mask(index)[shared.within(self.windows[index])] > 0] = value

    def _blocks(self, window: Window) -> Iterator[tuple[int, int]]:
        for row in range(window.row // self._block_px, (window.bottom - 1) // self._block_px + 1):
            for col in range(window.col // self._block_px, (window.right - 1) // self._block_px + 1):
                yield row, col
