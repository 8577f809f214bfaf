"""The peer's side of each benchmark. It runs in the peer's environment, and imports nothing of hullwatch.

`python driver.py ACTION ARGUMENT...` prints its answer as a last line of JSON.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CONFIGURATION = "yolo26n-obb.yaml"
TILE_PX, OVERLAP = 1024, 0.2
PROBE_TILES = 12
FP32, INT8 = "peer_openvino_model", "peer_int8_openvino_model"  # Ultralytics tells a format by the name
Runner = Callable[[int], None]  # runs this many tiles


def build(folder: str, tiles: str) -> None:
    """Write the one-class network for each backend and precision. `tiles` is a .npy of RGB tiles, to calibrate on."""
    import nncf
    import numpy as np
    import openvino
    import torch
    from onnxruntime import quantization
    from ultralytics import YOLO
    from ultralytics.nn.tasks import OBBModel

    os.chdir(folder)
    inputs = [tile.transpose(2, 0, 1)[None].astype(np.float32) / 255 for tile in np.load(tiles)]
    model = YOLO(CONFIGURATION)
    arguments, model.model = model.model.args, OBBModel(CONFIGURATION, nc=1, verbose=False)
    model.model.args, model.model.task, model.model.pt_path = arguments, "obb", "peer.pt"
    for module in model.model.train().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():  # with no statistics, its values would dwindle to nothing, and INT8 would have no ranges
        model.model(torch.from_numpy(np.concatenate(inputs)[:, :, :512, :512]))
    for name in ("onnx", "openvino"):
        model.export(format=name, imgsz=TILE_PX, device="cpu")
    Path(INT8).mkdir()
    Path(INT8, "metadata.yaml").write_bytes(Path(FP32, "metadata.yaml").read_bytes())
    int8 = nncf.quantize(openvino.Core().read_model(f"{FP32}/peer.xml"), nncf.Dataset(inputs), subset_size=len(inputs))
    openvino.save_model(int8, f"{INT8}/peer.xml", compress_to_fp16=False)

    class Tiles(quantization.CalibrationDataReader):
        feeds = ({"images": tile} for tile in inputs)

        def get_next(self) -> Any:
            return next(self.feeds, None)

    quantization.quantize_static("peer.onnx", "peer_int8.onnx", Tiles(), activation_type=quantization.QuantType.QUInt8)


def network(folder: str, tiles: str, runs: str, shapes: str) -> dict[str, Any]:
    """Try each way of running it, and time the fastest on as many tiles as SAHI cuts the first scene into.

    `shapes` is a JSON list of each scene's height and width.
    """
    from importlib.metadata import version

    import numpy as np
    from sahi.slicing import get_slice_bboxes

    os.chdir(folder)
    tile = np.ascontiguousarray(np.load(tiles)[:1].transpose(0, 3, 1, 2), np.float32) / 255
    counts = [len(get_slice_bboxes(*shape, TILE_PX, TILE_PX, False, OVERLAP, OVERLAP)) for shape in json.loads(shapes)]
    rates: dict[str, float] = {}
    for name, run in (*_openvino(tile), *_onnxruntime(tile)):
        run(4)
        rates[name] = PROBE_TILES / min(_seconds(run, PROBE_TILES) for _ in range(2))
        if rates[name] == max(rates.values()):
            best, fastest = name, run
    return {
        "versions": {name: version(name) for name in ("ultralytics", "sahi", "openvino", "onnxruntime")},
        "tiles": counts[0],
        "tiles_of_each": counts,
        "tiles_per_s": {name: round(rate, 1) for name, rate in rates.items()},
        "fastest": best,
        "runs_s": [round(_seconds(fastest, counts[0]), 3) for _ in range(int(runs))],
    }


def detect(folder: str, scene: str, result: str) -> None:
    """From a file to a result with SAHI, on OpenVINO in INT8, and without SAHI's further pass over the whole scene."""
    from PIL import Image
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    Image.MAX_IMAGE_PIXELS = None
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=f"{folder}/{INT8}", image_size=TILE_PX, task="obb", device="cpu"
    )
    model.confidence_threshold = 1.0  # untrained, it would report noise, and be charged for merging that
    found = get_sliced_prediction(scene, model, TILE_PX, TILE_PX, OVERLAP, OVERLAP, False, verbose=0)
    Path(result).write_text(json.dumps(found.to_coco_predictions(), default=float))


def train(data: str, side_px: str, minutes: str, *images: str) -> dict[str, Any]:
    """Train from random weights, and give each image's rectangles and their scores."""
    from ultralytics import YOLO
    from ultralytics.utils import USER_CONFIG_DIR

    (USER_CONFIG_DIR / "Arial.ttf").touch()  # or it is downloaded, for plots that are not drawn
    model = YOLO(CONFIGURATION)
    # Its defaults suit hundreds of epochs. In a few, it learns more with a step for every batch and a short warm-up.
    short_run = {"batch": 8, "nbs": 8, "warmup_epochs": 0.3, "close_mosaic": 1, "flipud": 0.5, "cache": "ram"}
    quiet = {"val": False, "plots": False, "project": Path(data).parent, "name": "run", "exist_ok": True}
    model.train(data=data, imgsz=int(side_px), time=float(minutes) / 60, device="cpu", **short_run, **quiet)
    found = [model.predict(image, conf=0.01, max_det=3000, verbose=False)[0].obb for image in images]
    return {
        "epochs": model.trainer.epoch + 1,
        "found": [[boxes.xyxyxyxy.tolist(), boxes.conf.tolist()] for boxes in found],
    }


def _seconds(run: Runner, tiles: int) -> float:
    start = time.perf_counter()
    run(tiles)
    return time.perf_counter() - start


def _openvino(tile: Any) -> Iterator[tuple[str, Runner]]:
    import openvino

    core = openvino.Core()
    # "Native" is OpenVINO's own choice for float layers: bfloat16 on a CPU that has it.
    for precision, folder in (("fp32", FP32), ("native float", FP32), ("int8", INT8), ("int8 and native float", INT8)):
        for mode in ("latency", "throughput"):
            floats = {} if "native" in precision else {"INFERENCE_PRECISION_HINT": "f32"}
            compiled = core.compile_model(f"{folder}/peer.xml", "CPU", {"PERFORMANCE_HINT": mode.upper(), **floats})
            queue = openvino.AsyncInferQueue(compiled)

            def run(count: int, queue: Any = queue) -> None:
                for _ in range(count):
                    queue.start_async([tile], share_inputs=True)
                queue.wait_all()

            yield f"OpenVINO, {precision}, {mode}", run


def _onnxruntime(tile: Any) -> Iterator[tuple[str, Runner]]:
    import onnxruntime

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for precision, file in (("fp32", "peer.onnx"), ("int8", "peer_int8.onnx")):
        for mode, streams in (("latency", 1), ("throughput", cores)):
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = cores // streams
            settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next one's turn
            session = onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])

            def run(count: int, session: Any = session, streams: int = streams) -> None:
                with ThreadPoolExecutor(streams) as pool:
                    sum(pool.map(lambda _: len(session.run(None, {"images": tile})), range(count)))

            yield f"ONNX Runtime, {precision}, {mode}", run


if __name__ == "__main__":
    print(f"\n{json.dumps(globals()[sys.argv[1]](*sys.argv[2:]))}")
