"""Find the class scores among a model's outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.errors import InputError
from weaklink_service.graph import operators
from weaklink_service.graph.flow import Flow

DETECTION = frozenset({"NonMaxSuppression", "RoiAlign", "MaxRoiPool"})
LABELLING = frozenset({"ArgMax", "TopK"})
NOT_A_CLASSIFIER = "The model is not an image classifier"


@dataclass(frozen=True)
class Head:
    scores: str
    # Ranks the classes as the scores do, and does not saturate.
    logits: str
    # 1 for a single sigmoid or logit.
    width: int
    probabilities: bool

    @property
    def classes(self) -> int:
        return max(self.width, 2)

    def class_scores(self, scores: Array) -> Array:
        """One image's scores as [classes]."""
        row = scores.reshape(-1).astype(np.promote_types(scores.dtype, np.float32))
        if self.width > 1:
            return row
        return np.concatenate([1 - row if self.probabilities else np.zeros_like(row), row])


def find_head(flow: Flow, probed: Mapping[str, Array], output: str = "") -> Head:
    """Raises InputError, with the reason, if the model is not a classifier."""
    outputs = list(dict.fromkeys(flow.origin(name, {"ZipMap"}) for name in flow.outputs))
    shapes = {name: flow.specs[name].shape for name in outputs if name in flow.specs}
    listing = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    boxes = any(len(shape) == 3 and shape[-1] == 4 and shape[1] > 1 for shape in shapes.values())
    if boxes or any(node.op in DETECTION for node in flow.nodes):
        raise InputError(f"{NOT_A_CLASSIFIER}: it looks like a detector (outputs: {listing}).")
    rows = [name for name in shapes if _is_score_row(flow, name)]
    if output:
        chosen = flow.origin(output, {"ZipMap"})
        if chosen not in rows:
            raise InputError(f"The model has no scores named {output!r}. Its outputs: {listing}.")
    elif rows:
        chosen = _choose(flow, rows, listing)
    else:
        raise InputError(
            f"{NOT_A_CLASSIFIER}: no output is one row of class scores per image "
            f"(outputs: {listing}). An audit needs such an output; detectors and "
            "segmentation networks have none."
        )
    return _describe(flow, chosen, probed[chosen].reshape(flow.batch, -1).astype(np.float64))


def _is_score_row(flow: Flow, name: str) -> bool:
    shape, dtype = flow.specs[name].shape, flow.specs[name].dtype
    row = shape[1:] if shape[:1] == (flow.batch,) else shape if flow.batch == 1 else (0, 0)
    return (
        sum(size != 1 for size in row) <= 1
        and (dtype.kind == "f" or dtype.itemsize == 1)
        and dtype.kind != "b"
        and not any(node.op in LABELLING for node in flow.leading_to(name))
    )


def _choose(flow: Flow, rows: list[str], listing: str) -> str:
    """Set aside features, which feed a later head, and a head's copies of itself."""
    paths = {
        name: {
            node.outputs[0].name for node in flow.leading_to(name) if node.op in operators.LINEAR
        }
        for name in rows
    }
    heads = [name for name in rows if not any(paths[name] < other for other in paths.values())]
    first = heads[0]
    widths = {name: math.prod(flow.specs[name].shape) for name in heads}
    if len(set(widths.values())) == 1:
        # The same classes again: probabilities beside logits, or an auxiliary head.
        deepest = max(heads, key=lambda name: flow.cost(flow.leading_to(name)))
        if deepest == first or paths[deepest] == paths[first]:
            return first
    raise InputError(
        f"Several outputs could be the class scores: {listing}. Name one with --scores."
    )


def _describe(flow: Flow, scores: str, values: Array) -> Head:
    width = values.shape[1]
    plain = operators.RESHAPES | operators.CONVERSIONS
    last = flow.producers.get(flow.origin(scores, plain))
    op = "" if last is None else last.op.removeprefix("QLinear")
    sums_to_one = values.min() >= 0 and np.allclose(values.sum(axis=1), 1, atol=1e-3)
    probabilities = op in ("Softmax", "Sigmoid", "HardSigmoid") or (width > 1 and bool(sums_to_one))
    if width == 1 and (op == "Softmax" or flow.specs[scores].dtype.kind != "f"):
        raise InputError(
            f"The model's single score {scores!r} is a softmax of one value or an integer, so it "
            "separates no classes. Export it with a float sigmoid or logit."
        )
    logits = scores
    if last is not None and not flow.quantized:
        squashed = op in ("Softmax", "LogSoftmax") or (op == "Sigmoid" and width == 1)
        logits = last.inputs[0].name if squashed else scores
    return Head(scores, logits, width, probabilities)
