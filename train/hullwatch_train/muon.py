"""Muon (Jordan et al., 2024): momentum whose singular values are all set to about 1 before it is applied."""

from __future__ import annotations

import math
from typing import Any

import torch

MOMENTUM = 0.93
ADAM_STEP_RMS = 0.2  # scaled to this, Muon takes the same rate and weight decay as AdamW
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5


class Muon(torch.optim.AdamW):
    """AdamW, but for the groups that are marked `orthogonal`. Their steps are worked out in `dtype`."""

    dtype = torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"] if group["orthogonal"] else ():
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
                ahead = weight.grad.lerp_(state["exp_avg"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                size = group["lr"] * ADAM_STEP_RMS * math.sqrt(max(ahead.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(orthogonalised(ahead.to(self.dtype)).reshape(weight.shape), alpha=size)
                weight.grad = None  # AdamW passes over it
        return super().step(closure)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    """The same singular vectors, with singular values from about 0.7 to 1.2."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
