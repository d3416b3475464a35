"""Write the candidate again with some cures. All that they do not touch stays as the file has it."""

import graphlib
from collections.abc import Sequence
from dataclasses import replace

import onnx
from onnx import NodeProto, numpy_helper

from weaklink_proto.exports import MARK
from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.cures import Cure, Patch, UnfitCureError, patch_of
from weaklink_service.diagnosis.lowering import SEPARATOR, Lowered
from weaklink_service.diagnosis.weights import WEIGHTED
from weaklink_service.diagnosis.wiring import Wiring, in_running_order, reads, renamed, writes
from weaklink_service.graph.load import Source
from weaklink_service.graph.quantizers import DEQUANTIZE


def patched(source: Source, candidate: Lowered, reference: Wiring, cures: Sequence[Cure]) -> Source:
    """Give the candidate with these cures. Only its `proto` and `weights` show them."""
    wiring = candidate.wiring
    # A lost activation goes back last, since another cure may replace the node before it.
    for inserts in (False, True):
        if group := [cure for cure in cures if cure.inserts == inserts]:
            wiring = with_patch(wiring, patch_of(reference, wiring, group))
    wiring = _closed(wiring, candidate)
    body, weights = wiring.model(wiring.leading_to(wiring.outputs))

    proto = onnx.ModelProto()
    proto.CopyFrom(source.proto)
    del proto.graph.node[:], proto.graph.initializer[:]
    proto.graph.node.extend(body.graph.node)
    proto.graph.initializer.extend(body.graph.initializer)
    domains = {node.domain for node in proto.graph.node} - {x.domain for x in proto.opset_import}
    proto.opset_import.extend(opset for opset in body.opset_import if opset.domain in domains)
    return replace(source, proto=proto, weights=weights)


def with_patch(wiring: Wiring, patch: Patch) -> Wiring:
    """Put a patch's nodes in the place of those that wrote the same tensors."""
    new_nodes = [renamed(node, {}) for node in patch.nodes]
    for number, node in enumerate(new_nodes):
        node.name = f"{MARK}_{len(wiring.nodes)}_node_{number}"
    written = {name for node in new_nodes for name in writes(node)}
    constants = {**wiring.constants, **patch.constants}
    nodes = []
    for node in wiring.nodes:
        replaced = [name for name in node.output if name in written]
        old_names = {name: patch.kept.get(name, f"{name}{SEPARATOR}old") for name in replaced}
        node = renamed(node, old_names) if replaced else node
        if (bias := _stale_bias(wiring, node, written)) is not None:
            name = f"{node.output[0]}{SEPARATOR}bias"
            constants[name] = bias
            node = renamed(node, {node.input[2]: name})
        nodes.append(node)
    try:
        return replace(wiring, nodes=in_running_order([*nodes, *new_nodes]), constants=constants)
    except graphlib.CycleError:
        raise UnfitCureError("A cure reads a tensor that is made from its own output.") from None


def _stale_bias(wiring: Wiring, node: NodeProto, written: set[str]) -> Array | None:
    """Give a layer's bias as floats, if it is stored in steps of an input scale that may change.

    ONNX Runtime would otherwise find that the scales disagree, and run the layer in float.
    """
    if node.op_type not in WEIGHTED or len(node.input) < 3 or node.input[0] not in written:
        return None
    decoder = wiring.producers.get(node.input[2])
    return wiring.constant(node.input[2]) if decoder and decoder.op_type == DEQUANTIZE else None


def _closed(wiring: Wiring, candidate: Lowered) -> Wiring:
    """Put the file's own node back for each opened one that the patch has left alone."""
    needed = wiring.leading_to(wiring.outputs)
    present = {id(node) for node in wiring.nodes}
    readers: dict[str, set[int]] = {}
    for node in needed:
        for name in reads(node):
            readers.setdefault(name, set()).add(id(node))
    dropped = set[int]()
    originals = []
    for opening in candidate.openings:
        own = {id(node) for node in opening.nodes}
        inner = {name for node in opening.nodes for name in writes(node)}
        inner -= set(opening.original.output)
        if own <= present and all(readers.get(name, own) <= own for name in inner):
            dropped |= own
            originals.append(opening.original)
    nodes = [node for node in wiring.nodes if id(node) not in dropped]
    return replace(wiring, nodes=in_running_order([*nodes, *originals]))


def as_file(source: Source) -> onnx.ModelProto:
    """Put the weights into the model, which then takes its input just as the user's file does."""
    proto = onnx.ModelProto()
    proto.CopyFrom(source.proto)
    graph = proto.graph
    for tensor in graph.initializer:
        if tensor.name in source.weights:
            tensor.CopyFrom(numpy_helper.from_array(source.weights[tensor.name], tensor.name))
    if source.unbatched:
        (squeeze,) = (node for node in graph.node if source.input in node.input)
        graph.input[0].name = squeeze.output[0]
        del graph.input[0].type.tensor_type.shape.dim[0]
        graph.node.remove(squeeze)
    return proto
