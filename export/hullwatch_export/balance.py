"""Evening out the channels of each tensor, which share one INT8 scale. The network's output does not change.

A quiet channel is made louder by the convolutions that write it, and turned down again by those that read it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import ModelProto

from hullwatch_export.graph import Draft, Index, attribute
from hullwatch_export.ranges import Range

STRENGTH = 0.75  # 1 would bring each channel to the limit, with no room for what the calibration did not see
MOST_GAIN = 16
_PASS_GAIN = ("Relu", "MaxPool", "Resize", "Add")


def balance(model: ModelProto, ranges: Mapping[str, Range], powers_of_two: bool = False) -> ModelProto:
    old = Index(model)
    new = Draft(old)
    gains: dict[str, np.ndarray] = {}
    for group in _groups(old):
        rounded = [name for name in group if not old.only_reader(name, "Relu")]
        loudness = np.max([ranges[name].peaks / max(ranges[name].peak, 1e-30) for name in rounded], axis=0)
        gain = np.maximum(loudness, MOST_GAIN ** (-1 / STRENGTH)) ** -STRENGTH
        gains |= dict.fromkeys(group, np.exp2(np.floor(np.log2(gain))) if powers_of_two else gain)
    for node in old.nodes:
        if node.op_type != "Conv" or not gains.keys() & {node.input[0], node.output[0]}:
            new.copy(node)
            continue
        weight, *bias = (old.constants[name] for name in node.input[1:])
        if node.input[0] in gains:
            groups = attribute(node, "group", 1)
            by_row = gains[node.input[0]].reshape(groups, -1).repeat(len(weight) // groups, axis=0)
            weight = weight / by_row[:, :, None, None]
        gain = gains.get(node.output[0], np.ones(1))
        inputs = [node.input[0], new.constant(f"{node.name}.weight", weight * gain[:, None, None, None], np.float32)]
        new.copy(node, inputs + [new.constant(f"{node.name}.bias", values * gain, np.float32) for values in bias])
    return new.finish()


def _groups(graph: Index) -> Iterator[set[str]]:
    """Sets of tensors that must share their gains, where only convolutions write into the set and read from it."""
    seen: set[str] = set()
    for start in (node.output[0] for node in graph.nodes if node.op_type == "Conv"):
        group, waiting, closed = set(), [start], True
        while waiting and start not in seen:
            name = waiting.pop()
            if name in group:
                continue
            group.add(name)
            closed &= name in graph.writer
            for node in (*graph.readers[name], *([graph.writer[name]] if name in graph.writer else [])):
                if node.op_type in _PASS_GAIN:
                    waiting += [node.output[0], *node.input[: 2 if node.op_type == "Add" else 1]]
                else:
                    closed &= node.op_type == "Conv" and all(name in graph.constants for name in node.input[1:])
        seen |= group
        if group and closed:
            yield group
