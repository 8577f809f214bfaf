"""OpenVINO on the CPU: the fastest backend on x86-64 without a GPU."""

from __future__ import annotations

import functools
import logging
import os
import queue
import sys
import threading
from collections import Counter, OrderedDict
from types import ModuleType
from typing import Any

import cv2
import numpy as np

from hullwatch.backends.base import LOGIT_STEP, LOGITS, Backend, BackendOptions, cpu_plan
from hullwatch.bundle import Bundle
from hullwatch.errors import InferenceError, UnavailableError
from hullwatch.files import CachedBytes

log = logging.getLogger(__name__)

CONVERTER = "openvino.tools.ovc"
CACHE_FORMAT = 1  # of what `_without_shuffle` leaves
SHAPE_CACHE = 400  # kernels kept a stream: a few tile sizes' worth, where the default would grow for days
FIX_SIZE_AFTER_PX = 16e6  # of one size of tile
CHANGE_OF_SIZE_PX = 200_000  # what each call counts for too: the network for any size is slow to change between them
FIXED_SIZES = 4  # each holds a tile's activations for each stream
SHUFFLE = 4
_LEVEL_OF_LOGIT = (1.5 + 254 / (1 + np.exp((128 - np.arange(256)) * LOGIT_STEP))).astype(np.uint8)


def import_openvino() -> ModuleType:
    """OpenVINO without its model converter, whose import sends usage statistics. It treats that as optional."""
    block = "openvino" not in sys.modules
    if block:
        sys.modules[CONVERTER] = None  # type: ignore[assignment]
    try:
        import openvino
    except ImportError as error:
        raise UnavailableError(f"OpenVINO cannot be loaded ({error}); run pip install openvino") from error
    finally:
        if block:
            del sys.modules[CONVERTER]
    return openvino


@functools.cache
def shared_core() -> Any:
    """One for the process: each swaps in a signal stack, and two freed out of order make the next Ctrl-C a crash."""
    openvino = import_openvino()
    # Its bindings look up NumPy at the first array that they meet, and deadlock if two streams get there at once.
    openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True)
    return openvino.Core()


class OpenVINOBackend(Backend):
    """One network takes any size of tile, and a faster one is compiled for each size that keeps coming."""

    name = "openvino"
    device = "CPU"
    screens = True

    def __init__(self, bundle: Bundle, options: BackendOptions) -> None:
        self._core = shared_core()
        graph = bundle.graph("cpu", options.precision, ("int8", "fp32"), options.role)
        self._path = bundle.path(graph.file)
        self._onnx = self._path.read_bytes()
        self.precision = "fp16 weights, fp32 arithmetic" if graph.precision == "fp16" else graph.precision
        self.streams, self._threads = cpu_plan()
        cpu = [self._core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        self._identity = (graph.sha256, import_openvino().get_version(), cpu, self.streams, self._threads)
        self._any_size: _Network | None = None
        self._fixed: OrderedDict[tuple[int, ...], _Network] = OrderedDict()  # the one used last comes last
        self._pixels: Counter[tuple[int, ...]] = Counter()  # that have gone without a network for their size
        self._choosing = threading.Lock()

    def run(self, tiles: np.ndarray) -> np.ndarray:
        try:
            maps = [self._network_for(tile.shape[:2]).run(tile[None]) for tile in tiles]
        except RuntimeError as error:
            raise InferenceError(f"OpenVINO failed on tiles of {tiles.shape}: {error}") from error
        return maps[0] if len(maps) == 1 else np.concatenate(maps)

    def _network_for(self, size: tuple[int, ...]) -> _Network:
        with self._choosing:
            if size not in self._fixed:
                self._pixels[size] += size[0] * size[1] + CHANGE_OF_SIZE_PX
                # The first size is the self-check's, and a network in the cache loads sooner than the one for any size.
                at_once = not self._fixed or (
                    len(self._fixed) < FIXED_SIZES and os.path.isfile(self._cached(size).path)
                )
                if not at_once and self._pixels[size] < FIX_SIZE_AFTER_PX:
                    self._any_size = self._any_size or self._compile(None)
                    return self._any_size
                if len(self._fixed) == FIXED_SIZES:
                    self._fixed.popitem(last=False)
                self._pixels.clear()
                self._any_size = None  # it holds memory for the largest tile that it has seen
                self._fixed[size] = self._compile(size)
            self._fixed.move_to_end(size)
            return self._fixed[size]

    def _compile(self, size: tuple[int, ...] | None) -> _Network:
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",  # or it would turn to bfloat16, whose accuracy nobody measured
            "NUM_STREAMS": self.streams,
            "INFERENCE_NUM_THREADS": self.streams * self._threads,
            "ENABLE_CPU_PINNING": False,
            "CPU_RUNTIME_CACHE_CAPACITY": SHAPE_CACHE,
        }
        cached = self._cached(size)
        try:
            if blob := cached.read():
                return _Network(self._core.import_model(blob, "CPU", settings), self.streams, size)
        except RuntimeError as error:
            log.debug("compiling again, because %s does not load: %s", cached.path, error)
        try:
            model = self._core.read_model(self._onnx)
            if size is not None:  # only at a fixed size does OpenVINO see that the transposes at each end cancel
                model.reshape([1, *size, 3])
                model = _without_shuffle(model)
            compiled = self._core.compile_model(model, "CPU", settings)
            cached.write(compiled.export_model().getvalue())
            return _Network(compiled, self.streams, size)
        except RuntimeError as error:
            raise InferenceError(f"OpenVINO cannot load {self._path}: {error}") from error

    def _cached(self, size: tuple[int, ...] | None) -> CachedBytes:
        return CachedBytes("openvino", CACHE_FORMAT, self._identity, size)


class _Network:
    def __init__(self, compiled: Any, streams: int, size: tuple[int, ...] | None) -> None:
        self._shuffles = size is not None and tuple(compiled.output().shape)[1:3] == tuple(n // SHUFFLE for n in size)
        self._gives_logits = LOGITS in compiled.output().names
        self._idle: queue.SimpleQueue = queue.SimpleQueue()
        for _ in range(streams):
            self._idle.put(compiled.create_infer_request())

    def run(self, tile: np.ndarray) -> np.ndarray:
        request = self._idle.get()
        try:
            request.infer([np.ascontiguousarray(tile)], share_inputs=tile.flags.writeable, share_outputs=True)
            output = request.get_output_tensor().data
            if not self._shuffles:
                return output.copy()
            _, rows, cols, _ = output.shape
            words = output.view(np.uint32).reshape(rows, cols, -1, SHUFFLE).transpose(2, 0, 3, 1).copy()
            maps = words.view(np.uint8).reshape(-1, cols * SHUFFLE)
            if self._gives_logits:
                cv2.LUT(maps, _LEVEL_OF_LOGIT, maps)
            return maps.reshape(1, -1, rows * SHUFFLE, cols * SHUFFLE)
        finally:
            self._idle.put(request)


def _without_shuffle(model: Any) -> Any:
    """The model cut before its last 4x pixel shuffle, if it has one, with channels last.

    OpenVINO shuffles a byte at a time. Four neighbours stay together, so the copy out of its buffer can move words.
    An INT8 graph is cut before its sigmoid too, as a table does that in half the time.
    """
    openvino = import_openvino()
    last = model.get_result().input_value(0).get_node()
    if last.get_type_name() == "Convert":
        last = last.input_value(0).get_node()
    if last.get_type_name() != "DepthToSpace" or last.get_attributes() != {
        "block_size": SHUFFLE,
        "mode": "depth_first",
    }:
        return model
    logits = next((node for node in model.get_ops() if node.get_friendly_name() == f"{LOGITS}/Q"), None)
    end = last.input_value(0) if logits is None else logits
    cells = openvino.opset13.transpose(openvino.opset13.convert(end, np.uint8), [0, 2, 3, 1])
    if logits is not None:
        cells.output(0).tensor.set_names({LOGITS})
    return openvino.Model([cells], model.get_parameters())
