"""Layers that several networks share."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.units import PRIOR_LOGIT, conv_unit


def double_conv(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    """U-Net's block: two 3x3 convolutions, each with batch norm and ReLU."""
    return nn.Sequential(conv_unit(inputs, outputs, 3, stride=stride), conv_unit(outputs, outputs, 3))


def logit_head(inputs: int, maps: int, kernel: int = 1) -> nn.Conv2d:
    head = nn.Conv2d(inputs, maps, kernel, padding=kernel // 2)
    nn.init.constant_(head.get_parameter("bias"), PRIOR_LOGIT)
    return head


def enlarge(x: torch.Tensor, factor: int) -> torch.Tensor:
    """Bilinear, and by a factor: a target size would be exported with the batch size in it."""
    return x if factor == 1 else F.interpolate(x, scale_factor=float(factor), mode="bilinear")


class AttentionGate(nn.Module):
    """Scales each pixel of a skip by 0 to 1, judged from the skip and a decoder map of the same shape."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_skip = nn.Conv2d(width, width // 2, 1, bias=False)
        self.from_signal = nn.Conv2d(width, width // 2, 1)
        self.score = nn.Conv2d(width // 2, 1, 1)

    def forward(self, skip: torch.Tensor, signal: torch.Tensor) -> torch.Tensor:
        return skip * self.score(F.relu(self.from_skip(skip) + self.from_signal(signal), inplace=True)).sigmoid()
