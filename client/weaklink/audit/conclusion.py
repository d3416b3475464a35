"""Turn an audit's sweep and predictions into its record."""

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.analyses import analyse, control_passes
from weaklink.audit.clean_run import GradedRun, decisions_on
from weaklink.audit.clean_summary import clean_summary, per_class
from weaklink.audit.clean_tables import clean_tables
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.accuracy_meter import meter_for
from weaklink.audit.confusion.dependence import dependences
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.pairs import PairCounts, errors_in
from weaklink.audit.confusion.scoring import score_graphs
from weaklink.audit.confusion.weakest_schema import MetricChange, Weakest
from weaklink.audit.measurements import Measurements
from weaklink.audit.misses.counting import misses_of
from weaklink.audit.options import AuditOptions
from weaklink.audit.record import AuditRecord, cases_of
from weaklink.audit.schema import AuditSettings, AuditSummary, Confusions, Counts, PerClass
from weaklink.audit.setup import Setup
from weaklink.audit.shortcuts.findings import described
from weaklink.audit.slices.findings import find_slices
from weaklink.progress import Reporter, Stopwatch
from weaklink.records.upgrade import audit_format
from weaklink.statistics import effective_size, image_weights, sample_weights, wilson
from weaklink.tasks.cases import BOX_COLUMNS

# With the weakest set off, the usual figure is measured on at most this many scored images.
METRIC_IMAGES = 500


def conclude(
    setup: Setup,
    measured: Measurements,
    settings: AuditSettings,
    options: AuditOptions,
    reporter: Reporter,
) -> AuditRecord:
    data = setup.data
    model = measured.model
    swept = measured.swept
    scored = measured.scored

    clock = Stopwatch()
    misclassified = bool((swept.images["credit"] < 1).any() or (swept.flips.kind > 0).any())
    graphs = build_graphs(
        swept.flips, model.layers, options.edge_weight, misclassified, data.is_labelled
    )
    with reporter.task("Scoring the graphs", len(scored)) as advance:
        meter = meter_for(model, data, scored, options.seed, advance, setup.scored_sizes)
        graphs = score_graphs(graphs, model.layers, meter, options.seed, control_passes(measured))
    clock.lap("scoring")
    graphs, weakest = analyse(setup, measured, graphs, options, reporter)
    weakest = weakest.model_copy(update={"metric": _metric_change(setup, measured, weakest)})
    clock.lap("analyses")
    with reporter.task("Seeking weak slices", None):
        slices = find_slices(measured.clean, options.seed)
    clock.lap("slices")

    scored_weights = image_weights(data.strata[scored["row"]], setup.scored_sizes, scored["weight"])
    accuracy = float(np.average(scored["credit"], weights=scored_weights))
    clean_figures = clean_summary(measured.clean)
    with_detections = clean_figures.strict_metric is not None
    splits = _splits(setup, measured)
    clean = clean_tables(measured.clean, splits, with_detections)
    misses, miss_table = misses_of(measured.clean, model.info.threshold, splits)
    cases = cases_of(clean.images, clean.rest, clean.decisions)
    has_blocks = any(graph.blocks for graph in graphs.by_name().values())
    shortcuts = [described(proof, data, model) for proof in measured.shortcuts.proofs]
    has_looks = any(shortcut.box is None for shortcut in shortcuts)
    is_screened = swept.effort.screen is not None
    summary = AuditSummary(
        format=audit_format(model.task, data.is_labelled, has_blocks, has_looks, is_screened),
        task=model.task,
        labelled=data.is_labelled,
        threshold=model.info.threshold,
        candidate_threshold=model.info.candidate_threshold,
        identity=setup.identity,
        settings=settings,
        spec=setup.subject.spec,
        reading=setup.subject.reading,
        model_hashes=model.files.hashes,
        versions=model.transport.info.versions,
        device=model.info.device,
        classes=data.names,
        low_precision=model.info.low_precision,
        layers=model.layers,
        default_layers=[layer.tensor for layer in model.all_layers if layer.default],
        clean=clean_figures,
        per_class=_per_class(setup, measured, cases),
        shortcuts=shortcuts,
        shortcut_search=measured.shortcuts.coverage,
        slices=slices.slices,
        slice_search=slices.search,
        misses=misses,
        fills={tensor: values.tolist() for tensor, values in model.fills.items()},
        counts=_counts(setup, measured, effective_size(scored_weights)),
        in_sample=not len(measured.held_out),
        accuracy=accuracy,
        accuracy_interval=wilson(accuracy, effective_size(scored_weights)),
        edge_weight=options.edge_weight,
        graphs=graphs,
        weakest=weakest,
        layer_flips=tables.layer_flips(swept.flips, model.layers),
        confusions=_confusions(setup, measured, cases),
        sweep=swept.effort,
        seconds=clock.laps,
        notes=reporter.notes,
        warnings=reporter.warnings,
    )
    return AuditRecord(
        summary,
        _flip_table(setup, measured),
        clean.images,
        rest=clean.rest,
        decisions=clean.decisions,
        detections=clean.detections,
        misses=miss_table,
        slices=slices.table,
    )


def _splits(setup: Setup, measured: Measurements) -> Array:
    """Names the split of each row of the data."""
    splits = np.full(len(setup.data.dataset), "unswept", object)
    splits[setup.is_held_out] = "unscored"
    splits[measured.held_out["row"]] = "held_out"
    splits[measured.swept.images["row"]] = "swept"
    return splits


def _flip_table(setup: Setup, measured: Measurements) -> pa.Table:
    swept = measured.swept
    ids = [setup.data.dataset.ids[row] for row in swept.images["row"]]
    table = swept.flips.to_table(setup.model.layers, ids)
    if setup.subject.task.decides_boxes:
        for name, values in zip(BOX_COLUMNS, swept.boxes.T, strict=True):
            table = table.append_column(name, pa.array(values))
    if screen := swept.effort.screen:
        table = table.replace_schema_metadata({"screen": screen.model_dump_json()})
    return table


def _per_class(setup: Setup, measured: Measurements, cases: pa.Table) -> list[PerClass]:
    by_class = dependences(measured.swept.flips, setup.model.layers, cases)
    return [
        entry.model_copy(update={"depends_on": by_class.get(entry.class_index, [])})
        for entry in per_class(measured.clean, setup.is_held_out)
    ]


def _confusions(setup: Setup, measured: Measurements, cases: pa.Table) -> Confusions:
    swept = measured.swept
    weights = sample_weights(setup.data.strata[swept.images["row"]], setup.sweepable_sizes)
    return PairCounts.counted(swept.flips, errors_in(cases), weights).leading


def _metric_change(setup: Setup, measured: Measurements, weakest: Weakest) -> MetricChange | None:
    """Measures the task's usual figure with the weakest channels off, if it has one and labels."""
    data = setup.data
    if not (data.is_labelled and data.grader.metric_name):
        return None
    rows = measured.scored["row"][:METRIC_IMAGES]
    decisions = decisions_on(measured.model, data, rows, weakest.worst_channels)
    weakened = GradedRun(data)
    weakened.grade(rows, decisions, clean=decisions)
    before = data.grader.metric(measured.clean.audited.graded(rows))
    after = data.grader.metric(weakened.graded(rows))
    if before is None or after is None:
        return None
    return MetricChange(images=len(rows), before=before, after=after)


def _counts(setup: Setup, measured: Measurements, effective_scored: float) -> Counts:
    swept = len(measured.swept.images)
    violations, corrections, drifts = np.bincount(measured.swept.flips.kind, minlength=3).tolist()
    return Counts(
        images=len(setup.data.dataset),
        swept=swept,
        scored=len(measured.scored),
        effective_scored=effective_scored,
        unswept=len(setup.sweepable) - swept,
        suppressions=measured.swept.suppressions,
        violations=violations,
        corrections=corrections,
        drifts=drifts,
    )
