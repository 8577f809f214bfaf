import json
import shutil

import pytest
import torch

from hullwatch.errors import InputError
from hullwatch.labels import load_dataset
from hullwatch.labels.splits import fingerprint
from hullwatch_bench.models import PUBLISHED
from hullwatch_bench.papers.report import difference, markdown, spread, summarise
from hullwatch_bench.papers.scoring import score_resized, validation_images
from hullwatch_bench.papers.study import Run, Study
from hullwatch_bench.papers.tables import models_in, standard_unets
from hullwatch_train.models import PRESETS, Preset, Segmenter, find_preset
from hullwatch_train.optimise import learning_rate
from hullwatch_train.recipe import load_recipe
from small_runs import write_chips

QUICK = ("--steps", 1, "--seeds", 1, "--set", "crop_px=32", "--set", "batch=2", "--device", "cpu")


def outlined_chips(root, size, seeds):
    """A fifth point on each hull's last side makes it an outline, where four would be an upright box."""
    for path in write_chips(root, size, seeds).rglob("*.txt"):
        x0, y0, *_, x3, y3 = map(float, path.read_text().split()[1:])
        path.write_text(f"{path.read_text().strip()} {(x0 + x3) / 2} {(y0 + y3) / 2}\n")
    return root


@pytest.mark.parametrize("networks", ["slim", "full"])
@pytest.mark.parametrize("paper_data", ["maksea", "dior", "levir"])
def test_every_published_row_is_shown_and_every_network_exists(tmp_path, networks, paper_data):
    layout = Study(tmp_path, "", "", networks=networks, paper_data=paper_data).layout
    for table in layout:
        assert {row.label for row in table.rows} >= PUBLISHED["accuracy"][table.source]["rows"].keys()
        assert {row.against for row in table.rows} <= {None, *(row.model for row in table.rows)}
    with standard_unets():
        assert {find_preset(name).recipe for name in models_in(layout)} == {"mvsegnet", "separable-unet"}
    assert "standard-unet-slim" not in PRESETS
    (baselines,) = (table for table in layout if "baselines" in table.title)
    if networks == "full":
        assert {row.label for row in baselines.rows if not row.model} <= {"Mask-RCNN", "SCUNet++", "MambaSegNet"}


def test_a_budget_keeps_the_shape_of_the_schedule(tmp_path):
    changes = Study(tmp_path, "", "", steps=200).changes(Run("mvsegnet-slim", 4))
    recipe = load_recipe("mvsegnet").replace(changes)
    assert (recipe.seed, recipe.epochs * recipe.epoch_crops) == (4, 200 * 32)
    rates = [learning_rate(recipe, step, step / 100, step / 200, 0) for step in (0, 50, 100)]
    assert rates == pytest.approx([1e-4, (1e-4 + 1e-6) / 2, 1e-4])


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ([0.5, 0.6, 0.7], [0.2, 0.3, 0.4], True),
        ([0.2, 0.3, 0.4], [0.5, 0.6, 0.7], True),
        ([0.5, 0.6, 0.7], [0.35, 0.45, 0.55], False),
        ([0.9, 0.9], [0.1, 0.1, 0.1], None),
    ],
)
def test_a_difference_is_judged_by_both_spreads(ours, theirs, verdict):
    assert difference(spread(ours), spread(theirs))["exceeds_spread"] is verdict


def test_measured_and_published_figures_are_kept_apart(tmp_path):
    study = Study(tmp_path, "chips", "", tables=["separable"])
    budget = {"steps": 30, "crops": 960, "crop_px": 128, "hardware": "a core"}
    dice = {"standard-unet-slim": 0.1, "separable-unet": 0.4}
    scores = {run: {"pixels": {"dice": dice[run.model] + run.seed / 10}, **budget} for run in study.runs}
    text = markdown(summarise(study, scores, {"data": "others", "images": 2, "ships": 3}, {}))
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]
    assert rows[0][3:] == ["Dice", "Published Dice", "Published Precision"]
    assert [row[3:] for row in rows[2:]] == [["0.200 ± 0.100", "-", "-"], ["0.500 ± 0.100", "0.6325", "0.6678"]]
    assert "Dice +0.300, exceeds the spread" in text


def test_resized_scores_are_those_of_a_known_mask(tmp_path):
    class BrightAndOneRow(torch.nn.Module):
        def forward(self, x):
            logits = x[:, :1].clone()
            logits[:, :, 0] = 1
            return logits

    samples = load_dataset(outlined_chips(tmp_path, 32, range(3))).train
    scores = score_resized(Segmenter("", Preset(lambda _: BrightAndOneRow(), "", "", 1, 0), 1), samples, 32)
    assert scores == {"dice": round(256 / 288, 4), "iou": 0.8, "precision": 0.8, "recall": 1}  # 128 px, and 32 false


def test_images_that_were_learnt_from_are_never_scored(tmp_path):
    dataset = load_dataset(outlined_chips(tmp_path / "chips", 32, range(10)))
    assert len(validation_images(Study(tmp_path, "chips", fingerprint(dataset)), dataset)) == 2
    for study in (
        Study(tmp_path, "moved", fingerprint(dataset), trains_on_all=True),
        Study(tmp_path, "chips", "of a pack"),
    ):
        with pytest.raises(InputError, match="learnt from"):
            validation_images(study, dataset)


def test_runs_trained_in_one_place_are_scored_in_another_and_not_trained_twice(cli, tmp_path):
    chips = outlined_chips(tmp_path / "chips", 32, range(2))
    others = outlined_chips(tmp_path / "others", 64, range(5, 7))
    train = ("bench", "papers", chips, "-o", tmp_path / "there", "--train-only")
    first = cli(*train, "--table", "sizes", "--table", "separable", *QUICK)
    assert first.status == 0 and first.err.count("trained ") == 3, first.err
    assert "trained " not in cli(*train).err
    assert "would not compare" in cli(*train, "--steps", 2).err
    assert "learnt from other images" in cli("bench", "papers", others, "-o", tmp_path / "there", "--train-only").err

    here = shutil.move(tmp_path / "there", tmp_path / "here")
    done = cli("bench", "papers", others, "-o", here, "--score-only", "--seeds", 2, "--json")
    assert done.status == 0, done.err
    summary = json.loads(done.out)
    assert summary["scored_on"] == {"data": "others", "images": 2, "ships": 2}
    assert [(table["steps"], table["crops"]) for table in summary["tables"]] == [([1], [4]), ([1], [2])]
    assert all(len(row["measured"]["dice"]["values"]) == 1 for row in summary["tables"][1]["rows"])
    assert summary["missing"]["separable-unet, seed 1"] == "not trained yet"
