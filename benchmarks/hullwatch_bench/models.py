"""Each network's parameters, multiply-accumulates and latency, beside the published figures.

This needs only torch. Where hullwatch's command is not installed, run `python -m hullwatch_bench.models`.
"""

from __future__ import annotations

import argparse
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from typing import Any

import torch

from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.errors import HullwatchError, InputError, UnavailableError
from hullwatch.text import table
from hullwatch_bench.cost import count
from hullwatch_bench.latency import FEWEST_RUNS_FOR_P95, Latency, time_calls
from hullwatch_train.models import PRESETS, Segmenter, build_model, find_preset

log = logging.getLogger(__name__)

COUNTED_SIZES = (256, 512)
BATCHES = (1, 16)
LARGEST_SIZE = 4096
PUBLISHED = json.loads((files("hullwatch_bench") / "published.json").read_text(encoding="utf-8"))

Row = dict[str, Any]


@dataclass(frozen=True)
class Timing:
    """How latency is measured. The defaults take about five minutes on two cores."""

    size: int = 512
    device: str = "auto"
    seconds: float = 12.0  # for each model and batch size
    memory_gb: float = 3.0  # for activations on a CPU; a GPU says itself when it is full
    fp16: bool = False
    compiled: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.size <= LARGEST_SIZE:
            raise InputError(f"--size must be from 1 to {LARGEST_SIZE}, not {self.size}")
        if not (self.seconds > 0 and self.memory_gb > 0):
            raise InputError(f"--seconds and --memory-gb must be above 0, not {self.seconds} and {self.memory_gb}")
        if self.device == "cuda" and not torch.cuda.is_available():
            raise UnavailableError(f"torch {torch.__version__} finds no CUDA device; use --device cpu")
        if self.fp16 and not self.on_gpu:
            raise UnavailableError("--fp16 needs a CUDA device")

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu" and torch.cuda.is_available()

    @property
    def hardware(self) -> str:
        library = f"torch {torch.__version__}{', compiled' * self.compiled}"
        if self.on_gpu:
            precision = "FP16" if self.fp16 else "FP32 with torch's TF32 defaults"
            return f"{torch.cuda.get_device_name()}, {library}, {precision}"
        return f"{cpu_name()}, {library}, threads: {torch.get_num_threads()}, FP32"


def measure_models(names: Sequence[str] = (), timing: Timing | None = None) -> list[Row]:
    """A row for each named model, or for all. Without `timing`, nothing is timed.

    A model whose library is missing is an error if it was named, and otherwise a row that says so.
    """
    rows: list[Row] = []
    built = []
    for name in names or PRESETS:
        row: Row = {"model": name, "configuration": find_preset(name).summary, "params_m": None}
        row |= {f"gmacs_{size}": None for size in COUNTED_SIZES} | {"not_built": None}
        row["published"] = PUBLISHED["cost"].get(name)
        rows.append(row)
        try:
            with torch.device("meta"):
                outline = build_model(name)
        except UnavailableError as error:
            if names:
                raise
            row["not_built"] = str(error)
            continue
        if timing:
            outline.check_size(timing.size, timing.size)
        built.append((row, outline))
    for row, outline in built:
        row["params_m"] = sum(parameter.numel() for parameter in outline.parameters()) / 1e6
        for size in COUNTED_SIZES:
            row[f"gmacs_{size}"] = round(count(outline, _tiles(1, size, "meta")).macs / 1e9, 3)
        if timing:
            log.info("timing %s", outline.name)
            row["hardware"] = timing.hardware
            row["latency"] = [
                {"batch": batch, "size": timing.size, **asdict(latency)}
                for batch, latency in zip(BATCHES, _latencies(outline, timing), strict=True)
            ]
    return rows


def _tiles(batch: int, size: int, device: str) -> torch.Tensor:
    return torch.randint(256, (batch, size, size, 3), dtype=torch.uint8, device=device)


def _latencies(outline: Segmenter, timing: Timing) -> list[Latency]:
    device = "cuda" if timing.on_gpu else "cpu"
    tile_gb = count(outline, _tiles(1, timing.size, "meta")).peak_bytes / 1e9
    model = build_model(outline.name).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    forward = torch.compile(model, dynamic=False) if timing.compiled else model

    def time_batch(batch: int) -> Latency:
        tiles = _tiles(batch, timing.size, device)

        def infer() -> None:
            forward(tiles)
            if timing.on_gpu:
                torch.cuda.synchronize()

        with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=timing.fp16):
            if timing.on_gpu or timing.compiled:
                infer()  # the first call compiles, or loads cuDNN, which can take the whole budget
            return time_calls(infer, timing.seconds)

    latencies: list[Latency] = []
    for batch in BATCHES:
        alone = latencies[0] if latencies else Latency(median_ms=0)
        if alone.median_ms is None:
            latencies.append(alone)
        elif not timing.on_gpu and batch * tile_gb > timing.memory_gb:
            latencies.append(Latency(not_run="memory"))
        elif not timing.on_gpu and 2 * batch * alone.median_ms / 1000 > timing.seconds:  # a warm-up and one run
            latencies.append(Latency(not_run="time"))
        else:
            try:
                latencies.append(time_batch(batch))
            except torch.OutOfMemoryError:
                latencies.append(Latency(not_run="memory"))
    return latencies


def markdown(rows: Sequence[Row]) -> str:
    """The rows as one table, and the notes needed to read it."""
    timed = next((row for row in rows if "latency" in row), None)
    counted = {"params_m": "Parameters, M"} | {f"gmacs_{size}": f"GMACs at {size}" for size in COUNTED_SIZES}
    published = {"params_m": "Published parameters, M", "gflops": "Published GFLOPs", "latency_ms": "Published ms"}
    batches = [f"Batch {batch}, ms" for batch in BATCHES] if timed else []
    lines = [
        [
            row["model"],
            *("not built" if row["not_built"] else f"{row[key]:.2f}" for key in counted),
            *([_latency_cell(latency) for latency in row.get("latency", ())] or ["-"] * len(batches)),
            *((row["published"] or {}).get(key) for key in published),
        ]
        for row in rows
    ]
    notes = [
        "Published: Table 9 of the MVSegNet paper, on an RTX 4090. It gives no configuration for its baselines, "
        "and gives its latency both for one 512x512 tile and for 16."
    ]
    if timed:
        size = timed["latency"][0]["size"]
        notes += [
            f"Measured: {size}x{size} tiles on {timed['hardware']}.",
            f"Each latency is the whole batch's: median / p95 (runs). A p95 needs {FEWEST_RUNS_FOR_P95} runs. "
            "--seconds and --memory-gb allow more.",
        ]
    notes += [f"{row['model']} was not built: {row['not_built']}" for row in rows if row["not_built"]]
    header = ["Model", *counted.values(), *batches, *published.values()]
    return table(header, lines) + "\n\n" + "\n".join(f"- {note}" for note in notes)


def _latency_cell(latency: Row) -> str:
    if latency["not_run"]:
        return f"not run: {latency['not_run']}"
    p95 = "-" if latency["p95_ms"] is None else f"{latency['p95_ms']:.1f}"
    return f"{latency['median_ms']:.1f} / {p95} ({latency['runs']})"


def main() -> None:
    parser = argparse.ArgumentParser(description="`hullwatch bench models`, for a machine that has only torch.")
    parser.add_argument("--model", action="append", default=[], metavar="NAME")
    parser.add_argument("--no-latency", action="store_true")
    parser.add_argument("--size", type=int, default=Timing.size)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default=Timing.device)
    parser.add_argument("--seconds", type=float, default=Timing.seconds)
    parser.add_argument("--memory-gb", type=float, default=Timing.memory_gb)
    parser.add_argument("--fp16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--json", action="store_true")
    asked = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        timing = Timing(asked.size, asked.device, asked.seconds, asked.memory_gb, asked.fp16, asked.compile)
        rows = measure_models(asked.model, None if asked.no_latency else timing)
    except HullwatchError as error:
        parser.exit(1, f"error: {error}\n")
    print(json.dumps(rows, indent=1) if asked.json else markdown(rows))


if __name__ == "__main__":
    main()
