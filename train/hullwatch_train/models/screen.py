"""The screen: a network of a sixth of the default model's cost, which says where a ship may be."""

from __future__ import annotations

import torch
from torch import nn

from hullwatch_train.models.units import conv_unit


class Screen(nn.Sequential):
    """(N, 3, H, W) to one logit for each cell of 16 by 16 pixels. It reaches 48 px from the cell's centre."""

    def __init__(self) -> None:
        super().__init__(
            nn.Conv2d(3, 32, 4, 4, bias=False),
            nn.BatchNorm2d(32),
            nn.ReLU(inplace=True),
            conv_unit(32, 48, 3, stride=2),
            conv_unit(48, 64, 3, stride=2),
            conv_unit(64, 64, 3),
            conv_unit(64, 64, 3),
            nn.Conv2d(64, 1, 1),
        )
        torch.nn.init.zeros_(self[-1].get_parameter("bias"))
