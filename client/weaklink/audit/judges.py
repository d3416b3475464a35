"""Say what flips cost. This is where an audit's tasks differ: all that follows sees only the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.outcomes import of_cases, outcomes
from weaklink.decisions import Decisions
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.subject.prepared import Prepared

ChannelSets = Sequence[Sequence[Channel]]
JUDGED_FLIP = np.dtype(
    [
        # A place among the model's layers, and a row of the data.
        ("layer", "i4"),
        ("row", "i4"),
        ("channel", "i4"),
        ("decision", "i4"),
        ("label", "i4"),
        ("before", "i4"),
        ("after", "i4"),
        ("cosine", "f8"),
        ("value_ratio", "f8"),
        # The credit that its image loses by it, times that image's weight.
        ("harm", "f8"),
        # A detector's, in fractions of the image.
        ("box", "4f4"),
    ]
)


class Judge(ABC):
    def __init__(self, data: Prepared) -> None:
        self._data = data

    def sweep(
        self,
        model: Model,
        rows: list[int],
        advance: Callable[[float], None] = lambda _: None,
        weights: dict[str, int] | None = None,
        only: Sequence[Channel] = (),
    ) -> remote.SweptBatch:
        """One call, as `remote.sweep_rows` makes it."""
        regions = self._data.grading.regions(rows) if self._data.grading else None
        return remote.sweep_rows(model, self._data.inputs, rows, advance, weights, only, regions)

    def judged(self, batch: remote.SweptBatch) -> tuple[Array, Array]:
        """An OUTCOME for each image, and a JUDGED_FLIP for each flip."""
        chosen = self._data.model.chosen
        given = np.concatenate([flips for _, flips in batch.flips])
        flips = np.zeros(len(given), JUDGED_FLIP)
        layers = [chosen.index(tensor) for tensor, _ in batch.flips]
        flips["layer"] = np.repeat(layers, [len(own) for _, own in batch.flips])
        flips["row"] = np.array(batch.rows)[given["image"]]
        for name in ("channel", "decision", "before", "after", "cosine", "value_ratio"):
            flips[name] = given[name]
        return self._fill_in(batch, given, flips), flips

    @abstractmethod
    def _fill_in(self, batch: remote.SweptBatch, given: Array, flips: Array) -> Array:
        """Set the labels, the harms and the boxes of the flips. Returns the OUTCOMEs."""

    @abstractmethod
    def credits(
        self, model: Model, images: Array, sets: ChannelSets, advance: Callable[[int], None]
    ) -> Array:
        """[sets, images], with each set off. `images` holds their clean OUTCOMEs."""


class ClassJudge(Judge):
    def _fill_in(self, batch: remote.SweptBatch, given: Array, flips: Array) -> Array:
        data = self._data
        found = outcomes(
            np.array(batch.rows), batch.scores, data.labels, data.model.info.probabilities
        )
        flips["label"] = found["label"][given["image"]]
        flips["harm"] = class_harms(flips["label"], flips["before"], flips["after"])
        return found

    def credits(
        self, model: Model, images: Array, sets: ChannelSets, advance: Callable[[int], None]
    ) -> Array:
        inputs = self._data.inputs.subset(images["row"].tolist())
        return np.asarray(model.classify(inputs, sets, advance) == images["label"], float)


def class_harms(labels: Array, before: Array, after: Array) -> Array:
    """1 for a violation, and -1 for a correction."""
    return np.asarray((before == labels).astype(float) - (after == labels))


class DecisionJudge(Judge):
    def __init__(self, data: Prepared, grading: Prepared) -> None:
        super().__init__(data)
        self._grading = grading

    def _fill_in(self, batch: remote.SweptBatch, given: Array, flips: Array) -> Array:
        groups = np.unique(
            flips["layer"].astype(np.int64) << 32 | flips["channel"], return_inverse=True
        )[1]
        cases = []
        for row, clean, own in zip(
            batch.rows, batch.decisions, _by_image(given, len(batch.rows)), strict=True
        ):
            own_cases, labels, harms, boxes = self._of_image(row, clean, given[own], groups[own])
            cases.append(own_cases)
            flips["label"][own] = labels
            flips["harm"][own] = harms
            flips["box"][own] = boxes
        return of_cases(batch.rows, cases, self._grading.grader)

    def credits(
        self, model: Model, images: Array, sets: ChannelSets, advance: Callable[[int], None]
    ) -> Array:
        grading = self._grading
        rows = images["row"]
        inputs = self._data.inputs.subset(rows.tolist())
        columns: list[Array] = []
        for batch in remote.get_flips(
            model, inputs, sets, lambda some: grading.regions(rows[list(some)])
        ):
            for clean, own in zip(
                batch.clean, _by_image(batch.flips, len(batch.clean)), strict=True
            ):
                flips = batch.flips[own]
                cases, _, harms, _ = self._of_image(
                    int(rows[len(columns)]), clean, flips, flips["set"]
                )
                lost = np.bincount(flips["set"], harms, len(sets)) / max(
                    grading.grader.weight(cases), 1
                )
                columns.append(np.clip(grading.grader.credit(cases) - lost, 0, 1).round(12))
            advance(len(batch.clean))
        return np.stack(columns, axis=1)

    def _of_image(
        self, row: int, clean: Decisions, flips: Array, groups: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Its cases; and its flips' labels, harms and boxes. The flips of one suppression share a group."""
        grading = self._grading
        labels = grading.targets(row, clean)
        cases = grading.cases(row, clean, labels)
        flips = flips.copy()
        flips["box"] = grading.boxes_in_image(row, flips["box"])
        flip_labels, targets = grading.grader.about(flips, cases, labels)
        harms = grading.grader.harms(flips, groups, cases, flip_labels, targets)
        return cases, flip_labels, harms, flips["box"]


def _by_image(flips: Array, images: int) -> Iterator[Array]:
    """The places of each image's flips."""
    order = np.argsort(flips["image"], kind="stable")
    return iter(np.split(order, np.searchsorted(flips["image"][order], np.arange(1, images))))


def judge_for(data: Prepared) -> Judge:
    return DecisionJudge(data, data.grading) if data.grading else ClassJudge(data)
