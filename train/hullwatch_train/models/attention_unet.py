"""`attention-unet`: U-Net with a gate on each skip (Oktay et al., 2018), at U-Net's widths."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.blocks import AttentionGate, double_conv, enlarge, logit_head
from hullwatch_train.models.units import conv_unit

WIDTHS = (64, 128, 256, 512, 1024)


class GatedUp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.align = conv_unit(2 * width, width, 3)
        self.gate = AttentionGate(width)
        self.block = double_conv(2 * width, width)

    def forward(self, coarse: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        signal = self.align(enlarge(coarse, 2))
        return self.block(torch.cat([self.gate(skip, signal), signal], dim=1))


class AttentionUNet(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W); H and W are multiples of 16."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(map(double_conv, (3, *WIDTHS), WIDTHS))
        self.decoder = nn.ModuleList(map(GatedUp, reversed(WIDTHS[:-1])))
        self.head = logit_head(WIDTHS[0], maps)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.encoder:
            skips.append(block(F.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for up in self.decoder:
            x = up(x, skips.pop())
        return self.head(x)
