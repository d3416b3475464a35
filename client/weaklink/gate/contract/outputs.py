"""How the two models are read: the order of the classes, the threshold and the outputs."""

import re
from collections.abc import Iterator

import numpy as np

from weaklink.audit.interface import Output
from weaklink.audit.schema import AuditSummary
from weaklink.data.images.pixels import by
from weaklink.gate.comparison import Comparison
from weaklink.gate.contract.departure import ROUNDING, Departure, number_kind, went
from weaklink.wording import listed

# A record tells how its decisions are made only in words. These are the ones that a program depends on.
OUTPUT_TERMS = re.compile(
    r"corners|centres|grids|in pixels|in fractions|y first|objectness|first class|last class"
    r"|own list|lowest|score below"
)
OWN_THRESHOLD = re.compile(
    r"(?:score above|score below|probability of|logit of) ([-\d.e]+)(?: to ([-\d.e]+))?"
)


def output_departures(comparison: Comparison) -> Iterator[Departure]:
    old = comparison.old.summary
    new = comparison.new.summary
    yield from _class_order(comparison)
    yield from _thresholds(old, new)
    yield from _outputs(old, new)


def _class_order(comparison: Comparison) -> Iterator[Departure]:
    moves = [
        f"{comparison.names[now]} went from {was} to {now}"
        for was, now in enumerate(comparison.renumbered[:-1].tolist())
        if was != now
    ]
    if moves:
        yield Departure("class-order", f"The classes are in another order: {listed(moves, 3)}.")


def _thresholds(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    before, after = map(_thresholds_of, (old, new))
    candidates = [f"{x.candidate_threshold:.4g}" for x in (old, new)]
    if len(before) != len(after) or not np.allclose(before, after, rtol=ROUNDING, atol=0):
        values = (
            " to ".join(f"{x:.4g}" for x in own) or "the usual one" for own in (before, after)
        )
        yield Departure("threshold", went("The threshold", *values))
    elif candidates[0] != candidates[1]:
        yield Departure("threshold", went("The threshold for candidates", *candidates))


def _thresholds_of(summary: AuditSummary) -> list[float]:
    """A threshold that lies within a classifier or a multi-label model is only in its rule's words."""
    if summary.task == "detect":
        return [summary.threshold]
    if own := OWN_THRESHOLD.search(summary.identity.decision):
        return [float(number.rstrip(".")) for number in own.groups() if number]
    return []


def _outputs(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    if old.identity.model == new.identity.model:
        return
    rules = [x.identity.decision for x in (old, new)]
    if len({frozenset(OUTPUT_TERMS.findall(rule)) for rule in rules}) > 1:
        values = (f'"{rule.partition(";")[0] or "the highest score wins"}"' for rule in rules)
        yield Departure("output", went("The output", *values))
    elif old.settings.interface and new.settings.interface:
        # An output's sizes follow the input's, and a list of boxes is as long as an image makes it.
        is_resized = old.settings.input_shape != new.settings.input_shape
        have_free_sizes = is_resized or "own list" in rules[0]
        yield from _output_tensors(
            old.settings.interface.outputs, new.settings.interface.outputs, have_free_sizes
        )
    else:
        sentence = "The output tensors were not compared, since an older audit does not list them."
        yield Departure("output", sentence, "harmless")


def _output_tensors(
    old: list[Output], new: list[Output], have_free_sizes: bool
) -> Iterator[Departure]:
    """A program takes outputs by name or by place. More of them, after the others, harm neither."""

    def form(output: Output) -> tuple[object, ...]:
        return (
            number_kind(output.dtype),
            output.squashed_by,
            len(output.shape) if have_free_sizes else output.shape,
        )

    def described(outputs: list[Output]) -> str:
        return listed(f"{x.name} ({by(x.shape) or 1}, {x.squashed_by or x.dtype})" for x in outputs)

    old_names, new_names = ([x.name for x in own] for own in (old, new[: len(old)]))
    is_reordered = old_names != new_names and set(old_names) <= {x.name for x in new}
    sentence = went("The outputs", described(old), described(new))
    if is_reordered or list(map(form, old)) != list(map(form, new[: len(old)])):
        yield Departure("output", sentence)
    elif old_names != new_names:
        yield Departure("output", f"{sentence} Only their names differ.", "harmless")
