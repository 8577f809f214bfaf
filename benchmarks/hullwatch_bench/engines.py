"""How fast each backend runs a bundle's network, and which GPUs its graphs build for."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np

from hullwatch.backends import Backend, BackendOptions
from hullwatch.bundle import WEIGHTS, Bundle
from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.engines import jetson
from hullwatch.engines.backend import TensorRTBackend
from hullwatch.engines.build import build_engine
from hullwatch.engines.engine import window_for
from hullwatch.engines.gpu import find_gpu
from hullwatch.engines.shapes import Shape
from hullwatch.errors import InferenceError, UnavailableError
from hullwatch.inference.choose_backend import open_backend
from hullwatch_bench.latency import elapsed_ms, percentile, sample

log = logging.getLogger(__name__)

BACKENDS = ("tensorrt", "openvino", "onnxruntime", "torch")


@dataclass(frozen=True)
class Run:
    """One backend at one precision and batch. The percentiles are of a whole call, copies included."""

    model: str
    backend: str
    precision: str
    batch: int
    size: int
    status: str = "ok"  # ok, not run or failed
    reason: str | None = None
    device: str | None = None
    streams: int | None = None
    build_s: float | None = None
    engine_mb: float | None = None
    kernels: int | None = None
    device_mb: float | None = None
    gpu_ms: float | None = None  # the median, by CUDA events, without copies
    runs: int | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    tiles_per_s: float | None = None  # with every stream busy


@dataclass(frozen=True)
class Build:
    model: str
    precision: str
    target: str
    status: str = "built"  # built or failed
    reason: str | None = None
    builder: str | None = None
    runs_in: str | None = None  # the precision that the builder really chose
    kernels: int | None = None
    int8_layers: int | None = None  # convolutions and matrix products
    fused: int | None = None  # those of them that also write INT8
    window: int | None = None
    batch: int | None = None
    build_s: float | None = None
    engine_mb: float | None = None


def machine() -> dict[str, str | None]:
    try:
        gpu = find_gpu().name
    except UnavailableError:
        gpu = None
    return {"cpu": cpu_name(), "gpu": gpu, "jetson": jetson.release(), "power_mode": jetson.power_mode()}


def measure_builds(bundles: Sequence[Bundle], precisions: Sequence[str], targets: Sequence[str]) -> Iterator[Build]:
    """Build with TensorRT for RTX, which needs no GPU. Nothing is run, and nothing is cached."""
    for bundle, precision, target in itertools.product(bundles, precisions, targets):
        row = Build(bundle.name, precision, target)
        log.info("%s: building %s for %s", bundle.name, precision, target)
        if precision not in precisions_on(bundle, "tensorrt"):
            yield replace(row, status="failed", reason=f"the bundle has no {precision} graph")
            continue
        try:
            engine = build_engine(bundle, precision, target)
        except InferenceError as error:
            yield replace(row, status="failed", reason=str(error))
            continue
        spec = engine.spec
        row = replace(row, builder=f"{spec.library} {spec.version}", window=spec.window, batch=spec.batch)
        if layers := engine.layers:
            row = replace(row, kernels=layers.kernels, int8_layers=layers.products.get("int8", 0), fused=layers.fused)
        yield replace(row, runs_in=engine.precision, build_s=engine.build_s, engine_mb=_mb(len(engine.plan)))


def measure_runs(
    bundles: Sequence[Bundle],
    backends: Sequence[str],
    precisions: Sequence[str],
    batches: Sequence[int],
    size: int,
    seconds: float,
) -> Iterator[Run]:
    """A row for each combination that the bundle offers. A model with a fixed tile runs at that size."""
    for bundle, name, precision, batch in itertools.product(bundles, backends, precisions, batches):
        if precision not in precisions_on(bundle, name) or (name == "torch" and not _has_torch(bundle)):
            continue
        row = Run(bundle.name, name, precision, batch, window_for(bundle, size))
        log.info("%s: %s, %s, batch %d", bundle.name, name, precision, batch)
        try:
            yield _measure(bundle, row, seconds)
        except UnavailableError as error:
            yield replace(row, status="not run", reason=str(error))
        except InferenceError as error:
            yield replace(row, status="failed", reason=str(error))


def _has_torch(bundle: Bundle) -> bool:
    return WEIGHTS in bundle.files and find_spec("torch") is not None


def precisions_on(bundle: Bundle, backend: str) -> set[str]:
    if backend == "torch":
        return {"fp32"}
    if backend == "tensorrt":
        return {graph.precision for graph in bundle.segmenters if graph.target != "cpu"}
    return {graph.precision for graph in bundle.segmenters if graph.target != "tensorrt"} - {"fp16"}  # it runs as FP32


def _measure(bundle: Bundle, row: Run, seconds: float) -> Run:
    options = BackendOptions(row.precision, window=row.size)
    tiles = np.random.default_rng(0).integers(0, 256, (row.batch, row.size, row.size, 3), np.uint8)
    if row.backend != "tensorrt":
        with open_backend(bundle, row.backend, options) as backend:
            return _time(backend, tiles, row, seconds)
    with TensorRTBackend(bundle, options, batch=row.batch) as gpu:
        if gpu.batch < row.batch:
            return replace(row, status="not run", reason="the batch does not fit in the GPU's memory")
        row = _time(gpu, tiles, row, seconds)
        return replace(
            row,
            build_s=gpu.engine.build_s,
            engine_mb=_mb(len(gpu.engine.plan)),
            kernels=gpu.engine.layers.kernels if gpu.engine.layers else None,
            device_mb=_mb(gpu.runner.memory_bytes),
            gpu_ms=percentile(sample(lambda: gpu.runner.gpu_ms(Shape(row.size, row.batch)), seconds), 50),
        )


def _time(backend: Backend, tiles: np.ndarray, row: Run, seconds: float) -> Run:
    def call_ms(_: object = None) -> float:
        return elapsed_ms(lambda: backend.run(tiles))

    row = replace(row, precision=backend.precision, device=backend.device, streams=backend.streams)
    samples = sample(call_ms, seconds)
    if not samples:
        return replace(row, status="not run", reason="one call takes longer than --seconds")
    calls = backend.streams * math.ceil(len(samples) / 2)
    with ThreadPoolExecutor(backend.streams) as pool:
        list(pool.map(call_ms, range(backend.streams)))  # a stream that the calls above never reached is still cold
        rate = 1000 * calls * len(tiles) / elapsed_ms(lambda: list(pool.map(call_ms, range(calls))))
    p50, p95, p99 = (percentile(samples, percent) for percent in (50, 95, 99))
    return replace(row, runs=len(samples), p50_ms=p50, p95_ms=p95, p99_ms=p99, tiles_per_s=round(rate, 2))


def _mb(size: int) -> float:
    return round(size / 1e6, 2)
