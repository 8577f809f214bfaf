"""The review that the report saves. It tells only of what the officer marked, unless a scene was searched whole."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import Window, rectangle
from hullwatch.labels.classes import SHIPS_ONLY
from hullwatch.labels.collector import NOT_THERE, Annotation, Collector
from hullwatch.labels.dataset import Review, Shape
from hullwatch.labels.files import head, reading
from hullwatch.labels.folder import Folder
from hullwatch.scenes import open_scene
from hullwatch.scenes.placing import place_as_recorded
from hullwatch.scenes.unexamined import MASKED, OVERSIZE, decode
from hullwatch.ships.marks import SIGNATURE, Mark, read_review

MARGIN_PX = 2  # around a detection that was not reviewed, whose outline may fall short of its vessel


def find(folder: Folder) -> list[Path]:
    return [path for path in folder.ending(".geojson", ".json") if SIGNATURE.search(head(path))]


def read(files: list[Path], collector: Collector) -> None:
    owners: dict[Path, Path] = {}
    for file in files:
        marks, scenes = read_review(file)
        records = {(scene["source"], scene.get("video_frame")): scene for scene in scenes}
        by_scene: dict[tuple[str, Any], list[Mark]] = defaultdict(list, {key: [] for key in records})
        for mark in marks:
            by_scene[mark.source, mark.video_frame].append(mark)
        for (source, video_frame), own in by_scene.items():
            record = records.get((source, video_frame), {})
            if record.get("searched") is not True and not any(mark.verdict for mark in own):
                continue
            if video_frame is not None:
                collector.skipped.count("reviewed frames of a video", source)
            elif (image := collector.folder.image(file, source)) is None:
                collector.skipped.count(NOT_THERE, f"{source} in {file}")
            elif owners.setdefault(image, file) != file:
                raise InputError(
                    f"{owners[image]} and {file} both review {image}; keep the later one, or give it alone"
                )
            else:
                with reading(file, source):
                    _add(image, own, record, file, collector)
    if not owners:  # no other reader may go on to take its rejections for ships
        skipped = "".join(f"; skipped {line}" for line in collector.skipped.lines())
        raise InputError(f"{files[0]}: it marks no image here; put it in the folder of the reviewed scenes{skipped}")


def _add(image: Path, marks: list[Mark], record: dict[str, Any], file: Path, collector: Collector) -> None:
    ships, rejected, ignored = [], [], []
    for mark, points in zip(marks, _in_pixels(marks, image, record, file), strict=True):
        if mark.verdict == "rejected":
            rejected.append(points)
        elif mark.verdict is None:
            ignored.append(_with_margin(points))
            collector.notes.count("detections that were not reviewed, so are neither taught nor scored", image.name)
        else:
            ships.append(Annotation(SHIPS_ONLY, points, Shape(mark.shape), file, f"feature {mark.number}"))
    collector.add(image, ships, (int(record.get("height_px", 0)), int(record.get("width_px", 0))))
    labelled, searched = collector.images[image], record.get("searched") is True
    if not searched:
        collector.notes.count("images that were not searched whole, so count only at their marks", image.name)
    elif record.get("unexamined"):
        ignored += _left_out(decode(record["unexamined"]), labelled.height, labelled.width)
    if rejected:
        collector.notes.count("rejected detections", times=len(rejected))
    labelled.review = Review(searched, tuple(rejected), tuple(ignored))


def _in_pixels(marks: list[Mark], image: Path, record: dict[str, Any], file: Path) -> list[np.ndarray]:
    if all(mark.frame != "wgs84" for mark in marks):
        return [mark.ring for mark in marks]
    with open_scene(image) as scene:
        place_as_recorded(scene, record.get("camera"))
        if scene.georef is None:
            raise InputError(f"{file}: its coordinates are on a map, but {image} is not georeferenced")
        rings = [mark.pixels(scene.georef) for mark in marks]
        if not all(np.isfinite(ring).all() and Window.around(ring).overlaps(scene.window) for ring in rings):
            raise InputError(f"{file}: its marks lie outside {image}, so it reviews another image of that name")
    return rings


def _with_margin(outline: np.ndarray) -> np.ndarray:
    corners = rectangle(outline)
    return rectangle(np.concatenate([corners + MARGIN_PX * step for step in Window(-1, -1, 2, 2).corners]))


def _left_out(cells: np.ndarray, height: int, width: int) -> list[np.ndarray]:
    """Rectangles over where the detector reported nothing whatever lay there. An officer does not search those."""
    left_out = cv2.dilate(np.isin(cells, (MASKED, OVERSIZE)).astype(np.uint8), np.ones((3, 3), np.uint8))
    tops = np.flatnonzero(np.diff(left_out, axis=0, prepend=2).any(axis=1)).tolist()  # of bands of equal rows
    rectangles = []
    for top, bottom in zip(tops, [*tops[1:], len(cells)], strict=True):
        for left, right in np.flatnonzero(np.diff(left_out[top], prepend=0, append=0)).reshape(-1, 2).tolist():
            corners = Window(top, left, bottom - top, right - left).corners
            rectangles.append(corners * (width, height) / cells.shape[::-1])
    return rectangles
