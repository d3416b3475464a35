"""From an audit's sweep and predictions to its record."""

import itertools

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.audit.analyses import analyse, evaluator_for
from weaklink.audit.clean_decisions import CleanDecisions
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.dependence import dependences
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.pairs import PairCounts, errors_in
from weaklink.audit.confusion.scoring import score_graphs
from weaklink.audit.confusion.weakest_schema import MetricChange, Weakest
from weaklink.audit.measurements import Measurements
from weaklink.audit.options import AuditOptions
from weaklink.audit.record import AuditRecord, cases_of
from weaklink.audit.schema import AuditSettings, AuditSummary, Confusions, Counts, PerClass
from weaklink.audit.setup import Setup
from weaklink.audit.shortcuts.findings import described
from weaklink.audit.stored_decisions import box_columns
from weaklink.progress import Reporter, Stopwatch
from weaklink.schema import FORMAT, NEWEST_FORMAT
from weaklink.statistics import effective_size, image_weights, sample_weights, wilson

# The most scored images on which the usual figure is measured with the weakest set off.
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
        evaluator = evaluator_for(model, data, scored, options.seed, advance, setup.scored_sizes)
        graphs = score_graphs(graphs, model.layers, evaluator, options.seed)
    clock.lap("scoring")
    graphs, weakest = analyse(setup, measured, graphs, options, reporter)
    weakest = weakest.model_copy(update={"metric": _metric_change(setup, measured, weakest)})
    clock.lap("analyses")

    scored_weights = image_weights(data.strata[scored["row"]], setup.scored_sizes, scored["weight"])
    accuracy = float(np.average(scored["credit"], weights=scored_weights))
    clean = measured.clean.tables(swept.images["row"], measured.held_out["row"])
    cases = cases_of(clean.images, clean.rest, clean.decisions)
    is_plain = model.task == "classify" and data.is_labelled
    has_blocks = any(graph.blocks for graph in graphs.by_name().values())
    summary = AuditSummary(
        format=FORMAT if is_plain and not has_blocks else NEWEST_FORMAT,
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
        clean=clean.summary,
        per_class=_with_dependences(clean.per_class, measured, cases),
        shortcuts=[described(proof, data, model) for proof in measured.shortcuts.proofs],
        shortcut_search=measured.shortcuts.coverage,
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
    swept_ids = [data.dataset.ids[row] for row in swept.images["row"]]
    flips = swept.flips.to_table(model.layers, swept_ids)
    for name, values in box_columns(swept.boxes).items() if model.task == "detect" else ():
        flips = flips.append_column(name, pa.array(values))
    return AuditRecord(
        summary,
        flips,
        clean.images,
        rest=clean.rest,
        decisions=clean.decisions,
        detections=clean.detections,
    )


def _with_dependences(
    classes: list[PerClass], measured: Measurements, cases: pa.Table
) -> list[PerClass]:
    found = dependences(measured.swept.flips, measured.model.layers, cases)
    return [x.model_copy(update={"depends_on": found.get(x.class_index, [])}) for x in classes]


def _confusions(setup: Setup, measured: Measurements, cases: pa.Table) -> Confusions:
    swept = measured.swept
    weights = sample_weights(setup.data.strata[swept.images["row"]], setup.sweepable_sizes)
    return PairCounts.counted(swept.flips, errors_in(cases), weights).leading


def _metric_change(setup: Setup, measured: Measurements, weakest: Weakest) -> MetricChange | None:
    grading = setup.data.grading
    if not (grading and grading.truth and isinstance(measured.clean, CleanDecisions)):
        return None
    rows = measured.scored["row"][:METRIC_IMAGES].tolist()
    inputs = setup.data.inputs.subset(rows)
    batches = remote.decide(measured.model, inputs, weakest.worst_channels, with_weak=True)
    graded = [
        grading.grade(row, found, grading.targets(row, found))
        for row, found in zip(rows, itertools.chain.from_iterable(batches), strict=True)
    ]
    before = grading.grader.metric(measured.clean.graded(rows))
    after = grading.grader.metric(graded)
    return (
        None
        if before is None or after is None
        else MetricChange(images=len(rows), before=before, after=after)
    )


def _counts(setup: Setup, measured: Measurements, effective_scored: float) -> Counts:
    swept = len(measured.swept.images)
    violations, corrections, drifts = np.bincount(measured.swept.flips.kind, minlength=3).tolist()
    return Counts(
        images=len(setup.data.dataset),
        swept=swept,
        scored=len(measured.scored),
        effective_scored=effective_scored,
        unswept=len(setup.sweepable) - swept,
        suppressions=swept * sum(layer.channels for layer in measured.model.layers),
        violations=violations,
        corrections=corrections,
        drifts=drifts,
    )
