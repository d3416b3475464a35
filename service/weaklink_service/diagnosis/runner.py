"""Run any nodes of a lowered model, on values that the caller gives."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.wiring import ONE_THREAD, Wiring, reads, writes
from weaklink_service.engine.runtime import Session

Values = Mapping[str, Array]


def relative_error(got: Array, expected: Array) -> float:
    """Divide the norm of the difference by the expected norm. It is infinite if there is none."""
    if got.shape != expected.shape:
        return np.inf
    with np.errstate(all="ignore"):
        difference = np.linalg.norm((got - expected).ravel())
        error = float(difference / max(float(np.linalg.norm(expected.ravel())), 1e-30))
    if np.isfinite(error):
        return error
    return 0.0 if np.array_equal(got, expected, equal_nan=True) else np.inf


class Piece:
    """Some nodes in one session, which is built when they first run."""

    def __init__(
        self,
        wiring: Wiring,
        constants: Values,
        nodes: Sequence[NodeProto],
        outputs: Sequence[str],
    ) -> None:
        self._wiring = wiring
        self._constants = constants
        self._nodes = nodes
        self._session: Session | None = None
        written = {name for node in nodes for name in writes(node)}
        read = dict.fromkeys(name for node in nodes for name in reads(node))
        self.inputs = [name for name in read if name not in written and name not in constants]
        self.outputs = outputs

    def run(self, values: Values) -> dict[str, Array]:
        inputs = {name: values[name] for name in self.inputs}
        if self._session is None:
            program = self._wiring.program(self._nodes, inputs, self.outputs, self._constants)
            self._session = Session(program, ONE_THREAD, optimise=len(self._nodes) > 1)
        return dict(zip(self.outputs, self._session.run(*inputs.values()), strict=True))


@dataclass(frozen=True)
class Steps:
    """Nodes that each run in a session of their own, so that none is fused with another or removed."""

    pieces: Sequence[Piece]

    def run(self, values: Values) -> dict[str, Array]:
        """Give every tensor that the nodes write."""
        written: dict[str, Array] = {}
        known = ChainMap(written, values)  # type: ignore[arg-type]
        for piece in self.pieces:
            written |= piece.run(known)
        return written


class Runner:
    """A lowered model at one input shape, where all that ignores the pixels is constant."""

    def __init__(self, wiring: Wiring, batch: Array) -> None:
        """`batch` is any input, of the model's own type."""
        self.wiring = wiring
        self.rows = len(batch)
        self._dtype = batch.dtype
        read = dict.fromkeys(name for node in wiring.data_nodes for name in reads(node))
        computed = [name for name in read if name in wiring.producers and name not in wiring.data]
        self.constants = dict(wiring.constants)
        if computed:
            nodes = wiring.leading_to(computed)
            program = wiring.program(nodes, {wiring.input: batch}, computed)
            values = Session(program, ONE_THREAD, optimise=False, arena=False).run(batch)
            self.constants |= zip(computed, values, strict=True)
        self._pieces = {
            writes(node)[0]: Piece(wiring, self.constants, [node], writes(node))
            for node in wiring.data_nodes
        }

    def as_input(self, batch: Array) -> Array:
        with np.errstate(over="ignore"):
            return batch.astype(self._dtype, copy=False)

    def steps(self, nodes: Sequence[NodeProto]) -> Steps:
        """Prepare some of the model's own nodes. Those that ignore the pixels are left out."""
        first_outputs = (writes(node)[0] for node in nodes)
        return Steps([self._pieces[name] for name in first_outputs if name in self._pieces])

    def new_steps(self, nodes: Sequence[NodeProto], constants: Values) -> Steps:
        """Prepare other nodes, which may read the model's constants, and these in their place."""
        written = {name for node in nodes for name in writes(node)}
        known = {**self.constants, **constants}
        known = {name: values for name, values in known.items() if name not in written}
        return Steps([Piece(self.wiring, known, [node], writes(node)) for node in nodes])

    def trace(self, batch: Array) -> dict[str, Array]:
        """Give every tensor of the model for one batch."""
        given = {self.wiring.input: self.as_input(batch)}
        return given | self.steps(self.wiring.data_nodes).run(given)
