"""Which networks each of the papers' tables compares, and which published row each stands beside."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from hullwatch.evaluation.scoring import SIZES
from hullwatch_bench.models import PUBLISHED
from hullwatch_train.models import PRESETS, Preset, mvsegnet

PIXEL_METRICS = ("iou", "dice", "precision", "recall", "ap")
BASELINE_TABLES = {"dior": 2, "levir": 3, "maksea": 4}

_PLAIN = replace(mvsegnet.FULL, nested=False, aspp=False, gates=False, attention=False)
_STANDARD_UNETS = {"full": _PLAIN, "slim": replace(_PLAIN, widths=(8, 16, 32, 64))}
_BASELINES = {  # by a published name's letters, as the paper spells them differently in each table
    "fcn": "fcn",
    "unet": "unet",
    "unet++": "unet++",
    "deeplabv3+": "deeplabv3+",
    "segnet": "segnet",
    "segformer": "segformer",
    "attentionunet": "attention-unet",
    "transunet": "transunet",
    "mvsegnet(ours)": "mvsegnet",
}
_SLIM_BASELINES = {
    "unet": "unet-slim",
    "unet++": "mvsegnet-slim:no-aspp:no-gates:no-attention",
    "mvsegnet(ours)": "mvsegnet-slim",
}


@dataclass(frozen=True)
class Row:
    label: str  # as published
    model: str | None  # None where only the published figures are shown
    against: str | None = None  # the model whose score this one's is compared with
    size: str | None = None  # of the ships that are scored; None for all


@dataclass(frozen=True)
class Table:
    title: str
    source: str  # a key of published.json's `accuracy`
    rows: Sequence[Row]
    metrics: Sequence[str] = PIXEL_METRICS  # differences are judged on the first


def tables_for(names: Sequence[str], networks: str, paper_data: str) -> list[Table]:
    """The tables that `--table` names, for the `full` or the `slim` networks."""
    whole = "mvsegnet" if networks == "full" else "mvsegnet-slim"
    tables = {
        "ablation": _ablation(whole),
        "baselines": [_baselines(whole, paper_data)],
        "sizes": [_sizes(whole)],
        "separable": [_separable(f"standard-unet-{networks}")],
    }
    return [table for name in names for table in tables[name]]


def models_in(tables: Sequence[Table]) -> list[str]:
    return list(dict.fromkeys(row.model for table in tables for row in table.rows if row.model))


@contextmanager
def standard_unets() -> Iterator[None]:
    """Within this, the separable U-Net's rival can be trained and loaded by name. Nothing else has a use for it."""
    added = {
        f"standard-unet-{size}": Preset(
            partial(mvsegnet.MVSegNet, layout=layout), "a plain U-Net", "separable-unet", layout.multiple, halo=96
        )
        for size, layout in _STANDARD_UNETS.items()
    }
    PRESETS.update(added)
    try:
        yield
    finally:
        for name in added:
            del PRESETS[name]


def _ablation(whole: str) -> list[Table]:
    aspp, gates, attention = (whole + off for off in (":no-gates:no-attention", ":no-attention", ":no-gates"))
    nested = f"{whole}:no-aspp:no-gates:no-attention"
    components = [
        Row("Baseline (U-Net++)", nested),
        Row("+ASPP", aspp, nested),
        Row("+Attention Gates", gates, aspp),
        Row("+Self-Attention", whole, gates),
        Row("Full Model (MVSegNet)", whole, nested),
    ]
    mechanisms = [
        Row("No Attention", aspp),
        Row("Attention Gates Only", gates, aspp),
        Row("Self Attention Only", attention, aspp),
        Row("Both Attention (MVSegNET)", whole, aspp),
    ]
    return [
        Table("MVSegNet's components", "MVSegNet, Table 5", components),
        Table("MVSegNet's attention", "MVSegNet, Table 6", mechanisms, PIXEL_METRICS[:-1]),
    ]


def _baselines(whole: str, paper_data: str) -> Table:
    source = f"MVSegNet, Table {BASELINE_TABLES[paper_data]}"
    built = _BASELINES if whole == "mvsegnet" else _SLIM_BASELINES
    rows = []
    for label in PUBLISHED["accuracy"][source]["rows"]:
        model = built.get(label.lower().replace("-", "").replace(" ", ""))
        rows.append(Row(label, model, whole if model not in (None, whole) else None))
    return Table("MVSegNet's baselines", source, rows)


def _sizes(whole: str) -> Table:
    source = "MVSegNet, Table 7"
    labels = zip(PUBLISHED["accuracy"][source]["rows"], (*SIZES, None), strict=True)
    rows = [Row(label, whole, size=size) for label, size in labels]
    return Table("MVSegNet by the size of the ship", source, rows, PIXEL_METRICS[:-1])


def _separable(standard: str) -> Table:
    rows = [Row("Standard U-Net", standard), Row("Enhanced U-Net", "separable-unet", standard)]
    return Table("The separable U-Net", "Separable U-Net, section 3.7", rows, ("dice", "precision", "recall"))
