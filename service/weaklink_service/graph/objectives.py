"""What to maximise, as weights on tensors: the mean pre-activation of some channels, or of a class."""

from collections.abc import Mapping

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.flow import Flow

# By tensor name, a weight for each value of one image.
Seeds = dict[str, Array]


def pre_activation(flow: Flow, tensor: str, axis: int, weights: Array) -> Seeds:
    """The mean over positions, with a weight for each channel.

    It is taken before the activation, so that a channel which is off still has a gradient.
    """
    node = flow.producers.get(flow.origin(tensor, operators.COPIES | {"Cast"}))
    inputs = [] if node is None else flow.data_inputs(node)
    shape = flow.specs[tensor].shape
    if (
        node is not None
        and node.op == "Concat"
        and node.attrs["axis"] % len(shape) == axis
        and len(set(inputs)) == len(node.inputs)
    ):
        parts = np.split(weights, np.cumsum([flow.specs[x].shape[axis] for x in inputs[:-1]]))
        seeds: Seeds = {}
        for name, part in zip(inputs, parts, strict=True):
            for end, seed in pre_activation(flow, name, axis, part).items():
                seeds[end] = seeds.get(end, 0) + seed
        return seeds
    if node is not None and node.op in operators.ACTIVATIONS:
        tensor = inputs[0]
    elif node is not None and node.op == "Mul" and len(inputs) == 2:
        # SiLU and hard swish, written as x * gate(x).
        gated = (
            x
            for x, gate in (inputs, inputs[::-1])
            if x != gate and flow.origin(gate, ("Sigmoid", "HardSigmoid")) == x
        )
        tensor = next(gated, tensor)
    along = weights.reshape([-1 if index == axis else 1 for index in range(1, len(shape))])
    return {
        tensor: np.broadcast_to(along * len(weights) / np.prod(shape[1:]), shape[1:]).astype(
            np.float32
        )
    }


def class_weights(planes: int, index: int) -> Array:
    """A single logit speaks for class 1, and against class 0."""
    return np.array([2.0 * index - 1]) if planes == 1 else (np.arange(planes) == index) * 1.0


def stacked(rows: list[Seeds]) -> Mapping[str, Array]:
    return {name: np.stack([seeds[name] for seeds in rows]) for name in rows[0]}
