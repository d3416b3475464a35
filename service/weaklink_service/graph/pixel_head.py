"""Find the class scores of a 2-D segmentation network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.outputs import DETECTION

# An output much coarser than the image is a map of features or of anchors.
LARGEST_STRIDE = 8
LABELLING = frozenset({"ArgMax", "TopK"})
PASSED = operators.RESHAPES | operators.CONVERSIONS | {"Transpose", "Resize"}


@dataclass(frozen=True)
class PixelHead:
    scores: str
    # The scores before any final softmax or sigmoid.
    logits: str
    # Of one image's scores; None if there is one plane and no axis for it.
    axis: int | None
    planes: int
    probabilities: bool

    @property
    def classes(self) -> int:
        return max(self.planes, 2)

    def class_scores(self, output: Array) -> Array:
        """[classes, height, width]. A single logit is read as a sigmoid."""
        x = (output[None] if self.axis is None else np.moveaxis(output, self.axis, 0)).astype(
            np.float32
        )
        if self.planes > 1:
            return x
        return np.concatenate([1 - x if self.probabilities else np.zeros_like(x), x])


def find_pixel_head(flow: Flow, axes: Mapping[str, int]) -> PixelHead | None:
    def pixels(name: str) -> int:
        shape = flow.specs[name].shape
        return math.prod(shape[1:]) // (shape[axes.get(name, 1)] if len(shape) == 4 else 1)

    if any(node.op in DETECTION for node in flow.nodes):
        return None
    for name in (name for name in flow.outputs if name in flow.specs):
        spec = flow.specs[name]
        last = flow.producers.get(flow.origin(name, PASSED))
        flat = (
            len(spec.shape) == 3
            and pixels(name) == pixels(flow.input)
            and len(flow.specs[flow.input].shape) == 4
        )
        fine = len(spec.shape) == 4 and pixels(name) * LARGEST_STRIDE**2 >= pixels(flow.input)
        labelled = any(node.op in LABELLING for node in flow.leading_to(name))
        if (flat or fine) and spec.dtype.kind == "f" and not labelled:
            squashed = last is not None and last.op in ("Softmax", "Sigmoid")
            axis = axes.get(name, 1)
            logits = flow.origin(name, operators.COPIES | {"Cast", "Softmax", "Sigmoid"})
            return PixelHead(
                name, logits, None if flat else axis - 1, 1 if flat else spec.shape[axis], squashed
            )
    return None
