"""`separable-unet-edge`: a U-Net with no layer at full resolution, on the front of MobileNetV4-conv-small."""

from __future__ import annotations

import itertools
from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional as F

# The encoder's attribute names are those of this checkpoint, so that it loads as it is.
ENCODER_WEIGHTS = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
HEAD_STRIDE = 4
PRIOR_LOGIT = -4.0  # nearly every pixel is not a ship


class SlowInBfloat16(nn.Conv2d):
    """For strided and 5x5 depthwise layers, whose bfloat16 gradients on a CPU take up to 60 times as long."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        if self.kernel_size == (5, 5) and self.stride == (2, 2):
            # The same sums, as 3x3 kernels on the four phases of the stride: oneDNN has fast gradients only for 3x3.
            kernel = F.pad(self.weight, (0, 1, 0, 1))
            first, *rest = (
                F.conv2d(input[..., i::2, j::2], kernel[..., i::2, j::2], padding=1, groups=self.groups)
                for i, j in itertools.product(range(2), repeat=2)
            )
            return sum(rest, first)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def conv_unit(
    inputs: int, outputs: int, kernel: int, *, stride: int = 1, groups: int = 1, relu: bool = True, norm: str = "bn"
) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    conv = SlowInBfloat16 if groups > 1 and (stride > 1 or kernel > 3) else nn.Conv2d
    layers["conv"] = conv(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    layers[norm] = nn.BatchNorm2d(outputs)
    if relu:
        layers["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


def separable(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_unit(inputs, inputs, 3, groups=inputs), conv_unit(inputs, outputs, 1))


class InvertedBottleneck(nn.Module):
    """MobileNetV4's universal block. `start` and `mid` are the depthwise kernels around the expansion, 0 for none."""

    def __init__(self, inputs: int, hidden: int, outputs: int, start: int, mid: int, stride: int = 1) -> None:
        super().__init__()
        self.dw_start = conv_unit(inputs, inputs, start, groups=inputs, relu=False) if start else nn.Identity()
        self.pw_exp = conv_unit(inputs, hidden, 1)
        self.dw_mid = conv_unit(hidden, hidden, mid, stride=stride, groups=hidden) if mid else nn.Identity()
        self.pw_proj = conv_unit(hidden, outputs, 1, relu=False)
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + y if self.residual else y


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
        x = F.relu(self.bn1(self.conv_stem(x)), inplace=True)
        features = []
        for stage in self.blocks:
            x = stage(x)
            features.append(x)
        return features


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


class EdgeUNet(nn.Module):
    """(N, 3, H, W) to logits (N, maps, H, W); H and W are multiples of 32."""

    def __init__(self, maps: int) -> None:
        super().__init__()
        self.encoder = Encoder()
        self.top = conv_unit(128, 64, 1, relu=False)
        self.merges = nn.ModuleList(
            [
                Merge(96, 64, separable(64, 64)),
                Merge(64, 64, nn.Sequential(separable(64, 64), separable(64, 32))),
                # Plain, not separable: it draws the gaps between hulls, and at this size memory sets the pace.
                Merge(32, 32, conv_unit(32, 32, 3)),
            ]
        )
        self.head = nn.Conv2d(32, maps * HEAD_STRIDE**2, 1)
        with torch.no_grad():  # the sub-pixels start alike, or the first maps are a chequerboard
            self.head.weight.copy_(self.head.weight[:maps].repeat_interleave(HEAD_STRIDE**2, dim=0))
            self.head.get_parameter("bias").fill_(PRIOR_LOGIT)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *skips, x = self.encoder(x)
        x = self.top(x)
        for merge, skip in zip(self.merges, reversed(skips), strict=True):
            x = merge(x, skip)
        return F.pixel_shuffle(self.head(x), HEAD_STRIDE)
