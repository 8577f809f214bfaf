"""`hullwatch bench papers`."""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Annotated, Literal

import typer

from hullwatch.cli import options
from hullwatch.cli.console import print_json, say
from hullwatch.errors import needs_extra

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


class TableName(enum.Enum):
    ABLATION = "ablation"
    BASELINES = "baselines"
    SIZES = "sizes"
    SEPARABLE = "separable"


@app.command(short_help="Train and score the papers' comparisons.")
def papers(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A labelled folder.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="For the runs. A rerun carries on from them.")
    ] = Path("runs/papers"),
    tables: Annotated[
        list[TableName] | None, typer.Option("--table", help="A table to make; repeat it. [default: all]")
    ] = None,
    networks: Annotated[
        Literal["slim", "full"] | None, typer.Option(help="The full networks need a GPU. [default: slim]")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The budget of each run. [default: the whole recipe]")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=100, metavar="N", help="Runs of each. [default: 3]")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one value of the recipes; repeat it.")
    ] = None,
    val: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Score on this folder, and not on DATA.")] = None,
    paper_data: Annotated[
        Literal["maksea", "dior", "levir"] | None,
        typer.Option(help="The data set whose published baselines are shown. [default: maksea]"),
    ] = None,
    train_only: Annotated[bool, typer.Option("--train-only", help="Leave the scoring to another machine.")] = False,
    score_only: Annotated[bool, typer.Option("--score-only", help="Score the finished runs; train none.")] = False,
    jobs: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Runs at once, on the one device.")] = 1,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="auto is CUDA where there is one.")] = "auto",
    classes: options.Classes = None,
    json: options.Json = False,
) -> None:
    """Train the networks that the two papers compare, by their recipes, and print the scores beside the published.

    Example: hullwatch bench papers my-harbours --table ablation --steps 2000 --jobs 6
    """
    if train_only and (score_only or val):
        raise typer.BadParameter("it scores nothing, so leave out --score-only and --val", param_hint="--train-only")
    with needs_extra("train"):
        from hullwatch_bench.papers.compare import Comparison
        from hullwatch_bench.papers.report import markdown
        from hullwatch_train.recipe import parse_settings

    asked = {
        "tables": list(dict.fromkeys(name.value for name in tables or ())),
        "settings": parse_settings(settings or ()),
        "networks": networks,
        "steps": steps,
        "seeds": seeds,
        "paper_data": paper_data,
    }
    comparison = Comparison(output, {key: value for key, value in asked.items() if value}, classes or (), device, jobs)
    if not score_only:
        comparison.train(data, val, scored_later=train_only)
    if train_only:
        say(f"Next: hullwatch bench papers VAL -o {output} --score-only")
    elif json:
        print_json(comparison.score(val or data))
    else:
        print(markdown(comparison.score(val or data)))
    if comparison.failures:
        raise typer.Exit(1)
