"""Walk a graph backwards. Order, fan-out and broadcasting are handled here, and not in the rules."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.autodiff.builder import (
    Builder,
    Evaluate,
    NoRuleError,
    saved_row,
    single_precision,
)
from weaklink_service.autodiff.rules import BROADCASTING, RULES
from weaklink_service.errors import NO_GRADIENT, InputError
from weaklink_service.graph.cut import copy_for_any_batch
from weaklink_service.graph.edit import Emitter, reached_from
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.unfuse import RUNTIME_DOMAIN

# From the gradients at the starts, it makes the backward graph's outputs. It may add inputs.
Summarise = Callable[[Builder, Sequence[gs.Tensor]], list[gs.Tensor]]


@dataclass(frozen=True)
class Gradient:
    """For each row, the objective is the sum over the ends of (end * its seed)."""

    # images -> the saved tensors, in float32.
    forward: gs.Graph
    saved: list[str]
    # the seeds, then the saved tensors -> the objective, then its gradient at each start.
    # With a summary, its own inputs come last, and its outputs are the only ones.
    backward: gs.Graph
    # Whether `backward` is right for several rows at once.
    batches: bool


def differentiate(
    flow: Flow,
    ends: Sequence[str],
    starts: Sequence[str],
    evaluate: Evaluate,
    summarise: Summarise | None = None,
) -> Gradient:
    """Raises InputError, naming every operator on the way that has no rule."""
    b = Builder(flow, evaluate)
    varying = reached_from(flow.nodes, starts)
    seeds = [b.input(np.float32, ["rows", *flow.specs[name].shape[1:]]) for name in ends]
    shares: dict[str, list[gs.Tensor]] = defaultdict(list)
    terms = []
    for name, seed in zip(ends, seeds, strict=True):
        shares[name].append(seed)
        product = b("Mul", seed, b.value(flow.graph.tensors()[name]))
        terms.append(b.reduce("ReduceSum", b.reshape(product, 0, -1), [1]))

    def gathered(name: str) -> gs.Tensor:
        shares[name] = [functools.reduce(lambda x, y: b("Add", x, y), shares[name])]
        return shares[name][0]

    missing = set()
    for node in reversed(flow.leading_to(*ends)):
        inputs = [(i, x) for i, x in enumerate(node.inputs) if x.name in varying]
        if node.op == "Where":
            inputs = [(i, x) for i, x in inputs if i]  # A condition has no gradient.
        outputs = [(i, x) for i, x in enumerate(node.outputs) if shares[x.name]]
        if not (outputs and varying.intersection(flow.data_inputs(node))):
            continue
        try:
            # ONNX Runtime's own Gelu, which its optimiser writes, is the standard one.
            is_foreign = node.domain and (node.domain, node.op) != (RUNTIME_DOMAIN, "Gelu")
            if node.op not in RULES or is_foreign or (node.op != "Split" and outputs[-1][0]):
                raise NoRuleError
            for (number, output), (wrt, tensor) in itertools.product(outputs, inputs):
                grad = RULES[node.op](b, node, gathered(output.name), number or wrt)
                shares[tensor.name].append(
                    _summed_down(b, grad, output, tensor) if node.op in BROADCASTING else grad
                )
        except NoRuleError as error:
            missing.add(f"{node.op} ({error})" if error.args else node.op)
            # The walk goes on, only to find any others.
            for name in flow.data_inputs(node):
                shares[name].append(seeds[0])
    if missing:
        export = (
            "Use a float export of the model" if flow.quantized else "Export the model without them"
        )
        raise InputError(
            f"{NO_GRADIENT} these operators: {', '.join(sorted(missing))}. {export}, or choose a "
            "layer before them. Everything that needs no gradient still works.",
            pb.ERROR_REASON_NO_GRADIENT,
        )
    if unreached := [name for name in starts if not shares[name]]:
        raise InputError(
            f"The target does not depend on {', '.join(unreached)}. Choose an earlier layer."
        )
    slopes = [gathered(name) for name in starts]
    if summarise:
        # A summary may read the starts' values, and all saved tensors must come before its inputs.
        for name in starts:
            b.value(flow.graph.tensors()[name])
    backward = b.finish(summarise(b, slopes) if summarise else [b("Sum", *terms), *slopes])
    return Gradient(_forward(flow, list(b.saved)), list(b.saved), backward, b.batches)


def _summed_down(b: Builder, grad: gs.Tensor, output: gs.Tensor, tensor: gs.Tensor) -> gs.Tensor:
    own = b.shape(tensor)
    full = b.shape(output)
    if not own or len(own) != len(full) or own[0] != full[0]:
        raise NoRuleError("it broadcasts across the batch")
    axes = [axis for axis in range(len(full)) if own[axis] != full[axis]]
    return b.reduce("ReduceSum", grad, axes, keep=True) if axes else grad


def _forward(flow: Flow, outputs: Sequence[str]) -> gs.Graph:
    """In float32 whatever the model's own types, since small gradients vanish in float16."""
    emit = Emitter(flow.graph)
    emit.input(np.float32, ["rows", *flow.specs[flow.input].shape[1:]], flow.input)
    for node in flow.leading_to(*outputs):
        copy_for_any_batch(emit, flow, node)
    for tensor in emit.tensors.values():
        if isinstance(tensor, gs.Constant):
            tensor.values = single_precision(tensor.values)
    for node in emit.graph.nodes:
        if node.op == "Cast" and node.attrs["to"] in (
            onnx.TensorProto.FLOAT16,
            onnx.TensorProto.DOUBLE,
        ):
            node.attrs["to"] = onnx.TensorProto.FLOAT

    def saved(name: str) -> gs.Tensor:
        spec = flow.specs[name]
        tensor = emit.tensors[name]
        if spec.dtype.kind != "f" and name != flow.input:
            tensor = emit.cast(tensor, np.float32)
        row = saved_row(flow, name)
        return tensor if row == spec.shape[1:] else emit.reshape(tensor, -1, *row)

    return emit.finish([saved(name) for name in outputs])
