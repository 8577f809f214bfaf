"""The training loop."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import math
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from hullwatch.backends import Backend, BackendOptions
from hullwatch.backends.selfcheck import RUN_RECALL
from hullwatch.bundle import WEIGHTS, Bundle, load_bundle
from hullwatch.detector import Detector
from hullwatch.errors import InferenceError, InputError, UnavailableError
from hullwatch.evaluation.evaluate import evaluate
from hullwatch.labels import Sample
from hullwatch_train.backend import TorchBackend
from hullwatch_train.crops import Crops
from hullwatch_train.data import Parts, thin_out
from hullwatch_train.feed import feed
from hullwatch_train.fine_tuning import figures, warn_of_falls
from hullwatch_train.memory import largest_batch
from hullwatch_train.mining import MAX_PIXELS, Mined, mine, mine_with_start, quickest_backend
from hullwatch_train.models import Segmenter, build_model
from hullwatch_train.monitor import HeldCrops, draw_samples, log_epoch
from hullwatch_train.optimise import Batch, Optimiser, Worker, learning_rate
from hullwatch_train.outlines import with_outlines
from hullwatch_train.run import CHECKPOINT, Plan, State, load_checkpoint, save_checkpoint
from hullwatch_train.teacher import Teacher
from hullwatch_train.thresholds import fit_halo, fit_thresholds, fit_to_review, pyramid_for
from hullwatch_train.weights import load_model, load_pretrained_encoder, save_model, start_from

log = logging.getLogger(__name__)

CHECKPOINT_EVERY_S = 120
BEST = "best/"
BEFORE = ", before"
MINED_PX_A_MINUTE = 30e6  # of a time budget, for each core, before the first step; that takes up to a tenth of it
CLOSING_FRACTION = 0.5  # of the pixels learnt from; looking at a pixel takes about a third of the time


class Trainer:
    """Carries a run on from its checkpoint, or from the start where it has none."""

    def __init__(self, run: Path, plan: Plan, parts: Sequence[Parts], worker: Worker, compiled: bool = False) -> None:
        self.run, self.plan, self.parts, self.worker, self.recipe = run, plan, parts, worker, plan.recipe
        self.crops = Crops([list(map(with_outlines, part.train)) for part in parts], self.recipe, plan.gsd_range_m)
        self.held = [part.held for part in parts if part.held]
        self._step_crops = self.recipe.batch * self.recipe.accumulate * worker.count
        self.epoch_steps = math.ceil(self.crops.per_epoch / self._step_crops)
        torch.manual_seed(self.recipe.seed)
        self.model = build_model(plan.model, self.recipe.maps, self.recipe.screen)
        self.model.check_size(self.recipe.crop_px, self.recipe.crop_px)
        tensors, self.state = load_checkpoint(run) if (run / CHECKPOINT).exists() else ({}, State())
        if not tensors:
            self._initialise()
        self.optimiser = Optimiser(self.model, self.recipe, worker, compiled)
        self._fit_batch()
        self._teacher = None
        if plan.teacher and not self.finished:
            self._teacher = Teacher(self._load_teacher(plan.teacher), worker.device, self.optimiser.half)
        self._held_crops = HeldCrops(self.held, self.recipe, gsd_range_m=plan.gsd_range_m) if self.held else None
        self.crops.use(Mined(**{name: tensors[name].numpy() for name in Mined._fields if name in tensors}))
        if tensors:
            self.optimiser.restore(tensors)
        self._best = {name.removeprefix(BEST): value for name, value in tensors.items() if name.startswith(BEST)}

    @property
    def progress(self) -> float:
        by_time = self.state.seconds / 60 / self.recipe.minutes if self.recipe.minutes else 0
        return min(max(self.state.step / (self.recipe.epochs * self.epoch_steps), by_time), 1)

    @property
    def finished(self) -> bool:
        return self.progress >= 1 or 0 < self.recipe.patience <= self.state.stale_epochs

    @property
    def _closing_px(self) -> float:
        """What each look at the finished model may cover, so that a short time budget is not dwarfed by them."""
        return CLOSING_FRACTION * self.state.crops * self.recipe.crop_px**2 if self.recipe.minutes else math.inf

    def train(
        self,
        *,
        loaders: int = 0,
        pause_after: int | None = None,
        pause: threading.Event | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        """Train until finished, until `pause_after` epochs are done in all, or until `pause` is set."""
        state, recipe = self.state, self.recipe
        last_step = math.inf if pause_after is None else pause_after * self.epoch_steps
        started, saved, paused = time.monotonic() - state.seconds, state.seconds, 0.0
        if self.plan.init is not None and recipe.mine_epochs and not state.step:
            self._mine(lambda: self._mine_with_start(loaders))
        batches = self._batches(loaders)
        deadline = started + 60 * (recipe.minutes or math.inf)
        while not (self.finished or paused or state.step >= last_step):
            lr = learning_rate(recipe, state.step, state.step / self.epoch_steps, self.progress, state.lr_cuts)
            losses = self._step(batches, lr, deadline)
            state.epoch_losses.append(statistics.fmean(losses))
            state.step += 1
            state.crops += len(losses) * recipe.batch * self.worker.count
            (state.seconds,) = self.worker.agree(time.monotonic() - started)
            (paused,) = self.worker.mean(bool(pause and pause.is_set()))
            if progress:
                progress(self.progress)
            if state.step % self.epoch_steps == 0 or self.finished:
                self._end_epoch(lr)
                if self._mining_due:
                    self._mine(self._mine_with_model)
                    batches = self._batches(loaders)  # loaders hold a copy of the crops, and run ahead
            elif not paused and state.seconds < saved + CHECKPOINT_EVERY_S:
                continue
            self._checkpoint()
            saved = state.seconds

    def finish(self) -> dict[str, Any]:
        """Keep the best weights, fit the thresholds on the held-back images, and score each folder's `val`."""
        if self._best:
            self.model.load_state_dict(self._best)
        bundle = self._save_model()
        backend = TorchBackend(bundle, BackendOptions(), self.model)
        most_px = self._closing_px / len(self.parts)
        held = [thin_out(samples, most_px) for samples in self.held]
        if held:
            log.info("fitting thresholds on %d held-back images", sum(map(len, held)))
        bundle = dataclasses.replace(bundle, tiling=fit_halo(bundle, backend, [thin_out(s, most_px / 3) for s in held]))
        with self._start_detector() as start:
            bundle = self._fit(bundle, backend, held, start)
            bundle.save()
            detector = Detector(bundle, backend=backend)
            self._draw_samples(detector)
            rows = {row: value for part in self.parts for row, value in self._score(part, detector, start, most_px)}
        if recalls := [row["recall"] for name, row in rows.items() if row["ships"] and not name.endswith(BEFORE)]:
            dataclasses.replace(bundle, training={**bundle.training, RUN_RECALL: max(recalls)}).save()
        return rows

    def _fit(self, bundle: Bundle, backend: Backend, held: list[list[Sample]], start: Detector | None) -> Bundle:
        """The bundle with its thresholds. Where none can be fitted, they stay those of the model it started from."""
        inherits = start is not None and start.bundle.maps == bundle.maps
        if start is not None and inherits:
            bundle = dataclasses.replace(
                bundle, thresholds=start.bundle.thresholds, closer_look=start.bundle.closer_look
            )
        samples = list(itertools.chain(*held))
        if start is not None and inherits and all(sample.review for sample in samples):
            fitted = fit_to_review(Detector(bundle, backend=backend), start, samples)
        else:
            unlabelled = zip(self.recipe.for_each("unlabelled_under_px", len(self.parts)), self.parts, strict=True)
            fitted = fit_thresholds(bundle, backend, held, [px for px, part in unlabelled if part.held])
        if fitted is None:
            kept = f"those of {self.plan.init}" if inherits else "at 0.5"
            log.info("too few ships are held back to fit on, so the thresholds stay %s", kept)
        return fitted or bundle

    def _start_detector(self) -> AbstractContextManager[Detector | None]:
        with suppress(InputError):  # a resumed run may have outlived the model that it started from
            if self.plan.init is not None:
                start = load_bundle(self.plan.init)
                return Detector(start, backend=quickest_backend(start))
        return nullcontext()

    def _score(
        self, part: Parts, detector: Detector, start: Detector | None, most_px: float
    ) -> Iterator[tuple[str, dict[str, float]]]:
        """A row of scores on the folder's validation images, and before it that of the model it started from."""
        name, val = str(part.dataset.root), thin_out(part.val, most_px)
        if not val:
            log.warning("%s has no images to validate on; score the model on others with `hullwatch eval`", name)
            return
        if len(val) < len(part.val):
            log.info("scoring part of %s, to stay near the time budget; `hullwatch eval` scores all", name)
            name += f" ({len(val)} of {len(part.val)} images)"
        after = figures(evaluate(detector, val))
        if self.recipe.sampling == "resize":  # as the separable U-Net's paper scores it
            resized = HeldCrops([val], self.recipe, math.inf).score(self.model)
            after[f"dice_at_{self.recipe.crop_px}"] = round(resized["held_dice"], 4)
        if start is not None:
            before = figures(evaluate(start, val))
            warn_of_falls(name, before, after)
            yield name + BEFORE, before
        yield name if start is None else f"{name}, after", after

    def _fit_batch(self) -> None:
        """Take each step's crops in more and smaller batches, where they would not fit."""
        asked = self.recipe
        batch = int(*self.worker.agree(largest_batch(self.model, asked, self.optimiser.half)))
        if batch < asked.batch:
            self.recipe = dataclasses.replace(asked, batch=batch, accumulate=asked.accumulate * asked.batch // batch)
            if self.worker.leads:
                log.warning("%d crops do not fit in memory at once, so they are taken %d at a time", asked.batch, batch)

    def _initialise(self) -> None:
        if self.plan.init is not None:
            start_from(self.model, load_model(load_bundle(self.plan.init)))
        elif not self._load_encoder():  # a random encoder has nothing to be gentle with
            self.recipe = dataclasses.replace(self.recipe, pretrained=False, freeze_stem=False, encoder_lr_scale=1.0)
            self.plan = dataclasses.replace(self.plan, recipe=self.recipe)

    def _load_teacher(self, address: str) -> Segmenter:
        bundle = load_bundle(address)
        if bundle.files.get(WEIGHTS) != self.plan.teacher_sha256:
            raise InputError(
                f"{address} does not have the weights of the teacher that {self.run} started with; give that one "
                f"with --teacher, or start a new run with --init {self.run}"
            )
        teacher = load_model(bundle)
        teacher.check_size(self.recipe.crop_px, self.recipe.crop_px)
        return teacher

    def _load_encoder(self) -> bool:
        if not self.recipe.pretrained or self.model.preset.encoder_weights is None:
            return False
        try:
            load_pretrained_encoder(self.model, Path(self.plan.encoder) if self.plan.encoder else None)
        except UnavailableError as error:
            log.warning("the encoder starts from random weights, and will learn more slowly: %s", error)
            return False
        return True

    def _step(self, batches: Iterator[tuple[int, Batch]], lr: float, deadline: float) -> list[float]:
        try:
            return self.optimiser.step(list(itertools.islice(batches, self.recipe.accumulate)), lr, deadline)
        except torch.OutOfMemoryError as error:
            raise InferenceError(
                f"{self.worker.device} ran out of memory on {self.recipe.batch} crops; lower `batch` and raise "
                "`accumulate`"
            ) from error

    def _batches(self, loaders: int) -> Iterator[tuple[int, Batch]]:
        size = self.recipe.batch
        return feed(self.crops, size, self.state.crops // size, self.worker, loaders, self._teacher)

    def _end_epoch(self, lr: float) -> None:
        state = self.state
        entry = {"epoch": math.ceil(state.step / self.epoch_steps), "minutes": state.seconds / 60, "lr": lr}
        entry["loss"] = sum(state.epoch_losses) / len(state.epoch_losses)
        state.epoch_losses = []
        # A budget that ends in the first epoch leaves nothing to compare with, and may be less than a score takes.
        if self._held_crops and (state.step >= self.epoch_steps or self._held_crops.pixels <= self._closing_px):
            entry |= self._held_crops.score(self.model) if self.worker.leads else {}
            self._update_early_stopping(*self.worker.agree(entry.get("held_loss", 0.0)))
        state.history.append(entry)
        if self.worker.leads:
            log.info("%s", ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in entry.items()))
            log_epoch(self.run, state.history)
            if not self.finished:
                bundle = self._save_model()
                self._draw_samples(Detector(bundle, backend=TorchBackend(bundle, BackendOptions(), self.model)))

    @property
    def _mining_due(self) -> bool:
        every = self.recipe.mine_epochs
        return bool(every) and self.state.step // self.epoch_steps % every == 0 and not self.finished

    def _mine(self, how: Callable[[], Mined]) -> None:
        mined = self.crops.mined
        if self.worker.leads:
            mined = how()
            log.info("mined %d misses, %d false alarms, %d unlabelled vessels and %d outlines", *map(len, mined))
        self.crops.use(Mined(*map(self.worker.share, mined)))

    def _mine_with_start(self, loaders: int) -> Mined:
        """A trained model would otherwise forget, over the first epochs, what it learnt from its own mining."""
        start = dataclasses.replace(load_bundle(self.plan.init), gsd_range_m=self.plan.gsd_range_m)
        most_px = MINED_PX_A_MINUTE * (self.recipe.minutes or math.inf) * max(loaders, 1)
        return mine_with_start(start, self.crops.samples, most_px, self.crops.unlabelled_under_px, loaders)

    def _mine_with_model(self) -> Mined:
        bundle, lap = self._save_model(), self.state.step // self.epoch_steps // self.recipe.mine_epochs
        detector = Detector(bundle, backend=TorchBackend(bundle, BackendOptions(), self.model, self.optimiser.half))
        return mine(detector, self.crops.samples, self.crops.mined, lap, MAX_PIXELS, self.crops.unlabelled_under_px)

    def _update_early_stopping(self, held_loss: float) -> None:
        state = self.state
        if state.best_loss is None or held_loss < state.best_loss:
            state.best_loss, state.stale_epochs = held_loss, 0
            if self.recipe.schedule != "linear":  # a rate that falls to nothing makes the last weights the best
                self._best = {name: value.detach().cpu().clone() for name, value in self.model.state_dict().items()}
        else:
            state.stale_epochs += 1
            state.lr_cuts += state.stale_epochs % self.recipe.plateau_epochs == 0

    def _checkpoint(self) -> None:
        if self.worker.leads:
            mined = {name: torch.from_numpy(rows) for name, rows in self.crops.mined._asdict().items()}
            best = {BEST + name: value for name, value in self._best.items()}
            save_checkpoint(self.run, self.optimiser.state() | best | mined, self.state)
            self._save_model()

    def _draw_samples(self, detector: Detector) -> None:
        samples = [sample for part in self.parts for sample in part.held or part.train]
        draw_samples(self.run, detector, samples, self._closing_px)

    def _save_model(self) -> Bundle:
        data = [
            {
                "name": Path(record.path).name,
                "fingerprint": record.fingerprint,
                "digests": record.digests,
                "images": len(part.train),
                "ships": sum(len(sample.labels) for sample in part.train),
            }
            for record, part in zip(self.plan.data, self.parts, strict=True)
        ]
        training = {
            "data": data,
            "init": self.plan.init and Path(self.plan.init).name,
            "teacher": self.plan.teacher and Path(self.plan.teacher).name,
            "crops": self.state.crops,
            "minutes": round(self.state.seconds / 60, 1),
            "recipe": dataclasses.asdict(self.recipe),
        }
        card: dict[str, Any] = {"terms": self.plan.terms, "gsd_range_m": self.plan.gsd_range_m, "training": training}
        if self.recipe.longest_px and not self.model.preset.whole_tile:
            card["pyramid"] = pyramid_for(self.recipe.longest_px)
        if self.recipe.sampling == "resize":
            side_px = statistics.median(math.sqrt(s.height * s.width) for s in self.crops.samples)
            card["reduction"] = max(round(side_px / self.recipe.crop_px), 1)
        return save_model(self.model, self.run, self.recipe.crop_px, **card)
