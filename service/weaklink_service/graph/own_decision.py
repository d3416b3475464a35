"""Work out how a model makes the decision that it outputs, by trying its tail on made-up scores."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph import tail
from weaklink_service.graph.flow import Flow

TRIAL_ROWS = 240
TRIAL_SCALES = (0.01, 0.3, 1, 3, 10, 30)


@dataclass(frozen=True)
class Rule:
    """How scores become a class."""

    # -1 if the lowest score wins or, for a single score, if class 1 lies below the threshold.
    sign: int = 1
    # A single score gives class 1 when sign * (score - threshold) is above 0.
    threshold: float = 0
    # What the model calls each class, unless that is its index.
    labels: tuple[str, ...] = ()


def find_rule(
    flow: Flow, scores: str, decision: str, probabilities: bool, compile_graph: tail.Compile
) -> Rule | None:
    """None if the decision is neither the best of the scores nor one threshold on a single one."""
    run = compile_graph(tail.between(flow, scores, decision))
    spec = flow.specs[scores]
    best_first = any(node.op == "TopK" for node in tail.tail_nodes(flow, decision))

    def decide(row: Array) -> tuple[object, ...]:
        batch = np.tile(row, flow.batch).reshape(spec.shape).astype(spec.dtype)
        values = np.asarray(run(batch)[0]).reshape(flow.batch, -1)[0].tolist()
        return tuple(values[:1] if best_first else values)

    if (width := tail.width(flow, scores)) == 1:
        return _threshold(decide, spec.dtype, probabilities)
    rows = _trial_rows(width, spec.dtype, probabilities)
    decisions = [decide(row) for row in rows]
    for sign in (1, -1):
        if _one_to_one(sign * rows.astype(np.float64), decisions):
            return Rule(sign, labels=_labels(decide, width, sign))
    return None


def _trial_rows(width: int, dtype: np.dtype[np.generic], probabilities: bool) -> Array:
    generator = np.random.default_rng(0)
    if dtype.kind != "f":
        return generator.integers(0, 128, (TRIAL_ROWS, width)).astype(dtype)
    scales = np.resize(TRIAL_SCALES, TRIAL_ROWS)[:, None]
    rows = generator.normal(size=(TRIAL_ROWS, width)) * scales
    if probabilities:
        rows = np.exp(rows - rows.max(axis=1, keepdims=True))
        rows /= rows.sum(axis=1, keepdims=True)
    return np.asarray(rows.astype(dtype))


def _one_to_one(rows: Array, decisions: list[tuple[object, ...]]) -> bool:
    """Whether each row's highest score and its decision determine each other."""
    untied = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
    pairs = {(int(rows[row].argmax()), decisions[row]) for row in np.flatnonzero(untied)}
    winners = {winner for winner, _ in pairs}
    return len(pairs) == len(winners) == len({decision for _, decision in pairs})


def _labels(
    decide: Callable[[Array], tuple[object, ...]], width: int, sign: int
) -> tuple[str, ...]:
    decisions = [decide((np.arange(width) == index) == (sign > 0)) for index in range(width)]
    if any(len(decision) > 1 for decision in decisions):
        return ()
    values = [decision[0] for decision in decisions]
    if values == list(range(width)):
        return ()
    return tuple(f"{value:g}" if isinstance(value, float) else str(value) for value in values)


def _threshold(
    decide: Callable[[Array], tuple[object, ...]], dtype: np.dtype[np.generic], probability: bool
) -> Rule | None:
    if dtype.kind != "f":
        return None
    # The grid leaves out 0, at which Sign takes a third value.
    sizes = np.geomspace(1e-4, 1e4, 100)
    grid = np.linspace(0, 1, 200) if probability else np.concatenate([-sizes[::-1], sizes])
    grid = grid.astype(dtype)
    decisions = [decide(value) for value in grid]
    changes = [at for at in range(len(grid) - 1) if decisions[at] != decisions[at + 1]]
    if len(changes) != 1 or len(decisions[0]) != 1:
        return None
    low = grid[changes[0]]
    high = grid[changes[0] + 1]
    # Bisect down to two neighbouring floats, so that > and >= each get their exact threshold.
    while (middle := dtype.type((float(low) + float(high)) / 2)) not in (low, high):
        if decide(np.array(middle)) == decisions[0]:
            low = middle
        else:
            high = middle
    (below,) = decisions[0]
    (above,) = decisions[-1]
    if isinstance(below, str) and isinstance(above, str):
        return Rule(1, float(low), (below, above))
    rises = np.greater(np.array(above), np.array(below))
    return Rule(1, float(low)) if rises else Rule(-1, float(high))
