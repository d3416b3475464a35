"""Match the candidate's tensors with the reference's, which cuts the candidate into parts.

The candidate is run node by node on one image. Each float tensor is compared with the reference's
tensors just after the matches of its inputs, and takes the first of these that exists:

1. one with the same values;
2. one with nearly the same values, if those fit far better than the next kind's;
3. its *twin*: the same operator's result on the same inputs, or under the same name;
4. one with the same name, or in the same position, whatever its operator.

Names alone would mislead, since ONNX Runtime's quantizer drops a Relu and gives its name to the
convolution's output. After a match, the run goes on from the reference's values. So every error is
local, and one fault does not hide what follows it.
"""

from collections import ChainMap
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.parts import Grid, Part, Rounding, grid_of, repeats_of, rounding_at
from weaklink_service.diagnosis.runner import Runner, Values, relative_error
from weaklink_service.diagnosis.weights import WEIGHTED
from weaklink_service.diagnosis.wiring import Wiring, reads, writes
from weaklink_service.graph import operators

# Relative errors below these are those of the same values, of rounded ones, and of nearly the same.
SAME = 2e-5
ROUNDED = 0.15
NEAR = 0.5
# One fit is far better than another if its error is less than this share of the other's.
FAR_BETTER = 0.5
# The search for a match goes this many nodes into the reference, or ahead in the candidate.
REACH = 12
# A quantizer's range can stand in for these, and these can be folded into a layer's weights.
RANGE_LIMITS = frozenset({"Relu", "Clip"})
FOLDABLE = frozenset({"BatchNormalization", "Mul", "Add", "Sub", "Div"})
# None of these can be another form of an activation, or of a node that could be folded.
LAYER_STARTS = operators.LINEAR | operators.POOLS | operators.MOVES | {"Resize"}


def match(reference: Runner, candidate: Runner, clean: Values) -> list[Part]:
    """Cut the candidate into parts, in running order. `clean` is one trace of the reference."""
    return _Walk(reference.wiring, candidate, clean).run()


def _next_nodes(wiring: Wiring, tensor: str) -> list[NodeProto]:
    """List the nodes that read a tensor, or a rounded copy of it."""
    nodes = []
    for node in wiring.consumers.get(tensor, []):
        if node.op_type in operators.CONVERSIONS or rounding_at(wiring, node):
            nodes += _next_nodes(wiring, node.output[0])
        else:
            nodes.append(node)
    return nodes


class _Walk:
    def __init__(self, reference: Wiring, candidate: Runner, clean: Values) -> None:
        self._reference = reference
        self._runner = candidate
        self._candidate = candidate.wiring
        self._clean = clean
        self._values = {self._candidate.input: candidate.as_input(clean[reference.input])}
        # These hold each matched tensor's match, and the reverse. The latest of several counts.
        self._matches = {self._candidate.input: reference.input}
        self._matched_by = {reference.input: self._candidate.input}
        # By its stored tensor, each rounding that repeats an earlier one has that one's part.
        self._repeated: dict[str, Part] = {}
        self._parts: list[Part] = []
        self._namesakes = {}
        if set(self._candidate.outputs) != set(reference.outputs):
            self._namesakes = dict(zip(self._candidate.outputs, reference.outputs, strict=False))

    def run(self) -> list[Part]:
        for node in self._candidate.data_nodes:
            if node.output[0] in self._matches:
                continue
            self._values |= self._runner.steps([node]).run(self._values)
            rounding = rounding_at(self._candidate, node)
            if rounding and node.input[0] in self._matches:
                self._add_rounding(rounding)
                continue
            for name in writes(node):
                if self._values[name].dtype == "f4" and (tensor := self._match_of(name)):
                    self._add_extra_nodes(name, tensor)
                    self._parts.append(self._add_part(name, tensor))
                    self._add_dropped_activation(name)
        return self._parts

    def _nodes_for(self, output: str) -> tuple[list[NodeProto], dict[str, str]]:
        """List the nodes from the nearest matched tensors to this one, and those tensors' matches."""
        nodes = _data_nodes_to(self._candidate, output, self._matches)
        read = (name for node in nodes for name in reads(node))
        return nodes, {name: self._matches[name] for name in read if name in self._matches}

    def _add_part(self, output: str, tensor: str, rounding: Rounding | None = None) -> Part:
        nodes, inputs = self._nodes_for(output)
        known = self._matched_by | {match: name for name, match in inputs.items()}
        if tensor not in inputs.values():
            known.pop(tensor, None)
        read = [tensor]
        for node in self._reference.leading_to([tensor], known):
            read += reads(node)
        reference_nodes = _data_nodes_to(self._reference, tensor, known)
        reference_inputs = {name: known[name] for name in read if name in known}
        for name in rounding.outputs if rounding else [output]:
            self._matches[name] = tensor
            self._values[name] = self._clean[tensor]
        self._matched_by[tensor] = output
        return Part(nodes, inputs, output, tensor, reference_nodes, reference_inputs, rounding)

    def _add_rounding(self, rounding: Rounding) -> None:
        source = rounding.encoder.input[0]
        tensor = self._matches[source]
        grid = grid_of(self._candidate, rounding.encoder)
        limit = self._limit_in_range(tensor, source, grid) if grid else None
        tensor = limit.output[0] if limit else tensor
        # A reference that is quantized itself may round the same tensor.
        readers = self._reference.consumers.get(tensor, [])
        if len(readers) == 1 and (also := rounding_at(self._reference, readers[0])):
            tensor = readers[0].input[0] if len(also.outputs) > 1 else also.outputs[0]
        part = self._add_part(rounding.outputs[0], tensor, rounding)
        if first := self._repeated.get(rounding.stored):
            first.repeats.append(part)
            return
        self._parts.append(part)
        self._repeated |= {later.stored: part for later in repeats_of(self._candidate, rounding)}

    def _skipped_after(self, tensor: str, output: str, ops: frozenset[str]) -> NodeProto | None:
        """Give the only reader of the reference's tensor, if the candidate has none like it there."""
        readers = self._reference.consumers.get(tensor, [])
        if len(readers) != 1 or tensor in self._reference.outputs:
            return None
        (reader,) = readers
        if reader.op_type not in ops or len(self._reference.data_inputs(reader)) > 1:
            return None
        following = _next_nodes(self._candidate, output)
        follows = {x.op_type for x in following if len(self._candidate.data_inputs(x)) == 1}
        should_follow = {node.op_type for node in _next_nodes(self._reference, reader.output[0])}
        is_replaced = not (follows - should_follow) <= LAYER_STARTS
        return None if is_replaced or reader.op_type in follows & should_follow else reader

    def _limit_in_range(self, tensor: str, output: str, grid: Grid) -> NodeProto | None:
        """Give the Relu or Clip after the reference's tensor, if a quantizer's range does its job."""
        readers = self._reference.consumers.get(tensor, [])
        if len(readers) != 1:
            return None
        (limit,) = readers
        follows = {node.op_type for node in _next_nodes(self._candidate, output)}
        if limit.op_type in follows or tensor in self._reference.outputs:
            return None
        return limit if self._stands_in(grid, limit) else None

    def _stands_in(self, grid: Grid, activation: NodeProto) -> bool:
        """Tell whether a quantizer's range starts about where a Relu or a Clip cuts off."""
        lowest = float(self._clean[activation.output[0]].min(initial=0))
        starts_there = grid.ends[0] > lowest - float(np.max(grid.scale))
        return activation.op_type in RANGE_LIMITS and starts_there

    def _add_extra_nodes(self, output: str, tensor: str) -> None:
        """Make a part of the unmatched nodes before this one, if it does far better without them."""
        node = self._candidate.producers[output]
        if self._reference.producers.get(tensor, NodeProto()).op_type != node.op_type:
            return
        expected = self._clean[tensor]
        error = relative_error(self._values[output], expected)
        for name in self._candidate.data_inputs(node):
            if name in self._matches or error < SAME:
                continue
            _, inputs = self._nodes_for(name)
            if len(inputs) != 1:
                continue
            (source,) = inputs.values()
            plain, changed = self._clean[source], self._values[name]
            if (plain.shape, plain.dtype) != (changed.shape, changed.dtype) or source == tensor:
                continue
            without = self._runner.steps([node]).run(ChainMap({name: plain}, self._values))
            if relative_error(without[output], expected) < FAR_BETTER * error:
                self._parts.append(self._add_part(name, source))
                return

    def _add_dropped_activation(self, output: str) -> None:
        """Make a part with no nodes for an activation that the candidate lacks."""
        tensor = self._matches[output]
        dropped = self._skipped_after(tensor, output, operators.ACTIVATIONS)
        if not dropped:
            return
        grids = (grid_of(self._candidate, x) for x in self._candidate.consumers.get(output, []))
        if any(grid and self._stands_in(grid, dropped) for grid in grids):
            return
        follows = {node.op_type for node in _next_nodes(self._candidate, output)}
        if follows != {node.op_type for node in _next_nodes(self._reference, dropped.output[0])}:
            return
        result = dropped.output[0]
        self._parts.append(Part([], {output: tensor}, output, result, [dropped], {tensor: output}))
        self._matches[output] = result
        self._matched_by[result] = output
        self._values[output] = self._clean[result]

    def _match_of(self, output: str) -> str | None:
        nodes, inputs = self._nodes_for(output)
        node = nodes[-1]
        values = self._values[output]
        sources = list(dict.fromkeys(inputs.values()))
        if node.op_type == "Cast" and sources == [self._reference.input] and len(nodes) == 1:
            return sources[0] if self._clean[sources[0]].dtype == values.dtype else None
        layers = sum(each.op_type in operators.LINEAR for each in nodes)
        nearby = list(self._after(sources, layers))
        namesake = self._namesakes.get(output, output)
        is_named = namesake in self._clean and self._is_after(namesake, sources)
        errors = {
            name: relative_error(values, self._clean[name])
            for name in [*nearby, *sources, *[namesake] * is_named]
            if self._clean[name].shape == values.shape and self._clean[name].dtype == values.dtype
        }

        def producer(name: str) -> NodeProto:
            return self._reference.producers.get(name, NodeProto())

        def preference(name: str) -> tuple[bool, bool]:
            return producer(name).op_type != node.op_type, name != namesake

        if same := [name for name in errors if errors[name] < SAME]:
            return min(same, key=preference)

        free = [name for name in errors if name not in self._matched_by]
        beside = [x for x in free if {*self._reference.data_inputs(producer(x))} == {*sources}]
        alike = [name for name in free if producer(name).op_type == node.op_type]
        twins = [name for name in alike if name in beside or name == namesake]
        closest = min(free, key=errors.__getitem__, default=None)
        shapes = _constant_shapes(self._candidate, node)

        def unlikeness(name: str) -> tuple[bool, bool, float]:
            has_other_weights = _constant_shapes(self._reference, producer(name))[:1] != shapes[:1]
            return has_other_weights, name != namesake, errors[name]

        twin = min(twins, key=unlikeness, default=None)
        bar = min(NEAR, FAR_BETTER * errors[twin]) if twin else NEAR
        if closest and errors[closest] < bar:
            choice = closest
        elif twin:
            choice = self._past_folded(twin, output) if node.op_type in WEIGHTED else twin
        else:
            named = [namesake] if namesake in errors else []
            choice = next(iter(named + beside + alike), "")
            if choice and not named and self._goes_on_otherwise(output, choice):
                return None
        return choice if choice and not self._is_halfway(output, choice) else None

    def _after(self, sources: Sequence[str], most_layers: int) -> Iterator[str]:
        """Yield the reference's tensors soon after these, past no more layers than are given."""
        front = dict.fromkeys(sources, 0)
        seen = set(sources)
        for _ in range(REACH):
            following: dict[str, int] = {}
            for tensor, layers in front.items():
                for node in self._reference.consumers.get(tensor, []):
                    count = layers + (node.op_type in operators.LINEAR)
                    if count <= most_layers:
                        following |= {name: count for name in writes(node) if name not in seen}
            seen.update(following)
            yield from following
            front = following

    def _is_after(self, tensor: str, sources: Sequence[str]) -> bool:
        places = self._reference.places
        return places[tensor] >= max((places[source] for source in sources), default=0)

    def _past_folded(self, tensor: str, output: str) -> str:
        """Go on from a layer's output, past the nodes that the candidate has folded into it."""
        while folded := self._skipped_after(tensor, output, FOLDABLE):
            tensor = folded.output[0]
        return tensor

    def _goes_on_otherwise(self, output: str, tensor: str) -> bool:
        """Tell whether the candidate still works on its tensor in a way that the reference does not."""
        follows = {node.op_type for node in _next_nodes(self._candidate, output)}
        should_follow = {node.op_type for node in _next_nodes(self._reference, tensor)}
        return follows != should_follow and follows.isdisjoint(LAYER_STARTS) and bool(follows)

    def _is_halfway(self, output: str, tensor: str) -> bool:
        """Tell whether the candidate comes far closer to the tensor a few nodes later.

        It does where it spells out one operator of the reference in several.
        """
        if self._shifts_later(output, tensor):
            return True
        expected = self._clean[tensor]
        bar = min(FAR_BETTER * relative_error(self._values[output], expected), ROUNDED)
        ahead = {output: self._values[output]}
        known = ChainMap(ahead, self._values)
        waiting = list(self._candidate.consumers.get(output, []))
        for _ in range(REACH):
            ready = [
                node
                for node in waiting
                if node.op_type not in operators.LINEAR
                and node.output[0] not in ahead
                and all(name in known for name in self._candidate.data_inputs(node))
            ]
            if not ready:
                break
            written = self._runner.steps(ready[:1]).run(known)
            ahead |= written
            for name, values in written.items():
                is_float = values.dtype == expected.dtype
                if is_float and relative_error(values, expected) < bar:
                    return not self._fits_later(values, tensor)
                waiting += self._candidate.consumers.get(name, [])
        return False

    def _shifts_later(self, output: str, tensor: str) -> bool:
        """Tell whether the candidate leaves to its next node a shift that the reference's node has."""
        node = self._candidate.producers[output]
        original = self._reference.producers.get(tensor, NodeProto())
        readers = self._candidate.consumers.get(output, [])
        if len(readers) != 1 or len(self._candidate.data_inputs(readers[0])) > 1:
            return False
        if original.op_type == "BatchNormalization":
            return node.op_type != original.op_type and readers[0].op_type in FOLDABLE
        has_bias = original.op_type in WEIGHTED and any(original.input[2:])
        return has_bias and not any(node.input[2:]) and readers[0].op_type == "Add"

    def _fits_later(self, values: Array, tensor: str) -> bool:
        """Tell whether a tensor of the reference just after this one fits the values better still."""
        error = relative_error(values, self._clean[tensor])
        later = (self._clean[name] for name in self._after([tensor], 0))
        floats = (other for other in later if other.dtype == values.dtype)
        return any(relative_error(values, other) < error for other in floats)


def _constant_shapes(wiring: Wiring, node: NodeProto) -> list[tuple[int, ...]]:
    return [values.shape for name in node.input if (values := wiring.constant(name)) is not None]


def _data_nodes_to(wiring: Wiring, tensor: str, given: dict[str, str]) -> list[NodeProto]:
    """List the nodes that carry the image from the given tensors to this one."""
    nodes: dict[int, NodeProto] = {}
    wanted = [tensor]
    while wanted:
        name = wanted.pop()
        if name not in given and wiring.places[name] not in nodes:
            node = nodes[wiring.places[name]] = wiring.producers[name]
            wanted += wiring.data_inputs(node)
    return [nodes[place] for place in sorted(nodes)]
