"""The station's index of recent scenes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from hullwatch.report.page import render
from hullwatch.report.wording import plain_doubt, plain_failure, plain_problem

FILES_NAMED = 200  # in each list of files that have no result
SILENT_AFTER_S = 150  # a station writes its index every minute, and the page is loaded again twice as often


@dataclass(frozen=True)
class IndexEntry:
    """One input of the station. `report` and `result` are file names relative to the index."""

    source: str
    processed: str
    time: str | None
    ships: int
    unmatched: int
    unseen: int
    examined: float  # the fraction of the scene, 0 to 1
    report: str | None
    result: str | None
    error: str | None
    doubts: tuple[str, ...] = ()
    key: int | None = None  # stays with this arrival when a later one takes its name, and its files are moved
    seen_once: int = 0  # sightings in a video that started no track, which are not among `ships`


def render_index(
    entries: Sequence[IndexEntry],
    status: str,
    *,
    problems: Sequence[str] = (),
    waiting: Sequence[str] = (),
    passed_over: Sequence[str] = (),
) -> str:
    """A page that lists the entries in the order given, and the files that have none, under the station's health.

    `status` is `starting`, `running` or `stopped`; any other text is shown as it is.
    """
    values = {
        "entries": entries,
        "status": status,
        "problems": problems,
        "plain_problems": list(dict.fromkeys(map(plain_problem, problems))),
        "waiting": waiting,
        "passed_over": passed_over,
        "files_named": FILES_NAMED,
        "written": time.time(),
        "silent_after_s": SILENT_AFTER_S,
        "plain_failure": plain_failure,
        "plain_doubt": plain_doubt,
    }
    return "".join(render("index.html", ["index.css"], ["words.js", "index.js"], **values))
