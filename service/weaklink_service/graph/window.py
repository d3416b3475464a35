"""Where a convolution's window lies, with `auto_pad` as ONNX describes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array

Sizes = Sequence[int] | Array


@dataclass(frozen=True)
class Window:
    """Each field has a value per spatial axis."""

    strides: Array
    dilations: Array
    # From the first tap to the last.
    span: Array
    # The padding. Where it is negative, so many values at that end are left out.
    before: Array
    after: Array

    @property
    def pads(self) -> list[int]:
        """As the attribute, which cannot be negative."""
        return [max(int(pad), 0) for pad in (*self.before, *self.after)]


def window_of(node: gs.Node, sizes: Sizes, outputs: Sizes, taps: Sizes) -> Window:
    strides, dilations = (
        np.array(node.attrs.get(x, [1] * len(taps))) for x in ("strides", "dilations")
    )
    span = (np.array(taps) - 1) * dilations + 1
    total = np.maximum((np.array(outputs) - 1) * strides + span - np.array(sizes), 0)
    halves = total // 2, total - total // 2
    given = tuple(np.reshape(node.attrs.get("pads", [0, 0] * len(taps)), (2, -1)))
    before, after = {"SAME_UPPER": halves, "SAME_LOWER": halves[::-1]}.get(
        node.attrs.get("auto_pad"), given
    )
    return Window(strides, dilations, span, before, after)
