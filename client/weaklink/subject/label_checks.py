"""Choose the class order, and stop if the predictions show that the labels are wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.data.labels import agreement
from weaklink.errors import InputError, NeedsScoresError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.statistics import p_better

ADVICE = "List the model's class names, in the order of its outputs, in a --classes file"
# An output that resembles features must get this share right to be taken for class scores.
LEAST_FOR_FEATURES = 0.4


@dataclass(frozen=True)
class ClassOrder:
    """One way to take the labels: a class index for every image."""

    labels: Array
    names: list[str]
    # Completes "Classes: ...".
    description: str
    guessed: bool = False


def features_error(model: Model, evidence_text: str) -> InputError:
    output = model.info.output
    return NeedsScoresError(
        f"The model's output {output!r} looks like {model.classes:,} features (an embedding), and "
        f"not like class scores: {evidence_text}. Export the model with its classifier head. If "
        "these are class scores, name them as such.",
        suggestion=output,
    )


def best_order(
    orders: Sequence[ClassOrder], rows: Array, predictions: Array, trust: bool
) -> ClassOrder:
    """The order that the predictions of these rows favour, which they must do clearly."""
    best, *others = sorted(orders, key=lambda order: -np.sum(order.labels[rows] == predictions))
    for other in others[:1]:
        p = p_better(best.labels[rows] == predictions, other.labels[rows] == predictions)
        if p > 0.07 and not (trust or np.array_equal(other.labels, best.labels)):
            raise InputError(
                f"The predictions on {len(rows)} images cannot tell two class orders apart: "
                f"{best.description}, or {other.description}. {ADVICE}."
            )
    return best


def check_labels(
    model: Model,
    order: ClassOrder,
    rows: Array,
    predictions: Sequence[Array],
    tried: str,
    trust: bool,
    reporter: Reporter,
) -> None:
    """`predictions` are of the first rows: under the chosen preprocessing, then under any others."""
    own = predictions[0]
    labels = order.labels[rows[: len(own)]]
    accuracy = float(np.mean(own == labels))
    useless = agreement.near_chance(labels, own, model.classes)
    score = f"the model gets {accuracy:.0%} of {len(own)} images right"
    unused_outputs = len(set(order.labels.tolist())) < model.classes
    named = not order.guessed and order.names != [str(index) for index in range(model.classes)]
    doubtful = model.info.resembles_features and unused_outputs and not (trust or named)
    if doubtful and (useless or accuracy < LEAST_FOR_FEATURES):
        raise features_error(model, f"taken as such, {score}")
    faults = (
        agreement.mislabelling(order.labels[rows[: len(x)]], x, order.names) for x in predictions
    )
    if fault := next(filter(None, faults), ""):
        if not trust:
            raise InputError(
                f"Classes: {order.description}. {fault}. Mend the labels, or {ADVICE[0].lower()}{ADVICE[1:]}. "
                "Pass --trust-labels only if the model really confuses those classes."
            )
        reporter.warn(f"{fault}.")
    elif useless:
        level = agreement.chance(labels, own, model.classes)
        found = f"With {tried} and classes {order.description}, {score}, and chance is {level:.0%}."
        if not trust:
            raise InputError(
                f"{found} Check that the images are this model's, that {model.info.output!r} "
                f"holds class scores and not an embedding, and the preprocessing. {ADVICE}. To go "
                "on regardless, pass --trust-labels."
            )
        reporter.warn(found)
