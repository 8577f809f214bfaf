"""The suffixes of images, and the files beside an image that can give it a place, a time or a mask."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".tif", ".tiff", ".gtif", ".gtiff", ".btf", ".cog", ".vrt", ".img", ".bil", ".bip", ".bsq"}
    | {".jp2", ".j2k", ".ntf", ".nitf", ".nsf"}
    | {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".ppm", ".pgm"}
    | {".avif", ".heic", ".heif", ".jxl", ".ecw", ".sid"}  # where GDAL lacks the driver, they fail and are not lost
)
_AFTER_NAME = (".aux.xml", ".msk", ".ovr", ".aux", ".hdr")
_AFTER_STEM = (
    ".wld",
    ".prj",
    ".tab",
    ".rpb",
    ".rpc",
    "_rpc.txt",
    ".imd",
    ".aux",
    ".hdr",
    ".xml",
    "_metadata.txt",
    ".srt",
)


def _world_endings(suffix: str) -> tuple[str, str]:
    return f"{suffix}w", f".{suffix[1:2]}{suffix[-1:]}w"


SIDECAR_ENDINGS = (*_AFTER_NAME, *_AFTER_STEM, *(end for suffix in IMAGE_SUFFIXES for end in _world_endings(suffix)))


def is_sidecar(name: str) -> bool:
    return name.lower().endswith(SIDECAR_ENDINGS)


def sidecars(image: str) -> list[str]:
    """Every name under which a file could add a place, a time or a mask to the image."""
    stem, suffix = posixpath.splitext(image)
    pairs = [(image, end) for end in _AFTER_NAME] + [(stem, end) for end in (*_AFTER_STEM, *_world_endings(suffix))]
    return [start + spell(end) for start, end in pairs for spell in (str.lower, str.upper)]


def subtitles_of(video: Path) -> Path | None:
    return next((path for end in (".srt", ".SRT") if os.path.isfile(path := video.with_suffix(end))), None)


def with_sidecars(images: Iterable[Path]) -> list[Path]:
    """Those of the images, and of their sidecars, that are on disk. In sorted order."""
    files = {Path(name) for image in map(str, images) for name in (image, *sidecars(image))}
    return sorted(filter(os.path.isfile, files))
