"""What the worker does with one scene, and telling a bad file from a fault of the station."""

from __future__ import annotations

import errno
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from hullwatch.detector import Detector
from hullwatch.errors import HullwatchError, InputError, OptionFileError, OutputError
from hullwatch.outputs import open_output
from hullwatch.outputs.mask import is_mask
from hullwatch.results import Detection, Failure
from hullwatch.scenes.camera import Lens
from hullwatch.scenes.find import is_part_of_another, with_parts
from hullwatch.scenes.in_memory import camera_frame
from hullwatch.scenes.products import is_incomplete
from hullwatch.scenes.sidecars import with_sidecars
from hullwatch.ships.count import VesselCount
from hullwatch.station import messages, names
from hullwatch.station.config import ENDINGS, StationConfig
from hullwatch.station.live.frames import SharedFrames
from hullwatch.tracks import track

AIS_POLL_S = 0.5

# These errors mean a bad file. Any other comes from the disk, the network or the machine.
_OF_THE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


class Examiner:
    """A bad file gives an answer, and a fault of the station raises. `heartbeat` reports progress to the station."""

    def __init__(
        self, config: StationConfig, detector: Detector, ask_ais: Callable[..., Any], heartbeat: Callable[..., None]
    ) -> None:
        self._config, self._options, self._detector, self._heartbeat = config, config.options, detector, heartbeat
        self._ask_ais = ask_ais
        self._reads_sets = config.options.bands is None or len(config.options.bands) == 3
        self._found: list[Detection | Failure] = []
        self._frames: SharedFrames | None = None

    def examine(self, job: messages.Examine) -> messages.Examined | messages.Skipped:
        path, self._found = self._config.inbox / job.name, []
        deadline = time.monotonic() + job.ais_wait_s
        if is_mask(path):
            return messages.BAND  # like a band, it is recorded as no scene of its own
        if self._reads_sets or not names.is_band(job.name):
            if is_part_of_another(path):
                return messages.BAND
            if job.wait_for_bands and is_incomplete(path):
                return messages.INCOMPLETE
        digest = self._digest(path)
        if digest == job.known:
            return messages.UNCHANGED
        results = self._detector.detect_many([path], names=[job.name], progress=self._heartbeat)
        self._found = found = list(track(self._checked(one, deadline) for one in results))
        errors = [one.cause for one in found if isinstance(one, Failure) and one.cause]
        detections = [detection for detection in found if isinstance(detection, Detection)]
        summary = _summary(detections) | ({"error": str(errors[0])} if errors else {})
        return messages.Examined(digest, summary, has_results=bool(detections))

    def examine_frame(self, job: messages.ExamineFrame) -> Detection | Failure:
        self._frames = self._frames or SharedFrames(job.frames_fd)
        pose, lens = job.view or (None, Lens(1))
        taken = datetime.fromtimestamp(job.time_s, timezone.utc)
        source = camera_frame(self._frames.rgb(job.frame), pose, lens, taken, job.source)
        (found,) = self._detector.detect_many([replace(source, video_frame=job.frame.number)], names=[job.source])
        if isinstance(found, Failure) and found.cause and not self._is_the_files_fault(found.cause):
            raise found.cause
        return replace(found, cause=None) if isinstance(found, Failure) else replace(found, image=None)

    def targets(self) -> messages.Targets:
        return messages.Targets([Detection(one.ships, one.scene) for one in self._found if isinstance(one, Detection)])

    def write(self, job: messages.Write) -> messages.Done:
        errors = []
        for format in job.formats:
            try:
                self._write(format, job.drafts, self._found)
            except OutputError as error:
                if format == "geojson" or _from_the_system(error):
                    raise
                errors.append(str(error).replace(f"{job.drafts.parent}/", ""))
        return messages.Done(tuple(errors))

    def canary_check(self, job: messages.CanaryCheck) -> messages.Done:
        """Examine a drawn scene. Unlike the self-check, it uses a full-size tile, GDAL, the AIS log and a writer."""
        from hullwatch.scenes.demo import draw_harbour, write_harbour

        path, side = job.drafts.with_name(".canary.tif"), max(self._detector.tiling.window, 256)
        write_harbour(path, draw_harbour(side, side))
        with suppress(InputError):  # a model for other resolutions refuses it
            self._write("geojson", job.drafts, [self._match(self._detector.detect(path))])
        return messages.Done()

    def _checked(self, found: Detection | Failure, deadline: float) -> Detection | Failure:
        if isinstance(found, Detection):
            return self._match(found, deadline)
        if found.cause and not self._is_the_files_fault(found.cause):
            raise found.cause
        return found

    def _match(self, detection: Detection, deadline: float = 0) -> Detection:
        """A live log can lag behind the image, so it has until the deadline to catch up."""
        if self._options.ais is None:
            return detection
        from hullwatch.ais.excerpt import query_for
        from hullwatch.ais.status import compare

        query = query_for(detection)
        while True:
            excerpt = self._ask_ais(query)
            detection = compare(detection, query, excerpt, self._detector.area)
            behind = query is not None and not excerpt.problem and excerpt.is_behind(query.time_s)
            if not behind or time.monotonic() >= deadline or all(ship.mmsi for ship in detection):
                return detection
            time.sleep(AIS_POLL_S)

    def _digest(self, path: Path) -> str:
        """A hash of the scene's files. It survives a chmod, a remount or a move, but changes with a `touch`."""
        images = {path}
        if self._reads_sets or not names.is_band(path.name):
            images |= with_parts([path]) - {Path(os.path.realpath(path))}
        digest = hashlib.sha256()
        for part in with_sidecars(images):
            try:
                with part.open("rb") as file:
                    status = os.fstat(file.fileno())
                    digest.update(ascii((part.name, status.st_size, status.st_mtime_ns)).encode())
                    while chunk := file.read(1 << 20):
                        digest.update(chunk)
                        self._heartbeat()
            except OSError as error:
                if error.errno not in _OF_THE_FILE:
                    raise OSError(error.errno, error.strerror, str(part)) from error
        return digest.hexdigest()

    def _is_the_files_fault(self, error: HullwatchError) -> bool:
        return isinstance(error, InputError) and not (_from_the_system(error) or isinstance(error, OptionFileError))

    def _write(self, format: str, drafts: Path, found: Sequence[Detection | Failure]) -> None:
        with open_output(Path(f"{drafts}{ENDINGS[format]}"), [], format) as output:
            if format == "report" and isinstance(found[0], Detection):
                output.index = "../" * found[0].scene.source.count("/") + "index.html"
            for one in found:
                if isinstance(one, Failure):
                    output.fail(one)
                else:
                    output.add(one)
                self._heartbeat()


def _summary(detections: Sequence[Detection]) -> dict[str, Any]:
    scenes, vessels = [detection.scene for detection in detections], VesselCount(detections)
    doubts = [doubt for scene in scenes for doubt in scene.doubts()]
    doubts += [
        f"not checked against AIS: {scene.ais['reason']}" for scene in scenes if scene.ais and scene.ais["no_data"]
    ]
    return {
        "imaged": scenes[0].time if scenes else None,
        "ships": vessels.ships,
        "unmatched": vessels.statuses["unmatched"],
        "unseen": vessels.statuses["unseen"],
        **({"seen_once": vessels.seen_once} if vessels.seen_once else {}),
        "examined": sum(scene.looked_at for scene in scenes) / max(len(scenes), 1),
        "doubts": list(dict.fromkeys(doubts)),
    }


def _from_the_system(error: BaseException | None) -> bool:
    while error is not None:
        # Libraries raise an OSError with no number for a damaged file.
        if isinstance(error, OSError) and error.errno not in (None, *_OF_THE_FILE):
            return True
        error = error.__cause__
    return False
