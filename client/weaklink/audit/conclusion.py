"""From an audit's sweep and predictions to its record."""

import numpy as np
import pyarrow as pa

from weaklink.audit.analyses import analyse, evaluator_for
from weaklink.audit.confusion import tables
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.per_class import clean_summary, per_class
from weaklink.audit.confusion.scoring import score_graphs
from weaklink.audit.measurements import Measurements
from weaklink.audit.options import AuditOptions
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import AuditSettings, AuditSummary, Counts
from weaklink.audit.setup import Setup
from weaklink.progress import Reporter, Stopwatch
from weaklink.schema import FORMAT, NEWEST_FORMAT
from weaklink.statistics import effective_size, sample_weights, wilson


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
    swept_labels = data.labels[swept.images["row"]]

    clock = Stopwatch()
    misclassified = bool((swept.images["prediction"] != swept_labels).any())
    graphs = build_graphs(swept.flips, model.layers, options.edge_weight, misclassified)
    with reporter.task("Scoring the graphs", len(scored)) as advance:
        evaluator = evaluator_for(model, data, scored, options.seed, advance, setup.scored_sizes)
        graphs = score_graphs(graphs, model.layers, evaluator, options.seed)
    clock.lap("scoring")
    graphs, weakest = analyse(setup, measured, graphs, options, reporter)
    clock.lap("analyses")

    scored_labels = data.labels[scored["row"]]
    scored_weights = sample_weights(scored_labels, setup.scored_sizes)
    accuracy = float(np.average(scored["prediction"] == scored_labels, weights=scored_weights))
    images, rest = measured.clean.tables(swept.images["row"], measured.held_out["row"])
    predicted = pa.concat_tables([images, rest])
    summary = AuditSummary(
        format=NEWEST_FORMAT if any(x.blocks for x in graphs.by_name().values()) else FORMAT,
        identity=setup.identity,
        settings=settings,
        reading=data.reading,
        model_hashes=model.files.hashes,
        versions=model.transport.info.versions,
        device=model.info.device,
        classes=data.names,
        low_precision=model.info.low_precision,
        layers=model.layers,
        default_layers=[layer.tensor for layer in model.all_layers if layer.default],
        clean=clean_summary(predicted, setup.class_sizes()),
        per_class=per_class(predicted, setup.class_sizes(), setup.sweepable_sizes),
        fills={tensor: values.tolist() for tensor, values in model.fills.items()},
        counts=_counts(setup, measured),
        in_sample=not len(measured.held_out),
        accuracy=accuracy,
        accuracy_interval=wilson(accuracy, effective_size(scored_weights)),
        edge_weight=options.edge_weight,
        graphs=graphs,
        weakest=weakest,
        layer_flips=tables.layer_flips(swept.flips, model.layers),
        confusions=tables.confusions(
            swept.flips,
            swept_labels,
            swept.images["prediction"],
            sample_weights(swept_labels, setup.sweepable_sizes),
        ),
        sweep=swept.effort,
        seconds=clock.laps,
        notes=reporter.notes,
        warnings=reporter.warnings,
    )
    swept_ids = [data.dataset.ids[row] for row in swept.images["row"]]
    return AuditRecord(summary, swept.flips.to_table(model.layers, swept_ids), images, rest=rest)


def _counts(setup: Setup, measured: Measurements) -> Counts:
    swept = len(measured.swept.images)
    violations, corrections, drifts = np.bincount(measured.swept.flips.kind, minlength=3).tolist()
    return Counts(
        images=len(setup.data.dataset),
        swept=swept,
        scored=len(measured.scored),
        unswept=len(setup.sweepable) - swept,
        suppressions=swept * sum(layer.channels for layer in measured.model.layers),
        violations=violations,
        corrections=corrections,
        drifts=drifts,
    )
