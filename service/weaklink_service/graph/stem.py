"""What the start of a model says about its input.

The stem is all that lies between the input and the first convolution or dense layer.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators, tail
from weaklink_service.graph.edit import constant
from weaklink_service.graph.flow import Flow


@dataclass(frozen=True)
class Resize:
    size: tuple[int, ...]
    # As ONNX names them.
    mode: str
    coordinates: str
    antialias: bool


@dataclass(frozen=True)
class BatchNorm:
    """What its input was like in training, by channel."""

    tensor: str
    mean: Array
    variance: Array

    def distance(self, mean: Array, variance: Array) -> float:
        """Of these moments from those in training: the median channel's KL divergence."""
        # A dead channel has no variance to compare with.
        floor = 1e-6 * float(self.variance.max()) + 1e-30
        ratio = (variance + floor) / (self.variance + floor)
        shift = (mean - self.mean) ** 2 / (self.variance + floor)
        return float(np.median(ratio - 1 - np.log(ratio) + shift) / 2)


def first_layer(flow: Flow) -> gs.Node | None:
    return next((node for node in flow.nodes if node.op in operators.LINEAR), None)


def unflattened(flow: Flow, axes: dict[str, int]) -> tuple[tuple[int, ...], int] | None:
    """If the input is flat, the shape of the 2-D image that it is made into, and its channel axis."""
    layer = first_layer(flow)
    spec = flow.specs[flow.input]
    if layer is None or len(spec.shape) != 2:
        return None
    for node in flow.leading_to(flow.data_inputs(layer)[0]):
        name = node.outputs[0].name
        shape = flow.specs[name].shape
        if node.op == "Reshape" and len(shape) == 4 and math.prod(shape) == math.prod(spec.shape):
            return shape[1:], axes.get(name, 1)
    return None


def resize(flow: Flow, axes: dict[str, int]) -> Resize | None:
    if (layer := first_layer(flow)) is None:
        return None
    for node in flow.leading_to(flow.data_inputs(layer)[0]):
        if node.op in ("Slice", "Pad", "CenterCropPad"):
            break
        if node.op in ("Resize", "Upsample"):
            name = node.outputs[0].name
            shape = flow.specs[name].shape
            channels = axes.get(name, 1 if len(shape) == 4 else int(np.argmin(shape)))
            size = [side for axis, side in enumerate(shape) if axis != channels][-2:]
            usual = "half_pixel" if flow.graph.opset > 10 else "asymmetric"
            return Resize(
                tuple(size),
                str(node.attrs.get("mode", "nearest")),
                str(node.attrs.get("coordinate_transformation_mode", usual)),
                bool(node.attrs.get("antialias")),
            )
    return None


def scaling(flow: Flow, compile_graph: tail.Compile) -> tuple[Array, Array] | None:
    """(gains, offsets) by channel, if the stem multiplies and shifts the input's values."""
    layer = first_layer(flow)
    if (
        layer is None
        or layer.op not in operators.CONVOLUTIONS
        or not tail.is_float(flow, flow.input)
    ):
        return None
    seen = flow.origin(layer.inputs[0].name, operators.CONVERSIONS | {"DynamicQuantizeLinear"})
    moves = operators.MOVES | operators.CONVERSIONS | {"Resize", "Concat", "Gather"}
    if all(node.op in moves for node in flow.leading_to(seen)):
        return None
    run = compile_graph(tail.between(flow, flow.input, seen))
    spec = flow.specs[flow.input]
    centre: Any = (0, slice(None), *(side // 2 for side in flow.specs[seen].shape[2:]))
    dark, grey, light = (
        run(np.full(spec.shape, level, spec.dtype))[0][centre].astype(np.float64)
        for level in (0, 0.5, 1)
    )
    gains = light - dark
    straight = np.allclose(grey, dark + gains / 2, atol=0.1 * np.abs(gains).max())
    return (gains, dark) if straight and (gains > 0).all() else None


def first_batch_norm(flow: Flow) -> BatchNorm | None:
    """One that reads the input or the first convolution, and that the exporter has not folded."""
    for node in flow.nodes:
        if node.op != "BatchNormalization":
            continue
        tensor = node.inputs[0].name
        mean, variance = (constant(x) for x in node.inputs[3:5])
        if mean is None or variance is None or len(tail.linear_layers(flow, tensor)) > 1:
            return None
        if not mean.any() and (variance == 1).all():
            return None  # It was never trained.
        return BatchNorm(tensor, mean.astype(np.float64), variance.astype(np.float64))
    return None
