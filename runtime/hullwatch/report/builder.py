"""Building the report: one self-contained HTML page with every scene of a batch."""

from __future__ import annotations

import base64
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson
from markupsafe import Markup

from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.report.page import format_time, render, visible
from hullwatch.report.pictures import Blob, BlobStore, Pictures, make_pictures, overview_side
from hullwatch.report.scene_data import (
    chip_window,
    describe_failure,
    describe_scene,
    describe_vessels,
    scale_of,
    title_of,
)
from hullwatch.report.summary import STATUS_NAMES, summarise
from hullwatch.report.wording import short_names
from hullwatch.results import Detection, Failure, SceneRecord
from hullwatch.scenes.inputs import reopen
from hullwatch.ships.count import VesselCount
from hullwatch.text import counted

STYLES = ("report.css", "lists.css", "review.css", "phone.css", "print.css")
SCRIPTS = (
    "words.js", "data.js", "review.js", "paint.js", "gaps.js", "symbols.js", "chart.js", "gestures.js", "list.js",
    "rows.js", "card.js", "filters.js", "formats.js", "print.js", "export.js", "marking.js", "main.js",
)  # fmt: skip


class ReportBuilder:
    """Takes detections one by one. Their data and pictures wait in a temporary file in `folder` until `close`."""

    def __init__(self, folder: Path) -> None:
        self.scenes_without_pictures = 0
        self._store = BlobStore(folder)
        self._entries: list[tuple[SceneRecord, Blob, Pictures | None]] = []
        self._vessels = VesselCount()

    def add(self, detection: Detection) -> None:
        scene, scale = detection.scene, scale_of(detection)
        vessels = describe_vessels(detection, scale)
        description = describe_scene(detection, scale) | {"vessels": vessels}
        whole = Window(0, 0, scene.height_px, scene.width_px)
        windows = [chip_window(vessel, scale).intersection(whole) for vessel in vessels]
        pictures = None
        try:
            with reopen(detection) as pixels:
                if pixels.window != whole:
                    raise InputError(f"{scene.source} has changed since it was examined")
                pictures, chips = make_pictures(pixels, windows, self._store)
        except InputError as error:  # the ships are still reported, as outlines without imagery
            description["unpictured"] = visible(str(error))
            self.scenes_without_pictures += 1
        else:
            description["digest"] = pictures.digest
            for vessel, window, chip in zip(vessels, windows, chips, strict=True):
                vessel["chip"] = chip and [*chip, window.col, window.row, window.width, window.height]
        self._vessels.add(detection)
        self._entries.append((scene, self._store.put(_script_json(description)), pictures))

    def render(self, failed: Sequence[Failure], index: str | None = None) -> Iterator[str]:
        """The page, piece by piece. At least one scene must have been added. `index` is a page to link back to."""
        scenes = [scene for scene, _, _ in self._entries]
        batch = len(scenes) + len(failed) > 1
        times = sorted({format_time(scene.time) for scene in scenes if scene.time})
        names = short_names([*map(title_of, scenes), *(failure.source for failure in failed)])
        values = {
            "title": counted(len(scenes) + len(failed), "scene") if batch else title_of(scenes[0]),
            "time": " to ".join(dict.fromkeys(times[:1] + times[-1:])),
            "batch": batch,
            "made": time.time(),
            "index": index,
            "names": Markup(_script_json(list(map(visible, names))).decode()),
            "summary": summarise(scenes, failed, self._vessels),
            "best_sightings": self._vessels.best_sightings,
            "status_names": STATUS_NAMES,
            "scenes": self._scenes(),
            "failures": (Markup(_script_json(describe_failure(failure)).decode()) for failure in failed),
            "picture": lambda blob: Markup(base64.b64encode(self._store.get(blob)).decode()),
        }
        return render("report.html", STYLES, SCRIPTS, **values)

    def close(self) -> None:
        self._store.close()

    def _scenes(self) -> Iterator[dict[str, Any]]:
        side_px = overview_side([pictures for _, _, pictures in self._entries if pictures])
        for _, description, pictures in self._entries:
            overview, sheets = pictures.choose(side_px) if pictures else (None, [])
            yield {
                "description": Markup(self._store.get(description).decode()),
                "overview": overview,
                "sheets": sheets,
            }


def _script_json(value: Any) -> bytes:
    """JSON that is safe inside a script element, where only `<` can start markup."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"<", b"\\u003c")
