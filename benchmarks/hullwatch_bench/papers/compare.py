"""A study from start to end: train what is not trained, and score what is not scored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hullwatch.errors import InputError
from hullwatch.labels import Dataset, Sample, load_dataset
from hullwatch.labels.splits import digests, fingerprint
from hullwatch_bench.papers.report import summarise
from hullwatch_bench.papers.scoring import identity, score_run, stored_scores, validation_images
from hullwatch_bench.papers.study import STUDY, Run, Study, load_study
from hullwatch_bench.papers.training import for_each_run, train_run
from hullwatch_train.optimise import choose_device


class Comparison:
    """`asked` holds the fields of `Study` that were given; the rest stay as the folder has them."""

    def __init__(
        self, root: Path, asked: Mapping[str, Any], classes: Sequence[str] = (), device: str = "auto", jobs: int = 1
    ) -> None:
        choose_device(device)
        self.root, self.asked, self.classes, self.device, self.jobs = root, asked, classes, device, jobs
        self.failures: dict[Run, str] = {}

    def train(self, data: Path, val: Path | None = None, scored_later: bool = False) -> Study:
        dataset = load_dataset(data, self.classes)
        study = self._study_of(dataset, trains_on_all=scored_later or val is not None)
        if not scored_later:  # it is better to learn now that there is nothing to score on
            validation_images(study, load_dataset(val, self.classes) if val else dataset)
        study.save()
        work = partial(train_run, study, data, self.classes, self.device, self.jobs)
        self.failures |= for_each_run(work, [r for r in study.runs if not study.is_trained(r)], self.jobs, "trained")
        return study

    def score(self, data: Path) -> dict[str, Any]:
        study = load_study(self.root).changed(self.asked)
        samples = validation_images(study, load_dataset(data, self.classes))
        images = identity(samples)
        waiting = [run for run in study.runs if study.is_trained(run) and not stored_scores(study, run, images)]
        self.failures |= for_each_run(partial(score_run, study, samples, self.device), waiting, self.jobs, "scored")
        scores = {run: found for run in study.runs if (found := stored_scores(study, run, images))}
        return summarise(study, scores, _describe(data, samples), self.failures)

    def _study_of(self, dataset: Dataset, trains_on_all: bool) -> Study:
        study = Study(self.root, dataset.root.resolve().name, fingerprint(dataset), digests(dataset), trains_on_all)
        if (self.root / STUDY).exists() and (stored := load_study(self.root)).has_begun:
            if not stored.learns_from(dataset):
                raise InputError(
                    f"the runs in {self.root} learnt from other images ({stored.data}); score them with --score-only, "
                    "or choose another folder"
                )
            study = stored
        return study.changed(self.asked)


def _describe(data: Path, samples: Sequence[Sample]) -> dict[str, Any]:
    return {"data": data.resolve().name, "images": len(samples), "ships": sum(len(s.labels) for s in samples)}
