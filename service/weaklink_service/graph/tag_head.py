"""Find a multi-label model's scores, and the threshold of each label."""

import math
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.errors import InputError, needs_scores
from weaklink_service.graph import tail
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.outputs import choose_outputs

USUAL_THRESHOLD = 0.5
# The range in which a model's own threshold on a logit is sought, and the steps of the search.
LARGEST_LOGIT = 64
HALVINGS = 200


@dataclass(frozen=True)
class TagHead:
    scores: str
    probabilities: bool
    # A label is on above its own, on the scale of `scores`.
    thresholds: Array
    # The name under which this very head is found again; and in words, how it was found and its rule.
    name: str
    found_by: str
    rule: str


def find_tag_head(
    flow: Flow, named: str, threshold: float | None, compile_graph: tail.Compile
) -> TagHead:
    outputs = choose_outputs(flow, named)
    switches = [
        (decision, scores)
        for decision, scores in outputs.decisions.items()
        if tail.width(flow, decision) == tail.width(flow, scores)
    ]
    if switches and not threshold and named in ("", switches[0][0]):
        return _as_it_decides(flow, *switches[0], compile_graph)

    name = scores = outputs.scores[0]
    probabilities = _are_probabilities(flow, scores)
    found_by = (
        "independent sigmoids" if probabilities else "logits, as the task that you named needs"
    )
    if probabilities and not flow.quantized and tail.last_operator(flow, scores) == "Sigmoid":
        scores = flow.producers[flow.origin(scores, tail.PLAIN)].inputs[0].name
        probabilities = False
    threshold = threshold or USUAL_THRESHOLD
    level = threshold if probabilities else math.log(threshold / (1 - threshold))
    thresholds = np.full(tail.width(flow, scores), level, np.float32)
    rule = f"a label is on above a probability of {threshold:g}"
    return TagHead(scores, probabilities, thresholds, name, found_by, rule)


def _are_probabilities(flow: Flow, scores: str) -> bool:
    """False for logits. Raises InputError for scores that are neither."""
    node = flow.producers[flow.origin(scores, tail.PLAIN)]
    parts = flow.data_inputs(node) if node.op == "Concat" else [scores]
    is_float = tail.is_float(flow, scores)
    if is_float and all(tail.last_operator(flow, part) in tail.SIGMOIDS for part in parts):
        return True
    squashing = {x.op for x in tail.tail_nodes(flow, scores)} & (tail.SIGMOIDS | tail.SOFTMAXES)
    if squashing or not is_float:
        what = f"pass through {' and '.join(sorted(squashing))}" if is_float else "are integers"
        raise needs_scores(
            f"The scores {scores!r} {what}, and are neither a logit nor a sigmoid for each label. "
            "Name the logits as the scores."
        )
    return False


def _as_it_decides(flow: Flow, decision: str, scores: str, compile_graph: tail.Compile) -> TagHead:
    """Each label's threshold is found by halving, down to two neighbouring floats."""
    run = compile_graph(tail.between(flow, scores, decision))
    spec = flow.specs[scores]
    width = tail.width(flow, scores)
    probabilities = _are_probabilities(flow, scores)

    def is_on(row: Array) -> Array:
        (decided,) = run(np.tile(row, flow.batch).reshape(spec.shape))
        return np.asarray(decided.ravel()[:width] > 0)

    least, most = (0, 1) if probabilities else (-LARGEST_LOGIT, LARGEST_LOGIT)
    low = np.full(width, least, spec.dtype)
    high = np.full(width, most, spec.dtype)
    for _ in range(HALVINGS):
        middle = ((low.astype(np.float64) + high) / 2).astype(spec.dtype)
        on = is_on(middle)
        low = np.where(on, low, middle)
        high = np.where(on, middle, high)
    trials = np.random.default_rng(0).uniform(least, most, (16, width)).astype(spec.dtype)
    if not all(np.array_equal(is_on(row), row > low) for row in trials):
        raise InputError(
            f"The model's own decision, {decision!r}, is not a threshold on each label. To audit "
            "its scores all the same, give a threshold."
        )
    shown = np.unique(low.astype(np.float64).round(6) + 0)
    level = f"{shown[0]:g}" if len(shown) == 1 else f"{shown[0]:g} to {shown[-1]:g}"
    rule = f"a label is on above a {'probability' if probabilities else 'logit'} of {level}"
    found_by = f"the scores behind the model's own decision, {decision!r}"
    return TagHead(scores, probabilities, low.astype(np.float32), decision, found_by, rule)
