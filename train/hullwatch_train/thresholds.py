"""Fitting how maps become ships, and what a score means, on held-back images."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from hullwatch.backends import Backend
from hullwatch.bundle import Bundle, CloserLook, Pyramid, Thresholds, Tiling
from hullwatch.detector import Detector
from hullwatch.evaluation.evaluate import evaluate
from hullwatch.evaluation.matching import UNMATCHED
from hullwatch.evaluation.reviewed import reviewed
from hullwatch.geometry import rectangle
from hullwatch.labels import Label, Sample, Shape
from hullwatch.ships.blob import SCORE
from hullwatch.ships.hulls import score
from hullwatch_train.data import thin_out
from hullwatch_train.mining import judge

MIN_SHIPS = 40  # with fewer, a fit would be noise
MAX_PIXELS = 100_000_000  # of each folder
MAX_HALO_PIXELS = 6_000_000
HALO_TOLERANCE = 0.005
HULL_LEVELS = (0.2, 0.3, 0.4, 0.5, 0.6)
CORE_LEVELS = (0.1, 0.2, 0.35, 0.5, 0.65)
SCORE_LEVELS = np.arange(0.1, 0.71, 0.01).round(2)
RECALL_WEIGHT = 2**0.5  # the beta of the F-score that is maximised: a miss counts as two false alarms
RIDGE = 0.02
ALARM_COST = 0.1  # of the F-score, for one false alarm a megapixel in the folders without ships
LEAST_SHIP_FREE_MPX = 50  # on less, one alarm would decide the threshold
CROWD_TOLERANCE = 0.003  # held-back images may hold too few crowds to show a gain, but not to show harm
REVIEW_RECALL_TOLERANCE = 0.005


@dataclasses.dataclass(frozen=True)
class _Candidates:
    """Every hull in a folder's images at any score."""

    evidence: np.ndarray
    true: np.ndarray
    labels: int
    mpx: float


class _Remembering(Backend):
    """Runs each tile once, however many thresholds are tried on it."""

    def __init__(self, backend: Backend) -> None:
        self.name, self.precision, self.device = backend.name, backend.precision, backend.device
        self._backend = backend
        self._maps: dict[bytes, tuple[tuple[int, ...], bytes]] = {}

    def run(self, tiles: np.ndarray) -> np.ndarray:
        key = hashlib.sha256(tiles.tobytes()).digest() + bytes(str(tiles.shape), "ascii")
        if key not in self._maps:
            maps = self._backend.run(tiles)
            self._maps[key] = (maps.shape, zlib.compress(maps.tobytes(), 1))
        shape, packed = self._maps[key]
        return np.frombuffer(bytearray(zlib.decompress(packed)), np.uint8).reshape(shape)


def pyramid_for(longest_px: float) -> Pyramid:
    """For a model that learnt ships up to this length. Each level takes over a little before the finer one ends."""
    return Pyramid((3, 3), shortest_px=longest_px / 4, min_aspect=1.5)


def fit_thresholds(
    bundle: Bundle, backend: Backend, held: Sequence[Sequence[Sample]], unlabelled_under_px: Sequence[float] = ()
) -> Bundle | None:
    """The bundle with one set of thresholds for all the folders, or None where they hold too few ships.

    A folder counts by the root of its ships, so that marinas neither drown out open sea nor count the same.
    """
    lengths = unlabelled_under_px or [0] * len(held)
    # Where only some detections were reviewed, a lower threshold would seem to raise no false alarm.
    held = [[sample for sample in samples if sample.is_searched] for samples in held]
    folders = [(thin_out(samples, MAX_PIXELS), px) for samples, px in zip(held, lengths, strict=True) if samples]
    if sum(len(sample.labels) for samples, _ in folders for sample in samples) < MIN_SHIPS:
        return None
    backend = _Remembering(backend)

    def attempt(hull: float, core: float, closer_look: CloserLook | None = None) -> tuple[float, Bundle]:
        trial = dataclasses.replace(bundle, thresholds=Thresholds(hull=hull, core=core), closer_look=closer_look)
        detector = Detector(trial, backend=backend)
        merit, fitted = _fit_score([_candidates(detector, *folder) for folder in folders], trial.thresholds)
        return merit, dataclasses.replace(trial, thresholds=fitted)

    best = max((attempt(hull, 0.5) for hull in HULL_LEVELS), key=lambda fit: fit[0])
    if bundle.maps > 1:
        hull = best[1].thresholds.hull
        best = max([best, *(attempt(hull, core) for core in CORE_LEVELS if core != 0.5)], key=lambda fit: fit[0])
        if CloserLook().suits(bundle.tiling):
            closer = attempt(hull, best[1].thresholds.core, CloserLook())
            best = closer if closer[0] >= best[0] - CROWD_TOLERANCE else best
    return best[1]


def fit_to_review(tuned: Detector, start: Detector, held: Sequence[Sample]) -> Bundle | None:
    """The tuned bundle at the highest score that finds as many ships as `start` does, or None if there are too few.

    An officer rejects detections in order to see fewer, so what the model has learnt is spent on that. A confirmed
    ship is matched by its centre: its label is the starting model's own outline, which would favour that model.
    """
    samples = [
        dataclasses.replace(s, labels=tuple(Label(rectangle(ship.points), Shape.RECTANGLE) for ship in s.labels))
        for s in thin_out([sample for sample in held if sample.is_searched], MAX_PIXELS)
    ]
    if (ships := sum(len(sample.labels) for sample in samples)) < MIN_SHIPS:
        return None

    def true_scores(detector: Detector) -> np.ndarray:
        found = _candidates(detector, samples, 0)
        return score(found.evidence, detector.bundle.thresholds)[found.true]

    wanted = (true_scores(start) >= start.threshold).sum() - REVIEW_RECALL_TOLERANCE * ships
    enough = (true_scores(tuned) >= SCORE_LEVELS[:, None]).sum(axis=1) >= wanted
    level = float(SCORE_LEVELS[enough].max(initial=SCORE_LEVELS[0]))
    return dataclasses.replace(tuned.bundle, thresholds=dataclasses.replace(tuned.bundle.thresholds, score=level))


def fit_halo(bundle: Bundle, backend: Backend, held: Sequence[Sequence[Sample]]) -> Tiling:
    """For a model that looks at its whole tile, the least overlap that segments as well as a quarter tile's does.

    The tiling stays as it is for other models, and where no held-back image with a ship is larger than a tile.
    """
    tiling, step = bundle.tiling, max(bundle.tiling.multiple // 2, 1)
    seamed = [s for samples in held for s in samples if s.labels and max(s.height, s.width) > tiling.window]
    halos = sorted({tiling.window // parts // step * step for parts in (16, 8, 4)} - {0})
    if not (tiling.fixed and seamed and halos):
        return tiling
    trials = [dataclasses.replace(tiling, tile=tiling.window - 2 * halo, halo=halo) for halo in halos]
    detectors = [Detector(dataclasses.replace(bundle, tiling=trial), backend=backend) for trial in trials]
    summaries = [evaluate(detector, thin_out(seamed, MAX_HALO_PIXELS)).summary() for detector in detectors]
    merits = [summary.get("pixel_iou", summary["f1"]) for summary in summaries]
    return next(trial for trial, merit in zip(trials, merits, strict=True) if merit >= merits[-1] - HALO_TOLERANCE)


def _candidates(detector: Detector, samples: Sequence[Sample], unlabelled_under_px: float) -> _Candidates:
    evidence, true = [], []
    for found, sample in zip(detector.scan([s.image for s in samples], threshold=0), samples, strict=True):
        hulls = reviewed(sample, [hull.outline for hull in found.hulls], found.hulls)
        matches, doubtful = judge(sample, hulls, unlabelled_under_px)
        evidence += [hull.evidence for hull in itertools.compress(hulls, ~doubtful)]
        true += (matches[~doubtful] != UNMATCHED).tolist()
    return _Candidates(
        np.array(evidence).reshape(-1, 4 if detector.bundle.maps > SCORE else 3),
        np.array(true, bool),
        sum(len(sample.labels) for sample in samples),
        sum(sample.height * sample.width for sample in samples) / 1e6,
    )


def _fit_score(folders: Sequence[_Candidates], thresholds: Thresholds) -> tuple[float, Thresholds]:
    """The merit is the folders' weighted F-score, less a cost for the false alarms in folders without ships."""
    roots = np.sqrt([folder.labels for folder in folders])
    true = np.concatenate([folder.true for folder in folders])
    if min(true.sum(), (~true).sum()) >= MIN_SHIPS // 4:
        each = roots.max() / np.where(roots > 0, roots, np.median(roots[roots > 0]))
        weights = np.repeat(each, [len(folder.true) for folder in folders])
        fitted = fit_logistic(np.concatenate([folder.evidence for folder in folders]), true, weights)
        thresholds = dataclasses.replace(thresholds, score_weights=tuple(fitted.round(4)))
    merit, ship_free_mpx = np.zeros(len(SCORE_LEVELS)), sum(folder.mpx for folder in folders if not folder.labels)
    for folder, weight in zip(folders, roots / roots.sum(), strict=True):
        kept = score(folder.evidence, thresholds) >= SCORE_LEVELS[:, None]
        if folder.labels:
            worst = RECALL_WEIGHT**2 * folder.labels + kept.sum(axis=1)
            merit += weight * (1 + RECALL_WEIGHT**2) * (kept & folder.true).sum(axis=1) / worst
        else:
            merit -= ALARM_COST * kept.sum(axis=1) / max(ship_free_mpx, LEAST_SHIP_FREE_MPX)
    smoothed = np.convolve(np.pad(merit, 5, mode="edge"), np.ones(11) / 11, "valid")  # a plateau's middle, not a spike
    return float(smoothed.max()), dataclasses.replace(thresholds, score=float(SCORE_LEVELS[smoothed.argmax()]))


def fit_logistic(evidence: np.ndarray, true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The bias and slopes of a weighted logistic regression, by Newton's method."""
    inputs = np.column_stack([np.ones(len(evidence)), evidence])
    fitted = np.zeros(inputs.shape[1])
    for _ in range(25):
        chance = 0.5 + 0.5 * np.tanh(inputs @ fitted / 2)
        slope = inputs.T @ (weights * (chance - true)) + RIDGE * fitted
        curvature = (inputs.T * (weights * chance * (1 - chance))) @ inputs + RIDGE * np.eye(len(fitted))
        fitted -= np.linalg.solve(curvature, slope)
    return fitted
