"""Scoring a trained model as its paper does: by pixels, at a threshold of 0.5, with nothing fitted."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hullwatch.backends import BackendOptions
from hullwatch.bundle import Bundle, load_bundle
from hullwatch.detector import Detector
from hullwatch.errors import InputError
from hullwatch.evaluation.evaluate import CURVE_FROM, evaluate
from hullwatch.evaluation.scoring import Tally
from hullwatch.files import atomic_path
from hullwatch.labels import Dataset, Sample, Shape
from hullwatch.labels.splits import split_off
from hullwatch_bench.papers.study import Run, Study
from hullwatch_train.backend import TorchBackend
from hullwatch_train.crops import Crops
from hullwatch_train.models import Segmenter
from hullwatch_train.optimise import choose_device
from hullwatch_train.recipe import Recipe
from hullwatch_train.targets import HULL
from hullwatch_train.weights import load_model

SCORES = "scores.json"
THRESHOLD = 0.5
BATCH_PX = 512 * 512  # small tiles go through the network together


def validation_images(study: Study, dataset: Dataset) -> tuple[Sample, ...]:
    """The folder's validation split. Without one, all of another folder, or what training set aside of its own."""
    samples = dataset.val or dataset.train
    # By name too, as `pack` renames the images.
    if not dataset.val and (study.learns_from(dataset) or dataset.root.resolve().name == study.data):
        if study.trains_on_all or not study.learns_from(dataset):
            raise InputError(f"the runs learnt from {dataset.root}, which has no validation split; give --val FOLDER")
        fraction = study.settings.get("val_fraction", Recipe().val_fraction)
        samples = split_off(dataset.train, fraction)[1]
    exact = [s for s in samples if s.is_complete and all(label.shape is not Shape.BOX for label in s.labels)]
    if not any(sample.labels for sample in exact):
        raise InputError(
            f"{dataset.root} has no validation image whose ships are outlines or oriented rectangles, and upright "
            "boxes do not say which pixels are ship; give --val FOLDER"
        )
    return tuple(exact)


def identity(samples: Sequence[Sample]) -> str:
    """Changes with the images' names or their labels."""
    digest = hashlib.sha256()
    for sample in samples:
        digest.update(ascii(sample.image.name).encode() + b"".join(label.points.tobytes() for label in sample.labels))
    return digest.hexdigest()[:16]


def stored_scores(study: Study, run: Run, images: str) -> dict[str, Any] | None:
    """The run's scores, if they are of the images with this `identity`."""
    path = study.model_folder(run) / SCORES
    scores = json.loads(path.read_bytes()) if path.is_file() else {}
    return scores if scores.get("images") == images else None


def score_run(study: Study, samples: Sequence[Sample], device: str, run: Run) -> None:
    bundle = load_bundle(study.model_folder(run))
    recipe = Recipe().replace(bundle.training["recipe"])
    model = load_model(bundle).to(choose_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    scores: dict[str, Any]
    if recipe.sampling == "resize":
        scores = {"pixels": score_resized(model, samples, recipe.crop_px)}
    else:
        scores = _score_tiles(bundle, model, samples)
    scores |= {key: bundle.training[key] for key in ("steps", "crops", "hardware")} | {"crop_px": recipe.crop_px}
    _write(study.model_folder(run) / SCORES, scores | {"images": identity(samples)})


@torch.no_grad()
def score_resized(model: Segmenter, samples: Sequence[Sample], side_px: int) -> dict[str, Any]:
    """Each image and its mask shrunk to a square, in which a pixel that is at least half ship counts as ship."""
    crops, rows = Crops([samples], Recipe(sampling="resize", crop_px=side_px)), []
    for tiles, targets in torch.utils.data.DataLoader(crops, 8, sampler=range(len(samples))):
        found = (model(tiles.to(model.mean.device))[0][:, HULL].sigmoid() >= THRESHOLD).cpu()
        counts = torch.bincount((2 * (targets[:, HULL] >= 0.5) + found).flatten(), minlength=4)
        kinds = np.array([(0, 0, 1, 1), (0, 1, 0, 1), (0, 0, 0, 0), counts.tolist()])  # truth, score, size, count
        rows.append(kinds[:, counts.numpy() > 0])
    figures = Tally.of(rows).metrics(THRESHOLD)
    return {"dice": figures["f1"]} | {key: figures[key] for key in ("iou", "precision", "recall")}


def _score_tiles(bundle: Bundle, model: Segmenter, samples: Sequence[Sample]) -> dict[str, Any]:
    """In tiles of the training size with no overlap, so that every network has the same context."""
    side_px = bundle.training["recipe"]["crop_px"]
    bundle = dataclasses.replace(bundle, tiling=dataclasses.replace(bundle.tiling, tile=side_px, halo=0, fixed=True))
    quads = all(label.shape is Shape.RECTANGLE for sample in samples for label in sample.labels)
    backend = TorchBackend(bundle, BackendOptions(), model)
    backend.batch = max(backend.batch, BATCH_PX // side_px**2)
    # The papers threshold pixels alone, so no blob is dropped for its score.
    with Detector(bundle, backend=backend, threshold=CURVE_FROM) as detector:
        metrics = evaluate(detector, samples, quads=quads).metrics()
    return {key: metrics[key] for key in ("pixels", "ships", "by_size", "size_classes")}


def _write(path: Path, scores: dict[str, Any]) -> None:
    with atomic_path(path) as draft:
        draft.write_text(json.dumps(scores, indent=1), encoding="utf-8")
