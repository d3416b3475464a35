"""Cut a model into segments that run one after another, on any number of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_service.graph import operators
from weaklink_service.graph.edit import Emitter, constant, ints, reached_from, reads, writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.intervention import (
    Kind,
    add_sites,
    insert_sites,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec

FIRST_WITH_EXPAND = 8
# Adds a node, or its equivalent, to a graph.
Copier = Callable[[Emitter, Flow, gs.Node], None]


class UncuttableError(Exception):
    """A tensor that crosses a cut does not have one row per image."""


@dataclass(frozen=True)
class Segment:
    """Its inputs and outputs are all the tensors that cross the cuts, skips included."""

    flow: Flow
    nodes: tuple[gs.Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def tensors(self) -> list[Spec]:
        names = [*self.inputs, *(name for node in self.nodes for name in writes(node))]
        return [self.flow.specs[name] for name in names if name in self.flow.specs]

    def emitter(self) -> Emitter:
        """An empty graph that has this segment's inputs."""
        emit = Emitter(self.flow.graph)
        for name in self.inputs:
            spec = self.flow.specs[name]
            emit.input(spec.dtype, ["given", *spec.shape[1:]], name)
        return emit

    def graph(self, copy: Copier | None = None) -> gs.Graph:
        emit = self.emitter()
        for node in self.nodes:
            (copy or copy_for_any_batch)(emit, self.flow, node)
        return emit.finish(emit.tensors[name] for name in self.outputs)


def cut(
    flow: Flow, ends: Sequence[str], groups: Sequence[Sequence[str]], early: Sequence[str] = ()
) -> list[Segment]:
    """One segment that ends as soon as each group of tensors exists, then one to the ends.

    An `early` tensor is made before the first cut that it does not depend on, so that no suppression
    at that cut, or after it, makes it again.
    """
    remaining = flow.leading_to(*ends)
    segments: list[Segment] = []
    live: tuple[str, ...] = (flow.input,)
    for index, group in enumerate(groups):
        changed = reached_from(remaining, [name for later in groups[index:] for name in later])
        targets = [*group, *(name for name in early if name not in changed)]
        while True:
            wanted = {id(node) for node in flow.leading_to(*targets)}
            nodes = tuple(node for node in remaining if id(node) in wanted)
            later = [node for node in remaining if id(node) not in wanted]
            read_later = set(ends).union(*map(reads, later))
            made = [name for node in nodes for name in writes(node)]
            outputs = tuple(name for name in (*live, *made) if name in read_later)
            if not (stuck := {name for name in outputs if not _has_rows(flow, name)}):
                break
            # Such as the scale of a dynamic quantizer. Whatever reads it must come before the cut.
            readers = [
                name for node in later if stuck.intersection(reads(node)) for name in writes(node)
            ]
            if not readers or changed.intersection(readers):
                raise UncuttableError(f"{min(stuck)} does not have one row per image")
            targets += readers
        segments.append(Segment(flow, nodes, live, outputs))
        remaining = later
        live = outputs
    if not all(_has_rows(flow, name) for name in ends):
        raise UncuttableError("its scores do not have one row per image")
    return [*segments, Segment(flow, tuple(remaining), live, tuple(ends))]


def _has_rows(flow: Flow, name: str) -> bool:
    return name in flow.specs and flow.specs[name].shape[:1] == (flow.batch,)


def copy_for_any_batch(emit: Emitter, flow: Flow, node: gs.Node) -> None:
    """Copy a node, freeing a batch size that it spells out or would squeeze away."""
    output = node.outputs[0]
    shape = flow.specs[output.name].shape if output.name in flow.specs else ()
    fixed = all(constant(tensor) is not None for tensor in node.inputs[1:] if tensor.name)
    if shape and fixed and node.op in operators.RESHAPES:
        emit.tensors[output.name] = emit.reshape(emit.own(node.inputs[0]), -1, *shape[1:])
        return
    if _joins_a_constant(flow, node, shape):
        emit.tensors[output.name] = _joined_rows(emit, flow, node)
        return
    copied = emit.copy(node)
    if node.op == "Resize" and len(node.inputs) == 4 and fixed and "axes" not in node.attrs:
        first = emit("Gather", emit("Shape", copied.inputs[0]), np.array([0], np.int64))
        copied.inputs[3] = emit("Concat", first, np.array(shape[1:], np.int64), axis=0)
        emit.graph.nodes.append(emit.graph.nodes.pop(-4))


def _joins_a_constant(flow: Flow, node: gs.Node, shape: tuple[int, ...]) -> bool:
    if node.op != "Concat" or shape[:1] != (flow.batch,) or flow.graph.opset < FIRST_WITH_EXPAND:
        return False
    has_constant = any(constant(part) is not None for part in node.inputs)
    return has_constant and node.attrs["axis"] % len(shape) > 0


def _joined_rows(emit: Emitter, flow: Flow, node: gs.Node) -> gs.Tensor:
    """A constant part, such as a transformer's class token, is repeated for each row."""
    first = emit.tensors[flow.data_inputs(node)[0]]
    parts: list[gs.Tensor] = []
    for part in node.inputs:
        values = constant(part)
        if values is None or (values != values[:1]).any():
            parts.append(emit.own(part))
            continue
        zeros = emit("Mul", emit("Shape", first), ints(1, *[0] * (values.ndim - 1)))
        parts.append(emit("Expand", values[:1], emit("Add", zeros, ints(0, *values.shape[1:]))))
    return emit("Concat", *parts, **node.attrs)


def pick(segment: Segment) -> gs.Graph:
    """Pick rows of a segment's inputs. After those inputs comes `picked` [rows]."""
    emit = segment.emitter()
    return emit.finish(_picked(emit, segment).values())


def _picked(emit: Emitter, segment: Segment) -> dict[str, gs.Tensor]:
    picked = emit.input(np.int64, ["rows"])
    return {name: emit("Gather", emit.tensors[name], picked) for name in segment.inputs}


def pick_and_mask(segment: Segment, layer: Layer) -> gs.Graph:
    """Pick rows of a segment's inputs, and suppress channels of the layer among them.

    After the segment's inputs come `picked` [rows], then `keep` and `fill` with a row for each.
    """
    emit = segment.emitter()
    emit.tensors |= _picked(emit, segment)
    insert_sites(emit, add_sites(emit, [layer], Kind.CONSTANT, "rows"), segment.inputs)
    return emit.finish(emit.tensors[name] for name in segment.inputs)
