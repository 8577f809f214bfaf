import itertools

import numpy as np
import pytest
import torch

from hullwatch.labels import Label, Shape
from hullwatch_train.feed import REPEAT_AFTER, feed
from hullwatch_train.optimise import Worker
from hullwatch_train.recipe import Recipe
from hullwatch_train.targets import CORE, HULL, MARK, WEIGHT, draw_targets
from hullwatch_train.teacher import Teacher
from replay import hull

CPU = torch.device("cpu")


class Numbered:
    """Crop `n` is dark but for one bright pixel of hull, and has `n` for its weight."""

    def __init__(self, repeats):
        self.recipe = Recipe(repeats=repeats)

    def __getitem__(self, number):
        rgb, targets = np.full((8, 8, 3), 40, np.uint8), np.zeros((4, 8, 8), np.float32)
        rgb[1, 2], targets[HULL, 1, 2], targets[WEIGHT] = 200, 1, number
        return rgb, targets


def fed(repeats, count, done=0, rank=0, workers=1):
    return list(itertools.islice(feed(Numbered(repeats), 1, done, Worker(CPU, rank, workers)), count))


def source(batch):
    return int(batch[1][0, WEIGHT, 0, 0])


def test_a_batch_comes_back_in_each_orientation_and_another_light_with_its_targets():
    batches = [batch for _, batch in fed(8, 1200)]
    uses = [(place, *batch) for place, batch in enumerate(batches) if source(batch) == 60]
    assert np.diff([place for place, _, _ in uses]).min() >= 8 * REPEAT_AFTER
    assert len({int(targets[0, HULL].argmax()) for _, _, targets in uses}) == len(uses) == 8
    assert len({tuple(tiles[0, 0, 0].tolist()) for _, tiles, _ in uses}) == 8
    assert all(tiles[0, ..., 1].argmax() == targets[0, HULL].argmax() for tiles, targets in batches)


@pytest.mark.parametrize(("repeats", "done"), [(1, 7), (3, 1), (3, 20), (3, 101), (8, 500)])
def test_a_feed_resumes_exactly(repeats, done):
    for (number, batch), (again, resumed) in zip(fed(repeats, done + 30)[done:], fed(repeats, 30, done), strict=True):
        assert number == again and all(map(torch.equal, batch, resumed))


def test_processes_share_the_batches_out():
    shares = [fed(2, 40, rank=rank, workers=2) for rank in range(2)]
    assert sorted(number for share in shares for number, _ in share) == list(range(80))
    assert [{source(batch) for _, batch in share} for share in shares] == [set(range(n, 40, 2)) for n in range(2)]


class SeesRed(torch.nn.Module):
    maps = 2

    def forward(self, tiles):
        return [torch.where(tiles[..., 0] > 0, 20.0, -4.0)[:, None].repeat(1, 2, 1, 1)]


def test_a_teacher_fills_boxes_adds_unlabelled_ships_and_doubts_those_that_it_cannot_see():
    labels = [Label(hull(20, 20, 30, 30), Shape.BOX), Label(hull(48, 48, 12, 6), Shape.OUTLINE)]
    targets, tiles = torch.from_numpy(draw_targets(labels, 64))[None], torch.zeros((1, 64, 64, 3), dtype=torch.uint8)
    tiles[0, 18:22, 8:32], tiles[0, 50:54, 8:12] = 255, 255
    (amended,) = Teacher(SeesRed(), CPU, None).amend(tiles, targets)
    in_box, beside_it, unlabelled, unseen, water = amended[:, (20, 10, 52, 48, 2), (9, 10, 10, 48, 60)].T
    assert [float(pixel[HULL]) for pixel in (in_box, beside_it, unlabelled, unseen)] == pytest.approx([1, 0, 0.6, 0.4])
    assert amended[WEIGHT].min() > 0 and water[HULL] == water[CORE] == 0
    assert (amended[MARK] / targets[0, MARK])[targets[0, MARK] > 0].tolist() == [1, 0.25]
