"""Find a model's class scores, and how they become its decision."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import InputError, needs_scores
from weaklink_service.graph import operators, tail
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.outputs import HeadOutputs, choose_outputs, in_same_order
from weaklink_service.graph.own_decision import Rule, find_rule

FEATURE_NAMES = re.compile(r"embed|feature|pooler|hidden|descriptor|latent", re.IGNORECASE)
FEATURE_OPERATORS = operators.ACTIVATIONS | {
    "BatchNormalization", "LayerNormalization", "LpNormalization",
}  # fmt: skip
# Nearer than this to 0 or 1, a probability is too coarse to be turned back into its logit.
FINEST_PROBABILITY = 1e-3


class MultiLabelError(InputError):
    """The model decides each class by itself."""


@dataclass(frozen=True)
class Head:
    scores: str
    # Ranks the classes as the scores do, and does not saturate.
    logits: str
    # 1 for a single sigmoid or logit.
    width: int
    probabilities: bool
    rule: Rule
    # The name under which this very head is found again.
    name: str
    # How it was found, in words.
    found_by: str = ""
    # The scores could as well be an embedding, and only labels can tell.
    resembles_features: bool = False

    @property
    def classes(self) -> int:
        return max(self.width, 2)

    @property
    def logit_threshold(self) -> float:
        """The rule's threshold, on the scale of `logits`."""
        threshold = self.rule.threshold
        if self.width > 1 or self.logits == self.scores:
            return threshold
        return math.log(threshold / (1 - threshold))

    def class_logits(self, logits: Array) -> Array:
        """[rows, classes], from rows of `logits`. Their softmax is each class's probability."""
        rows = logits.reshape(len(logits), -1).astype(np.float64)
        if self.width > 1:
            return self.rule.sign * rows
        return np.hstack([np.zeros_like(rows), self.rule.sign * (rows - self.logit_threshold)])

    def logit_gradient(self, by_class: Array) -> Array:
        """From a gradient at `class_logits` to that at `logits`, in rows."""
        return (self.rule.sign * by_class[:, -self.width :]).astype(np.float32)

    @property
    def unusual_rule(self) -> str:
        """Empty if the highest score wins, or a single score is cut at its middle."""
        sign = self.rule.sign
        threshold = self.rule.threshold
        if self.width > 1:
            return "" if sign > 0 else "the lowest score wins"
        if sign > 0 and abs(threshold - 0.5 * self.probabilities) < 1e-6:
            return ""
        return f"class 1 is a score {'above' if sign > 0 else 'below'} {threshold:.6g}"

    def class_scores(self, scores: Array) -> Array:
        """One image's scores as [classes], of which the first highest is the model's decision."""
        row = scores.reshape(-1).astype(np.promote_types(scores.dtype, np.float32))
        sign = self.rule.sign
        threshold = self.rule.threshold
        if self.width > 1:
            return row if sign > 0 else -row
        if not self.probabilities:
            return np.concatenate([np.zeros_like(row), sign * (row - threshold)])
        if self.rule == Rule(threshold=0.5):
            return np.concatenate([1 - row, row])
        # Shift the odds, so that they are even at the threshold.
        row = row.astype(np.float64)
        odds = np.concatenate([(1 - row) * threshold, row * (1 - threshold)])[::sign]
        return np.asarray(odds / max(odds.sum(), np.finfo(np.float64).tiny))


def find_head(
    flow: Flow, probed: Mapping[str, Array], named: str, compile_graph: tail.Compile
) -> Head:
    """Raises InputError, with the reason, if the model is not a single-label classifier."""
    outputs = choose_outputs(flow, named)
    if outputs.decisions:
        if head := _as_it_decides(flow, probed, outputs, compile_graph):
            return replace(head, name=named) if named in outputs.decisions else head
        if not named or named in outputs.decisions:
            raise _unknown_decision(flow, outputs)
    scores = outputs.scores[0]
    found_by = "the model's class scores"
    if named:
        ignored = "".join(f"; its own decision {name!r} is not used" for name in outputs.decisions)
        found_by = f"named in your options{ignored}"
    elif scores not in {flow.origin(name, {"ZipMap"}) for name in flow.outputs}:
        found_by = "the scores of which the model outputs the best"
    if (softmax := tail.softmax_of_column(flow, scores)) and tail.width(flow, softmax) == 2:
        found_by = f"the softmax of which {scores!r} is one column"
        scores = softmax
    _refuse_sigmoids(flow, scores)
    if not named:
        _refuse_joined_heads(flow, scores)
        _refuse_other_orders(flow, outputs.scores)
    head = _describe(flow, probed, scores)
    if head.width == 1 and not head.probabilities:
        head = _single_score(flow, head, compile_graph)
    doubtful = not (named or head.probabilities) and _resembles_features(flow, scores)
    return replace(head, found_by=found_by, resembles_features=doubtful)


def _describe(flow: Flow, probed: Mapping[str, Array], scores: str) -> Head:
    """With the usual rule."""
    values = probed[scores].reshape(flow.batch, -1).astype(np.float64)
    width = values.shape[1]
    op = tail.last_operator(flow, scores).removeprefix("QLinear")
    if width == 1 and (op == "Softmax" or not tail.is_float(flow, scores)):
        raise InputError(
            f"The model's single score {scores!r} is a softmax of one value or an integer, so it "
            "separates no classes. Export it with a float sigmoid or logit."
        )
    sums_to_one = width > 1 and values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3)
    picked_from = tail.last_operator(flow, scores, tail.PLAIN | tail.COLUMN_PICKERS)
    squashed = picked_from.removeprefix("QLinear") in ("Softmax", "Sigmoid", "HardSigmoid")
    probabilities = squashed or bool(sums_to_one)
    logits = scores
    if not flow.quantized and (op in ("Softmax", "LogSoftmax") or (op == "Sigmoid" and width == 1)):
        logits = flow.producers[flow.origin(scores, tail.PLAIN)].inputs[0].name
    rule = Rule(threshold=0.5 if width == 1 and probabilities else 0)
    return Head(scores, logits, width, probabilities, rule, name=scores)


def _as_it_decides(
    flow: Flow, probed: Mapping[str, Array], outputs: HeadOutputs, compile_graph: tail.Compile
) -> Head | None:
    """None if the model's own decisions differ from each other, or follow no rule that we know."""
    heads = []
    for decision, scores in outputs.decisions.items():
        head = _describe(flow, probed, scores)
        rule = find_rule(flow, scores, decision, head.probabilities, compile_graph)
        if rule is None:
            return None
        if head.width > 1 and in_same_order(flow, outputs.scores[0], scores):
            head = _describe(flow, probed, outputs.scores[0])
        if head.width == 1 and not FINEST_PROBABILITY < rule.threshold < 1 - FINEST_PROBABILITY:
            head = replace(head, logits=head.scores)
        if head.width > 1 and rule.sign < 0:
            head = replace(head, probabilities=False)
        found_by = f"the scores behind the model's own decision, {decision!r}"
        heads.append(replace(head, rule=rule, found_by=found_by))
    if len({(head.scores, head.rule.sign, head.rule.threshold) for head in heads}) > 1:
        return None
    return max(heads, key=lambda head: len(head.rule.labels))


def _unknown_decision(flow: Flow, outputs: HeadOutputs) -> InputError:
    decision, scores = next(iter(outputs.decisions.items()))
    if tail.width(flow, decision) == tail.width(flow, scores) > 1:
        return _multi_label(flow, f"{decision!r} switches each class on or off by itself", scores)
    if len(outputs.decisions) > 1:
        return needs_scores(
            f"The model outputs decisions that differ: {', '.join(outputs.decisions)}. "
            "Name the one to audit."
        )
    return needs_scores(
        f"The model's own decision, {decision!r}, is neither its best score nor one threshold on a "
        "single score. It may reject unsure images, or grade them. To audit the highest score "
        f"all the same, name {outputs.scores[0]!r} as the scores.",
        suggestion=outputs.scores[0],
    )


def _multi_label(flow: Flow, evidence: str, scores: str) -> InputError:
    logits = flow.origin(scores, tail.PLAIN | tail.SIGMOIDS)
    return MultiLabelError(
        f"The model is multi-label: {evidence}. If each image has just one class, name its logits "
        "as the scores.",
        pb.ERROR_REASON_NEEDS_SCORES,
        suggestion=logits if logits != scores and tail.is_row(flow, logits) else "",
    )


def _refuse_sigmoids(flow: Flow, scores: str) -> None:
    nodes = tail.tail_nodes(flow, scores)
    if tail.width(flow, tail.raw_scores(flow, scores)) == 1 or tail.width(flow, scores) == 1:
        return
    if scores in flow.ranked or any(node.op in tail.SOFTMAXES for node in nodes):
        return
    for node in nodes:
        readers = flow.consumers[node.outputs[0].name]
        # As in SiLU, or in a division by the sum.
        is_part = any(x.op in ("Mul", "Div") and len(flow.data_inputs(x)) > 1 for x in readers)
        if node.op in tail.SIGMOIDS and not is_part and not _joins_other_parts(flow, scores):
            count = tail.width(flow, scores)
            raise _multi_label(flow, f"{scores!r} holds {count} independent sigmoids", scores)


def _joined_parts(flow: Flow, scores: str) -> list[str]:
    node = flow.producers.get(flow.origin(scores, tail.PLAIN))
    return flow.data_inputs(node) if node is not None and node.op == "Concat" else []


def _joins_other_parts(flow: Flow, scores: str) -> bool:
    parts = _joined_parts(flow, scores)
    return any(tail.last_operator(flow, part) not in tail.SIGMOIDS for part in parts)


def _refuse_joined_heads(flow: Flow, scores: str) -> None:
    """Such as a box beside the class scores. A part for each class is one head."""
    parts = _joined_parts(flow, scores)
    if len(parts) > 1 and any(tail.width(flow, part) > 1 for part in parts):
        listing = ", ".join(f"{part} ({tail.width(flow, part)} values)" for part in parts)
        raise needs_scores(
            f"The output {scores!r} joins several heads, such as a box and class scores: "
            f"{listing}. Name the class scores; if all of it is, name {scores}."
        )


def _refuse_other_orders(flow: Flow, names: list[str]) -> None:
    """Such as raw scores beside scores that are adjusted class by class."""
    widest = [name for name in names if tail.width(flow, name) == tail.width(flow, names[0]) > 1]
    tails = [{node.outputs[0].name for node in tail.tail_nodes(flow, name)} for name in widest]
    for name in widest:
        adjusted = any(
            node.op in ("Add", "Sub", "Mul", "Div")
            and any(x.name not in flow.specs and math.prod(x.shape) > 1 for x in node.inputs)
            and not all(node.outputs[0].name in made for made in tails)
            for node in tail.tail_nodes(flow, name)
        )
        if adjusted:
            raise needs_scores(
                f"Several outputs could be the class scores, and they weigh the classes "
                f"differently: {', '.join(widest)}. Name the one to use."
            )


def _single_score(flow: Flow, head: Head, compile_graph: tail.Compile) -> Head:
    """Tell a logit from a probability by the range that the score covers."""
    nodes = tail.tail_nodes(flow, head.scores)
    if all(node.op in tail.PLAIN | operators.POOLS | {"Add"} for node in nodes):
        return head
    tail_outputs = {tensor.name for node in nodes for tensor in node.outputs}
    starts = [
        name
        for name in (flow.input, *flow.crossings(head.scores))
        if name not in tail_outputs and name in flow.specs and tail.is_float(flow, name)
    ]
    if not starts:
        return head
    run = compile_graph(tail.between(flow, starts[-1], head.scores))
    spec = flow.specs[starts[-1]]
    generator = np.random.default_rng(0)
    trials = [
        generator.normal(size=spec.shape) * scale for scale in (1, 30, 1000) for _ in range(8)
    ]
    values = np.array([run((sign * x).astype(spec.dtype)) for x in trials for sign in (1, -1)])
    low = np.nanmin(values)
    high = np.nanmax(values)
    if low < 0 < high:
        return head
    if low >= 0 and high <= 1:
        return replace(head, probabilities=True, rule=Rule(threshold=0.5))
    raise needs_scores(
        f"The model's single score {head.scores!r} is neither a logit nor a probability (it ran "
        f"from {low:.3g} to {high:.3g}), so nothing says where its two classes part. Name a logit "
        "inside the model as the scores, or export the model with its decision."
    )


def _resembles_features(flow: Flow, scores: str) -> bool:
    """Some classifiers, such as SqueezeNet, do end as features do: in an activation and a pool."""
    if tail.width(flow, scores) == 1 or tail.last_operator(flow, scores) in tail.SOFTMAXES:
        return False
    node = flow.producers.get(flow.origin(scores, tail.PLAIN | operators.POOLS))
    unscored = node is not None and (
        node.op in FEATURE_OPERATORS or len(flow.data_inputs(node)) > 1
    )
    return unscored or bool(FEATURE_NAMES.search(scores))
