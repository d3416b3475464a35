"""Run the reference again from one changed tensor, with all before it taken from a clean run.

The model is cut into blocks, each in an optimised session. A replay finishes its first block node
by node, and then runs the later blocks that the change reaches. So a few dozen sessions serve for
every tensor.
"""

from collections import ChainMap
from collections.abc import Sequence

from onnx import NodeProto

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.runner import Piece, Runner, Values
from weaklink_service.diagnosis.wiring import reads, writes
from weaklink_service.graph import operators

# A block has between this many nodes and twice as many.
SHORTEST_BLOCK = 8


class Replay:
    def __init__(self, runner: Runner, outputs: Sequence[str], clean: Values) -> None:
        """`clean` is any one trace, which shows the tensors' sizes."""
        self._runner = runner
        self._outputs = outputs
        wiring = runner.wiring
        nodes = [node for node in wiring.leading_to(outputs) if writes(node)[0] in wiring.data]
        self._last_read = {name: place for place, node in enumerate(nodes) for name in reads(node)}
        self._last_read |= dict.fromkeys(outputs, len(nodes))
        # A rounding must not be fused with its neighbours, or removed.
        may_fuse = not any(
            operators.is_quantized(node.op_type) or clean[writes(node)[0]].dtype == "f2"
            for node in nodes
        )
        self._blocks: list[tuple[Sequence[Piece], Sequence[Piece]]] = []
        self._block_of = {wiring.input: 0}
        start = 0
        while start < len(nodes):
            stop = self._next_cut(nodes, start, clean)
            block = nodes[start:stop]
            written = [name for node in block for name in writes(node)]
            self._block_of |= dict.fromkeys(written, len(self._blocks))
            kept = [name for name in written if self._last_read.get(name, -1) >= stop]
            singly = runner.steps(block).pieces
            fused = [Piece(wiring, runner.constants, block, kept)] if may_fuse else singly
            self._blocks.append((singly, fused))
            start = stop

    def _next_cut(self, nodes: Sequence[NodeProto], start: int, clean: Values) -> int:
        """Choose where a block ends, so that it hands on the fewest bytes."""

        def handed_on(stop: int) -> int:
            written = (name for node in nodes[start:stop] for name in writes(node))
            return sum(clean[x].nbytes for x in written if self._last_read.get(x, -1) >= stop)

        if start + 2 * SHORTEST_BLOCK >= len(nodes):
            return len(nodes)
        return min(range(start + SHORTEST_BLOCK, start + 2 * SHORTEST_BLOCK), key=handed_on)

    def run(self, clean: Values, tensor: str, values: Array) -> Values:
        """Give the outputs when one tensor has these values."""
        changed = {tensor: values}
        known = ChainMap(changed, clean)  # type: ignore[arg-type]
        first = self._block_of.get(tensor, len(self._blocks))
        for place, (singly, fused) in enumerate(self._blocks[first:]):
            for piece in fused if place else singly:
                if any(name in changed for name in piece.inputs):
                    changed |= piece.run(known)
        return {name: known[name] for name in self._outputs}
