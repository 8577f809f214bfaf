"""How many of the ships found without screening are found with it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hullwatch.evaluation.scoring import NOT_FOUND, SMALL_UP_TO_PX, score_image
from hullwatch.geometry import area
from hullwatch.inference.scan import RawDetection
from hullwatch.labels import Sample


def ships_kept(
    samples: Sequence[Sample], without: Sequence[RawDetection], screened: Sequence[RawDetection]
) -> dict[str, float]:
    """Of the labelled ships that are found without the screen, the share found with it: of all, and of the small.

    With no ship to keep, each is 0. With ships but no small one, none of those was lost.
    """
    before, after = (np.concatenate(list(map(_found, samples, findings))) for findings in (without, screened))
    kept = after[before]
    small = np.array([area(ship.points) <= SMALL_UP_TO_PX for s in samples for ship in s.labels], bool)[before]
    shares = {
        "kept": kept.mean() if kept.size else 0,
        "small_kept": kept[small].mean() if small.any() else kept.any(),
    }
    counts = {"ships": len(kept), "small_ships": int(small.sum()), "larger_lost": int((~kept & ~small).sum())}
    return counts | {k: round(float(v), 5) for k, v in shares.items()}


def _found(sample: Sample, findings: RawDetection) -> np.ndarray:
    """For each label."""
    image = score_image(sample, [hull.outline for hull in findings.hulls], [hull.score for hull in findings.hulls])
    return image.label_scores != NOT_FOUND
