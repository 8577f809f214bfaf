"""Our recipe and the peer, trained for the same time on the same images, and scored by the same code."""

from __future__ import annotations

import dataclasses
import json
import logging
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hullwatch.bundle import MANIFEST
from hullwatch.detector import Detector
from hullwatch.errors import InputError
from hullwatch.evaluation.evaluate import CURVE_FROM
from hullwatch.evaluation.scoring import Report, score_image
from hullwatch.geometry import rectangle
from hullwatch.labels import Label, Sample, Shape
from hullwatch_bench.peer.environment import Peer
from hullwatch_bench.process import time_command
from hullwatch_train.data import Parts, load_parts
from hullwatch_train.recipe import load_recipe
from hullwatch_train.thresholds import RECALL_WEIGHT

log = logging.getLogger(__name__)

Found = list[tuple[list[np.ndarray], list[float]]]  # each image's polygons and their scores


def compare(data: Path, folder: Path, minutes: float) -> list[dict[str, Any]]:
    """A row for each detector and way of matching. What `folder` already holds is not trained again."""
    parts = load_parts(data, load_recipe("edge"))
    if not any(sample.labels for sample in parts.held) or not parts.val:
        raise InputError(f"{data} is too small: ships are needed to hold back, and images to validate on")
    samples = (*parts.held, *parts.val)
    rows = []
    for name, find in (("YOLO26n-obb", _theirs), ("separable-unet-edge", _ours)):
        found = find(parts, samples, folder, minutes)
        for quads in (False, True):
            images = [
                score_image(_as_rectangles(sample) if quads else sample, *ships, quads=quads)
                for sample, ships in zip(samples, found, strict=True)
            ]
            threshold = _best_threshold(Report(images[: len(parts.held)], 0))
            metrics = Report(images[len(parts.held) :], threshold).metrics()
            figures = {key: metrics["ships"][key] for key in ("f1", "precision", "recall", "ap")}
            figures["pixel_iou"] = (metrics["pixels"] or {}).get("iou")
            rows.append({"detector": name, "matched_as": "rectangles" if quads else "labelled", **figures})
    return rows


def _ours(parts: Parts, samples: Sequence[Sample], folder: Path, minutes: float) -> Found:
    run = folder / "ours"
    log.info("training ours in %s", run)
    options = ["--resume"] if (run / MANIFEST).exists() else ["--minutes", minutes, "--set", "cache_mb=3000"]
    time_command([sys.executable, "-m", "hullwatch", "train", parts.dataset.root, "-o", run, "--compile", *options])
    with Detector(run) as detector:
        scans = detector.scan([sample.image for sample in samples], CURVE_FROM)
        return [([hull.outline for hull in scan.hulls], [hull.score for hull in scan.hulls]) for scan in scans]


def _theirs(parts: Parts, samples: Sequence[Sample], folder: Path, minutes: float) -> Found:
    answer = folder / "peer" / "found.json"
    if not answer.exists():
        log.info("training the peer in %s", answer.parent)
        side_px = round(statistics.median(max(sample.height, sample.width) for sample in parts.train) / 32) * 32
        images = [sample.image for sample in samples]
        answer.write_text(json.dumps(Peer().ask("train", lay_out(parts, answer.parent), side_px, minutes, *images)))
    return [(list(np.array(boxes)), scores) for boxes, scores in json.loads(answer.read_bytes())["found"]]


def lay_out(parts: Parts, folder: Path) -> Path:
    """The training and held-back images as an oriented-box set for Ultralytics. Returns its description's path."""
    for split, samples in (("train", parts.train), ("val", parts.held)):
        images, labels = (folder / kind / split for kind in ("images", "labels"))
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(samples):
            link = images / f"{number}{sample.image.suffix}"
            link.unlink(missing_ok=True)
            link.symlink_to(sample.image.resolve())
            boxes = [(rectangle(label.points) / (sample.width, sample.height)).clip(0, 1) for label in sample.labels]
            lines = (" ".join(["0", *(f"{value:.6f}" for value in box.ravel())]) + "\n" for box in boxes)
            (labels / f"{number}.txt").write_text("".join(lines))
    description = {"path": str(folder.absolute()), "train": "images/train", "val": "images/val", "names": ["ship"]}
    (folder / "data.yaml").write_text(json.dumps(description))
    return folder.absolute() / "data.yaml"


def _as_rectangles(sample: Sample) -> Sample:
    """The peer draws rectangles, which cannot follow a bow. This way neither side is asked to."""
    labels = (s if s.shape is Shape.BOX else Label(rectangle(s.points), Shape.RECTANGLE) for s in sample.labels)
    return dataclasses.replace(sample, labels=tuple(labels))


def _best_threshold(held: Report) -> float:
    """By the F-score that `train` maximises."""
    thresholds, precision, recall = held.ships.curve()
    merit = precision * recall / np.maximum(RECALL_WEIGHT**2 * precision + recall, 1e-9)
    return float(thresholds[merit.argmax()]) if len(thresholds) else 0.0
