"""The parts of a lowered candidate: its roundings, its layers, and whatever lies between."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.lowering import KEEP_GRID
from weaklink_service.diagnosis.wiring import Wiring, attributes
from weaklink_service.graph.quantizers import DEQUANTIZE, QUANTIZE

DYNAMIC = "DynamicQuantizeLinear"


@dataclass(frozen=True)
class Grid:
    """The values that a quantized tensor can take: (stored - zero_point) * scale."""

    scale: Array
    zero_point: Array

    @property
    def ends(self) -> tuple[float, float]:
        """Give the lowest and the highest value, over all channels."""
        limits = np.iinfo(self.zero_point.dtype)
        low, high = (
            (end - self.zero_point.astype(float)) * self.scale for end in (limits.min, limits.max)
        )
        return float(np.min(low)), float(np.max(high))

    def is_same(self, other: "Grid") -> bool:
        same_scale = np.array_equal(self.scale, other.scale)
        return same_scale and np.array_equal(self.zero_point, other.zero_point)


def grid_of(wiring: Wiring, node: NodeProto) -> Grid | None:
    """Read the grid of a QuantizeLinear or a DequantizeLinear, if it is a fixed one of integers."""
    if node.op_type not in (QUANTIZE, DEQUANTIZE) or len(node.input) < 3:
        return None
    scale, zero_point = (wiring.constant(name) for name in node.input[1:])
    if scale is None or zero_point is None or zero_point.dtype.kind not in "iu":
        return None
    return Grid(scale, zero_point)


@dataclass(frozen=True)
class Rounding:
    """A node that stores a float32 tensor in fewer bits, and the nodes that read it back."""

    encoder: NodeProto
    decoders: Sequence[NodeProto]

    @property
    def stored(self) -> str:
        return str(self.encoder.output[0])

    @property
    def outputs(self) -> list[str]:
        return [decoder.output[0] for decoder in self.decoders]

    @property
    def is_float16(self) -> bool:
        return bool(self.encoder.op_type == "Cast")


def rounding_at(wiring: Wiring, node: NodeProto) -> Rounding | None:
    """Give the rounding that this node begins, if it begins one."""
    readers = wiring.consumers.get(node.output[0], [])
    if node.op_type in (QUANTIZE, DYNAMIC):
        decoders = [reader for reader in readers if reader.op_type == DEQUANTIZE]
    elif _casts_to(node, TensorProto.FLOAT16):
        decoders = [reader for reader in readers if _casts_to(reader, TensorProto.FLOAT)]
    else:
        return None
    return Rounding(node, decoders) if decoders else None


def _casts_to(node: NodeProto, kind: int) -> bool:
    return bool(node.op_type == "Cast" and attributes(node)["to"] == kind)


def repeats_of(wiring: Wiring, rounding: Rounding) -> list[Rounding]:
    """List the later roundings to the same grid, with only moves and the like in between.

    They change nothing while this one is there, and would do its harm if it alone were cured.
    """
    grid = grid_of(wiring, rounding.encoder)
    repeats = []
    tensors = rounding.outputs
    while tensors:
        for node in wiring.consumers.get(tensors.pop(), []):
            if later := rounding_at(wiring, node):
                later_grid = grid_of(wiring, later.encoder)
                is_same = bool(grid and later_grid and grid.is_same(later_grid))
                if is_same or (rounding.is_float16 and later.is_float16):
                    repeats.append(later)
                    tensors += later.outputs
            elif node.op_type in KEEP_GRID or node.op_type == "Relu":
                tensors += node.output
    return repeats


@dataclass(frozen=True, eq=False)
class Part:
    """Some nodes of the candidate, and the nodes of the reference that have the same job."""

    nodes: Sequence[NodeProto]
    # Each tensor that the nodes read has its match in the reference.
    inputs: Mapping[str, str]
    output: str
    # This is the output's match.
    tensor: str
    # A rounding has none of these, or just the activation that its range stands in for.
    reference_nodes: Sequence[NodeProto]
    # Each tensor that those nodes read has its match in the candidate.
    reference_inputs: Mapping[str, str]
    rounding: Rounding | None = None
    # These later roundings only repeat this one. They are cured with it, and are no suspects.
    repeats: list["Part"] = field(default_factory=list)


def nodes_to_exclude(reference: Wiring, part: Part) -> list[str]:
    """Name the reference's nodes that a quantizer must leave alone for the part to be in float.

    A quantizer rounds a tensor if it quantizes the node that writes it, or any that reads it.
    """
    nodes = list(part.reference_nodes)
    for each in (part, *part.repeats) if part.rounding else ():
        writers = (reference.producers.get(name) for name in each.inputs.values())
        nodes += [*filter(None, writers), *each.reference_nodes]
        nodes += reference.consumers.get(each.tensor, [])
    return list(dict.fromkeys(node.name for node in nodes if node.name))
