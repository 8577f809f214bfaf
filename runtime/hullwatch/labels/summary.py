"""A few lines about a data set, to check before hours are spent on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hullwatch.geometry import rectangle
from hullwatch.labels.dataset import Dataset, Sample, Shape
from hullwatch.text import counted

KINDS = {Shape.OUTLINE: "outline", Shape.RECTANGLE: "oriented rectangle", Shape.BOX: "upright box"}


def summarise(dataset: Dataset) -> str:
    """The format, the images and ships of each split, their kinds and sizes, and what was skipped or assumed."""
    rows = [("train", _split(dataset.train) if dataset.train else "no images")]
    rows.append(("val", _split(dataset.val) if dataset.val else "none given"))
    if dataset.test:
        rows.append(("test", f"{_split(dataset.test)}; not used"))
    samples = dataset.train + dataset.val
    labels = [label for sample in samples for label in sample.labels]
    if sizes := sorted({(sample.width * sample.height, f"{sample.width}x{sample.height}") for sample in samples}):
        rows.append(("images", " to ".join(dict.fromkeys((sizes[0][1], sizes[-1][1]))) + " px"))
    if labels:
        shapes = Counter(label.shape for label in labels).most_common()
        rows.append(("labels", ", ".join(counted(count, KINDS[shape]) for shape, count in shapes)))
        corners = np.array([rectangle(label.points) for label in labels])
        lengths = np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2).max(axis=1)
        rows.append(("ships", f"{lengths.min():.0f} to {lengths.max():.0f} px long, median {np.median(lengths):.0f}"))
    rows += [("skipped", line) for line in dataset.skipped or ("nothing",)]
    rows += [("note", line) for line in dataset.notes]
    lines = [f"{dataset.root} ({dataset.format})", *(f"  {title:<8}{text}" for title, text in rows)]
    # File and class names come from other people, and must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)


def _split(samples: Sequence[Sample]) -> str:
    ships = sum(len(sample.labels) for sample in samples)
    empty = sum(not sample.labels for sample in samples)
    scenes = len({sample.scene for sample in samples})
    origin = f" from {counted(scenes, 'scene')}" if scenes < len(samples) else ""
    return f"{counted(len(samples), 'image')}{origin} ({empty:,} ship-free), {counted(ships, 'ship')}"
