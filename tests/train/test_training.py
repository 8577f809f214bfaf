import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hullwatch.bundle import load_bundle
from hullwatch.scenes.demo import draw_harbour
from hullwatch_train import memory
from hullwatch_train.data import load_parts
from hullwatch_train.optimise import Optimiser
from hullwatch_train.recipe import Recipe
from hullwatch_train.run import load_checkpoint, load_plan

QUICK = {
    "crop_px": 64,
    "batch": 2,
    "epoch_crops": 8,
    "pretrained": "false",
    "mixed_precision": "false",
    "warmup_steps": 0,
}


def settings(**changes):
    return [word for key, value in (QUICK | changes).items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(scope="module")
def harbours(tmp_path_factory):
    """Drawn harbours in YOLO's layout, with no split."""
    root = tmp_path_factory.mktemp("harbours")
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for seed in range(6):
        harbour = draw_harbour(160, 192, seed)
        cv2.imwrite(str(root / "images" / f"h{seed}.png"), harbour.rgb[..., ::-1])
        lines = ["0 " + " ".join(map(str, (points / (192, 160)).clip(0, 1).ravel())) for points in harbour.outlines]
        (root / "labels" / f"h{seed}.txt").write_text("\n".join(lines))
    return root


def weights(run):
    return load_file(run / "weights.safetensors")


def same(first, second):
    return all(torch.equal(value, second[name]) for name, value in first.items())


@pytest.fixture
def train(cli, harbours, tmp_path):
    def run(name, *arguments, status=0):
        done = cli("train", harbours, "-o", tmp_path / name, "--device", "cpu", *arguments)
        assert done.status == status, done.err
        return done

    return run


@pytest.mark.parametrize("model", ["separable-unet-edge", "separable-unet"])
def test_two_epochs_and_two_more_give_the_weights_of_four(train, tmp_path, model):
    common = ["--model", model, "--epochs", 4, *settings(mine_epochs=1)]
    train("whole", *common)
    assert "--resume" in train("halves", *common, "--pause-after", 2).err
    assert not same(weights(tmp_path / "whole"), weights(tmp_path / "halves"))
    train("halves", "--resume")
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "halves"))


def test_ctrl_c_in_the_middle_of_an_epoch_resumes_exactly(train, tmp_path, monkeypatch):
    train("whole", "--epochs", 1, *settings())
    step = Optimiser.step
    with monkeypatch.context() as patch:
        patch.setattr(Optimiser, "step", lambda *args: (os.kill(os.getpid(), signal.SIGINT), step(*args))[1])
        train("stopped", "--epochs", 1, *settings(), status=130)
    assert load_checkpoint(tmp_path / "stopped")[1].step == 1
    train("stopped", "--resume")
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "stopped"))
    train("reseeded", "--epochs", 1, "--seed", 1, *settings())
    assert not same(weights(tmp_path / "whole"), weights(tmp_path / "reseeded"))


def test_a_teacher_changes_what_is_learnt_passes_on_its_terms_and_may_move(train, tmp_path):
    common = ["--epochs", 2, *settings(repeats=2)]
    train("teacher", "--init", "separable-unet-edge", "--epochs", 1, *settings())
    train("alone", *common)
    train("whole", *common, "--teacher", tmp_path / "teacher")
    train("halves", *common, "--teacher", tmp_path / "teacher", "--pause-after", 1)
    train("halves", "--resume", "--teacher", (tmp_path / "teacher").rename(tmp_path / "moved"))
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "halves"))
    assert not same(weights(tmp_path / "whole"), weights(tmp_path / "alone"))
    assert load_bundle(tmp_path / "whole").terms == load_bundle().terms != ""
    other = train("whole", "--resume", "--epochs", 3, "--teacher", tmp_path / "alone", status=1)
    assert "does not have the weights of the teacher" in other.err
    odd = settings(crop_px=72, loss="hull-core")
    uneven = train("uneven", "--model", "separable-unet", "--teacher", tmp_path / "moved", *odd, status=1)
    assert "multiples of 32" in uneven.err
    assert "has no teacher" in train("alone", "--resume", "--teacher", tmp_path / "moved", status=1).err
    unlike = train("one-map", "--model", "unet-slim", "--teacher", tmp_path / "moved", status=1)
    assert "cannot teach" in unlike.err


def test_fp16_with_its_loss_scaling_resumes_exactly(train, tmp_path, monkeypatch):
    monkeypatch.setattr("hullwatch_train.optimise.half_type", lambda device: torch.float16)  # as on an older GPU
    common = [
        "--model",
        "unet-slim",
        "--epochs",
        2,
        *settings(mixed_precision="true", crop_px=32, epoch_crops=4, clip_norm=5),
    ]
    train("whole", *common)
    train("halves", *common, "--pause-after", 1)
    train("halves", "--resume")
    whole, halves = (load_checkpoint(tmp_path / name)[0] for name in ("whole", "halves"))
    assert {"scaler/scale", "adam/0/exp_avg"} <= whole.keys()
    assert same(whole, halves)


@pytest.mark.long
def test_two_processes_learn_what_one_does_in_two_batches(train, harbours, tmp_path):
    common = ["--model", "mvsegnet-slim", "--epochs", "1", *settings(lr=1e-3, supervision_weights=[0.5])]
    train("one", *common, "--set", "accumulate=2")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ]
    command = [
        "-m",
        "hullwatch",
        "train",
        harbours,
        "-o",
        tmp_path / "two",
        "--device",
        "cpu",
        *common,
        "--set",
        "accumulate=1",
    ]
    subprocess.run([*torchrun, *command], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    (one, state), (two, other) = (load_checkpoint(tmp_path / name) for name in ("one", "two"))
    assert (state.step, state.crops) == (other.step, other.crops) == (2, 8)
    # Adam's first moment is a running mean of the gradients themselves.
    first, second = (torch.cat([t[name].ravel() for name in one if name.endswith("exp_avg")]) for t in (one, two))
    assert (first - second).norm() < 0.02 * first.norm()


def test_a_run_folder_shows_its_progress_and_can_be_used(train, cli, harbours, tmp_path):
    done = train("run", "--epochs", 2, "--terms", "Ours.", *settings())
    run = tmp_path / "run"
    assert "4 to train on, 1 held back, 1 to validate" in done.err
    assert all(cv2.imread(str(run / name)).std() > 5 for name in ("curves.png", "samples.png"))
    assert [event.step for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")] == [1, 2]
    assert str(harbours) not in (run / "model.json").read_text()
    scored = json.loads(cli("eval", harbours, "--model", run, "--json").out)
    assert (scored["split"], scored["images"], scored["model"]["backend"]) == ("val", 1, "torch")
    assert "already holds a model" in train("run", status=1).err
    assert "cannot change" in train("run", "--resume", "--set", "holdout_fraction=0.5", status=1).err
    (run / "checkpoint.safetensors").write_bytes(b"cut")
    assert "damaged" in train("run", "--resume", status=1).err


def test_a_run_resumes_on_its_own_images_and_not_on_namesakes_unless_it_recorded_names_alone(
    train, cli, harbours, tmp_path
):
    train("run", "--epochs", 3, "--pause-after", 1, *settings())
    for image in shutil.copytree(harbours, tmp_path / "other").glob("images/*"):
        cv2.imwrite(str(image), cv2.imread(str(image)) // 2)
    done = cli("train", tmp_path / "other", "-o", tmp_path / "run", "--resume")
    assert done.status == 1 and "these are not the images" in done.err
    plan = json.loads((tmp_path / "run/run.json").read_text())
    recorded = plan["data"][0].pop("digests")
    (tmp_path / "run/run.json").write_text(json.dumps(plan))
    train("run", "--resume", "--pause-after", 1)
    assert load_plan(tmp_path / "run").data[0].digests == recorded


def test_fine_tuning_starts_from_the_shipped_model_and_keeps_its_terms(train, tmp_path):
    train("tuned", "--init", "separable-unet-edge", "--epochs", 1, *settings())
    shipped, tuned = load_bundle(), load_bundle(tmp_path / "tuned")
    moved = max((value - weights(shipped.root)[name]).abs().max() for name, value in weights(tuned.root).items())
    assert 0 < moved < 0.01
    assert tuned.terms == shipped.terms != ""
    assert tuned.thresholds == shipped.thresholds  # too few ships are held back to fit others


def test_a_trained_start_is_mined_with_before_the_first_step(cli, harbours, tmp_path):
    data = shutil.copytree(harbours, tmp_path / "data")
    for labels in (data / "labels").iterdir():  # so that one ship of each is a false alarm
        labels.write_text(labels.read_text().partition("\n")[2])
    cli("train", data, "-o", tmp_path / "run", "--init", "separable-unet-edge", "--epochs", 1, *settings(mine_epochs=4))
    assert len(load_checkpoint(tmp_path / "run")[0]["alarms"]) >= 3


def test_the_time_budget_ends_a_run(train, tmp_path):
    assert "Trained" in train("run", "--epochs", 10_000, "--minutes", 1e-9, *settings()).out
    assert load_checkpoint(tmp_path / "run")[1].step == 1


def test_a_short_budget_also_cuts_its_last_step_and_the_closing_scores(train, tmp_path):
    done = train("run", "--minutes", 1e-9, *settings(accumulate=4, val_fraction=0.5))
    assert load_checkpoint(tmp_path / "run")[1].crops == 2
    assert "(1 of 3 images)" in done.out


def test_a_batch_that_does_not_fit_is_taken_in_parts(train, tmp_path, monkeypatch):
    train("parts", "--epochs", 1, *settings(batch=1, accumulate=4))
    monkeypatch.setattr(memory, "room_bytes", lambda device: 1)
    assert "taken 1 at a time" in train("split", "--epochs", 1, *settings(batch=4)).err
    assert same(weights(tmp_path / "parts"), weights(tmp_path / "split"))
    assert load_plan(tmp_path / "split").recipe.batch == 4


def test_the_largest_batch_follows_the_activations(monkeypatch):
    model = torch.nn.Module()
    model.mean, weight = torch.zeros(1), torch.ones(1, requires_grad=True)
    model.forward = lambda tiles: tiles.float() * weight  # keeps 12 bytes a pixel
    monkeypatch.setattr(memory, "room_bytes", lambda device: 5.5 * 12 * 512**2)
    assert [memory.largest_batch(model, Recipe(batch=n, crop_px=512), None) for n in (3, 5, 16)] == [3, 5, 4]


def test_one_command_starts_a_run_and_carries_it_on(train, tmp_path):
    assert "starts from the beginning" in train("run", "--resume", "--epochs", 1, *settings()).err
    train("run", "--resume", "--epochs", 2, *settings())
    assert [entry["epoch"] for entry in load_checkpoint(tmp_path / "run")[1].history] == [1, 2]
    assert "give it as --init" in train("other", "--model", tmp_path / "run", status=1).err


@pytest.mark.parametrize("name", ["run.json", "weights.safetensors"])
def test_another_tools_files_are_not_overwritten(train, tmp_path, name):
    (tmp_path / name).write_text("{}")
    train("", *settings(), status=1)
    assert (tmp_path / name).read_text() == "{}"


def test_with_no_network_the_encoder_starts_from_random_weights_and_says_so(train, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *names: (tmp_path / "none").read_bytes())
    assert "--encoder FOLDER" in train("run", "--epochs", 1, *settings(pretrained="true")).err
    assert load_bundle(tmp_path / "run").training["recipe"]["pretrained"] is False


def test_of_three_images_two_are_learnt_from(harbours, tmp_path):
    shutil.copytree(harbours, tmp_path / "few", ignore=shutil.ignore_patterns("h[345].*"))
    parts = load_parts(tmp_path / "few", Recipe())
    assert [len(part) for part in (parts.train, parts.held, parts.val)] == [2, 0, 1]


def test_folders_with_the_same_image_names_each_keep_their_held_back_images(harbours, tmp_path):
    twin = shutil.copytree(harbours / "images", tmp_path / "twin")
    shutil.copytree(harbours / "labels", twin, dirs_exist_ok=True)
    known = [load_parts(root, Recipe()).record(root) for root in (harbours, twin)]
    assert [load_parts(root, Recipe(), known=known).record(root) for root in (harbours, twin)] == known


def test_sigterm_to_the_whole_group_ends_the_step_and_saves(harbours, tmp_path):
    command = [sys.executable, "-m", "hullwatch", "train", harbours, "-o", tmp_path, "--loaders", "1", "--epochs", "99"]
    with subprocess.Popen([*command, *settings()], start_new_session=True, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.safetensors").exists():
            time.sleep(0.1)
        os.killpg(process.pid, signal.SIGTERM)  # as torchrun does
        assert b"paused at step" in process.communicate()[1]


def test_a_plateau_cuts_the_rate_and_then_stops_at_the_best_weights(train, tmp_path, monkeypatch):
    losses, seen = iter([3, 1, 2, 2, 2, 0]), []

    def score(self, model):
        seen.append({name: value.clone() for name, value in model.state_dict().items()})
        return {"held_loss": next(losses), "held_dice": 0}

    monkeypatch.setattr("hullwatch_train.monitor.HeldCrops.score", score)
    train("run", "--model", "separable-unet", *settings(patience=3, plateau_epochs=2))
    assert [entry["lr"] for entry in load_checkpoint(tmp_path / "run")[1].history] == [5e-4] * 4 + [2.5e-4]
    assert same(weights(tmp_path / "run"), seen[1])
    assert load_bundle(tmp_path / "run").reduction == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "lrr=1"], "did you mean lr"),
        (["--set", "batch=0"], "batch must be a whole number from 1"),
        (["--set", "schedule=fast"], "linear or cosine-restarts or plateau"),
        (["--set", "crop_px=100"], "96x96"),
        (["--model", "separable-unet-edge", "--encoder", "."], "--encoder is for --model mobilenet-unet"),
        (["--model", "yolo"], "choose from separable-unet-edge"),
        (["--init", "separable-unet-edge", "--model", "mvsegnet"], "cannot start mvsegnet"),
        (["--device", "cuda:99"], "no cuda:99"),
    ],
)
def test_a_bad_request_names_its_cause_and_leaves_nothing(train, tmp_path, arguments, cause):
    assert cause in train("run", *arguments, status=1).err
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("model", ["separable-unet-edge", "mvsegnet"])
def test_training_uses_the_gpu_in_mixed_precision(cli, harbours, tmp_path, model):
    done = cli("train", harbours, "-o", tmp_path, "--model", model, "--epochs", 2, *settings(mixed_precision="true"))
    assert "1 x cuda" in done.err
    assert np.isfinite([entry["loss"] for entry in load_checkpoint(Path(tmp_path))[1].history]).all()


def test_false_alarms_alone_are_learnt_beside_drawn_ships_and_only_from_a_trained_start(cli, harbours, tmp_path):
    data = shutil.copytree(harbours, tmp_path / "data")
    for labels in (data / "labels").iterdir():
        labels.write_text("")
    assert "--init" in cli("train", data, "-o", tmp_path / "fresh").err
    command = ("train", data, "-o", tmp_path / "run", "--init", "separable-unet-edge", "--resume", *settings())
    assert cli(*command, "--epochs", 2, "--pause-after", 1).status == 0
    done = cli(*command)
    rows = [line.split("|")[1].strip() for line in done.out.splitlines() if line.startswith("| /")]
    assert [row.rpartition("/")[2] for row in rows] == [
        f"{n}, {at}" for n in ("data", "rehearsal") for at in ("before", "after")
    ]
    assert load_bundle(tmp_path / "run").thresholds == load_bundle().thresholds


def test_a_fine_tune_that_does_harm_says_so(cli, harbours, tmp_path):
    command = ("train", harbours, "--init", "separable-unet-edge", "--epochs", 1)
    assert "is worse" not in cli(*command, "-o", tmp_path / "same", *settings(lr=0)).err
    assert "f1 fell from" in cli(*command, "-o", tmp_path / "ruined", *settings(lr=0.03, warmup_steps=0)).err


def test_doctor_fails_a_run_that_found_no_ship(train, cli, tmp_path):
    train("blind", "--model", "separable-unet-edge", "--epochs", 1, *settings(lr=0))
    done = cli("doctor", "--model", tmp_path / "blind")
    assert done.status == 1 and "is blind" in " ".join(done.out.split())


def test_training_and_scoring_need_none_of_the_packages_that_a_gpu_box_lacks(harbours, tmp_path):
    absent = "defusedxml openvino orjson pyais pyogrio pyproj rasterio shapely"
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent.split()})); "
    code += "runpy.run_module('hullwatch_train', run_name='__main__')"
    arguments = ["train", harbours, "-o", tmp_path, "--model", "separable-unet-edge", "--epochs", "1", *settings()]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert load_bundle(tmp_path).training["crops"] == 8
