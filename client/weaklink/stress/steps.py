"""The steps of a stress test: a clean pass, a pass for each condition, and then the carriers of the worst."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.later_commands import CommandWithAudit
from weaklink.audit.sources import opened
from weaklink.command import Output
from weaklink.conditions.changed import ChangedImages
from weaklink.conditions.condition import Condition
from weaklink.data.images.geometry import geometry_of
from weaklink.data.images.hashes import fingerprint
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order
from weaklink.errors import InputError, WeaklinkError
from weaklink.model import Model
from weaklink.paired.tables import of_run
from weaklink.progress import Reporter
from weaklink.records.run_folder import REPORT
from weaklink.stress import ranking
from weaklink.stress.carriers import find_carriers
from weaklink.stress.carriers_schema import Carriers
from weaklink.stress.choices import OwnCondition, read_choices
from weaklink.stress.harm import HarmJudge, run_figures
from weaklink.stress.options import StressOptions
from weaklink.stress.own_folder import OtherImages, open_copy, other_images
from weaklink.stress.own_function import FunctionImages
from weaklink.stress.passes import Pass, Passes
from weaklink.stress.pictures import HARMED_IMAGES, Illustrator
from weaklink.stress.plan import Plan, plan_for
from weaklink.stress.record import (
    CLEAN,
    ConditionFigures,
    HarmedImage,
    RunFigures,
    StressFolder,
    StressIdentity,
    StressRecord,
    StressSummary,
)
from weaklink.stress.rerun import arguments_of
from weaklink.stress.result import StressTest
from weaklink.stress.view import page_of
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.wording import counted

# Each image is fitted in every way that the test needs when it is first decoded, unless that would
# take more than this many bytes of the temporary folder.
MOST_FITTED_BYTES = 2 << 30


@dataclass(frozen=True)
class Findings:
    """All that is kept of the passes. Their grading goes, so that memory does not grow with each."""

    clean: RunFigures
    measured: dict[Condition, ConditionFigures]
    # The rows of images.parquet, by the name of their run.
    tables: dict[str, pa.Table]
    # Each condition has the rows of the data that it made worse, the most harmed first.
    harmed: dict[Condition, Array]


class StressCommand(CommandWithAudit[StressOptions, StressTest]):
    """Run a model under the conditions that deployment brings, and say which of them do harm."""

    name = "stress"
    options_type = StressOptions
    folder_type = StressFolder
    folder: StressFolder | None
    labels = "graded"
    checks_briefly = True

    def __init__(self, options: StressOptions, output: Output, reporter: Reporter) -> None:
        super().__init__(options, output, reporter)
        self._choices = read_choices(options.conditions)
        self._copies: dict[Condition, Dataset] = {}

    def open(self, source: Any) -> Dataset:
        options = self.options
        if options.labels and options.masks:
            raise InputError("Give --labels or --masks, and not both.")
        dataset = opened(source, options.labels, options, self.reporter)
        for condition in self._choices.own:
            if not callable(condition.source):
                self._copies[condition] = open_copy(condition, dataset, self.reporter)
        self.claim(*(copy.path for copy in self._copies.values()))
        return dataset

    def with_layers(self, model: Model) -> Model:
        return super().with_layers(model).filled({})

    def run(self, subject: Subject, data: Prepared, options: StressOptions) -> StressTest:
        plan = plan_for(self._choices, data, subject.model.info, options.sample)
        order = balanced_order(data.strata, np.arange(len(data.dataset)), options.seed)
        rows = np.sort(order[: plan.images])
        changed = {each: self._changed(each, subject, data, rows) for each in plan.conditions}
        identity = self._identity(subject, data, changed)
        self._require_no_fewer(len(rows))
        if len(rows) < len(order):
            self.reporter.note(
                f"The test uses a sample of {len(rows):,} of the {len(order):,} images. "
                "--sample sets how many."
            )

        passes = Passes(subject, data, rows)
        with self.reporter.task("Testing", plan.most_passes * len(rows)) as advance:
            with _fitting_once(data, changed, len(rows)):
                clean = passes.clean(advance)
            _require_targets(clean)
            findings = self._measure(plan, passes, clean, changed, advance)

        measured = findings.measured
        breaking = ranking.mildest_first(plan, measured, data)
        breaking = ranking.newsworthy(breaking, self._choices.usual)
        leading = breaking[0] if breaking else None
        shown = findings.harmed[leading][:HARMED_IMAGES] if leading else rows[:0]
        own_sources = {each.name: each.source for each in self._choices.own}
        summary = StressSummary(
            spec=subject.spec,
            settings=identity,
            model=subject.model.files.path.name,
            data=data.dataset.path.name if data.dataset.path else None,
            task=subject.task.name,
            labelled=data.is_labelled,
            classes=subject.names,
            measure=clean.evidence.words.measure,
            metric_name=data.grader.metric_name or None,
            images=len(rows),
            class_sizes=passes.basis.class_sizes,
            tolerance=options.tolerance,
            leading=str(leading) if leading else None,
            clean=findings.clean,
            conditions=[measured[each] for each in plan.conditions if each in measured],
            kinds=ranking.kind_figures(plan, measured, data),
            skipped=plan.skipped,
            harmed_images=_harmed_images(findings, leading, np.searchsorted(rows, shown)),
            carriers=self._carriers(subject, data, breaking, changed, findings),
            arguments=arguments_of(
                subject.model.files.path, data.dataset.path, options, self.path, own_sources
            ),
            reading=subject.reading,
            notes=self.reporter.warnings,
        )

        pictures = {}
        if options.images and (not self.audit or self.audit.allows_pictures(self.reporter)):
            illustrator = Illustrator(subject, data, passes, changed)
            pictures = illustrator.of_strengths(plan, findings.harmed, measured, int(order[0]))
            pictures |= illustrator.of_harm(leading, shown) if leading else {}
        tables = [of_run(table, run) for run, table in findings.tables.items()]
        record = StressRecord(summary, pa.concat_tables(tables), pictures)
        if self.folder:
            with self.folder.saving(identity) as commit:
                commit.text(REPORT, page_of(record))
                record.write(commit)
        return StressTest(record, self.path)

    def _changed(
        self, condition: Condition, subject: Subject, data: Prepared, rows: Array
    ) -> ChangedImages:
        if not isinstance(condition, OwnCondition):
            return ChangedImages(data, condition, self.options.seed)
        if condition in self._copies:
            copy = self._copies[condition]
            return other_images(condition, copy, subject, data, rows, self.reporter)
        images = FunctionImages(data, condition, function=condition.source)
        # A function that cannot work fails here, before any pass.
        images.inputs.read(rows[:1].tolist())
        return images

    def _identity(
        self, subject: Subject, data: Prepared, changed: dict[Condition, ChangedImages]
    ) -> StressIdentity:
        """A function counts by its name. A rerun measures everything again, so nothing can mix."""
        conditions = [] if self._choices.is_default else sorted(map(_identity_of, changed.values()))
        labels = fingerprint(data.truth.identity()) if data.truth else None
        return self.identify(StressIdentity, subject, data, conditions=conditions, labels=labels)

    def _require_no_fewer(self, images: int) -> None:
        if self.folder and self.folder.holds_run and (held := self.folder.saved_images()) > images:
            raise InputError(
                f"{self.path} holds a stress test of {held:,} images, and this one would use "
                f"{images:,}. Choose another folder, or give --sample {held}."
            )

    def _measure(
        self,
        plan: Plan,
        passes: Passes,
        clean: Pass,
        changed: dict[Condition, ChangedImages],
        advance: Callable[[int], None],
    ) -> Findings:
        judge = HarmJudge(passes.basis, clean, self.options.tolerance, len(plan.conditions))
        findings = Findings(run_figures(clean), {}, {CLEAN: clean.table}, {})
        for condition in plan.steps(findings.measured):
            run = passes.under(changed[condition], advance)
            findings.measured[condition] = judge.figures(condition, run)
            findings.tables[str(condition)] = run.table
            findings.harmed[condition] = run.rows_worse_than(clean)
        return findings

    def _carriers(
        self,
        subject: Subject,
        data: Prepared,
        breaking: list[Condition],
        changed: dict[Condition, ChangedImages],
        findings: Findings,
    ) -> Carriers | None:
        """Traces the largest harm at a breaking strength, of those that leave the picture in place."""
        still = [each for each in breaking if not changed[each].moves]
        if not (self.options.carriers and still):
            return None
        worst = ranking.worst_first(still, findings.measured)[0]
        harmed = findings.harmed[worst]
        try:
            return find_carriers(
                subject,
                data,
                changed[worst],
                harmed,
                seed=self.options.seed,
                reporter=self.reporter,
            )
        except WeaklinkError as error:
            self.reporter.warn(
                f"The harm of {worst.words} could not be traced to channels. {error}"
            )
            return None


def _identity_of(images: ChangedImages) -> str:
    name = str(images.condition)
    return f"{name}={images.hash}" if isinstance(images, OtherImages) else name


def _fitting_once(
    data: Prepared, changed: dict[Condition, ChangedImages], images: int
) -> contextlib.AbstractContextManager[None]:
    """Has each image that is decoded in the block also fitted as the mistakes in the code fit it."""
    mistaken = [each.preprocessing for each in changed.values() if each.condition.kind.mistake]
    ways = 1 + len(set(map(geometry_of, mistaken)))
    fits = ways * images * math.prod(data.input_format.shape) <= MOST_FITTED_BYTES
    return data.reader.undecided_between(mistaken if fits else ())


def _require_targets(clean: Pass) -> None:
    evidence = clean.evidence
    if not evidence.has_targets:
        source = "The labels hold" if evidence.is_labelled else "The model finds"
        raise InputError(
            f"{source} no {evidence.words.target} in {counted(len(clean.rows), 'image')}, so there "
            "is nothing that a condition could cost. Test on images that have some."
        )


def _harmed_images(
    findings: Findings, leading: Condition | None, places: Array
) -> list[HarmedImage]:
    clean = findings.tables[CLEAN].take(places).to_pylist()
    changed = findings.tables[str(leading or CLEAN)].take(places).to_pylist()
    return [
        HarmedImage(
            image=before["image"],
            answers=(before["prediction"], after["prediction"]) if "prediction" in after else None,
        )
        for before, after in zip(clean, changed, strict=True)
    ]
