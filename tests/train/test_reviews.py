"""Training on a review: only what the officer marked is taught."""

import numpy as np
import pytest

from hullwatch import InputError
from hullwatch.labels import Label, Review, Sample, Shape, load_dataset
from hullwatch_train.crops import Crops
from hullwatch_train.data import load_parts
from hullwatch_train.mining import Mined, mine
from hullwatch_train.pack import pack
from hullwatch_train.recipe import Recipe
from hullwatch_train.targets import HULL, WEIGHT
from hullwatch_train.thresholds import MIN_SHIPS, fit_thresholds, fit_to_review
from made_reviews import ADDED, MARKS, ROCK, SHIP, SIZE, UNMARKED, reviewed_scene
from replay import Replay, draw, hull, replaying, save

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

UNSEEN = hull(250, 40, 30, 10)


def coloured(folder, **review):
    """The confirmed ship is red, the rock green, and the vessels that nobody marked blue."""
    file = reviewed_scene(folder, **review)
    unmarked = [UNMARKED] if review.get("searched") else [UNMARKED, UNSEEN]
    save(folder / "a.tif", np.dstack([draw(*SIZE, hulls)[..., 0] for hulls in ([SHIP, ADDED], [ROCK], unmarked)]))
    return load_dataset(file).train


@pytest.mark.parametrize("searched", [False, True])
@pytest.mark.parametrize("marks", [MARKS, MARKS[1:3]])
def test_what_was_not_reviewed_has_no_weight_in_any_crop(tmp_path, searched, marks):
    recipe = Recipe(
        sampling="ships", crop_px=256, p_ship=0.4, p_hard=0.3, min_scale=0.6, max_scale=1.5, rotation_deg=180
    )
    crops = Crops([coloured(tmp_path, searched=searched, marks=marks)], recipe)
    rgb, targets = map(np.stack, zip(*map(crops.__getitem__, range(20)), strict=True))
    rock, unmarked, weight = rgb[..., 1] > 128, rgb[..., 2] > 0, targets[:, WEIGHT]
    assert unmarked.any() and not weight[unmarked].any()
    assert rock.any() and weight[rock].all() and not targets[:, HULL][rock].any()
    assert weight[targets[:, HULL] > 0].all()
    assert (weight > 0).mean() > 0.9 if searched else (weight > 0).mean() < 0.1


def test_crops_are_taken_at_what_was_rejected_and_added_whatever_is_mined(tmp_path):
    samples = coloured(tmp_path, searched=True)
    for p_hard, least, most in ((1, 12, 28), (0, 0, 0)):
        crops = Crops([samples], Recipe(sampling="ships", crop_px=64, p_ship=1, p_hard=p_hard))
        crops.use(Mined())
        assert least <= sum(crops[index][0][..., 1].any() for index in range(40)) <= most


def test_mining_finds_no_false_alarm_in_what_was_not_reviewed(tmp_path):
    mined = mine(replaying(), load_dataset(reviewed_scene(tmp_path, [UNSEEN])).train, Mined(), 0)
    assert mined.alarms[:, 1:].reshape(-1, 2, 2).mean(axis=1) == pytest.approx(np.array([(150, 100)]), abs=1)


def test_thresholds_are_fitted_only_on_scenes_that_were_searched(tmp_path):
    for searched in (False, True):
        held = load_dataset(reviewed_scene(tmp_path, searched=searched)).train * (MIN_SHIPS // 2)
        assert (fit_thresholds(replaying().bundle, Replay(), [held]) is not None) == searched


@pytest.mark.parametrize(("tuned_level", "threshold"), [(255, 0.7), (204, 0.63), (160, 0.39)])
def test_after_a_review_the_threshold_is_the_highest_that_keeps_the_ships(tmp_path, tuned_level, threshold):
    """Until it is fitted, a score is the hull map's mean times the core map's peak: (level / 255) squared."""

    class Tuned(Replay):
        def run(self, tiles):
            return np.minimum(super().run(tiles), tuned_level)

    ships = [hull(40 + 60 * (n % 8), 20 + 30 * (n // 8), 30, 10) for n in range(MIN_SHIPS)]
    labels = tuple(Label(points, Shape.OUTLINE) for points in ships)
    held = [Sample(save(tmp_path / "a.tif", draw(160, 500, ships)), 160, 500, labels, "a", Review(searched=True))]
    fitted = fit_to_review(replaying(backend=Tuned()), replaying(), held)
    assert fitted.thresholds.score == pytest.approx(threshold, abs=0.011)


def test_a_review_in_part_is_not_packed_as_if_it_were_whole(tmp_path):
    with pytest.raises(InputError, match="only in part"):
        pack([load_parts(reviewed_scene(tmp_path), Recipe())], [tmp_path / "1.zip"], 1e6, replaying())
