"""Detections built by hand, for tests of what comes after the detector."""

import dataclasses

import numpy as np

from hullwatch.outputs import open_output
from hullwatch.results import Detection, SceneRecord, Ship

DEGREES_PER_PX = 1e-5
MODEL = {"name": "drawn", "checksum": "ab12", "backend": "replay", "precision": "fp32"}


def box(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def made_ship(outline_px, number=1, source="a.tif", corner=None, score=0.75):
    """`corner` is the longitude and latitude of the scene's top left; without it, the ship is in pixels."""
    (left, top), (right, bottom) = outline_px.min(axis=0).tolist(), outline_px.max(axis=0).tolist()
    x, y, outline, quad = (left + right) / 2, (top + bottom) / 2, outline_px, box(left, top, right, bottom)
    place = dict.fromkeys(("lon", "lat", "length_m", "width_m", "area_m2", "size_class", "time"))
    if corner:
        outline, quad = (ring[::-1] * (DEGREES_PER_PX, -DEGREES_PER_PX) + corner for ring in (outline, quad))
        place = {
            "lon": (corner[0] + x * DEGREES_PER_PX + 180) % 360 - 180, "lat": corner[1] - y * DEGREES_PER_PX,
            "length_m": 22.5, "width_m": 4.25, "area_m2": 90.0, "size_class": "medium", "time": "2024-05-06T07:08:09Z",
        }  # fmt: skip
    return Ship(
        id=f"{source}-{number}", source=source, frame="wgs84" if corner else "pixel", score=score, x_px=x, y_px=y,
        length_px=max(right - left, bottom - top), width_px=min(right - left, bottom - top), axis_deg=90.0,
        quad=quad, outline=outline, outline_px=outline_px, **place,
    )  # fmt: skip


def tracked(track_id, **changes):
    return dataclasses.replace(_TRACKED, track_id=track_id, **changes)


_TRACKED = made_ship(box(10, 10, 30, 15), corner=(4, 52))


def made_detection(outlines=(), source="a.tif", corner=None, size=(60, 80), scores=None, nodata=0.0, **rest):
    """`size` is height and width. `rest` is the detection's `path`, `bands` and `georef`."""
    ships = tuple(
        made_ship(outline, number + 1, source, corner, scores[number] if scores else 0.75)
        for number, outline in enumerate(outlines)
    )
    scene = SceneRecord(
        source=source, time=None, frame="wgs84" if corner else "pixel", width_px=size[1], height_px=size[0],
        gsd_m=None, ships=len(ships), examined=1 - nodata, nodata=nodata, masked=0.0, screened=0.0, oversize=0,
        zoom=1.0, smallest_ship_m=None, assumed=("bands 1, 2, 3 are red, green, blue",), model=MODEL,
    )  # fmt: skip
    return Detection(ships, scene, **rest)


def write(path, *results, inputs=(), **options):
    """Write detections and failures as the command does, and return the closed output."""
    with open_output(path, inputs, **options) as output:
        for result in results:
            (output.add if isinstance(result, Detection) else output.fail)(result)
    return output
