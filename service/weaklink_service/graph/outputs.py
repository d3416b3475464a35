"""Sort a model's outputs into heads, and choose the one that holds the classes."""

from dataclasses import dataclass, field

from weaklink_service.errors import InputError, needs_scores
from weaklink_service.graph import operators, tail
from weaklink_service.graph.edit import holds
from weaklink_service.graph.flow import Flow

DETECTION = frozenset({"NonMaxSuppression", "RoiAlign", "MaxRoiPool"})
NOT_A_CLASSIFIER = "The model is not an image classifier"
KEEP_ORDER = tail.PLAIN | tail.SOFTMAXES | tail.SIGMOIDS | {"Exp"}


@dataclass
class HeadOutputs:
    """The outputs that are all made from the same raw scores."""

    # Logits or probabilities. The first is the one to use.
    scores: list[str] = field(default_factory=list)
    # Each output that is a decision, with the scores that it is made from.
    decisions: dict[str, str] = field(default_factory=dict)


def _shapes(flow: Flow) -> dict[str, tuple[int, ...]]:
    outputs = (flow.origin(name, {"ZipMap"}) for name in flow.outputs)
    return {name: flow.specs[name].shape for name in outputs if name in flow.specs}


def output_listing(flow: Flow) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in _shapes(flow).items())


def has_box_output(flow: Flow) -> bool:
    shapes = [shape for shape in _shapes(flow).values() if len(shape) == 3]
    is_listed = any(shape[2] == 4 and shape[1] > 1 for shape in shapes)
    return is_listed or any(holds(node, DETECTION) for node in flow.nodes)


def has_class_scores(flow: Flow) -> bool:
    return bool(_heads(flow, list(_shapes(flow))))


def choose_outputs(flow: Flow, named: str) -> HeadOutputs:
    """Raises InputError if there is no head, or if there are several and none is named."""
    listing = output_listing(flow)
    if has_box_output(flow):
        raise InputError(f"{NOT_A_CLASSIFIER}: it looks like a detector (outputs: {listing}).")
    heads = _heads(flow, list(_shapes(flow)))
    if named:
        return _named(flow, flow.origin(named, {"ZipMap"}), heads, listing)
    if not heads:
        raise InputError(
            f"{NOT_A_CLASSIFIER}: no output is one row of class scores per image "
            f"(outputs: {listing}). Name no task, or the right one."
        )
    # Features feed a later head, and are set aside.
    layers = {raw: tail.linear_layers(flow, raw) for raw in heads}
    last = [raw for raw in heads if not any(layers[raw] < other for other in layers.values())]
    if len(last) > 1:
        raise needs_scores(
            f"Several outputs could be the class scores: {listing}. Name the one to use."
        )
    return heads[last[0]]


def in_same_order(flow: Flow, first: str, second: str) -> bool:
    """Whether two rows rank the classes alike, as logits and their softmax do."""
    return flow.origin(first, KEEP_ORDER) == flow.origin(second, KEEP_ORDER)


def _heads(flow: Flow, outputs: list[str]) -> dict[str, HeadOutputs]:
    """By the name of their raw scores."""
    heads: dict[str, HeadOutputs] = {}
    inner_scores: list[tuple[HeadOutputs, str]] = []
    for name in outputs:
        summary = tail.first_summary(flow, name)
        scores = name if summary is None else tail.summarised_scores(flow, name, summary)
        if not _could_be_scores(flow, scores):
            continue
        head = heads.setdefault(tail.raw_scores(flow, scores), HeadOutputs())
        if summary is None:
            head.scores.append(name)
            continue
        inner_scores.append((head, scores))
        if _is_decision(flow, name):
            head.decisions[name] = scores
    for head, scores in inner_scores:
        head.scores.append(scores)
    for head in heads.values():
        head.scores.sort(key=lambda name: -tail.width(flow, name))
    return heads


def _could_be_scores(flow: Flow, tensor: str) -> bool:
    if tensor == flow.input or not tail.is_row(flow, tensor):
        return False
    dtype = flow.specs[tensor].dtype
    return dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize == 1)


def _is_decision(flow: Flow, output: str) -> bool:
    """False for a confidence, such as the best score or a flag that it is high enough."""
    nodes = tail.tail_nodes(flow, output)
    ranked = [
        node.outputs[-1].name  # TopK's indices come after its values.
        for node in nodes
        if node.op in tail.RANKERS
    ]
    read = {output}.union(*(flow.data_inputs(node) for node in nodes))
    keeps_best = any(
        node.op in tail.EXTREMES | {"TopK"} and tail.is_row(flow, flow.data_inputs(node)[0])
        for node in nodes
    )
    joined = tail.last_operator(flow, output, operators.RESHAPES) == "Concat"
    if keeps_best and joined:
        return False
    return bool(read.intersection(ranked)) or not keeps_best


def _named(flow: Flow, name: str, heads: dict[str, HeadOutputs], listing: str) -> HeadOutputs:
    """The name may be an output, or a tensor inside the model."""
    for head in heads.values():
        if name in head.decisions:
            return HeadOutputs([head.decisions[name]], {name: head.decisions[name]})
    if not _could_be_scores(flow, name) or tail.first_summary(flow, name) is not None:
        raise InputError(f"The model has no scores named {name!r}. Its outputs: {listing}.")
    head = heads.get(tail.raw_scores(flow, name), HeadOutputs())
    return HeadOutputs([name], head.decisions)
