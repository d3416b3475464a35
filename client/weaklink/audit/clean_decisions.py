"""The clean decisions of a detector, a segmenter or a multi-label model, each with its label."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit import stored_decisions
from weaklink.audit.clean import CleanPredictions, CleanTables
from weaklink.audit.confusion.per_class import LISTED_MISTAKES
from weaklink.audit.outcomes import of_cases
from weaklink.audit.schema import Clean, Metric, Mistake, PerClass
from weaklink.audit.setup import Setup
from weaklink.decisions import Decisions
from weaklink.progress import Reporter
from weaklink.statistics import weighted_mean
from weaklink.subject.prepared import Prepared
from weaklink.tasks.grader import Graded, is_false, is_found, is_target
from weaklink.tasks.segment.grader import class_ious


@dataclass(frozen=True)
class _Run:
    """One image, in one way of running the model."""

    graded: Graded
    # With no labels: the decisions, as `stored_decisions` keeps them for another audit to compare.
    stored: dict[str, Any] | None


class CleanDecisions(CleanPredictions):
    def __init__(
        self, setup: Setup, grading: Prepared, with_maps: bool, reporter: Reporter
    ) -> None:
        super().__init__(setup, reporter)
        self._grading = grading
        self._with_maps = with_maps
        # By row. The second is filled only for a model of low precision.
        self._audited: dict[int, _Run] = {}
        self._shipped: dict[int, _Run] = {}
        self._shipped_differences = 0

    def _predicted(self, rows: Array) -> Generator[Array, None, None]:
        model = self._setup.model
        inputs = self._setup.data.inputs
        with_weak = self._setup.data.is_labelled
        batches = remote.decide(model, inputs.subset(rows.tolist()), with_weak=with_weak)
        with contextlib.closing(batches):
            for batch in batches:
                done = rows[: len(batch)].tolist()
                rows = rows[len(batch) :]
                for row, clean in zip(done, batch, strict=True):
                    self._audited[row] = self._run(row, clean, clean)
                if model.info.low_precision:
                    shipped = remote.decide(
                        model, inputs.subset(done), as_shipped=True, with_weak=with_weak
                    )
                    self._add_shipped(done, batch, [found for own in shipped for found in own])
                yield of_cases(
                    done, [self._audited[row].graded.cases for row in done], self._grading.grader
                )

    def _run(self, row: int, found: Decisions, clean: Decisions) -> _Run:
        grading = self._grading
        graded = grading.grade(row, found, grading.targets(row, clean))
        if grading.truth:
            return _Run(graded, None)
        return _Run(graded, stored_decisions.to_row(grading.in_image(row, found), self._with_maps))

    def _add_shipped(
        self, rows: list[int], audited: list[Decisions], shipped: list[Decisions]
    ) -> None:
        grader = self._grading.grader
        for row, clean, found in zip(rows, audited, shipped, strict=True):
            self._shipped[row] = self._run(row, found, clean)
            cases = grader.grade(found, grader.as_labels(clean), are_stand_ins=True).cases
            self._shipped_differences += int(np.sum(cases["label"] != cases["prediction"]))

    def add(self, found: Array) -> None:
        self.predict(found["row"])

    def graded(self, rows: Sequence[int]) -> list[Graded]:
        return [self._audited[row].graded for row in rows]

    def tables(self, swept: Array, scored: Array) -> CleanTables:
        splits = self._splits(swept, scored)
        used, rest = self._used_and_rest(splits)
        images = self._table([*used, *rest], splits, {})
        ways = [
            ([runs[row].graded for row in (*used, *rest)], runs is self._shipped)
            for runs in (self._audited, self._shipped)
            if runs
        ]
        task = self._setup.model.task
        decisions = pa.concat_tables(
            stored_decisions.decision_table(images, graded, task, as_shipped)
            for graded, as_shipped in ways
        )
        summary = self._summary()
        detections = None
        if summary.strict_metric:
            detections = pa.concat_tables(
                stored_decisions.detection_table(images, *way) for way in ways
            )
        return CleanTables(
            self._image_table(used, splits),
            self._image_table(rest, splits),
            decisions,
            summary,
            self._per_class(),
            detections,
        )

    def _credits(self, runs: dict[int, _Run], rows: list[int]) -> Array:
        return np.array(
            [self._grading.grader.credit(runs[row].graded.cases) for row in rows], float
        )

    def _image_table(self, rows: list[int], splits: Array) -> pa.Table:
        columns: dict[str, object] = {
            name: self._outcomes[name][rows] for name in ("weight", "credit")
        }
        if self._shipped:
            columns["shipped_credit"] = self._credits(self._shipped, rows)
        for name, runs in (("found", self._audited), ("shipped_found", self._shipped)):
            if runs and not self._grading.truth:
                columns[name] = pa.array([runs[row].stored for row in rows], stored_decisions.TYPE)
        return self._table(rows, splits, columns)

    def _metric(
        self, name: str, figure_of: Callable[[list[Graded]], float | None]
    ) -> Metric | None:
        rows = sorted(self._audited)
        if not self._grading.truth or (value := figure_of(self.graded(rows))) is None:
            return None
        shipped = figure_of([self._shipped[row].graded for row in rows]) if self._shipped else None
        return Metric(name=name, value=value, shipped=shipped)

    def _summary(self) -> Clean:
        grader = self._grading.grader
        rows = sorted(self._audited)
        weights = self._outcomes["weight"][rows]
        each = [graded.cases for graded in self.graded(rows)]
        cases = np.concatenate(each)
        chances = np.array([grader.chance(own) for own in each])
        strict_metric = None
        if grader.measure_name != grader.metric_name:
            strict_metric = self._metric(grader.measure_name, lambda x: grader.measure(x).value)
        shipped = (
            weighted_mean(self._credits(self._shipped, rows), weights) if self._shipped else None
        )
        return Clean(
            images=len(rows),
            accuracy=weighted_mean(self._outcomes["credit"][rows], weights),
            shipped_accuracy=shipped,
            shipped_differences=self._shipped_differences if self._shipped else None,
            chance=weighted_mean(chances, weights),
            decisions=int(np.sum((cases["decision"] >= 0) & (cases["prediction"] >= 0))),
            targets=int(is_target(cases).sum()),
            found=int(is_found(cases).sum()),
            false=int(is_false(cases).sum()),
            metric=self._metric(grader.metric_name, grader.metric),
            strict_metric=strict_metric,
        )

    def _per_class(self) -> list[PerClass]:
        classes = self._grading.grader.classes
        is_labelled = self._setup.data.is_labelled
        rows = sorted(self._audited)
        each = [graded.cases for graded in self.graded(rows)]
        cases = np.concatenate(each)
        images = Counter[int]()
        sweepable = Counter[int]()
        mistakes: dict[int, Counter[int]] = defaultdict(Counter)
        for row, own in zip(rows, each, strict=True):
            targets = own[is_target(own)]
            images.update(set(targets["label"].tolist()))
            sweepable.update(
                set() if self._setup.is_held_out[row] else set(targets["label"].tolist())
            )
            for label, other in sorted(
                set(targets[~is_found(targets)][["label", "prediction"]].tolist())
            ):
                mistakes[label][other] += 1
        targets = np.bincount(cases["label"][is_target(cases)], minlength=classes)
        false = np.bincount(cases["prediction"][is_false(cases)], minlength=classes)
        ious = class_ious(cases, classes)

        def recall(own: Array, index: int) -> float | None:
            return (
                float(np.sum(own["label"][is_found(own)] == index) / targets[index])
                if targets[index]
                else None
            )

        shipped = np.concatenate([cases[:0], *(run.graded.cases for run in self._shipped.values())])
        return [
            PerClass(
                class_index=index,
                images=images[index],
                sweepable=sweepable[index],
                predicted=images[index],
                recall=recall(cases, index) if is_labelled else None,
                shipped_recall=recall(shipped, index) if self._shipped else None,
                confusions=[
                    Mistake(other=x, images=n)
                    for x, n in mistakes[index].most_common(LISTED_MISTAKES)
                ],
                targets=int(targets[index]),
                false=int(false[index]),
                iou=float(ious[index]) if is_labelled and np.isfinite(ious[index]) else None,
            )
            for index in np.flatnonzero(targets + false).tolist()
        ]
