"""`transunet`: R50-ViT-B/16 with a U-Net's decoder (Chen et al., 2021). Importing this module imports timm."""

from __future__ import annotations

import torch
from timm.layers import LayerNorm, StdConv2d
from timm.models.resnetv2 import ResNetV2
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn import functional as F

from hullwatch_train.models.blocks import double_conv, enlarge, logit_head
from hullwatch_train.models.units import conv_unit, stage_outputs

EMBEDDING = 768
HEADS = 12
LAYERS = 12
GRID = 14  # the positions that it learns, as for 224 px; they are stretched to other sizes


class TransUNet(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W); H and W are multiples of 16."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        resnet = ResNetV2(layers=[3, 4, 9], num_classes=0, preact=False, conv_layer=StdConv2d)
        # Cut so that the parts end at 1/2, 1/4, 1/8 and 1/16.
        self.encoder = nn.ModuleList(
            [resnet.stem[:-1], nn.Sequential(resnet.stem[-1], resnet.stages[0]), resnet.stages[1], resnet.stages[2]]
        )
        self.embed = nn.Conv2d(1024, EMBEDDING, 1)
        self.positions = nn.Parameter(torch.zeros(1, EMBEDDING, GRID, GRID))
        blocks = (Block(EMBEDDING, HEADS, qkv_bias=True, proj_drop=0.1, norm_layer=LayerNorm) for _ in range(LAYERS))
        self.transformer = nn.Sequential(*blocks, LayerNorm(EMBEDDING))
        self.narrow = conv_unit(EMBEDDING, 512, 3)
        self.decoder = nn.ModuleList(
            [double_conv(512 + 512, 256), double_conv(256 + 256, 128), double_conv(128 + 64, 64)]
        )
        self.last = double_conv(64, 16)
        self.head = logit_head(16, maps, kernel=3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = stage_outputs(self.encoder, x)
        grid = skips[-1].shape[2:]
        x = self.embed(skips.pop()) + F.interpolate(self.positions, grid, mode="bilinear")
        x = self.narrow(self.transformer(x.flatten(2).transpose(1, 2)).transpose(1, 2).unflatten(2, grid))
        for block in self.decoder:
            x = block(torch.cat([enlarge(x, 2), skips.pop()], dim=1))
        return self.head(self.last(enlarge(x, 2)))
