"""Kernels rounded to bfloat16's eight bits, which makes a bundle's files compress well.

They are rounded once, in the weights. Whatever scales them on their way into the graph is a power of two, so the graph
has the same eight bits, and still gives PyTorch's maps.
"""

from __future__ import annotations

import itertools
from pathlib import Path

import torch
from onnx import ModelProto
from torch import nn

from hullwatch_export.graph import PRODUCTS, Draft, Index
from hullwatch_train.models import Segmenter
from hullwatch_train.weights import write_tensors

FOLDING_NOISE = 1e-5  # relative; the FP32 arithmetic of folding a norm is good to a few parts in ten million


@torch.no_grad()
def write_compact_weights(model: Segmenter, path: Path) -> None:
    """Round the model's kernels, and store them in 16 bits. Biases and norms are few, and stay in FP32."""
    for layers in model.modules():
        for conv, norm in itertools.pairwise(layers) if isinstance(layers, nn.Sequential) else ():
            if isinstance(conv, nn.Conv2d) and conv.bias is None and isinstance(norm, nn.BatchNorm2d):
                _leave_a_power_of_two(conv, norm)
    kernels = {name: weight.bfloat16() for name, weight in model.named_parameters() if weight.ndim > 1}
    model.load_state_dict(kernels, strict=False)
    write_tensors(path, model.state_dict() | kernels)


def clear_folding_noise(model: ModelProto) -> ModelProto:
    """The graph of such weights, with zeros again in its kernels' low bits. It stays FP32."""
    old = Index(model)
    new = Draft(old)
    for node in old.nodes:
        new.copy(node)
        if node.op_type in PRODUCTS and node.input[1] in old.constants:
            kernel = torch.tensor(old.constants[node.input[1]])
            rounded = kernel.bfloat16().float()
            new.constant(node.input[1], rounded.where(rounded.isclose(kernel, FOLDING_NOISE, 0), kernel).numpy())
    return new.finish()


def _leave_a_power_of_two(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    """Move the rest of each channel's gain from the norm into the kernel. The pair's output does not change."""
    assert norm.running_mean is not None and norm.running_var is not None
    variance = norm.running_var + norm.eps
    gain = norm.weight.abs() / variance.sqrt()
    rest = (gain / gain.log2().round().exp2()).nan_to_num(1.0)
    rest = rest.where(variance * rest**2 >= norm.eps, 2 * rest)  # so that no variance turns negative
    conv.weight.mul_(rest.view(-1, 1, 1, 1))
    norm.running_mean.mul_(rest)
    norm.running_var.copy_(variance * rest**2 - norm.eps)
