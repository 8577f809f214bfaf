"""A study's folder: what all of its runs share (`study.json`), unfinished runs, and finished models."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hullwatch.bundle import MANIFEST
from hullwatch.errors import InputError
from hullwatch.files import atomic_path
from hullwatch.labels import Dataset
from hullwatch.labels.splits import is_same_set
from hullwatch_bench.papers.tables import Table, models_in, tables_for
from hullwatch_train.models import find_preset
from hullwatch_train.recipe import Recipe, load_recipe

FORMAT = 1
STUDY = "study.json"
FIXED = {"steps": "--steps", "settings": "--set"}  # with other values, new runs would not compare with the old
SET_BY_STUDY = {"seed": "--seeds", "minutes": "--steps"}


@dataclass(frozen=True)
class Run:
    model: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, seed {self.seed}"

    @property
    def folder_name(self) -> str:
        return f"{self.model.replace(':', '_').replace('+', 'plus')}_seed{self.seed}"


@dataclass(frozen=True)
class Study:
    root: Path
    data: str  # the name of the folder that is trained on
    fingerprint: str  # and of its images
    digests: Sequence[str] = ()
    trains_on_all: bool = False  # a folder without a split keeps nothing aside, because others are scored
    tables: Sequence[str] = ("ablation", "baselines", "sizes", "separable")
    networks: str = "slim"
    seeds: int = 3
    steps: int | None = None  # for each run; None is the recipe's whole length
    settings: Mapping[str, Any] = field(default_factory=dict)
    paper_data: str = "maksea"

    @property
    def layout(self) -> list[Table]:
        return tables_for(self.tables, self.networks, self.paper_data)

    @property
    def runs(self) -> list[Run]:
        """Seed by seed, so that a study that is cut short has whole tables."""
        return [Run(model, seed) for seed in range(self.seeds) for model in models_in(self.layout)]

    @property
    def has_begun(self) -> bool:
        return any(self.root.glob("*/*_seed*/*.safetensors"))

    def learns_from(self, dataset: Dataset) -> bool:
        return is_same_set(dataset, self.fingerprint, self.digests)

    def training_folder(self, run: Run) -> Path:
        return self.root / "training" / run.folder_name

    def model_folder(self, run: Run) -> Path:
        return self.root / "models" / run.folder_name

    def is_trained(self, run: Run) -> bool:
        return (self.model_folder(run) / MANIFEST).is_file()

    def changes(self, run: Run) -> dict[str, Any]:
        """What this run changes in its paper's recipe."""
        changes = {"seed": run.seed, **self.settings} | ({"val_fraction": 0} if self.trains_on_all else {})
        if self.steps is None:
            return changes
        return changes | _shortened(load_recipe(find_preset(run.model).recipe).replace(changes), self.steps)

    def changed(self, asked: Mapping[str, Any]) -> Study:
        """With the options that were given this time."""
        for key, option in FIXED.items():
            if key in asked and asked[key] != getattr(self, key) and self.has_begun:
                raise InputError(
                    f"the runs in {self.root} have {option} {getattr(self, key) or 'unset'}, and others would not "
                    "compare with them; choose another folder"
                )
        for key in SET_BY_STUDY.keys() & asked.get("settings", {}):
            raise InputError(f"--set {key} would make the runs unequal; use {SET_BY_STUDY[key]}")
        Recipe().replace(asked.get("settings", {}))
        return dataclasses.replace(self, **asked)

    def save(self) -> None:
        fields = {"format": FORMAT, **dataclasses.asdict(self)}
        del fields["root"]
        with atomic_path(self.root / STUDY) as draft:
            draft.write_text(json.dumps(fields, indent=1), encoding="utf-8")


def load_study(root: Path) -> Study:
    if not (root / STUDY).is_file():
        raise InputError(f"{root} holds no runs to score: it has no {STUDY}")
    try:
        fields = json.loads((root / STUDY).read_bytes())
        if (version := fields.pop("format")) != FORMAT:
            raise InputError(f"{root} has study format {version}, and this hullwatch reads {FORMAT}; upgrade it")
        return Study(root, **fields)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{root / STUDY} is damaged: {type(error).__name__}: {error}") from error


def _shortened(recipe: Recipe, steps: int) -> dict[str, Any]:
    """The recipe's schedule drawn over `steps`, rounded up to whole epochs, with no early stop.

    Each epoch ends with a score and a checkpoint, so there are only as many as the schedule needs.
    """
    cycles = math.ceil(recipe.epochs / recipe.restart_epochs)
    epochs = min({"plateau": recipe.epochs, "cosine-restarts": cycles, "linear": 1}[recipe.schedule], steps)
    crops = math.ceil(steps / epochs) * recipe.batch * recipe.accumulate
    return {"epochs": epochs, "epoch_crops": crops, "restart_epochs": 1, "patience": 0}
