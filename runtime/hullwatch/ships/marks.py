"""Reading the review that the report saves: an officer's mark on each detection, and the scenes that were searched."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.errors import InputError
from hullwatch.geometry import Georeference, near_lon
from hullwatch.scenes.camera import outline_pixels

FORMAT = 1
MAX_BYTES = 512 << 20
VERDICTS = ("confirmed", "rejected", "added")
# A GIS that saves the file again drops its top-level members, and keeps the features' properties.
SIGNATURE = re.compile(rb'"hullwatch_review"|"review"\s*:\s*"\s*(confirmed|rejected|added)', re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Mark:
    verdict: str | None  # None for a detection that was not reviewed
    ring: np.ndarray  # not closed; longitudes run on across the antimeridian
    frame: str
    shape: str
    source: str
    video_frame: int | None
    number: int  # of its feature, from 1

    def pixels(self, georef: Georeference) -> np.ndarray:
        """Its ring, which is on the map, in a scene's pixels. What a person drew lies flat, however far off it is."""
        return outline_pixels(georef, self.ring) if self.shape == "outline" else georef.pixels(self.ring)


def read_review(path: Path) -> tuple[list[Mark], list[dict[str, Any]]]:
    """The marks, and the record of each scene. Raises `InputError` if the file is no review, or is damaged."""
    where = ""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a review may have up to {MAX_BYTES >> 20} MB")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or not isinstance(document.get("features"), list):
            raise ValueError("it is not GeoJSON; give the file from Save the review, in the report's Export")
        if float(document.get("hullwatch_review", FORMAT)) != FORMAT:
            raise ValueError(f"it is a review of format {document['hullwatch_review']}; upgrade hullwatch to read it")
        marks = []
        for number, feature in enumerate(document["features"], 1):
            where = f", feature {number}"
            marks.append(_mark(feature, number))
        where = ""
        return marks, [{**scene, "source": str(scene["source"])} for scene in document.get("scenes", ())]
    except json.JSONDecodeError as error:
        raise InputError(f"{path}: it is not GeoJSON, or is cut off ({error})") from error
    except KeyError as error:
        raise InputError(f"{path}{where}: {error} is missing; give a review that the report saved") from error
    except (OSError, ValueError, TypeError, IndexError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}{where}: {getattr(error, 'strerror', None) or error}") from error


def _mark(feature: dict[str, Any], number: int) -> Mark:
    properties, geometry = feature["properties"], feature["geometry"]
    verdict, frame = (properties.get("review") or "").strip().lower() or None, properties["frame"]
    if verdict not in (*VERDICTS, None):
        raise ValueError(f"its review is {verdict!r}, and not one of {', '.join(VERDICTS)}")
    polygons = {"Polygon": [geometry["coordinates"]], "MultiPolygon": geometry["coordinates"]}.get(geometry["type"], ())
    if len(polygons) != 1:
        raise ValueError("it is not one polygon")
    ring = np.array(polygons[0][0], float)[:, :2]
    ring = ring[:-1] if (ring[0] == ring[-1]).all() else ring
    if len(ring) < 3 or not (np.abs(ring) <= ((361, 90) if frame == "wgs84" else 1e9)).all():
        raise ValueError(f"its outline is not a polygon in {'degrees' if frame == 'wgs84' else 'pixels'}")
    if frame == "wgs84":
        ring[:, 0] = near_lon(ring[:, 0], ring[0, 0])
    shape = properties.get("shape") or "outline"
    return Mark(verdict, ring, frame, shape, str(properties["source"]), properties.get("video_frame"), number)
