"""A study's scores as tables: the mean and spread over seeds, beside the published rows."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from hullwatch.text import counted, table
from hullwatch_bench.models import PUBLISHED
from hullwatch_bench.papers.study import Run, Study
from hullwatch_bench.papers.tables import Row, Table

FEWEST_SEEDS = 3  # to judge a difference by; two can agree by chance
TITLES = {"iou": "IoU", "dice": "Dice", "precision": "Precision", "recall": "Recall", "ap": "AP", "ship_f1": "Ship F1"}

Scores = Mapping[Run, Mapping[str, Any]]
Figures = dict[str, Any]


def spread(values: Sequence[float]) -> Figures:
    """Over seeds: the mean, and the sample standard deviation."""
    deviation = round(statistics.stdev(values), 4) if len(values) > 1 else None
    return {"mean": round(statistics.fmean(values), 4), "sd": deviation, "values": list(values)}


def difference(ours: Figures, theirs: Figures) -> Figures:
    """The gap between two `spread`s' means, and whether it exceeds the sum of their standard deviations."""
    gap = round(ours["mean"] - theirs["mean"], 4)
    judged = min(len(ours["values"]), len(theirs["values"])) >= FEWEST_SEEDS
    return {"gap": gap, "exceeds_spread": abs(gap) > ours["sd"] + theirs["sd"] if judged else None}


def summarise(study: Study, scores: Scores, scored_on: Figures, failures: Mapping[Run, str]) -> Figures:
    """What `--json` prints."""
    return {
        "trained_on": study.data,
        "scored_on": scored_on,
        "networks": study.networks,
        "recipe_changes": dict(study.settings),
        "tables": [_table(layout, scores) for layout in study.layout],
        "missing": {str(run): failures.get(run, "not trained yet") for run in study.runs if run not in scores},
    }


def _table(layout: Table, scores: Scores) -> Figures:
    published = PUBLISHED["accuracy"][layout.source]
    runs = [found for run, found in scores.items() if any(run.model == row.model for row in layout.rows)]
    by_size = any(row.size for row in layout.rows)
    return {
        "title": layout.title,
        "published_in": layout.source,
        "published_on": published["data"],
        "metrics": list(layout.metrics),
        **{key: sorted({run[key] for run in runs}) for key in ("steps", "crops", "crop_px", "hardware")},
        "size_classes": runs[0].get("size_classes") if runs and by_size else None,
        "rows": [_row(row, layout, scores) | {"published": published["rows"].get(row.label)} for row in layout.rows],
    }


def _row(row: Row, layout: Table, scores: Scores) -> Figures:
    ours, theirs = (_measured(model, row.size, layout.metrics, scores) for model in (row.model, row.against))
    judged = layout.metrics[0]
    gap = (
        {"against": row.against, **difference(ours[judged], theirs[judged])}
        if judged in ours and judged in theirs
        else None
    )
    return {"label": row.label, "model": row.model, "measured": ours, "difference": gap}


def _measured(model: str | None, size: str | None, metrics: Sequence[str], scores: Scores) -> Figures:
    runs = [
        found.get("by_size", {}).get(size, {}) if size else found for run, found in scores.items() if run.model == model
    ]
    figures = [{**(run.get("pixels") or {}), "ship_f1": run.get("ships", {}).get("f1")} for run in runs]
    values = {key: [run[key] for run in figures if run.get(key) is not None] for key in (*metrics, "ship_f1")}
    return {key: spread(seeds) for key, seeds in values.items() if seeds}


def markdown(summary: Figures) -> str:
    scored, changes = summary["scored_on"], summary["recipe_changes"]
    notes = [
        f"Measured: the {summary['networks']} networks, trained on {summary['trained_on']}, and scored on "
        f"{counted(scored['images'], 'image')} of {scored['data']} with {counted(scored['ships'], 'ship')}.",
        "Changes to the papers' recipes: " + (", ".join(f"{k}={v}" for k, v in changes.items()) or "none") + ".",
        "A figure is the mean ± the standard deviation over seeds. A difference exceeds the spread if it is larger "
        f"than the two deviations together; that takes {FEWEST_SEEDS} seeds.",
        *(f"No score for {run}: {cause}" for run, cause in summary["missing"].items()),
    ]
    return "\n\n".join([*map(_section, summary["tables"]), "\n".join(f"- {note}" for note in notes)])


def _section(found: Figures) -> str:
    rows, judged = found["rows"], found["metrics"][0]
    ours = [key for key in TITLES if key == judged or any(key in row["measured"] for row in rows)]
    theirs = [key for key in found["metrics"] if any(key in (row["published"] or {}) for row in rows)]
    header = [
        "Row",
        "Network",
        "Seeds",
        *(TITLES[key] for key in ours),
        *(f"Published {TITLES[key]}" for key in theirs),
    ]
    lines = [
        [
            row["label"],
            row["model"],
            len(row["measured"][judged]["values"]) if judged in row["measured"] else None,
            *(_cell(row["measured"].get(key)) for key in ours),
            *((row["published"] or {}).get(key) for key in theirs),
        ]
        for row in rows
    ]
    notes = [f"Published: {found['published_in']}, on {found['published_on']}."]
    if found["steps"]:
        steps, crops, side, hardware = (
            " or ".join(map(str, found[k])) for k in ("steps", "crops", "crop_px", "hardware")
        )
        notes.append(f"Each run: {steps} steps, {crops} crops of {side} px, on {hardware}.")
    if classes := found["size_classes"]:
        notes.append(
            "Our classes: small up to {small_up_to} {unit}, and large from {large_from} {unit}.".format(**classes)
        )
    notes += [_verdict(row, TITLES[judged]) for row in rows if row["difference"]]
    return f"### {found['title']}\n\n{table(header, lines)}\n\n" + "\n".join(f"- {note}" for note in notes)


def _cell(figure: Figures | None) -> str | None:
    if figure is None:
        return None
    return f"{figure['mean']:.3f}" + ("" if figure["sd"] is None else f" ± {figure['sd']:.3f}")


def _verdict(row: Figures, metric: str) -> str:
    gap = row["difference"]
    verdict = {True: "exceeds the spread", False: "within the spread", None: "too few seeds to judge"}
    return f"{row['label']} against `{gap['against']}`: {metric} {gap['gap']:+.3f}, {verdict[gap['exceeds_spread']]}."
