"""A cure is another graph for one part of the candidate. This module builds each kind's nodes.

A cure is stated in names and numbers alone, so that it can go to the client and come back.

    range           the quantizer gets another range
    level           a layer's bias is moved, by an amount for each channel
    unsigned        a layer's weights are stored as uint8, with the same values
    channel_ranges  the reference's weights are rounded, with a range for each channel
    settings        a convolution gets the reference's padding, strides and the like
    remove          the rounding goes, and the activation that it stood in for comes back
    reference       the reference's own nodes do the part's job
    half_reference  the same, with their weights stored as float16
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx.defs
import onnx.version_converter
from onnx import NodeProto, TensorProto, helper, numpy_helper

from weaklink_proto.exports import MARK
from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.lowering import per_channel_domain
from weaklink_service.diagnosis.parts import Grid, Part, Rounding, grid_of, rounding_at
from weaklink_service.diagnosis.weights import (
    WEIGHTED,
    WeightedNode,
    as_in_reference,
    settings_differ,
    weighted_node,
)
from weaklink_service.diagnosis.wiring import Wiring, attributes, reads, renamed, writes
from weaklink_service.errors import InputError
from weaklink_service.graph.quantizers import DEQUANTIZE, QUANTIZE

LARGEST_INT8 = 127
LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
UINT8_OFFSET = 128
# ONNX Runtime stores a bias in steps of the weights' scale times the input's, in 32 bits. A
# channel's scale is at least this share of the layer's largest, so that its bias still fits.
FINEST_CHANNEL = 1e-4


class UnfitCureError(InputError):
    """The cure cannot be built for these two models."""


@dataclass(frozen=True)
class Place:
    """Where a part lies in the two lowered models. `Part` describes each field."""

    output: str
    tensor: str
    reference_inputs: Mapping[str, str]

    @classmethod
    def of(cls, part: Part) -> "Place":
        return cls(part.output, part.tensor, part.reference_inputs)


@dataclass(frozen=True)
class Cure:
    kind: str
    # A rounding's repeats follow it.
    places: Sequence[Place]
    # These are a range's two ends, or each channel's change of level.
    values: Sequence[float] = ()

    @property
    def inserts(self) -> bool:
        """Tell whether it adds nodes after a tensor, and replaces none."""
        return any(place.output in place.reference_inputs.values() for place in self.places)


@dataclass
class Patch:
    """New nodes and constants. A node that writes one of the candidate's tensors takes its place."""

    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    # The nodes may read the old values of these tensors, under these other names.
    kept: dict[str, str] = field(default_factory=dict)


def patch_of(reference: Wiring, candidate: Wiring, cures: Sequence[Cure]) -> Patch:
    writer = _PatchWriter(reference, candidate)
    for cure in cures:
        writer.add(cure)
    return writer.patch


class _PatchWriter:
    def __init__(self, reference: Wiring, candidate: Wiring) -> None:
        self._reference = reference
        self._candidate = candidate
        self._serial = itertools.count()
        self.patch = Patch()

    def add(self, cure: Cure) -> None:
        if not (np.abs(cure.values) <= np.finfo(np.float32).max).all():
            raise UnfitCureError("A cure's values must be finite in float32.")
        for place in cure.places:
            if place.tensor not in self._reference.places or not self._candidate.data.issuperset(
                [place.output, *place.reference_inputs.values()]
            ):
                raise UnfitCureError("A cure names a tensor that the models do not have.")
            if place.output == self._candidate.input and not cure.inserts:
                raise UnfitCureError("No cure can take the place of the model's input.")
            match cure.kind:
                case "range" if len(cure.values) == 2:
                    self._set_range(self._rounding(place), *cure.values)
                case "remove":
                    self._remove(place)
                case "reference" | "half_reference":
                    self._restore(place, halves_weights=cure.kind == "half_reference")
                case "level" | "unsigned" | "channel_ranges" | "settings":
                    self._change_layer(place, cure)
                case _:
                    raise UnfitCureError(f"There is no cure {cure.kind!r} with such values.")

    def _name(self) -> str:
        # The count keeps names apart when a mended model is mended again.
        return f"{MARK}_{len(self._candidate.nodes)}_{next(self._serial)}"

    def _constant(self, values: Array) -> str:
        name = self._name()
        self.patch.constants[name] = np.asarray(values)
        return name

    def _node(
        self, op: str, inputs: Sequence[str], output: str = "", domain: str = "", **attrs: Any
    ) -> str:
        output = output or self._name()
        self.patch.nodes.append(helper.make_node(op, inputs, [output], domain=domain, **attrs))
        return output

    def _rounding(self, place: Place) -> Rounding:
        producers = self._candidate.producers
        stored = producers[place.output].input[0]
        if stored not in producers or not (
            found := rounding_at(self._candidate, producers[stored])
        ):
            raise UnfitCureError(f"The candidate does not round {place.tensor!r}.")
        return found

    def _set_range(self, rounding: Rounding, low: float, high: float) -> None:
        if (old := grid_of(self._candidate, rounding.encoder)) is None or not low < high:
            raise UnfitCureError("Only a quantizer with a fixed range can be given another.")
        grid = grid_for(low, high, old.zero_point.dtype)
        if not grid.scale > 0:
            raise UnfitCureError("The range is too narrow for a quantizer.")
        stated = [self._constant(grid.scale), self._constant(grid.zero_point)]
        domain = rounding.encoder.domain
        stored = self._node(QUANTIZE, [rounding.encoder.input[0], *stated], domain=domain)
        for output in rounding.outputs:
            self._node(DEQUANTIZE, [stored, *stated], output, domain)

    def _remove(self, place: Place) -> None:
        rounding = self._rounding(place)
        result = self._copy_reference(place.tensor, place.reference_inputs)
        for output in rounding.outputs:
            self._node("Identity", [result], output)

    def _restore(self, place: Place, halves_weights: bool) -> None:
        inputs = dict(place.reference_inputs)
        for name, source in inputs.items():
            if source == place.output:
                inputs[name] = self.patch.kept[source] = self._name()
        before = len(self.patch.nodes)
        result = self._copy_reference(place.tensor, inputs, halves_weights)
        has_weights = any(node.op_type in WEIGHTED for node in self.patch.nodes[before:])
        readers = self._candidate.consumers.get(place.output, [])
        # ONNX Runtime quantizes float weights that lie between two quantizers, with one range for
        # all channels. A Sum of one tensor changes nothing, and keeps it from doing so.
        is_between = has_weights and any(
            node.op_type in (QUANTIZE, "Relu", "Clip") for node in readers
        )
        is_quantized = any(node.op_type == QUANTIZE for node in self._candidate.nodes)
        self._node("Sum" if is_between and is_quantized else "Identity", [result], place.output)

    def _copy_reference(
        self, tensor: str, inputs: Mapping[str, str], halves_weights: bool = False
    ) -> str:
        """Add the reference's nodes from the inputs to the tensor. Return the tensor's new name."""
        nodes = self._reference.leading_to([tensor], inputs)
        nodes, constants = in_opset_of(self._candidate, self._reference, nodes, inputs)
        names = {name: self._name() for node in nodes for name in writes(node)} | dict(inputs)
        for name in dict.fromkeys(name for node in nodes for name in reads(node)):
            if name not in constants or name in names:
                continue
            values = constants[name]
            if halves_weights and values.dtype == np.float32 and values.ndim > 1:
                halved = values.clip(-LARGEST_FLOAT16, LARGEST_FLOAT16).astype(np.float16)
                names[name] = self._node("Cast", [self._constant(halved)], to=TensorProto.FLOAT)
            else:
                names[name] = self._constant(values)
        if not names.keys() >= {tensor, *(name for node in nodes for name in reads(node))}:
            raise UnfitCureError(f"The candidate lacks an input of {tensor!r}.")
        self.patch.nodes += [renamed(node, names) for node in nodes]
        return names[tensor]

    def _change_layer(self, place: Place, cure: Cure) -> None:
        nodes = self._candidate.leading_to([place.output], {*place.reference_inputs.values()})
        if (layer := weighted_node(self._candidate, nodes)) is None:
            raise UnfitCureError(f"No single layer of the candidate gives {place.tensor!r}.")
        node = renamed(layer.node, {})
        bias = self._candidate.constant(layer.bias_name)
        if cure.kind == "level":
            if node.op_type == "MatMul" or len(cure.values) != len(layer.filters):
                raise UnfitCureError(f"The levels of {place.tensor!r} cannot be moved so.")
            change = np.asarray(cure.values) / attributes(node).get("beta", 1)
            bias = change if bias is None else bias + change
        elif cure.kind == "settings":
            reference_nodes = self._reference.leading_to([place.tensor], place.reference_inputs)
            twin = weighted_node(self._reference, reference_nodes)
            if twin is None or not settings_differ(twin.node, node):
                raise UnfitCureError(f"The layer of {place.tensor!r} has the reference's settings.")
            del node.attribute[:]
            node.attribute.extend(twin.node.attribute)
            bias = None
        elif cure.kind == "unsigned":
            node.input[1] = self._unsigned(layer)
            bias = None
        else:
            reference_nodes = self._reference.leading_to([place.tensor], place.reference_inputs)
            original = as_in_reference(self._reference, reference_nodes, layer, place.output)
            if original is None:
                raise UnfitCureError(f"The reference has no such weights for {place.tensor!r}.")
            node.input[1] = self._rounded_by_channel(layer, original.filters)
            bias = bias if original.bias is None else original.bias
        if bias is not None:
            # ONNX Runtime rounds a float bias itself, to suit the scales beside it.
            node.input[2:] = [self._constant(bias.astype(np.float32))]
        self.patch.nodes.append(node)

    def _unsigned(self, layer: WeightedNode) -> str:
        decoder = layer.decoder
        stored = self._candidate.constant(decoder.input[0]) if decoder else None
        grid = grid_of(self._candidate, decoder) if decoder else None
        if not decoder or not grid or stored is None or stored.dtype != np.int8:
            raise UnfitCureError("The layer's weights are not stored as int8.")
        operands = (_as_unsigned(stored), grid.scale, _as_unsigned(grid.zero_point))
        inputs = [self._constant(values) for values in operands]
        return self._node(DEQUANTIZE, inputs, domain=decoder.domain, **attributes(decoder))

    def _rounded_by_channel(self, layer: WeightedNode, filters: Array) -> str:
        domain = per_channel_domain(self._candidate.opsets[""])
        if domain not in self._candidate.opsets:
            raise UnfitCureError("The candidate's opset has no scale for each channel.")
        peaks = np.abs(filters).reshape(len(filters), -1).max(axis=1)
        peaks = np.maximum(peaks, max(FINEST_CHANNEL * peaks.max(), np.finfo(np.float32).eps))
        scales = (peaks / LARGEST_INT8).astype(np.float32)
        stored = np.round(filters.T / scales).T.astype(np.int8)
        stored = np.moveaxis(stored, 0, layer.channel_axis)
        zero_points = np.zeros(len(scales), np.int8)
        # Some CPUs overflow on sums of int8 weights, though not in a depthwise convolution.
        if not layer.is_depthwise:
            stored, zero_points = _as_unsigned(stored), _as_unsigned(zero_points)
        inputs = [self._constant(values) for values in (stored, scales, zero_points)]
        return self._node(DEQUANTIZE, inputs, domain=domain, axis=layer.channel_axis)


def _as_unsigned(stored: Array) -> Array:
    return np.asarray(stored.astype(np.int16) + UINT8_OFFSET, np.uint8)


def grid_for(low: float, high: float, dtype: np.dtype[Any]) -> Grid:
    """Make the grid that spans a range, which is first widened to hold zero."""
    limits = np.iinfo(dtype)
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / (int(limits.max) - int(limits.min))
    zero_point = np.clip(round(int(limits.min) - low / scale), limits.min, limits.max)
    return Grid(np.array(scale, np.float32), np.array(zero_point, dtype))


def in_opset_of(
    candidate: Wiring, reference: Wiring, nodes: list[NodeProto], inputs: Mapping[str, str]
) -> tuple[list[NodeProto], Mapping[str, Array]]:
    """Convert some of the reference's nodes to the candidate's opset. Give their constants too."""
    if any(node.domain not in candidate.opsets for node in nodes):
        raise UnfitCureError("The reference's nodes are from a domain that the candidate lacks.")
    old, new = reference.opsets[""], candidate.opsets[""]
    try:
        if all(node.domain or _has_same_form(node, old, new) for node in nodes):
            return nodes, reference.constants
        model, _ = reference.model(nodes)
        for name in inputs:
            model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        graph = onnx.version_converter.convert_version(model, new).graph
    except (RuntimeError, onnx.defs.SchemaError, onnx.version_converter.ConvertError) as error:
        raise UnfitCureError(f"The reference's nodes have no form in opset {new}.") from error
    added = (tensor for tensor in graph.initializer if tensor.name not in reference.constants)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in added}
    return list(graph.node), {**reference.constants, **constants}


def _has_same_form(node: NodeProto, old: int, new: int) -> bool:
    """Tell whether an operator takes the same inputs and attributes, with the same defaults."""
    forms = []
    for version in (old, new):
        schema = onnx.defs.get_schema(node.op_type, version)
        defaults = {name: entry.default_value for name, entry in schema.attributes.items()}
        forms.append(([entry.name for entry in schema.inputs], defaults))
    return forms[0] == forms[1]
