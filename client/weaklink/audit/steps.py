"""An audit from start to end."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.conclusion import conclude
from weaklink.audit.halving import MOST_IMAGES
from weaklink.audit.interface import Interface
from weaklink.audit.measurements import Measurements
from weaklink.audit.options import AuditOptions
from weaklink.audit.pace import Pace, TimeBudget
from weaklink.audit.pictures import audit_pictures
from weaklink.audit.previews import previews
from weaklink.audit.ranking import rank_channels
from weaklink.audit.record import AuditFolder, AuditRecord
from weaklink.audit.report.view import write_audit_report
from weaklink.audit.rerun import FinishedAudit
from weaklink.audit.saved_progress import SavedProgress
from weaklink.audit.schema import AuditSettings
from weaklink.audit.setup import Setup, set_up
from weaklink.audit.shortcuts.findings import seek_shortcuts
from weaklink.audit.shortcuts.pictures import shortcut_pictures
from weaklink.audit.sources import Sources, open_sources
from weaklink.audit.sweep import saved_batches, sweep, unswept
from weaklink.command import DataCommand
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.opening import Data
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.records.files import temporary_space
from weaklink.records.places import place_of
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.wording import duration

MEAN_IMAGES = 512
# Of a time budget, the most that the clean predictions may take.
PREDICTION_SHARE = 0.15
# An audit that will take longer than this says so, and suggests this sample.
LONG_SECONDS = 600
QUICK_SAMPLE = 4


class AuditCommand(DataCommand[AuditOptions, AuditRecord]):
    name = "audit"
    options_type = AuditOptions
    folder_type = AuditFolder
    folder: AuditFolder | None
    labels = "graded"

    def open(self, source: Data) -> Dataset:
        # The time budget begins here.
        self._started = time.monotonic()
        self.sources = open_sources(source, self.options, self.reporter)
        self.mask_folders = self.sources.mask_folders
        self.claim(self.sources.holdout_path)
        return self.sources.dataset

    def with_layers(self, model: Model) -> Model:
        options = self.options
        if model.fills and options.suppress == "mean":
            raise InputError('The model has fills of its own. Leave them out, or suppress="mean".')
        return replace(model.using(options.layers), memory=options.memory or model.memory)

    def run(self, subject: Subject, data: Prepared, options: AuditOptions) -> AuditRecord:
        setup = set_up(subject, data, self.sources, options, self.reporter)
        with _or_scratch(self.folder) as folder, folder.locked(setup.identity):
            measured = _measure(setup, folder, options, self.reporter, self._started)
            # An audit that is not saved finds its files again from the working folder.
            settings = _settings(setup, self.sources, self.path or Path(), options)
            record = conclude(setup, measured, settings, options, self.reporter)
            if options.images:
                record = _with_pictures(record, measured, data, bool(options.time_budget))
            with folder.committing() as commit:
                write_audit_report(record, commit)
                record.write(commit)
        return record


def _with_pictures(
    record: AuditRecord, measured: Measurements, data: Prepared, is_hurried: bool
) -> AuditRecord:
    pictures = audit_pictures(record, measured.model, data, is_hurried=is_hurried)
    for proof in measured.shortcuts.proofs:
        pictures |= shortcut_pictures(proof, data)
    shown, shown_pictures = previews(record, measured.model, data)
    summary = record.summary.model_copy(update={"previews": shown})
    return replace(record, summary=summary, pictures=pictures | shown_pictures)


@contextlib.contextmanager
def _or_scratch(folder: AuditFolder | None) -> Iterator[AuditFolder]:
    if folder:
        yield folder
        return
    with temporary_space("keep an audit that has no folder"):
        scratch = tempfile.TemporaryDirectory()
    with scratch as path:
        yield AuditFolder(path)


def _measure(
    setup: Setup, folder: AuditFolder, options: AuditOptions, reporter: Reporter, started: float
) -> Measurements:
    """Predict and sweep, going on from whatever the folder holds."""
    progress = folder.begin(setup.identity)
    wanted = setup.sweepable[: options.sample]
    finished = FinishedAudit(folder, setup)
    finished.require_covered(wanted)
    model = setup.model
    if options.suppress == "mean":
        model = model.filled(_channel_means(setup, progress))

    budget = TimeBudget(started, options.time_budget or math.inf)
    clean = CleanRun(setup.model, setup.data, reporter, with_maps=options.images)
    shortcuts = seek_shortcuts(
        setup.data, setup.model, clean, options.seed, options.time_budget, reporter
    )
    saved = saved_batches(progress, setup)
    todo = unswept(wanted, saved)
    pace = Pace(setup, model, budget, len(wanted), len(todo), finished.scored)
    _say_if_long(pace, len(wanted), len(model.layers), reporter)
    _predict_unswept(clean, setup, wanted, finished, options.time_budget)
    swept = sweep(setup, model, wanted, saved, progress, pace, reporter)
    finished.require_covered(swept.images["row"])
    clean.add(swept.images)
    ranking = rank_channels(setup, model, swept, progress, pace, reporter)
    clean.add(ranking.outcomes)
    held_out = clean.of(np.sort(setup.held_out[: pace.scored]))

    if len(swept.images) < len(wanted) or len(held_out) < len(setup.held_out):
        is_stratified = setup.subject.task.is_stratified(setup.data.is_labelled)
        balance = ", balanced by class" if is_stratified else ""
        reporter.note(
            f"The time budget covered {len(swept.images):,} of {len(wanted):,} images to sweep, "
            f"and {len(held_out):,} of {len(setup.held_out):,} to score{balance}. "
            "Run the command again without --time-budget to go on from here."
        )
    if not (swept.images["weight"].any() or held_out["weight"].any()):
        reporter.warn(
            "The swept and the scored images hold no object, so nothing could be lost. Check the "
            "preprocessing, or lower --threshold."
        )
    slow_paths = [path for path in swept.effort.paths if path != "cut"]
    if slow_paths and model.info.low_precision != "quantized":
        reporter.note(
            f"This model ran on a slower path ({slow_paths[0]}), since its rows cannot be batched. "
            "The results are just as exact."
        )
    return Measurements(model, swept, ranking, held_out, clean, pace, shortcuts)


def _say_if_long(pace: Pace, images: int, layers: int, reporter: Reporter) -> None:
    """`images` and `layers` are how many are to be swept. What is few already cannot be cut."""
    fewer_layers = (
        " To be quicker, stop it and choose one late layer with --layer. `weaklink layers` shows "
        "what each costs."
        if layers > 1
        else ""
    )
    fewer_images = (
        f" For the worst channels much sooner, stop it and use --sample {QUICK_SAMPLE} or "
        "--time-budget 5m: a few images are swept, and only the leading channels are measured on "
        "the rest. A later run in the same folder goes on from there."
        if images > QUICK_SAMPLE
        else ""
    )
    if pace.overrun_seconds:
        reporter.say(
            f"This will overrun the time budget: the least that an audit does takes about "
            f"{duration(pace.overrun_seconds)} here.{fewer_layers}"
        )
    if pace.expected_seconds > LONG_SECONDS:
        reporter.say(
            f"This audit will take about {duration(pace.expected_seconds)}.{fewer_images or fewer_layers}"
        )


def _channel_means(setup: Setup, progress: SavedProgress) -> dict[str, Array]:
    """Over images that depend on the run's identity alone, and not on --sample or --seed."""
    rows = balanced_order(setup.data.strata, np.sort(setup.sweepable), seed=0)[:MEAN_IMAGES]
    inputs = setup.data.inputs.subset(rows.tolist())
    means = progress.once("means", lambda: list(setup.model.means(inputs).values()))
    return dict(zip(setup.model.chosen, means, strict=True))


def _predict_unswept(
    clean: CleanRun,
    setup: Setup,
    wanted: Array,
    finished: FinishedAudit,
    budget: float | None,
) -> None:
    """The sweep and the ranking predict their own images. Under a time budget, they may not reach them."""
    rows = balanced_order(setup.data.strata, np.arange(len(setup.data.dataset)), seed=0)
    if budget is None:
        clean.predict(rows[~np.isin(rows, setup.sweepable[: max(len(wanted), MOST_IMAGES)])])
    else:
        clean.predict(finished.predicted_rows)
        clean.predict(rows, deadline=time.monotonic() + PREDICTION_SHARE * budget)


def _settings(setup: Setup, sources: Sources, folder: Path, options: AuditOptions) -> AuditSettings:
    def place(path: Path | None) -> str | None:
        return place_of(path, folder) if path else None

    holdout_share = options.holdout_share
    return AuditSettings(
        seed=options.seed,
        holdout=place(sources.holdout_path) if holdout_share is None else holdout_share,
        sample=options.sample,
        time_budget=options.time_budget,
        images=options.images,
        input_shape=setup.data.input_format.model_shape,
        input_range=setup.data.input_range,
        model_path=place_of(setup.model.files.path, folder),
        data_path=place(sources.dataset.path),
        task=setup.model.choice,
        interface=Interface.of(setup.model.info),
    )
