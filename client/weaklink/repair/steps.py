"""A repair from start to end."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.later_commands import CommandWithAudit
from weaklink.audit.shortcuts.patches import PatchTester
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.opening import Data, open_data
from weaklink.errors import InputError, NoGradientError
from weaklink.evidence.canvas import Window
from weaklink.export import (
    check_destination,
    gains_without,
    uploaded_copy,
    with_gains,
    write_export,
)
from weaklink.layers import Channel, Layer, find_channel
from weaklink.model import Model, require_layers
from weaklink.outline import as_html
from weaklink.page.render import render
from weaklink.progress import Deadline, Reporter
from weaklink.records.run_folder import REPORT
from weaklink.repair import joint_passes, sentences
from weaklink.repair.attempts import Baseline, best_attempt, loss_of_a_fuller_repair
from weaklink.repair.fit import GainFit
from weaklink.repair.gathering import Gathering, KnownShortcut
from weaklink.repair.options import RepairOptions
from weaklink.repair.pictures import detected_by
from weaklink.repair.proof import Proof, ShippedLogs
from weaklink.repair.record import REPAIR, Method, RepairFolder, RepairSettings, RepairSummary
from weaklink.repair.samples import Sample, Samples
from weaklink.repair.summary import Choice, summary_of
from weaklink.statistics import log_probabilities
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject

MEAN_IMAGES = 256
MOST_LAYERS = 24
# Of the time that a budget has left, the share for choosing the channels. The proof needs the rest.
CHOOSING_SHARE = 0.75


@dataclass(frozen=True)
class Repair:
    # Everything in repair.json.
    summary: RepairSummary
    exported: Path | None
    folder: Path | None

    @property
    def channels(self) -> list[Channel]:
        return self.summary.channels

    def __bool__(self) -> bool:
        return self.summary.verdict == "repaired"

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))


class RepairCommand(CommandWithAudit[RepairOptions, Repair]):
    name = "repair"
    options_type = RepairOptions
    folder_type = RepairFolder
    tasks = ("classify",)
    labels = "graded"

    def open(self, source: Data) -> Dataset:
        options = self.options
        self._deadline = Deadline(options.time_budget)
        has_shortcuts = self.audit and self.audit.summary.shortcuts
        if options.failures is None and not options.off and not has_shortcuts:
            lack = "The audit proved no shortcut. " if self.audit else ""
            raise InputError(
                f"{lack}Say what to repair: --failures with a few labelled images that the model "
                "gets wrong, --audit with an audit that proved a shortcut, or --off with channels."
            )
        self._failures = None
        if options.failures is not None:
            self._failures = open_data(options.failures, self.reporter)
            self.claim(self._failures.path)
        return super().open(source)

    def with_layers(self, model: Model) -> Model:
        if self.options.export:
            check_destination(self.options.export, model.files)
        model = super().with_layers(model).filled({})
        return model.using(layer for layer, _ in self._off(model))

    def _off(self, model: Model) -> list[tuple[Layer, int]]:
        return [find_channel(model.all_layers, channel) for channel in self.options.off]

    def run(self, subject: Subject, data: Prepared, options: RepairOptions) -> Repair:
        folder = self.folder
        reporter = self.reporter
        require_layers(data.model.layers)
        samples = self._gathered(subject, data)
        chosen = [(layer.tensor, index) for layer, index in self._off(data.model)]
        settings = RepairSettings(
            **dict(subject.identity(data)), failures=samples.identity, off=chosen
        )
        if folder:
            folder.require_same(settings)
        has_pictures = bool(folder) and options.images
        if has_pictures and self.audit:
            has_pictures = self.audit.allows_pictures(reporter)

        model = data.model if chosen or options.layers else _widened(data.model)
        if not chosen or _suppression(options, self.audit, reporter) == "mean":
            covered = samples.ordinary.covered
            model = model.filled(
                model.means(covered.inputs.subset(range(len(covered))[:MEAN_IMAGES]))
            )
        with reporter.task("Measuring the model as it is", None):
            logs = functools.partial(_logs, model)
            baseline = Baseline(samples, logs(samples.failures), samples.ordinary.logs(logs))
            before = ShippedLogs.of(model, samples)
        if chosen:
            choice = Choice("chosen", gains_without(model, chosen))
            # The user chose the channels, so no image had a part in that.
            samples = replace(samples, is_unseen=np.ones_like(samples.is_unseen))
        else:
            choice = _choose(
                model, baseline, options, self._deadline.share(CHOOSING_SHARE), reporter
            )

        content = with_gains(model, choice.gains)
        with reporter.task("Proving the result", None), uploaded_copy(model, content) as copy:
            proof = Proof(samples, before, ShippedLogs.of(copy, samples))
        budget = options.max_accuracy_loss
        data = replace(data, model=model)
        summary = summary_of(
            subject, data, settings, choice, baseline, proof, budget, reporter.notes
        )
        exported = options.export if summary.verdict == "repaired" else None
        if exported:
            write_export(exported, content)
            summary = summary.model_copy(update={"exported": exported.name})
        if folder:
            shown = detected_by(model, data, samples, summary.channels) if has_pictures else {}
            with folder.saving(settings) as commit:
                page = render(
                    "repair/report.html",
                    title=summary.model_name,
                    summary=summary,
                    detected=shown,
                    words=sentences,
                )
                commit.text(REPORT, page)
                commit.text(REPAIR, summary.model_dump_json(indent=1))
        return Repair(summary, exported, self.path)

    def _gathered(self, subject: Subject, data: Prepared) -> Samples:
        gathering = Gathering(subject, data, self.options.seed, self.reporter)
        if self._failures is not None:
            return gathering.with_failures(self._failures)
        if self.audit and self.audit.summary.shortcuts:
            return gathering.with_shortcuts(_shortcuts_of(self.audit, data, self.reporter))
        return gathering.with_none()


def _suppression(options: RepairOptions, audit: EarlierAudit | None, reporter: Reporter) -> str:
    """What the channels of --off become."""
    if options.suppress:
        return options.suppress
    if audit and audit.summary.identity.suppression == "mean":
        reporter.note("As in the audit, the channels are set to their means.")
        return "mean"
    return "zero"


def _widened(model: Model) -> Model:
    """With the other layers that are of the same kind as its own, since more choice costs less accuracy."""
    kinds = {layer.operator for layer in model.layers}
    alike = [layer for layer in model.all_layers if layer.operator in kinds]
    return (
        model.using(alike) if len(alike) <= MOST_LAYERS and not model.info.low_precision else model
    )


def _shortcuts_of(audit: EarlierAudit, data: Prepared, reporter: Reporter) -> list[KnownShortcut]:
    """Their patches are cut again from the audit's examples: in the data, or where the audit found them."""
    shortcuts = audit.summary.shortcuts
    wanted = [example.hash for shortcut in shortcuts for example in shortcut.examples]
    if not set(wanted) <= set(data.hashes):
        images = audit.record.predictions
        try:
            examples = images.filter(np.isin(images["hash"], wanted))
            data, _ = audit.images(data.model, examples, reporter)
        except InputError:
            raise InputError(
                "The images that showed the audit's shortcut are not where it found them. Give the "
                "audited data as DATA, or give --failures."
            ) from None
    rows = {digest: row for row, digest in enumerate(data.hashes)}
    tester = PatchTester(data)
    size = data.input_format.size
    return [
        KnownShortcut(
            shortcut.class_index,
            [tester.patch(rows[x.hash], Window.of_box(x.box, size)) for x in shortcut.examples],
            shortcut.moves,
        )
        for shortcut in shortcuts
    ]


def _logs(model: Model, sample: Sample) -> Array:
    scores = model.predict(sample.inputs) if len(sample) else np.empty((0, model.classes))
    return log_probabilities(scores, model.info.probabilities)


def _choose(
    model: Model, baseline: Baseline, options: RepairOptions, deadline: Deadline, reporter: Reporter
) -> Choice:
    budget = options.max_accuracy_loss
    method: Method = "gains"
    try:
        attempts = GainFit(model, baseline, options.seed, deadline, reporter).run(budget)
    except NoGradientError:
        reporter.note("This model has no gradients, so channels are set to their means one by one.")
        method = "joint passes"
        with reporter.task("Choosing channels", None) as advance:
            attempts = joint_passes.search(model, baseline, budget, deadline, advance)
    if deadline.was_reached:
        reporter.note("The time budget cut the search short. More time may give a better repair.")
    best = best_attempt(attempts, budget)
    fuller_loss = loss_of_a_fuller_repair(attempts, best)
    return Choice(method, best.gains, best.loss, fuller_loss, deadline.was_reached)
