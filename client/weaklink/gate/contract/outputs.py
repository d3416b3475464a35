"""Compare how two models are read: the order of the classes, the threshold and the outputs."""

import re
from collections.abc import Iterator

import numpy as np

from weaklink.audit.interface import Output
from weaklink.audit.schema import AuditSummary
from weaklink.data.images.pixels import by
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.contract.departure import ROUNDING, Departure, number_kind, went
from weaklink.tasks.changes import Changes
from weaklink.wording import listed

# The service states a rule for decisions in words. These are the ones that a program depends on.
OUTPUT_TERMS = re.compile(
    r"corners|centres|grids|in pixels|in fractions|y first|objectness|first class|last class"
    r"|own list|lowest|score below"
)


def output_departures(comparison: AuditPair) -> Iterator[Departure]:
    old = comparison.old.summary
    new = comparison.new.summary
    moves = [
        f"{comparison.names[now]} went from {was} to {now}"
        for was, now in enumerate(comparison.renumbered[:-1].tolist())
        if was != now
    ]
    if moves:
        yield Departure("class-order", f"The classes are in another order: {listed(moves, 3)}.")
    yield from _thresholds(old, new, comparison.new.task.changes)
    if old.identity.model != new.identity.model:
        yield from _outputs(old, new)


def _thresholds(old: AuditSummary, new: AuditSummary, changes: Changes) -> Iterator[Departure]:
    before = changes.thresholds(old.threshold, old.identity.decision)
    after = changes.thresholds(new.threshold, new.identity.decision)
    candidates = f"{old.candidate_threshold:.4g}", f"{new.candidate_threshold:.4g}"
    if len(before) != len(after) or not np.allclose(before, after, rtol=ROUNDING, atol=0):
        values = (" to ".join(f"{number:.4g}" for number in side) for side in (before, after))
        sentence = went("The threshold", *(value or "the usual one" for value in values))
        yield Departure("threshold", sentence)
    elif candidates[0] != candidates[1]:
        yield Departure("threshold", went("The threshold for candidates", *candidates))


def _outputs(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    rules = old.identity.decision, new.identity.decision
    before = old.settings.interface.outputs
    after = new.settings.interface.outputs
    if len({frozenset(OUTPUT_TERMS.findall(rule)) for rule in rules}) > 1:
        values = (f'"{rule.partition(";")[0] or "the highest score wins"}"' for rule in rules)
        yield Departure("output", went("The output", *values))
    elif before is None or after is None:
        sentence = "The output tensors were not compared, since an older audit does not list them."
        yield Departure("output", sentence, "harmless")
    else:
        # An output's sizes follow the input's, and a list of boxes is as long as an image makes it.
        is_resized = old.settings.input_shape != new.settings.input_shape
        yield from _output_tensors(before, after, is_resized or "own list" in rules[0])


def _output_tensors(
    old: list[Output], new: list[Output], have_free_sizes: bool
) -> Iterator[Departure]:
    """A program takes outputs by name or by place. More of them, after the others, harm neither."""

    def form(output: Output) -> tuple[object, ...]:
        shape = len(output.shape) if have_free_sizes else output.shape
        return number_kind(output.dtype), output.squashed_by, shape

    def described(output: Output) -> str:
        return f"{output.name} ({by(output.shape) or 1}, {output.squashed_by or output.dtype})"

    old_names = [output.name for output in old]
    new_names = [output.name for output in new]
    is_renamed = old_names != new_names[: len(old)]
    is_reordered = is_renamed and set(old_names) <= set(new_names)
    sentence = went("The outputs", listed(map(described, old)), listed(map(described, new)))
    if is_reordered or list(map(form, old)) != list(map(form, new[: len(old)])):
        yield Departure("output", sentence)
    elif is_renamed:
        yield Departure("output", f"{sentence} Only their names differ.", "harmless")
