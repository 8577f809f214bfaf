"""ONNX Runtime on the CPU: the backend that every station has."""

from __future__ import annotations

import os
from types import ModuleType

import numpy as np

from hullwatch.backends.base import INPUT, OUTPUT, Backend, BackendOptions, cpu_plan
from hullwatch.bundle import Bundle
from hullwatch.errors import InferenceError, UnavailableError


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime, told to send no usage statistics."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
    try:
        import onnxruntime as ort
    except ImportError as error:
        raise UnavailableError(f"ONNX Runtime cannot be loaded ({error}); run pip install onnxruntime") from error
    ort.disable_telemetry_events()
    return ort


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    device = "CPU"
    screens = True

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        ort = import_onnxruntime()
        graph = bundle.graph("cpu", options.precision, ("int8", "fp32"), options.role)
        path = bundle.path(graph.file)
        self.precision = "fp16 weights, fp32 arithmetic" if graph.precision == "fp16" else graph.precision
        self.streams, threads = cpu_plan()
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = threads
        settings.log_severity_level = 3
        settings.enable_mem_pattern = False  # it would keep a plan, and its memory, for every tile size ever seen
        # Without VNNI, x86 sums 8-bit products in 16 bits, which saturate.
        settings.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._session = ort.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base class
            raise InferenceError(f"ONNX Runtime cannot load {path}: {error}") from error

    def run(self, tiles: np.ndarray) -> np.ndarray:
        try:
            return self._session.run([OUTPUT], {INPUT: tiles})[0]
        except Exception as error:
            raise InferenceError(f"ONNX Runtime failed on tiles of {tiles.shape}: {error}") from error
