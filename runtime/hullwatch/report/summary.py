"""The summary at the top of a report: what was found in the whole batch, and what could not be examined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hullwatch.report.page import percent
from hullwatch.report.wording import plain_doubt, plain_failure
from hullwatch.results import OUT_OF_REACH, Failure, SceneRecord
from hullwatch.ships.count import VesselCount
from hullwatch.text import counted

STATUS_NAMES = {"unmatched": "Not on AIS", "unseen": "On AIS, not seen", "no_data": "No AIS data", "matched": "On AIS"}
"""The statuses are listed in the order in which they need attention."""
FRACTION_NAMES = {
    "examined": "examined",
    "screened": "screened as empty sea",
    "nodata": "without data",
    "masked": "masked as land or outside the area",
}
FAILURES_NAMED = 2


@dataclass(frozen=True)
class Summary:
    headline: str
    coverage: str
    statuses: dict[str, int]
    cautions: list[str]
    notes: list[str]


def fraction_names(scene: SceneRecord) -> dict[str, str]:
    return FRACTION_NAMES | ({"masked": "sky or masked"} if OUT_OF_REACH in scene.assumed else {})


def coverage(scene: SceneRecord) -> str:
    """How much of a scene was reliably examined: `whole`, `part` or `none`."""
    if not (scene.looked_at or scene.ships):
        return "none"
    return "part" if scene.nodata or scene.masked or scene.doubts() else "whole"


def summarise(scenes: Sequence[SceneRecord], failed: Sequence[Failure], vessels: VesselCount) -> Summary:
    kinds = {coverage(scene) for scene in scenes} | ({"none"} if failed else set())
    overall = kinds.pop() if len(kinds) == 1 else "part"
    statuses = vessels.statuses
    # "0 not on AIS" would falsely reassure if there was no AIS data to check against.
    checked = statuses.total() > statuses["no_data"]
    shown = {name: statuses[name] for name in STATUS_NAMES if statuses[name] or (checked and name == "unmatched")}
    cautions = _failures(failed) + _gaps(scenes)
    found = "No ship seen twice" if vessels.seen_once and not vessels.ships else headline(vessels.ships, overall)
    return Summary(found, overall, shown, cautions, _notes(scenes, statuses) + _track_notes(scenes, vessels))


def headline(ships: int, covered: str) -> str:
    if ships:
        return counted(ships, "ship")
    return {"whole": "No ships", "part": "No ships in the part examined", "none": "Could not look"}[covered]


def _failures(failed: Sequence[Failure]) -> list[str]:
    named = [
        f"Could not examine {failure.source}. {plain_failure(failure.source, failure.error)}."
        for failure in failed[:FAILURES_NAMED]
    ]
    more = len(failed) - FAILURES_NAMED
    return (
        [*named, f"Could not examine {counted(more, 'more file')}. The list of scenes says why."] if more > 0 else named
    )


def _gaps(scenes: Sequence[SceneRecord]) -> list[str]:
    if len(scenes) == 1:
        (scene,) = scenes
        fractions = {name: getattr(scene, name) for name in ("nodata", "masked")}
        names = fraction_names(scene)
        missed = ", ".join(f"{percent(fraction)} {names[name]}" for name, fraction in fractions.items() if fraction)
        doubts = list(map(plain_doubt, scene.doubts()))
        return [f"Not examined: {missed}", *doubts] if missed else doubts
    kinds = Counter(map(coverage, scenes))
    wording = {"none": "with nothing examined", "part": "examined only in part"}
    return [f"{counted(kinds[kind], 'scene')} {words}" for kind, words in wording.items() if kinds[kind]]


def _notes(scenes: Sequence[SceneRecord], statuses: Counter[str]) -> list[str]:
    notes = []
    limits = [scene.smallest_ship_m for scene in scenes if scene.smallest_ship_m is not None]
    if limits:
        where = " in the coarsest scene" if min(limits) < max(limits) else ""
        notes.append(f"Ships under {max(limits):.3g} m cannot be found{where}.")
    if len(limits) < len(scenes):
        where = f" in {counted(len(scenes) - len(limits), 'scene')}" if limits else ""
        notes.append(f"The scale is unknown{where}, so sizes are in pixels.")
    if ignored := sum(scene.ignored for scene in scenes):
        notes.append(f"Not shown: {counted(ignored, 'fixed object')} that an earlier review rejected.")
    reasons = {scene.ais["reason"] for scene in scenes if scene.ais} - {None}
    if len(reasons) == 1:
        notes.append(f"AIS data is missing: {reasons.pop()}.")
    elif reasons:
        notes.append("AIS data is missing in several scenes; each says why.")
    elif statuses["no_data"] == statuses.total() > 0:
        notes.append("AIS was not checked.")
    return notes


def _track_notes(scenes: Sequence[SceneRecord], vessels: VesselCount) -> list[str]:
    notes = []
    if any(scene.tracked_by for scene in scenes):
        notes.append("A vessel counts once, however many frames show it.")
    if vessels.seen_once:
        notes.append(f"Listed last and not counted: {vessels.seen_once:,} seen only once, as a whitecap would be.")
    if sum(scene.video_frame is not None and not scene.tracked_by for scene in scenes) > 1:
        notes.append("A ship counts once in each video frame that shows it.")
    return notes
