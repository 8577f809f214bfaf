"""One HTML file for a watch officer, with every scene of the batch and nothing from outside it."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from markupsafe import Markup

from hullwatch.errors import InputError
from hullwatch.geometry import Window
from hullwatch.outputs.text import to_json
from hullwatch.outputs.writer import StreamWriter
from hullwatch.report.album import Album, Stored
from hullwatch.report.describe import describe_failure, describe_scene, describe_vessels, ground_of, title_of, window_of
from hullwatch.report.page import clock, render, visible
from hullwatch.report.pictures import Pictures, overview_side, photograph
from hullwatch.report.verdict import STATUS_NAMES, judge
from hullwatch.results import Detection, Failure, SceneRecord
from hullwatch.text import counted

STYLES = ("report.css", "lists.css")
SCRIPTS = ("words.js", "data.js", "paint.js", "chart.js", "gestures.js", "list.js", "rows.js", "main.js")


class _Entry(NamedTuple):
    scene: SceneRecord
    description: Stored
    pictures: Pictures | None


class ReportWriter(StreamWriter):
    one_frame = False

    def __init__(self, path: Path, frame: str) -> None:
        self._album = Album(path.parent)
        super().__init__(path, frame)
        self._entries: list[_Entry] = []
        self._statuses: Counter[str] = Counter()

    def add(self, detection: Detection) -> None:
        scene, ground = detection.scene, ground_of(detection)
        vessels = describe_vessels(detection, ground)
        description = describe_scene(scene, ground) | {"vessels": vessels}
        whole = Window(0, 0, scene.height_px, scene.width_px)
        windows = [window_of(vessel, ground).intersection(whole) for vessel in vessels]
        pictures = None
        try:
            with detection.open_scene() as pixels:
                if pixels.window != whole:
                    raise InputError(f"{scene.source} has changed since it was examined")
                pictures, chips = photograph(pixels, windows, self._album)
        except InputError as error:  # the ships matter more than their pictures
            description["unpictured"] = visible(str(error))
        else:
            for vessel, window, chip in zip(vessels, windows, chips, strict=True):
                vessel["chip"] = chip and [*chip, window.col, window.row, window.width, window.height]
        self._statuses.update(vessel["status"] for vessel in vessels)
        self._entries.append(_Entry(scene, self._album.put(_script_json(description).encode()), pictures))

    def finish(self, record: Mapping[str, Any]) -> None:
        scenes = [entry.scene for entry in self._entries]
        failed = [Failure(failure["source"], failure["error"]) for failure in record["failed"]]
        batch = len(scenes) + len(failed) > 1
        times = sorted({clock(scene.time) for scene in scenes if scene.time})
        values = {
            "title": counted(len(scenes) + len(failed), "scene") if batch else title_of(scenes[0]),
            "time": " to ".join(dict.fromkeys(times[:1] + times[-1:])) or "time unknown",
            "batch": batch,
            "verdict": judge(scenes, failed, self._statuses),
            "status_names": STATUS_NAMES,
            "scenes": self._scenes(),
            "failures": (_script_json(describe_failure(failure)) for failure in failed),
            "picture": lambda stored: Markup(base64.b64encode(self._album.get(stored)).decode()),
        }
        self.file.writelines(render("report.html", STYLES, SCRIPTS, **values))
        if unpictured := sum(entry.pictures is None for entry in self._entries):
            self.notes.append(
                f"The report has no picture of {counted(unpictured, 'scene')} that could not be read again."
            )

    def close(self) -> None:
        with closing(self._album):
            super().close()

    def _scenes(self) -> Iterator[dict[str, Any]]:
        side_px = overview_side([entry.pictures for entry in self._entries if entry.pictures])
        for _, description, pictures in self._entries:
            overview, sheets = pictures.choose(side_px) if pictures else (None, [])
            yield {
                "description": Markup(self._album.get(description).decode()),
                "overview": overview,
                "sheets": sheets,
                "nodata": pictures and pictures.nodata,
            }


def _script_json(value: Any) -> Markup:
    """Inside a script element, only `<` can start markup."""
    return Markup(to_json(value).replace("<", "\\u003c"))
