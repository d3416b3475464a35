"""Run what follows a model's last learned layers on made-up values, to see what it computes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators, tail
from weaklink_service.graph.edit import Emitter, writes
from weaklink_service.graph.flow import Flow

# A deviation that drives every sigmoid and clip to its ends.
WILD = 30
# A dense layer of at most this many weights only turns one form of box into another.
BOX_MATRIX = 16
BEFORE_A_MEAN = operators.MOVES | operators.CONVERSIONS | {"DynamicQuantizeLinear"}


class Trials:
    """The *starts* are the tensors that the learned layers hand on. Results are the outputs."""

    def __init__(
        self,
        flow: Flow,
        probed: Mapping[str, Array],
        outputs: Sequence[str],
        compile_graph: tail.Compile,
    ) -> None:
        nodes = flow.leading_to(*outputs)
        learned = [node.outputs[0].name for node in nodes if _is_learned(flow, node)]
        trunk = {id(node) for node in flow.leading_to(*learned)}
        nodes = [node for node in nodes if id(node) not in trunk]
        made = {name for node in nodes for name in writes(node)}
        read = [*(name for node in nodes for name in flow.data_inputs(node)), *outputs]
        self.nodes = nodes
        self.starts = [name for name in dict.fromkeys(read) if name not in made]
        self.maps = [name for name in self.starts if name in learned]
        self._flow = flow
        self._probed = probed
        self._generator = np.random.default_rng(0)

        emit = Emitter(flow.graph)
        for name in self.starts:
            emit.input(flow.specs[name].dtype, flow.specs[name].shape, name)
        for node in nodes:
            emit.copy(node)
        self.graph = emit.finish(emit.tensors[name] for name in outputs)
        self._run = compile_graph(self.graph)

    def run(self, changed: Mapping[str, Array]) -> list[Array]:
        """A map that is not given is level: all its values are its mean on noise."""
        feeds = [changed[name] if name in changed else self.level(name) for name in self.starts]
        return self._run(*feeds)

    def level(self, name: str) -> Array:
        values = self._probed[name]
        if name not in self.maps:
            return values
        return np.full_like(values, values.astype(np.float64).mean())

    def random(self, name: str, spread: float) -> Array:
        """Floats of this deviation about zero. Integers cover all that they can hold."""
        values = self._probed[name]
        if values.dtype.kind == "f":
            return self._generator.normal(0, spread, values.shape).astype(values.dtype)
        limits = np.iinfo(values.dtype)
        reach = spread * max(np.abs(values.astype(np.float64)).max(), 255)
        low = max(limits.min, -reach)
        return self._generator.uniform(low, min(limits.max, reach), values.shape).astype(
            values.dtype
        )

    def all_random(self, spread: float) -> list[Array]:
        return self.run({name: self.random(name, spread) for name in self.maps})

    @property
    def has_queries(self) -> bool:
        """Whether dense layers make the maps, as for a DETR's queries, and not convolutions on a grid."""
        return not any(self.grid(name) for name in self.maps)

    def grid(self, name: str) -> tuple[int, ...]:
        """A map's height and width. It is empty if a dense layer made it."""
        is_convolved = self._flow.producers[name].op in operators.CONVOLUTIONS
        return self._flow.specs[name].shape[2:] if is_convolved else ()


def is_bin_mean(flow: Flow, node: gs.Node) -> bool:
    """Whether a linear node takes the mean of a softmax over distances, as YOLOv8's boxes need."""
    if node.op not in operators.LINEAR or len(flow.data_inputs(node)) > 1 + flow.quantized:
        return False
    return tail.last_operator(flow, flow.data_inputs(node)[0], BEFORE_A_MEAN) in tail.SOFTMAXES


def _is_learned(flow: Flow, node: gs.Node) -> bool:
    if node.op not in operators.LINEAR or is_bin_mean(flow, node):
        return False
    weights = flow.shape(node.inputs[operators.weight_index(node.op)])
    return node.op in operators.CONVOLUTIONS or math.prod(weights) > BOX_MATRIX
