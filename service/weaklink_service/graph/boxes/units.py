"""Find the size of the picture that a detector's boxes are measured in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.heads import LARGEST_FRACTION
from weaklink_service.graph.edit import constant
from weaklink_service.graph.flow import Flow


@dataclass(frozen=True)
class PixelUnits:
    """Boxes in pixels are usually in those of the input.

    A model that was exported with a fixed target size gives them in those of that size instead.
    Its last nodes then multiply fractions by that size.
    """

    flow: Flow
    probed: Mapping[str, Array]
    # The nodes after the last learned layers.
    nodes: Sequence[gs.Node]
    # The input's width and height.
    input_size: tuple[int, int]

    def extent(self, output: str, places: Array, y_comes_first: bool) -> tuple[float, float]:
        """The image's width and height in the output's units. `places` are some of its coordinates."""
        if places.max() <= LARGEST_FRACTION:
            return 1, 1
        for node in reversed(self.nodes):
            if (size := self._scaling_of_fractions(node)) and self._reaches(node, output):
                return (size[1], size[0]) if y_comes_first else size
        return self.input_size

    def _scaling_of_fractions(self, node: gs.Node) -> tuple[float, float] | None:
        """The first two factors, if the node multiplies a table of boxes in fractions by a size."""
        given = self.flow.data_inputs(node)
        if node.op != "Mul" or len(given) != 1 or given[0] not in self.probed:
            return None
        fractions = self.probed[given[0]]
        factors = next(constant(x) for x in node.inputs if x.name != given[0])
        if factors is None or factors.size not in (1, 4) or 4 not in fractions.shape[1:]:
            return None
        first, second, *others = np.resize(factors, 4).astype(float).tolist()
        is_size = [first, second] == others and min(first, second) > LARGEST_FRACTION
        are_fractions = np.median(np.abs(fractions)) <= 1 if fractions.size else False
        return (first, second) if is_size and are_fractions else None

    def _reaches(self, node: gs.Node, output: str) -> bool:
        """Whether the node's values come out as they are, with at most a selection or a clip between."""
        made = self.probed.get(node.outputs[0].name)
        found = self.probed[output]
        if made is None or not found.size:
            return False
        # A table may hold many scores beside each box, and a list only a few of the boxes.
        shared = np.isin(found, made[made != 0]).sum()
        return bool(shared >= min(found.size, made.size) / 4)
