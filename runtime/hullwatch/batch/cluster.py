"""Handing files to a Ray cluster, and gathering their results in order."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import logging
import os
import socket
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hullwatch.backends.base import THREADS_VARIABLE
from hullwatch.batch.journal import Journal, pack, unpack
from hullwatch.bundle import MANIFEST, SHIPPED, load_bundle, sha256
from hullwatch.detector import Detector
from hullwatch.errors import HullwatchError, InputError, UnavailableError, needs_extra
from hullwatch.inference.scan import Progress
from hullwatch.options import Options
from hullwatch.results import Detection, Failure
from hullwatch.scenes.find import with_parts
from hullwatch.scenes.inputs import source_names
from hullwatch.scenes.sidecars import with_sidecars
from hullwatch.tracks import track

log = logging.getLogger(__name__)

TRIES = 3
QUEUED_PER_CORE = 4
CONNECT_S = 5


def spread(
    address: str, options: Options, paths: Sequence[Path], journal_path: Path, progress: Progress
) -> Generator[Detection | Failure, None, None]:
    """What `detect_many` gives for `paths`, worked out on the cluster. Files in the journal are not done again.

    Every node needs hullwatch, and must see the files under the same absolute paths.
    """
    bundle = load_bundle(options.model)
    model = bundle.root.name if bundle.root.parent == SHIPPED else str(bundle.root.absolute())
    options = dataclasses.replace(options.absolute(), model=model)
    states = list(map(_state, options.files))
    job = _digest(vars(options), bundle.checksum, *states)
    released_job = _format_1_job(options, sha256(bundle.root / MANIFEST), states)
    paths, names = [path.absolute() for path in paths], source_names(paths)
    scenes = [(name, scene_state(path)) for path, name in zip(paths, names, strict=True)]
    with _connected(address) as ray, closing(Journal(journal_path)) as journal:
        finished = journal.finished()
        keys = [key if (key := _digest(released_job, *s)) in finished else _digest(job, *s) for s in scenes]
        waiting = deque(place for place, key in enumerate(keys) if key not in finished)
        if len(waiting) < len(keys):
            log.info("resuming: %d of %d files are done already", len(keys) - len(waiting), len(keys))
        on_gpu = "GPU" in ray.cluster_resources() and options.backend in ("auto", "tensorrt", "torch")
        task = ray.remote(num_cpus=1, num_gpus=int(on_gpu), max_calls=0, max_retries=TRIES - 1)(examine)
        running: dict[Any, int] = {}
        tries: Counter[int] = Counter()
        announced: set[str] = set()
        while waiting or running:
            room = QUEUED_PER_CORE * max(int(ray.cluster_resources().get("CPU", 1)), 1) - len(running)
            for place in [waiting.popleft() for _ in range(min(room, len(waiting)))]:
                running[task.remote(options, job, bundle.checksum, paths[place], names[place])] = place
            for handle in ray.wait(list(running), timeout=1)[0]:
                place = running.pop(handle)
                done = _collect(ray, handle, names[place])
                tries[place] += 1
                if done.using and not done.whole and tries[place] < TRIES:  # a shared disk may have faltered
                    waiting.append(place)
                    continue
                journal.put(keys[place], done.whole, done.packed)
                if done.using and done.using not in announced:
                    announced.add(done.using)
                    log.info("using %s on Ray", done.using)
            progress(1 - (len(waiting) + len(running)) / len(keys))
        for path, key in zip(paths, keys, strict=True):
            yield from unpack(journal.get(key), path, options.reading)


class Examined(NamedTuple):
    whole: bool  # no part of the file failed
    packed: bytes
    using: str  # the model and backend; empty if the worker died


@functools.lru_cache(maxsize=1)
def _detector(options: Options, job: str) -> Detector:
    os.environ[THREADS_VARIABLE] = "1"  # Ray starts a worker for each core
    return Detector(options=options)


def examine(options: Options, job: str, checksum: str, path: Path, name: str) -> Examined:
    """Detect in one file. The model stays loaded in this process for as long as `job` is the same."""
    detector = _detector(options, job)
    if detector.bundle.checksum != checksum:
        raise InputError("a worker has another model than this machine; install the same hullwatch and bundle on all")
    results = list(track(detector.detect_many([path], names=[name])))
    return Examined(not any(isinstance(result, Failure) for result in results), pack(results), str(detector))


def _collect(ray: Any, handle: Any, name: str) -> Examined:
    try:
        return ray.get(handle)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, HullwatchError | ImportError):  # the model or an option, so every file would fail
            raise UnavailableError(f"on the cluster: {cause}") from error
        return Examined(False, pack([Failure(name, f"{name}: its worker failed: {cause}")]), "")


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Joins a running cluster. It never starts one: a Ray head asks cloud metadata services where it is."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with needs_extra("ray"):
        import ray
    try:
        if address != "auto":
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise InputError(f"--ray takes a running cluster's HOST:PORT, or auto, not {address!r}")
            socket.create_connection((parts.hostname, parts.port), CONNECT_S).close()  # Ray would try for minutes
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise UnavailableError(f"cannot join the Ray cluster at {address}: {error}") from error
    try:
        yield ray
    except ray.exceptions.RayError as error:
        raise UnavailableError(f"the Ray cluster at {address} failed: {error}; run again to resume") from error
    finally:
        ray.shutdown()


def scene_state(path: Path) -> list[object]:
    """Changes with any file that the scene is read from: its bands, a VRT's sources, and their sidecars."""
    return [_state(file) for file in with_sidecars({path, *with_parts([path])})]


def _state(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return path, status.st_size, status.st_mtime_ns


def _format_1_job(options: Options, checksum: str, states: Sequence[object]) -> str | None:
    """What a journal of format 1 knew this job by. None if it uses an option that came later."""
    names = [
        "model",
        "backend",
        "precision",
        "engine",
        "tile",
        "threshold",
        "aoi",
        "land",
        "ais",
        "bands",
        "gsd",
        "time",
        "fps",
        "screen",
    ]
    if options != Options(**{name: getattr(options, name) for name in names}):
        return None
    fields = ", ".join(f"{name}={getattr(options, name)!a}" for name in names)
    text = f"(Settings({fields}), {', '.join(map(ascii, (checksum, *states)))})"
    return hashlib.sha256(text.encode()).hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
