"""Training a study's runs, several at once if asked."""

from __future__ import annotations

import logging
import multiprocessing
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path

import cv2
import torch

from hullwatch.backends.base import usable_cores
from hullwatch.bundle import load_bundle
from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.errors import HullwatchError, InferenceError
from hullwatch_bench.papers.study import Run, Study
from hullwatch_bench.papers.tables import standard_unets
from hullwatch_train.cli import MAX_LOADERS
from hullwatch_train.memory import reuse_freed_memory
from hullwatch_train.optimise import choose_device, join_workers
from hullwatch_train.planning import Request, plan_run, resume_run
from hullwatch_train.run import CHECKPOINT, load_checkpoint
from hullwatch_train.trainer import BEST, Trainer
from hullwatch_train.weights import save_model

log = logging.getLogger(__name__)


def for_each_run(work: Callable[[Run], None], runs: Sequence[Run], jobs: int, done: str) -> dict[Run, str]:
    """Do the work, `jobs` at a time. One run's failure does not stop the others; the causes are returned."""
    failures = {}
    for number, (run, failure) in enumerate(zip(runs, _outcomes(work, runs, jobs), strict=True), 1):
        if failure:
            failures[run] = failure
            log.warning("%s: %s", run, failure)
        else:
            log.info("%s %s (%d of %d)", done, run, number, len(runs))
    return failures


def train_run(study: Study, data: Path, classes: Sequence[str], device: str, jobs: int, run: Run) -> None:
    """Carry a run on to its end. Only its weights are then kept, which are small enough to move."""
    folder = study.training_folder(run)
    request = Request([data], run.model, settings=study.changes(run), classes=classes)
    reuse_freed_memory()
    plan, parts = (resume_run if (folder / CHECKPOINT).exists() else plan_run)(folder, request)
    with join_workers(choose_device(device)) as worker:
        on_gpu = worker.device.type == "cuda"
        trainer = Trainer(folder, plan, parts, worker)
        trainer.plan.save(folder)
        trainer.train(loaders=min(max(usable_cores() // jobs - 1, 0), MAX_LOADERS) if on_gpu else 0)
    tensors, state = load_checkpoint(folder)
    if best := {name.removeprefix(BEST): value for name, value in tensors.items() if name.startswith(BEST)}:
        trainer.model.load_state_dict(best)
    bundle, hardware = load_bundle(folder), torch.cuda.get_device_name(worker.device) if on_gpu else cpu_name()
    training = {**bundle.training, "steps": state.step, "hardware": hardware, "history": state.history}
    save_model(
        trainer.model, study.model_folder(run), plan.recipe.crop_px, training=training, reduction=bundle.reduction
    )
    shutil.rmtree(folder)


def _outcomes(work: Callable[[Run], None], runs: Sequence[Run], jobs: int) -> Iterator[str | None]:
    attempt = partial(_attempt, work)
    if jobs == 1:
        yield from map(attempt, runs)
        return
    threads = max(usable_cores() // jobs, 1)
    spawn = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    with ProcessPoolExecutor(jobs, spawn, _limit_threads, (threads,)) as pool:
        try:
            yield from pool.map(attempt, runs)
        except BrokenProcessPool as error:
            raise InferenceError("a run was killed, perhaps for memory; run again with fewer --jobs") from error


def _attempt(work: Callable[[Run], None], run: Run) -> str | None:
    try:
        with standard_unets():
            work(run)
    except HullwatchError as error:
        return str(error)
    return None


def _limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
