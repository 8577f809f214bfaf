"""`hullwatch bench models`."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from hullwatch.cli import options
from hullwatch.cli.console import print_json
from hullwatch.errors import needs_extra

app = typer.Typer()


@app.command(short_help="Size and latency of each network.")
def models(
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A model to measure; repeat it. [default: all]")
    ] = None,
    latency: Annotated[bool, typer.Option(help="Time the models as well as counting.")] = True,
    size: Annotated[int, typer.Option(min=1, max=4096, metavar="N", help="Side of the tiles that are timed.")] = 512,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto takes a GPU if there is one.")] = "auto",
    seconds: Annotated[float, typer.Option(min=0.001, help="Time allowed for each model and batch size.")] = 12.0,
    memory_gb: Annotated[float, typer.Option(min=0.001, help="Memory allowed for activations on a CPU.")] = 3.0,
    fp16: Annotated[bool, typer.Option("--fp16", help="Time in half precision, on a GPU.")] = False,
    compiled: Annotated[bool, typer.Option("--compile", help="Time after torch.compile.")] = False,
    json: options.Json = False,
) -> None:
    """Parameters, multiply-accumulates and latency of each network, beside the published figures."""
    with needs_extra("train"):
        from hullwatch_bench.models import Timing, markdown, measure_models

    rows = measure_models(model or (), Timing(size, device, seconds, memory_gb, fp16, compiled) if latency else None)
    if json:
        print_json(rows)
    else:
        print(markdown(rows))
