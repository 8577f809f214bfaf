"""`hullwatch bench chart`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from hullwatch.cli.console import print_rows, say
from hullwatch.cli.options import Classes, Json, takes_options
from hullwatch.errors import needs_extra
from hullwatch.options import Options

app = typer.Typer()

SUFFIXES = (".png", ".svg", ".pdf")


@app.command(short_help="Draw accuracy against latency.")
@takes_options("backend")
def chart(
    options: Options,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled folder; its validation split is scored.")],
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="Bundles, runs or names. [default: all shipped]")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", dir_okay=False, help="A PNG, SVG or PDF file.")
    ] = Path("accuracy-latency.png"),
    classes: Classes = None,
    json: Json = False,
) -> None:
    """Score and time each model at each precision that this machine runs, and draw the one against the other."""
    if output.suffix.lower() not in SUFFIXES:
        raise typer.BadParameter(f"its name must end in {', '.join(SUFFIXES)}", param_hint="--output")
    with needs_extra("train"):
        from hullwatch.bundle import load_bundle, shipped_models
        from hullwatch.evaluation.evaluate import choose_split
        from hullwatch.labels import load_dataset
        from hullwatch_bench.chart import draw, measure_points

    bundles, dataset = list(map(load_bundle, models or shipped_models())), load_dataset(data, classes or ())
    titles = [bundle.title for bundle in bundles]
    splits = [choose_split(dataset, bundle) for bundle in bundles]
    split, samples = min(splits, key=lambda chosen: len(chosen[1]))  # a model may have learnt the rest
    points = []
    for bundle in bundles:
        name = bundle.title if titles.count(bundle.title) == 1 else str(bundle.root)
        points += [dataclasses.replace(point, model=name) for point in measure_points(bundle, samples, options.backend)]
    print_rows(list(map(dataclasses.asdict, points)), json)
    draw(points, f"{data.resolve().name} ({split})", output)
    say(f"wrote {output}")
