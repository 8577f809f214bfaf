"""`hullwatch export`."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hullwatch.cli import options
from hullwatch.cli.console import say
from hullwatch.errors import needs_extra
from hullwatch.text import table

if TYPE_CHECKING:
    from hullwatch.bundle import Bundle

app = typer.Typer()


@app.command("export")
def export_command(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN|NET.onnx", help="A training run, a bundle, a shipped model or a plain ONNX file."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="BUNDLE", help="A new folder, or a bundle to replace.")
    ],
    calibrate: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DATA", help="A labelled folder to calibrate and measure on; repeat it. [default: the run's]"
        ),
    ] = None,
    classes: options.Classes = None,
    tiles: Annotated[
        int | None,
        typer.Option(
            min=1, max=4096, metavar="N", help="Tiles to calibrate on. [default: 144, fewer for a heavy model]"
        ),
    ] = None,
    gate_mpx: Annotated[
        float | None,
        typer.Option(min=0.01, metavar="MPX", help="Megapixels to measure on. [default: 80, fewer for a heavy model]"),
    ] = None,
    float_layers: Annotated[
        int, typer.Option(min=0, metavar="N", help="The most layers that INT8 may leave in float to pass the gate.")
    ] = 16,
    int8: Annotated[
        Literal["both", "cpu", "tensorrt", "none"], typer.Option("--int8", help="The INT8 graphs to make.")
    ] = "both",
    compact: Annotated[
        bool, typer.Option("--compact", help="Round the kernels to bfloat16, so that the bundle compresses well.")
    ] = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="What results and health call it. [default: RUN's]")
    ] = None,
    version: Annotated[str, typer.Option("--version", metavar="TEXT", help="Its version, such as 2025.1.")] = "",
    gsd_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="FINEST COARSEST", help="Metres a pixel that the model suits. [default: the run's]"),
    ] = None,
    terms: Annotated[str | None, typer.Option(metavar="TEXT", help="The data's terms. [default: the run's]")] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="NET.onnx: the mean of its training.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="NET.onnx: the deviation of its training.")] = None,
    scale: Annotated[
        float | None,
        typer.Option(metavar="1|255", help="NET.onnx: white, before those. [default: 255 if one is above 1, else 1]"),
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="NET.onnx: it takes blue first.")] = False,
    tensor: Annotated[str | None, typer.Option(metavar="NAME", help="NET.onnx: its output, of several.")] = None,
    channel: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="NET.onnx: the ships' class, of several, from 0.")
    ] = None,
    activation: Annotated[
        Literal["sigmoid", "softmax", "none"] | None,
        typer.Option(help="NET.onnx: what makes its output probabilities. [default: by its last layer and classes]"),
    ] = None,
    size: Annotated[
        int | None,
        typer.Option(min=32, max=4096, metavar="N", help="NET.onnx: the side of its tiles, halo included."),
    ] = None,
    halo: Annotated[
        int | None, typer.Option(min=0, max=1024, metavar="N", help="NET.onnx: its halo. [default: measured on DATA]")
    ] = None,
) -> None:
    """Turn a training run, or a segmentation network made elsewhere, into a bundle for a station.

    It holds ONNX graphs in FP32, FP16 and INT8, each with its measured accuracy.
    A graph that loses more than 0.01 of FP32's F1 or recall is kept, but `--precision auto` will not take it.
    """
    if gsd_range and not 0 < gsd_range[0] <= gsd_range[1] < float("inf"):
        raise typer.BadParameter("give the finest and then the coarsest, both above 0", param_hint="--gsd-range")
    means, deviations = _numbers(mean, "--mean"), _numbers(std, "--std")
    with needs_extra("export"):
        from hullwatch_export.ends import Conventions
        from hullwatch_export.export import INT8_TARGETS, export

    bundle = export(
        run,
        output,
        calibrate or (),
        classes=classes or (),
        tiles=tiles,
        gate_mpx=gate_mpx,
        float_layers=float_layers,
        name=name,
        model_version=version,
        conventions=Conventions(means, deviations, scale, bgr, tensor, channel, activation, size, halo),
        gsd_range_m=gsd_range,
        terms=terms,
        compact=compact,
        int8_for=[target for target in INT8_TARGETS if int8 in (target, "both")],
    )
    figures = ("f1", "recall", "small_f1", "small_recall", "pixel_iou")
    measured = any(graph.accuracy for graph in bundle.segmenters)
    rows = [
        [
            graph.file,
            f"{(bundle.root / graph.file).stat().st_size / 1e6:.1f}",
            *map(graph.accuracy.get, figures),
            "not measured" if not measured else "passed" if bundle.passes_gate(graph) else "failed",
        ]
        for graph in bundle.segmenters
    ]
    print(table(["graph", "MB", *(name.replace("_", " ") for name in figures), "gate"], rows))
    say(f"wrote {output}")


def _numbers(text: str | None, option: str) -> tuple[float, ...] | None:
    """As a training script spells them, brackets and all."""
    try:
        return None if text is None else tuple(map(float, text.strip("[]() ").split(",")))
    except ValueError as error:
        raise typer.BadParameter(f"{text!r} is not three numbers such as 0.5,0.5,0.5", param_hint=option) from error


def bare_bundle(*arguments: Any, **keywords: Any) -> AbstractContextManager[Bundle]:
    """How `hullwatch build`, which may not import this stage, reaches it: through this command's entry point."""
    with needs_extra("export"):
        from hullwatch_export import bare

    return bare.bare_bundle(*arguments, **keywords)
