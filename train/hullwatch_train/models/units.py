"""The convolutions that the networks are built from."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import nn
from torch.nn import functional as F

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


def stage_outputs(stages: Iterable[nn.Module], x: torch.Tensor) -> list[torch.Tensor]:
    """Run the stages one after another, and keep what each gives."""
    outputs = []
    for stage in stages:
        x = stage(x)
        outputs.append(x)
    return outputs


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


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = conv_unit(width, width, 3, relu=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return F.relu(x + self.branch(x))
