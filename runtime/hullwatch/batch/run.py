"""Files to results: the work of `hullwatch detect`."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from hullwatch.detector import Detector
from hullwatch.errors import InputError
from hullwatch.inference.pipeline import Stopwatch
from hullwatch.inference.scan import Progress
from hullwatch.options import Options
from hullwatch.outputs.output import is_result, open_outputs
from hullwatch.results import IN_PIXELS, Detection, Failure
from hullwatch.scenes import find_scenes
from hullwatch.ships.count import VesselCount
from hullwatch.tracks import track

log = logging.getLogger(__name__)


@dataclass
class Batch:
    scenes: int = 0
    vessels: VesselCount = field(default_factory=VesselCount)
    failures: int = 0  # inputs that could not be examined, and scenes whose targets could not be sent
    paths: list[Path] = field(default_factory=list)  # the main file of each result that was written
    detector: Detector | None = None  # closed; None on a cluster


class _AisTally:
    """Why AIS could not say more of a batch."""

    def __init__(self) -> None:
        self._checked = False
        self._reasons: dict[str, tuple[dict[str, None], VesselCount]] = {}  # each with its sources, and their ships

    def add(self, found: Detection) -> None:
        if ais := found.scene.ais:
            self._checked = True
            if ais["reason"]:
                sources, count = self._reasons.setdefault(ais["reason"], ({}, VesselCount()))
                sources[found.scene.source] = None
                count.add(found)

    def tell(self, vessels: VesselCount) -> None:
        for reason, (sources, count) in self._reasons.items():
            more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
            ships = count.statuses["no_data"]
            log.warning("%s%s: no AIS data for %d ship(s): %s", next(iter(sources)), more, ships, reason)
        if self._checked:
            counts = vessels.statuses
            log.info("AIS: %s", ", ".join(f"{counts[s]} {s}" for s in ("matched", "unmatched", "no_data", "unseen")))


def run_batch(
    inputs: Sequence[Path],
    outputs: Sequence[Path],
    options: Options,
    *,
    format: str | None = None,
    mask: Path | None = None,
    udp: str | None = None,
    ray: str | None = None,
    progress: Progress = lambda fraction: None,
) -> Batch:
    paths, journal, batch = _scenes_in(inputs), Path(f"{outputs[0]}.journal"), Batch()
    if ray is not None and isinstance(options.ais, str):
        raise InputError("--ray works through an archive, so give --ais a log of that time and not a live feed")
    ais, warned = _AisTally(), set[tuple[str, str]]()
    with ExitStack() as stack:
        results = stack.enter_context(open_outputs(outputs, [*paths, *options.files], format, mask))
        bridge = None
        if udp is not None:
            from hullwatch.outputs.send import open_senders

            bridge = stack.enter_context(open_senders([], udp))
        if ray is None:
            detector = batch.detector = stack.enter_context(Detector(options=options))
            log.info("using %s", detector)
            stopwatch, findings = detector.stopwatch, detector.detect_many(paths, progress=progress)
        else:
            from hullwatch.batch.cluster import spread

            stopwatch, findings = Stopwatch(), spread(ray, options, paths, journal, progress)
        stack.callback(findings.close)  # its threads must stop before the backend is freed
        for found in track(findings):
            if isinstance(found, Failure):
                log.error("%s", found.error)
                for result in results:
                    result.fail(found)
                batch.failures += 1
                continue
            for doubt in (*found.scene.doubts(), *(note for note in found.scene.assumed if IN_PIXELS in note)):
                if (found.scene.source, doubt) not in warned:  # as it would be for every frame of a video
                    warned.add((found.scene.source, doubt))
                    log.warning("%s: %s", found.scene.source, doubt)
            if found.scene.ignored:
                log.info("%s: --ignore left out %d", found.scene.source, found.scene.ignored)
            ais.add(found)
            with stopwatch.stage("write"):
                for result in results:
                    result.add(found)
            batch.scenes += 1
            batch.vessels.add(found)
            if bridge is not None:
                bridge.send_scene(found)
                bridge.flush()  # or a large archive would outrun the queue
        batch.failures += bridge.udp_failures if bridge else 0
    if ray is not None and not batch.failures:
        journal.unlink()
    ais.tell(batch.vessels)
    for note in dict.fromkeys(note for result in results for note in result.notes):
        log.log(logging.INFO if batch.scenes else logging.WARNING, "%s", note)
    log.debug("seconds in each stage: %s", json.dumps(stopwatch.seconds))
    batch.paths = [result.paths[0] for result in results if result.paths]
    return batch


def _scenes_in(inputs: Sequence[Path]) -> list[Path]:
    """A mask or picture from an earlier run is left out, unless it was given by name."""
    found, given = find_scenes(inputs), set(inputs)
    scenes = [path for path in found if path in given or not is_result(path)]
    if not scenes:
        raise InputError(f"the only images here are masks and pictures of earlier results, such as {found[0]}")
    if len(scenes) < len(found):
        log.info("left out %d masks or pictures of earlier results", len(found) - len(scenes))
    return scenes
