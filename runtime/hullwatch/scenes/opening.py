"""Opening a scene. A plain JPEG or PNG is decoded whole without GDAL, and any other file goes to `RasterScene`."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin

from hullwatch.errors import InputError
from hullwatch.options import AS_STORED, Reading
from hullwatch.scenes.archives import MAX_SCENES, is_archive, scenes_in, unpacked
from hullwatch.scenes.exif import Exif, exif_of, read_exif, upright, upright_size
from hullwatch.scenes.file_checks import check_end_marker, opened, sniff, to_cog
from hullwatch.scenes.find import VOLUME_NAME, find_scenes
from hullwatch.scenes.products import Deliveries, Product, read_product
from hullwatch.scenes.scene import Scene
from hullwatch.scenes.telemetry.photo import place_photo
from hullwatch.scenes.to_rgb import ArrayScene

MAX_WHOLE_BYTES = 96 << 20
MAX_WHOLE_BYTES_WITHOUT_GDAL = 1 << 30
MAX_PROGRESSIVE_PX = 64_000_000


def open_scene(source: Path | np.ndarray, reading: Reading = AS_STORED, part: str | None = None) -> Scene:
    """Open a file, any file of a product, a folder that holds one scene, or an array. `part` is one of `parts_of`."""
    if isinstance(source, np.ndarray):
        return ArrayScene(source, reading=reading)
    path = _single_scene_in(Path(source))
    if not _is_archive(path):
        return _open_file(path, reading, None if part is None else int(part))
    with ExitStack() as stack:
        lead = stack.enter_context(unpacked(path, part))
        scene = _open_file(lead, reading, None, stack)
        scene.name = path.name
        return scene


def parts_of(path: Path) -> Sequence[str | None]:
    """What to give `open_scene` for each scene in a file: an archive's scenes, or a TIFF's or NITF's pages."""
    if os.path.isdir(path):
        return [None]
    with opened(path) as file:
        packed, driver = is_archive(file), sniff(file)
    if packed:
        leads = list(scenes_in(path))
        if len(leads) > MAX_SCENES:
            raise InputError(f"{path}: it holds {len(leads):,} scenes, and the limit is {MAX_SCENES}; unpack it first")
        return leads if len(leads) > 1 else [None]
    if driver not in ("GTiff", "NITF") or not _has_gdal():
        return [None]
    from hullwatch.scenes.pages import scene_pages

    return [None if page == 1 else str(page) for page in scene_pages(path)]


def _open_file(path: Path, reading: Reading, page: int | None, unpacking: ExitStack | None = None) -> Scene:
    """What `unpacking` holds is handed to a scene that goes on reading its files, to be released with it."""
    one_band = reading.bands is not None and len(reading.bands) == 1
    if page is None and _has_gdal() and (product := read_product(path, one_band)):
        return _open_product(path, product, reading, unpacking)
    picture, exif = _header(path)
    if picture:
        picture.check()
        fits = picture.decoded_bytes <= MAX_WHOLE_BYTES or (
            picture.decoded_bytes <= MAX_WHOLE_BYTES_WITHOUT_GDAL and not _has_gdal()
        )
        if fits and not picture.has_sidecar():
            array = picture.decode()
            # Only GDAL passes on libjpeg's warnings, which distinguish missing data from a real grey border.
            if not (picture.may_be_truncated(array) and _has_gdal()):
                scene = ArrayScene(array, str(path), reading, picture=True)
                scene.name, scene.time = path.name, exif.time
                return place_photo(upright(scene, exif.orientation), exif, reading.camera)
    _need_gdal(path)
    from hullwatch.scenes.rasters import RasterScene

    raster = RasterScene(path, Product.of_file(path), reading, exif.time, page)
    if unpacking:
        raster.own(unpacking.pop_all())
    return place_photo(upright(raster, exif.orientation), exif, reading.camera)


def _open_product(path: Path, product: Product, reading: Reading, unpacking: ExitStack | None) -> Scene:
    _need_gdal(path)
    from hullwatch.scenes.rasters import RasterScene
    from hullwatch.scenes.sharpening import SharpenedScene

    with ExitStack() as stack:
        colour = product.colour and stack.enter_context(RasterScene(path, product.colour, reading))
        main = RasterScene(path, product, reading._replace(bands=None) if colour else reading)
        main.own(stack.pop_all(), unpacking.pop_all() if unpacking else ExitStack())
    return SharpenedScene(main, colour) if colour else main


def image_size(path: Path) -> tuple[int, int]:
    """The height and width that `open_scene` would give, from the header alone unless the file is a product's."""
    path = Path(path)
    if _is_archive(path) or Deliveries().of(path):
        with open_scene(path) as scene:
            return scene.height, scene.width
    picture, exif = _header(path)
    if picture and (exif.orientation == 1 or not picture.has_sidecar()):
        return upright_size(picture.height, picture.width, exif.orientation)
    _need_gdal(path)
    from hullwatch.scenes.gdal import gdal_env, open_local
    from hullwatch.scenes.rasters import locate

    with open_local(path) as dataset, gdal_env(path):
        turned = exif.orientation != 1 and locate(path, dataset)[0] is None
        return upright_size(dataset.height, dataset.width, exif.orientation if turned else 1)


def _header(path: Path) -> tuple[PictureHeader | None, Exif]:
    with opened(path) as file:
        driver = sniff(file)
        if driver in ("JPEG", "PNG"):
            picture = PictureHeader.from_header(path, file, driver)
            return picture, picture.exif
        return None, read_exif(file if driver == "GTiff" else None)


def _is_archive(path: Path) -> bool:
    with opened(path) as file:
        return is_archive(file)


def _single_scene_in(path: Path) -> Path:
    if not os.path.isdir(path) and not VOLUME_NAME.fullmatch(path.name):
        return path
    scenes = find_scenes([path])
    if len(scenes) > 1:
        raise InputError(f"{path}: the folder holds {len(scenes)} scenes; name one, such as {scenes[0]}")
    return scenes[0]


def _has_gdal() -> bool:
    try:
        return find_spec("rasterio") is not None
    except ImportError:
        return False


def _need_gdal(path: Path) -> None:
    if not _has_gdal():
        raise InputError(f"{path}: only a plain JPEG or PNG of usual size can be read without rasterio; install it")


@dataclass(frozen=True)
class PictureHeader:
    """The header of a JPEG or a PNG. The size is as stored, before EXIF orientation is applied."""

    path: Path
    driver: str
    height: int
    width: int
    decoded_bytes: int
    progressive: bool
    data_start: int
    exif: Exif

    @classmethod
    def from_header(cls, path: Path, file: BinaryIO, driver: str) -> PictureHeader:
        sixteen_bit = driver == "PNG" and file.read(25)[24:] == b"\x10"
        file.seek(0)
        try:
            # Image.open would load every plugin, and refuse large pictures that can be streamed.
            image = (JpegImagePlugin.JpegImageFile if driver == "JPEG" else PngImagePlugin.PngImageFile)(file)
        except (OSError, SyntaxError, ValueError, struct.error) as error:
            raise InputError(f"{path}: the {driver} header is cut off or damaged: {error}") from error
        channels = 4 if image.has_transparency_data else 1 if driver == "PNG" and image.mode in ("L", "I;16") else 3
        decoded_bytes = image.height * image.width * channels * (2 if sixteen_bit else 1)
        progressive = bool(image.info.get("progressive") or image.info.get("interlace"))
        exif = exif_of(image)
        return cls(path, driver, image.height, image.width, decoded_bytes, progressive, file.tell(), exif)

    def check(self) -> None:
        """Refuse a file that is truncated, or that is too large to decode whole and cannot be streamed."""
        marker = b"\xff\xd9" if self.driver == "JPEG" else b"IEND\xaeB`\x82"
        with opened(self.path) as file:
            check_end_marker(self.path, file, marker, self.data_start)
        if self.progressive and self.height * self.width > MAX_PROGRESSIVE_PX:
            raise InputError(
                f"{self.path}: a progressive or interlaced {self.driver} of {self.width} x {self.height} px must be "
                f"decoded at once, and the limit is {MAX_PROGRESSIVE_PX // 10**6} Mpx; {to_cog(self.path)}"
            )

    def has_sidecar(self) -> bool:
        """Whether a world file or other georeferencing, or a mask, lies beside it."""
        name = str(self.path)
        stem, suffix = os.path.splitext(name)
        own = [f"{suffix}w", f".{suffix[1:2]}{suffix[-1:]}w"]
        beside = {*own, ".jgw" if self.driver == "JPEG" else ".pgw", ".wld", ".tab", ".rpb", "_rpc.txt", ".aux"}
        names = [stem + spell(ending) for ending in beside for spell in (str.lower, str.upper)]
        return any(os.access(other, os.F_OK) for other in (*names, f"{name}.aux.xml", f"{name}.msk"))

    def decode(self) -> np.ndarray:
        """The pixels as grey, RGB or RGBA, in 8 or 16 bits."""
        with opened(self.path) as file:
            # No encoding is this much larger than its pixels, so the rest is a trailer that need not be in memory.
            size = min(os.fstat(file.fileno()).st_size, self.data_start + 4 * self.decoded_bytes + (1 << 20))
            data = np.frombuffer(file.read(size), np.uint8)
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION if self.driver == "JPEG" else cv2.IMREAD_UNCHANGED
        try:
            array = cv2.imdecode(data, flags)
        except cv2.error as error:
            raise InputError(f"{self.path}: cannot be decoded ({error.err}); {to_cog(self.path)}") from error
        if array is None:
            raise InputError(f"{self.path}: the {self.driver} data is damaged")
        if self.driver == "PNG" and array.ndim == 3:
            cv2.cvtColor(array, cv2.COLOR_BGR2RGB if array.shape[2] == 3 else cv2.COLOR_BGRA2RGBA, dst=array)
        return array

    def may_be_truncated(self, array: np.ndarray) -> bool:
        """libjpeg paints the rest of a picture this grey when its data runs out before the end marker."""
        return self.driver == "JPEG" and bool((array[-1, -8:] == 128).all())
