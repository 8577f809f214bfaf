"""`resnet-teacher`: a U-Net on ResNet-34 that looks at its input enlarged twice. It is for distilling, on a GPU."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch.errors import needs_extra
from hullwatch_train.models.blocks import double_conv, enlarge, logit_head
from hullwatch_train.models.strided import Merge
from hullwatch_train.models.units import conv_unit, stage_outputs

ENCODER_WEIGHTS = "timm/resnet34.a1_in1k"


class ResNetTeacher(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W); H and W are multiples of 32."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        with needs_extra("baselines"):
            from torchvision.models import resnet34
        self.encoder = resnet34()
        del self.encoder.layer4, self.encoder.fc  # two narrower stages reach further, with a ninth of the weights
        self.context = nn.ModuleList([double_conv(256, 192, stride=2), double_conv(192, 192, stride=2)])
        self.merges = nn.ModuleList(
            [
                Merge(192, 192, conv_unit(192, 192, 3)),
                Merge(256, 192, double_conv(192, 128)),
                Merge(128, 128, double_conv(128, 64)),
                Merge(64, 64, conv_unit(64, 64, 3)),
            ]
        )
        self.head = logit_head(64, maps * 4)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        encoder = self.encoder
        x = encoder.maxpool(encoder.relu(encoder.bn1(encoder.conv1(enlarge(x, 2)))))
        *skips, x = stage_outputs((encoder.layer1, encoder.layer2, encoder.layer3, *self.context), x)
        for merge, skip in zip(self.merges, reversed(skips), strict=True):
            x = merge(x, skip)
        return F.pixel_shuffle(self.head(x), 2)
