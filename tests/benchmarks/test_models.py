import json
import subprocess
import sys

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from hullwatch.diagnostics.hardware import cpu_name
from hullwatch.errors import InputError, UnavailableError
from hullwatch_bench.commands.models import app
from hullwatch_bench.cost import count
from hullwatch_bench.latency import Latency, time_calls
from hullwatch_bench.models import Timing, markdown, measure_models
from hullwatch_train.models.mvsegnet import SelfAttention


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def cells(text, model):
    (line,) = [line for line in text.splitlines() if line.startswith(f"| {model} ")]
    return [cell.strip() for cell in line.split("|")[1:-1]]


def replay(seconds, budget_s):
    """Time calls that take these many seconds on a clock of their own."""
    taken, waiting = [], iter(seconds)
    return time_calls(lambda: taken.append(next(waiting)), budget_s, clock=lambda: sum(taken))


@pytest.fixture(scope="module")
def counted():
    return {row["model"]: row for row in json.loads(run("--json", "--no-latency"))}


def test_twelve_models_or_more_are_built_and_counted(counted):
    assert len(counted) >= 12
    for row in counted.values():
        assert row["params_m"] > 0
        assert 3.9 < row["gmacs_512"] / row["gmacs_256"] < 4.5
        assert "latency" not in row


def test_mvsegnet_is_within_seven_percent_of_its_paper(counted):
    row = counted["mvsegnet"]
    assert row["params_m"] == pytest.approx(24.7, rel=0.07)
    assert row["gmacs_256"] == pytest.approx(115, rel=0.07)
    assert (row["published"]["params_m"], row["published"]["gflops"]) == (24.7, 115)


def test_baselines_have_their_usual_sizes(counted):
    assert counted["transunet"]["params_m"] == pytest.approx(105.3, abs=0.05)  # the MVSegNet paper's Table 9
    vgg16_convolutions = 14.71
    assert counted["segnet"]["params_m"] == pytest.approx(2 * vgg16_convolutions, abs=0.05)


def test_attention_is_counted_as_by_hand():
    tokens, width, embedding = 32 * 32, 64, 512
    in_and_out, projections = 2 * tokens * width * embedding, 4 * tokens * embedding**2
    scores_and_sums = 2 * tokens**2 * embedding
    cost = count(SelfAttention(width, heads=8, head_width=64, pool=16), torch.empty(1, width, 512, 512, device="meta"))
    assert cost.macs == in_and_out + projections + scores_and_sums


def test_convolutions_and_their_memory_are_counted_as_by_hand():
    layers = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 2, 1))
    cost = count(layers, torch.empty(1, 3, 10, 10))
    assert cost.macs == 100 * (3 * 8 * 9 + 8 * 9 + 8 * 2)
    assert cost.peak_bytes == 100 * (8 + 8) * 4


def test_warm_ups_are_left_out_of_the_median_and_p95():
    assert replay([9] * 5 + [ms / 1000 for ms in range(100, 0, -1)], 1000) == Latency(100, 50.5, 95)


def test_the_budget_ends_the_runs_and_few_runs_give_no_p95():
    assert replay([3, 1, 2, 2, 2, 2], 11) == Latency(4, 2000, None)


def test_a_warm_up_beyond_the_budget_gives_no_figure():
    assert replay([13], 12) == Latency(not_run="time")


def test_latency_comes_with_its_runs_and_hardware():
    (row,) = json.loads(run("--model", "separable-unet", "--size", "16", "--device", "cpu", "--json"))
    assert cpu_name() in row["hardware"]
    assert [(latency["batch"], latency["size"]) for latency in row["latency"]] == [(1, 16), (16, 16)]
    assert all(latency["runs"] >= 1 and latency["median_ms"] > 0 for latency in row["latency"])


def test_a_batch_beyond_the_memory_allowed_is_not_run():
    text = run("--model", "separable-unet", "--size", "32", "--device", "cpu", "--memory-gb", "0.001")
    *_, alone, sixteen = cells(text, "separable-unet")[:6]
    assert float(alone.split(" / ")[0]) > 0
    assert sixteen == "not run: memory"
    assert f"32x32 tiles on {cpu_name()}" in text


def test_published_figures_are_labelled_and_kept_apart(counted):
    text = markdown([counted["mvsegnet"], counted["fcn"]])
    assert all(title.startswith("Published") for title in cells(text, "Model")[4:])
    assert cells(text, "mvsegnet")[4:] == ["24.7", "115", "65.4"]
    assert cells(text, "fcn")[4:] == ["-", "-", "-"]


def test_a_size_that_a_model_cannot_take_is_refused():
    with pytest.raises(InputError, match="nearest size that works is 96x96"):
        measure_models(["mvsegnet-slim"], Timing(size=100))


def test_a_missing_gpu_is_not_replaced_by_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UnavailableError, match="--device cpu"):
        Timing(device="cuda")


def test_a_named_model_whose_library_is_missing_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "segmentation_models_pytorch", None)
    with pytest.raises(UnavailableError, match="baselines"):
        measure_models(["unet"])


@pytest.mark.long
def test_it_runs_with_torch_alone():
    absent = ["typer", "rich", "numpy", "cv2", "PIL", "psutil", "rasterio", "shapely", "pyproj", "tomli", "safetensors"]
    absent += ["onnxruntime", "segmentation_models_pytorch", "timm", "torchvision"]
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}));"
        "runpy.run_module('hullwatch_bench.models', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", script, "--size=32", "--seconds=0.01"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(cells(done.stdout, "mvsegnet")[1]) > 20
    assert cells(done.stdout, "unet")[1:6] == ["not built"] * 3 + ["-"] * 2


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_cuda_times_both_batches():
    (row,) = measure_models(["mvsegnet"], Timing(size=256, device="cuda"))
    assert torch.cuda.get_device_name() in row["hardware"]
    assert all(0 < latency["median_ms"] <= latency["p95_ms"] for latency in row["latency"])
