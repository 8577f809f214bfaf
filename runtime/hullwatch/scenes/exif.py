"""EXIF and XMP: what a camera noted of a picture, and turning the picture the way that a viewer shows it."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile

from hullwatch.geometry import Window
from hullwatch.scenes.scene import Pixels, Scene
from hullwatch.scenes.times import parse_time

GDAL_METADATA_TAG = 42112
MAX_XML = 1 << 20
_XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/"
_XML_VALUE = re.compile(r"""(?::|"EXIF_)(\w{1,40})(?:=["']|"?>)([^<"']{1,400})""")
_PHOTO_TAGS = {
    "datetimeoriginal": ExifTags.Base.DateTimeOriginal,
    "subsectimeoriginal": ExifTags.Base.SubsecTimeOriginal,
    "digitalzoomratio": ExifTags.Base.DigitalZoomRatio,
    "focallengthin35mmfilm": ExifTags.Base.FocalLengthIn35mmFilm,
    "pixelxdimension": ExifTags.Base.ExifImageWidth,
    "pixelydimension": ExifTags.Base.ExifImageHeight,
}
# Whether each EXIF orientation swaps the axes, then flips the rows, then flips the columns.
_STEPS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


@dataclass(frozen=True)
class Exif:
    orientation: int = 1
    time: datetime | None = None
    tags: Mapping[str, str] = field(default_factory=dict)  # of EXIF and XMP, by their bare names in lower case


def exif_of(image: Image.Image) -> Exif:
    """That of an opened JPEG or PNG. Older versions of Pillow leave a JPEG's XMP among its raw segments."""
    packets = [data for _, data in getattr(image, "applist", ()) if data.startswith(_XMP_SEGMENT)]
    return read_exif(image.info.get("exif"), b"".join(packets) or image.info.get("XML:com.adobe.xmp", ""))


def read_exif(source: bytes | BinaryIO | None, xmp: bytes | str = "") -> Exif:
    """Read an EXIF block or an open TIFF, and an XMP packet. Damaged EXIF is ignored, as a viewer ignores it."""
    named = _named_in(xmp)
    if not source:
        return Exif(tags=named)
    tags, orientation = Image.Exif(), 1
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if isinstance(source, bytes):
                tags.load(source)
            else:
                tags.load_from_fp(source)
            orientation = int(tags.get(ExifTags.Base.Orientation, 1))
            named |= _named_in(tags.get(ExifTags.Base.XMLPacket, "")) | _named_in(tags.get(GDAL_METADATA_TAG, ""))
            named |= _named(tags)
            return Exif(orientation, _time(tags), named)
    except (OSError, SyntaxError, ValueError, TypeError, ArithmeticError, struct.error):
        return Exif(orientation, tags=named)


def _named(tags: Image.Exif) -> dict[str, str]:
    photo, gps = tags.get_ifd(ExifTags.IFD.Exif), tags.get_ifd(ExifTags.IFD.GPSInfo)
    values = {name: photo[number] for name, number in _PHOTO_TAGS.items() if number in photo}
    values |= {ExifTags.GPSTAGS.get(number, "").lower(): value for number, value in gps.items()}
    return {
        name: " ".join(map(str, value if isinstance(value, tuple) else [value])).strip("\0 ")
        for name, value in values.items()
    }


def _named_in(xml: object) -> dict[str, str]:
    """The simple values of an XMP packet, or the EXIF that GDAL has copied to a TIFF's metadata.

    Makers differ in their namespaces, and in whether a value is an attribute or an element, so neither counts.
    """
    text = xml.decode(errors="replace") if isinstance(xml, bytes) else str(xml)
    return {name.lower(): value for name, value in _XML_VALUE.findall(text[:MAX_XML]) if value.strip()}


def _time(tags: Image.Exif) -> datetime | None:
    """A camera's clock is in an unknown zone, so it is used only with its offset. GPS time is the fallback."""
    photo, gps = tags.get_ifd(ExifTags.IFD.Exif), tags.get_ifd(ExifTags.IFD.GPSInfo)
    offset = str(photo.get(ExifTags.Base.OffsetTimeOriginal, "")).strip("\0 :")
    if offset and (time := parse_time(f"{photo.get(ExifTags.Base.DateTimeOriginal)}{offset}")):
        return time
    if ExifTags.GPS.GPSDateStamp not in gps or ExifTags.GPS.GPSTimeStamp not in gps:
        return None
    day = datetime.strptime(gps[ExifTags.GPS.GPSDateStamp].strip("\0 "), "%Y:%m:%d").replace(tzinfo=timezone.utc)
    hours, minutes, seconds = map(float, gps[ExifTags.GPS.GPSTimeStamp])
    return day + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def camera_clock(path: Path) -> float | None:
    """When a JPEG or TIFF photograph was taken, in seconds on its camera's own clock, whose zone is unknown."""
    try:
        with path.open("rb") as file:
            is_tiff = file.peek(2)[:2] in (b"II", b"MM")
            tags = (read_exif(file) if is_tiff else exif_of(JpegImageFile(file))).tags
        taken = datetime.strptime(tags["datetimeoriginal"], "%Y:%m:%d %H:%M:%S").replace(tzinfo=timezone.utc)
    except (OSError, SyntaxError, ValueError, KeyError):
        return None
    fraction = tags.get("subsectimeoriginal", "")
    return taken.timestamp() + (float(f"0.{fraction}") if fraction.isdecimal() else 0)


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation in _STEPS and _STEPS[orientation][0] else (height, width)


def upright(scene: Scene, orientation: int) -> Scene:
    """Apply an EXIF orientation, unless the scene is georeferenced: its georeferencing describes the stored grid."""
    if orientation not in _STEPS:
        return scene
    if scene.georef is None:
        return _Turned(scene, orientation)
    scene.assumed = (*scene.assumed, f"EXIF orientation {orientation} is not applied to a georeferenced grid")
    return scene


class _Turned(Scene):
    def __init__(self, stored: Scene, orientation: int) -> None:
        self._stored = stored
        self._swap, self._flip_rows, self._flip_cols = _STEPS[orientation]
        self.name, self.time, self.time_error_s = stored.name, stored.time, stored.time_error_s
        self.height, self.width = upright_size(stored.height, stored.width, orientation)
        self.assumed = (*stored.assumed, f"turned upright by its EXIF orientation, {orientation}")

    def read(self, window: Window) -> Pixels:
        row = self.height - window.bottom if self._flip_rows else window.row
        col = self.width - window.right if self._flip_cols else window.col
        height, width = window.height, window.width
        pixels = self._stored.read(Window(col, row, width, height) if self._swap else Window(row, col, height, width))
        return pixels.changed(self._turn(pixels.rgb), self._turn)

    def close(self) -> None:
        self._stored.close()

    def _turn(self, array: np.ndarray) -> np.ndarray:
        array = array.swapaxes(0, 1) if self._swap else array
        return np.ascontiguousarray(array[:: -1 if self._flip_rows else 1, :: -1 if self._flip_cols else 1])
