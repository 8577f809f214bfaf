"""`mobilenet-unet`: a strided U-Net on the front of MobileNetV4-conv-small, which has ImageNet weights."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.strided import Merge, StridedUNet
from hullwatch_train.models.units import InvertedBottleneck, conv_unit, separable, stage_outputs

# The encoder's attribute names are those of this checkpoint, so that it loads as it is.
ENCODER_WEIGHTS = "timm/mobilenetv4_conv_small.e2400_r224_in1k"


class Encoder(nn.Module):
    """(N, 3, H, W) to features of 32, 64, 96 and 128 channels at 1/4, 1/8, 1/16 and 1/32.

    Only two of the six blocks at 1/32 are kept. The rest would add 190 px to the reach of each output, and a
    tile's halo has to cover that reach.
    """

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem = nn.Conv2d(3, 32, 3, 2, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(32)
        self.blocks = nn.ModuleList(
            [
                nn.Sequential(conv_unit(32, 32, 3, stride=2, norm="bn1"), conv_unit(32, 32, 1, norm="bn1")),
                nn.Sequential(conv_unit(32, 96, 3, stride=2, norm="bn1"), conv_unit(96, 64, 1, norm="bn1")),
                nn.Sequential(
                    InvertedBottleneck(64, 192, 96, start=5, mid=5, stride=2),
                    *(InvertedBottleneck(96, 192, 96, start=0, mid=3) for _ in range(4)),
                    InvertedBottleneck(96, 384, 96, start=3, mid=0),
                ),
                nn.Sequential(
                    InvertedBottleneck(96, 576, 128, start=3, mid=3, stride=2),
                    InvertedBottleneck(128, 512, 128, start=5, mid=5),
                ),
            ]
        )

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return stage_outputs(self.blocks, F.relu(self.bn1(self.conv_stem(x)), inplace=True))


def mobilenet_unet(maps: int) -> StridedUNet:
    merges = [
        Merge(96, 64, separable(64, 64)),
        Merge(64, 64, nn.Sequential(separable(64, 64), separable(64, 32))),
        Merge(32, 32, conv_unit(32, 32, 3)),
    ]
    return StridedUNet(Encoder(), conv_unit(128, 64, 1, relu=False), merges, maps)
