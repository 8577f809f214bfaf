"""The worker process: it loads the model once, then answers the station's requests until the station goes."""

from __future__ import annotations

import dataclasses
import filecmp
import logging
import os
import shutil
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from hullwatch.bundle import MANIFEST, SHIPPED, Bundle
from hullwatch.detector import Detector
from hullwatch.errors import HullwatchError, InferenceError, InputError, UnavailableError
from hullwatch.files import atomic_path
from hullwatch.station import messages
from hullwatch.station.child import die_before_station
from hullwatch.station.config import StationConfig
from hullwatch.station.examiner import Examiner
from hullwatch.station.logs import json_logs

log = logging.getLogger(__name__)

HEARTBEAT_EVERY_S = 0.1
LIBRARIES = ("onnxruntime", "openvino", "tensorrt", "tensorrt_rtx", "torch")


def main(requests_fd: int, answers_fd: int) -> None:
    die_before_station()
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg's lines would not be JSON
    requests, answers = Connection(requests_fd, writable=False), Connection(answers_fd, readable=False)
    with suppress(EOFError, BrokenPipeError), json_logs():
        config, level = requests.recv()
        logging.getLogger("hullwatch").setLevel(level)
        try:
            _work(config, requests, answers)
        except (HullwatchError, OSError) as error:
            answers.send(messages.Fault(str(error)))


def _work(config: StationConfig, requests: Connection, answers: Connection) -> None:
    last_heartbeat = 0.0

    def heartbeat(fraction: float = 0) -> None:
        nonlocal last_heartbeat
        if time.monotonic() - last_heartbeat > HEARTBEAT_EVERY_S:
            last_heartbeat = time.monotonic()
            answers.send(messages.PROGRESS)

    def ask_ais(query: object) -> Any:
        answers.send(messages.AisWanted(query))
        return requests.recv()

    with Detector(options=config.options, ais=None) as detector:
        detector.check()
        copy = _keep_copy(detector.bundle, config.options.engine, config.private / "models")
        versions = {name: str(sys.modules[name].__version__) for name in LIBRARIES if sys.modules.get(name)}
        checked, device = bool(detector.bundle.graphs), detector.backend.device
        answers.send(messages.Ready(str(detector), detector.model_record, copy, checked, device, versions))
        examiner = Examiner(config, detector, ask_ais, heartbeat)
        while True:
            answers.send(_answer(examiner, requests.recv()))


def _answer(examiner: Examiner, job: Any) -> object:
    try:
        if isinstance(job, messages.Examine):
            return examiner.examine(job)
        if isinstance(job, messages.ExamineFrame):
            return examiner.examine_frame(job)
        if isinstance(job, messages.Write):
            return examiner.write(job)
        return examiner.targets() if isinstance(job, messages.GiveTargets) else examiner.canary_check(job)
    except (HullwatchError, OSError) as error:
        # A device that has failed once may go on failing until its process is replaced.
        restart = isinstance(error, InferenceError | UnavailableError) or type(error) is HullwatchError
        return messages.Fault(str(error), restart)
    except MemoryError:
        return messages.Crash("it ran out of memory")
    except Exception as error:
        log.exception("the worker met an error that nothing expects")
        return messages.Crash(f"{type(error).__name__}: {error}")


def _keep_copy(bundle: Bundle, engine: Path | None, models: Path) -> str | None:
    """Copy the model, so that a later worker can still load it after its folder is overwritten with a bad one."""
    if bundle.root.parent == SHIPPED:
        return None
    copy = dataclasses.replace(bundle, root=models / bundle.checksum)
    try:
        if not (copy.root / MANIFEST).exists():
            for file in {*bundle.files, *(graph.file for graph in bundle.graphs)}:
                if not (bundle.root / file).exists():  # weights that only fine-tuning needs
                    continue
                source = bundle.path(file)
                if not (copy.root / file).resolve().is_relative_to(copy.root.resolve()):
                    raise InputError(f"{file} is no plain path inside the bundle")
                with atomic_path(copy.root / file) as draft:
                    shutil.copyfile(source, draft)
                copy.path(file)  # raises if the source changed while it was copied
            copy.save()
        for source in (engine, Path(f"{engine}.json")) if engine else ():
            if not ((kept := copy.root / source.name).exists() and filecmp.cmp(source, kept, shallow=False)):
                with atomic_path(kept) as draft:
                    shutil.copyfile(source, draft)
    except (HullwatchError, OSError) as error:
        if not (copy.root / MANIFEST).exists():  # half of a copy would only take up a disk that may be full
            shutil.rmtree(copy.root, ignore_errors=True)
        log.warning("no copy of the model was kept to fall back on: %s", error)
        return None
    return str(copy.root)
