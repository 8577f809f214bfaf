"""A U-Net with no layer at full resolution: its decoder stops at 1/4, and a pixel shuffle draws the maps."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.units import PRIOR_LOGIT, conv_unit

HEAD_WIDTH, HEAD_STRIDE = 32, 4


class Merge(nn.Module):
    """Double the coarse features' size, add the skip, and refine."""

    def __init__(self, skip: int, width: int, refine: nn.Module) -> None:
        super().__init__()
        self.lateral = conv_unit(skip, width, 1, relu=False)
        self.refine = refine

    def forward(self, coarse: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.refine(F.relu(self._doubled(coarse) + self.lateral(skip)))

    def _doubled(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return F.interpolate(x, scale_factor=2.0, mode="nearest")
        # The same values. Compiled, interpolate's gradient is a scatter that takes a twelfth of a step.
        doubled = x.permute(0, 2, 3, 1)[:, :, None, :, None].expand(-1, -1, 2, -1, 2, -1)
        return doubled.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class StridedUNet(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W). The encoder gives features at 1/4, 1/8, 1/16 and 1/32."""

    def __init__(self, encoder: nn.Module, top: nn.Module, merges: Sequence[Merge], maps: int) -> None:
        super().__init__()
        self.encoder, self.top, self.merges = encoder, top, nn.ModuleList(merges)
        self.head = nn.Conv2d(HEAD_WIDTH, maps * HEAD_STRIDE**2, 1)
        with torch.no_grad():  # the sub-pixels start alike, or the first maps are a chequerboard
            self.head.weight.copy_(self.head.weight[:maps].repeat_interleave(HEAD_STRIDE**2, dim=0))
            self.head.get_parameter("bias").fill_(PRIOR_LOGIT)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *skips, x = self.encoder(x)
        x = self.top(x)
        for merge, skip in zip(self.merges, reversed(skips), strict=True):
            x = merge(x, skip)
        return F.pixel_shuffle(self.head(x), HEAD_STRIDE)
