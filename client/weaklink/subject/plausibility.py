"""Stop a run whose reading gives an absurd result.

A model that is misread still runs, and its audit looks like any other. These checks look at what it
makes of a few real images. None of them needs labels.
"""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from weaklink import remote
from weaklink.data.images.hashes import distinct_rows
from weaklink.decisions import Decisions
from weaklink.errors import InputError, NeedsMapScoresError
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.declared import declared_scaling
from weaklink.subject.options import DataOptions
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.outputs import FEWEST_ALIKE, OutputSample
from weaklink.wording import counted

FIRST_IMAGES = 16
# While every decision is the same, more images are tried: a defect may be rare.
MOST_IMAGES = 1000


def require_plausible(
    subject: Subject, data: Prepared, options: DataOptions, reporter: Reporter
) -> None:
    """Raises InputError if the model's decisions show that it, or its images, are misread."""
    model = subject.model
    spec = subject.spec
    rows = np.random.default_rng(0).permutation(distinct_rows(data.value_hashes)).tolist()
    inputs = data.inputs.subset(rows[:FIRST_IMAGES])
    _require_known_map(model, inputs)
    if data.is_labelled and subject.task.picks_one_class:
        return  # Its labels have borne its reading out.
    first = _first_decisions(model, data, rows[:FIRST_IMAGES])
    is_stated = model.choice.task or model.named_scores or spec.classes.source in ("option", "file")
    is_vouched_for = bool(data.is_labelled or is_stated)
    fault = subject.task.misreading(
        OutputSample(
            model.info, inputs, data.input_format.size, first, model.predict, is_vouched_for
        )
    )
    may_go_on = options.trust_labels
    if not fault and (fault := _one_decision(subject, data, first, rows[:MOST_IMAGES])):
        # Fed just as its makers say, a classifier is not misread. Its images may all be alike.
        may_go_on |= subject.task.picks_one_class and _has_declared_scaling(model, options)
    if fault and not may_go_on:
        raise InputError(f"{fault} To go on regardless, pass --trust-labels.")
    if fault:
        reporter.warn(fault)


def _first_decisions(model: Model, data: Prepared, rows: list[int]) -> list[Decisions]:
    """Runs the rows that checking the labels did not. The checks here ignore a detector's weak objects."""
    decided = dict(data.decided_by(model))
    if new := [row for row in rows if row not in decided]:
        decided |= zip(new, model.decide(data.inputs.subset(new)), strict=True)
    return [decided[row] for row in rows]


def _has_declared_scaling(model: Model, options: DataOptions) -> bool:
    """Tells whether the scaling comes from a config file, or from the model's own file."""
    if "name" in options.given_preprocessing():
        return options.preprocess is not None and Path(options.preprocess).is_file()
    declared = declared_scaling(model)
    return declared is not None and not declared.is_habit


def _require_known_map(model: Model, inputs: Inputs) -> None:
    """A single plane that its graph leaves open holds logits only if it goes clearly below zero."""
    if not model.info.assumes_logits:
        return
    maps = model.predict(inputs).reshape(inputs.count, -1).astype(np.float64)
    low = float(np.quantile(maps, 0.01, axis=1).min())
    high = float(maps.max())
    # A network that is fitted to values from 0 to 1, or to 255, falls a little short of 0.
    if low >= -max(0.25 * min(high, 1), 0.05 * high) and high > low:
        raise NeedsMapScoresError(
            f"On {counted(inputs.count, 'image')}, the model's map {model.info.output!r} runs "
            f"from {maps.min():.3g} to {high:.3g}. Logits would go well below 0, and nothing in the "
            "model makes it a probability. Say which it is, if the model is a segmenter and its "
            "preprocessing is right."
        )


def _decisions(model: Model, inputs: Inputs) -> Iterator[Decisions]:
    with contextlib.closing(remote.decide(model, inputs)) as batches:
        for batch in batches:
            yield from batch


def _signature(found: Decisions, threshold: float) -> tuple[bytes, ...]:
    """Two images with the same decisions have the same signature. Only confident objects count."""
    classes = found.classes
    boxes = found.boxes
    if len(boxes):
        classes = classes[found.scores >= threshold]
        boxes = boxes[found.scores >= threshold]
    return classes.tobytes(), boxes.round(4).tobytes(), found.pixels.tobytes()


def _one_decision(subject: Subject, data: Prepared, first: list[Decisions], rows: list[int]) -> str:
    """Says so if the model decides alike on all the rows. `first` are its decisions on the first ones."""
    threshold = subject.model.info.threshold

    def are_alike(one: Decisions, others: Iterable[Decisions]) -> bool:
        signature = _signature(one, threshold)
        return all(_signature(other, threshold) == signature for other in others)

    if not are_alike(first[0], first):
        return ""
    decided, is_blank = subject.task.only_decision(first[0], data.names, threshold)
    if len(rows) < FEWEST_ALIKE and not is_blank:
        return ""
    if data.truth and not is_blank:
        labels = (data.truth.of(row, data.preprocessing) for row in rows)
        if are_alike(next(labels), labels):
            return ""
    if not are_alike(first[0], _decisions(subject.model, data.inputs.subset(rows[len(first) :]))):
        return ""
    used = "the arrays were passed on untouched"
    if data.preprocessing and subject.reading:
        geometry = subject.reading.geometry.value
        used = f"the scaling is {data.preprocessing.name}; geometry: {geometry}"
    other_cause = " Or the threshold does not suit it." if threshold else ""
    tried = f"any of the {len(rows):,} images" if len(rows) > 1 else "the image"
    return (
        f"The model {decided} {tried} that it was tried on, so an audit would say little. Most often "
        f"its preprocessing is wrong ({used}).{other_cause} Check that, or add images of other kinds."
    )
