"""How many of the ships found without screening are found with it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hullwatch.evaluation.matching import match_ships
from hullwatch.evaluation.scoring import SMALL_UP_TO_PX
from hullwatch.geometry import area
from hullwatch.labels import Label, Shape
from hullwatch.sweep import Findings


def ships_kept(without: Sequence[Findings], screened: Sequence[Findings]) -> dict[str, float]:
    """Shares of the ships, true or false, that are kept: of all, and of the small ones.

    With no ship to keep, each is 0. With ships but no small one, none of those was lost.
    """
    by_image = [_kept(before, after) for before, after in zip(without, screened, strict=True) if before.hulls]
    kept = np.concatenate([np.zeros(0, bool), *by_image])
    small = np.array([area(hull.outline) <= SMALL_UP_TO_PX for found in without for hull in found.hulls], bool)
    shares = {
        "kept": kept.mean() if kept.size else 0,
        "small_kept": kept[small].mean() if small.any() else kept.any(),
    }
    return {"ships": len(kept), "small_ships": int(small.sum())} | {k: round(float(v), 5) for k, v in shares.items()}


def _kept(before: Findings, after: Findings) -> np.ndarray:
    unchanged = {hull.outline.tobytes() for hull in before.hulls} & {hull.outline.tobytes() for hull in after.hulls}
    kept = np.array([hull.outline.tobytes() in unchanged for hull in before.hulls])
    doubtful = np.flatnonzero(~kept)
    changed = [hull for hull in after.hulls if hull.outline.tobytes() not in unchanged]
    labels = [Label(before.hulls[n].outline, Shape.OUTLINE) for n in doubtful]
    matches = match_ships([h.outline for h in changed], np.zeros((0, 2)), [h.score for h in changed], labels)
    kept[doubtful[matches[matches >= 0]]] = True
    return kept
