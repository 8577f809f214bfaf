"""`segnet`: VGG-16 and its mirror image, joined by the places of the pooled maxima (Badrinarayanan et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.blocks import logit_head
from hullwatch_train.models.units import conv_unit

STAGES = ((3, 64, 64), (64, 128, 128), (128, 256, 256, 256), (256, 512, 512, 512), (512, 512, 512, 512))


def _stage(widths: Sequence[int]) -> nn.Sequential:
    return nn.Sequential(*(conv_unit(inputs, outputs, 3) for inputs, outputs in pairwise(widths)))


class SegNet(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W); H and W are multiples of 32."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(_stage, STAGES))
        # The head is the mirror of the very first layer.
        self.decoder = nn.ModuleList(_stage(widths[::-1]) for widths in reversed((STAGES[0][1:], *STAGES[1:])))
        self.head = logit_head(STAGES[0][1], maps, kernel=3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        places = []
        for stage in self.encoder:
            x, indices = F.max_pool2d(stage(x), 2, return_indices=True)
            places.append(indices)
        for stage in self.decoder:
            x = stage(F.max_unpool2d(x, places.pop(), (2, 2)))
        return self.head(x)
