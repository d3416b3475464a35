"""An audit from start to end."""

import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from weaklink.audit.analyses import analyse, passes_over
from weaklink.audit.clean import CleanPredictions
from weaklink.audit.options import Request
from weaklink.audit.pace import Pace
from weaklink.audit.pictures import take_pictures
from weaklink.audit.rerun import Finished
from weaklink.audit.setup import Setup, Sources, set_up
from weaklink.audit.sweep import Sweep, sweep
from weaklink.confusion import tables
from weaklink.confusion.graphs import build_graphs
from weaklink.confusion.per_class import clean_summary, per_class
from weaklink.confusion.scoring import score_graphs, wilson
from weaklink.confusion.weights import effective_size, sample_weights
from weaklink.data.split import balanced_order
from weaklink.model import Model
from weaklink.progress import Reporter, Stopwatch
from weaklink.record.commit import committing
from weaklink.record.folder import Record
from weaklink.record.places import place_of
from weaklink.record.run import Run, locked
from weaklink.record.schema import Counts, Settings, Summary
from weaklink.report.views import write_views
from weaklink_proto import MAIN_PART
from weaklink_proto.tensors import Array

MEAN_IMAGES = 512
# Of a time budget, the most that the clean predictions may take.
PREDICTION_SHARE = 0.2


def run_audit(
    model: Model,
    sources: Sources,
    folder: Path,
    request: Request,
    reporter: Reporter,
    started: float,
) -> Record:
    setup = set_up(model, sources, request, reporter)
    with locked(folder):
        run = Run(folder, setup.identity)
        wanted = setup.sweepable[: request.sample]
        finished = Finished(folder, setup)
        finished.require_covered(wanted)
        model = setup.model
        if request.suppress == "mean":
            model = model.filled(channel_means(setup, run))
        clean = CleanPredictions(setup, reporter)
        _predict_unswept(clean, setup, wanted, finished, request.time_budget)
        pace = Pace(model, started, request.time_budget, len(setup.held_out), finished.scored)
        swept = sweep(setup, model, wanted, run, pace, reporter)
        finished.require_covered(swept.images["row"])
        clean.add(swept.images)
        held = clean.of(np.sort(setup.held_out[: pace.scored]))
        if len(swept.images) < len(wanted) or len(held) < len(setup.held_out):
            reporter.note(
                f"The time budget covered {len(swept.images):,} of {len(wanted):,} images to sweep, "
                f"and {len(held):,} of {len(setup.held_out):,} to score, balanced by class. "
                "Run the command again without --time-budget to go on from here."
            )
        slow = [path for path in swept.effort.paths if path != "cut"]
        if slow and model.description.low_precision != "quantized":
            reporter.note(
                f"This model ran on a slower path ({slow[0]}), since its rows cannot be batched. "
                "The results are just as exact."
            )
        settings = _settings(setup, sources, folder, request)
        record = _conclude(setup, model, swept, held, clean, settings, request, reporter)
        if request.images:
            record = replace(record, pictures=take_pictures(record, model, setup.data))
        with committing(folder) as commit:
            write_views(record, commit)
            record.write(commit)
    return record


def channel_means(setup: Setup, run: Run) -> dict[str, Array]:
    """Over images that depend on the run's identity alone, and not on --sample or --seed."""
    rows = balanced_order(setup.data.labels, np.sort(setup.sweepable), seed=0)[:MEAN_IMAGES]
    inputs = setup.data.inputs.subset(rows.tolist())
    means = run.once("means", lambda: list(setup.model.means(inputs).values()))
    return dict(zip(setup.model.chosen, means, strict=True))


def _predict_unswept(
    clean: CleanPredictions, setup: Setup, wanted: Array, finished: Finished, budget: float | None
) -> None:
    """The sweep predicts its own images. Under a time budget, it may not reach them."""
    rows = balanced_order(setup.data.labels, np.arange(len(setup.data.dataset)), seed=0)
    if budget is None:
        clean.predict(rows[~np.isin(rows, wanted)])
    else:
        clean.predict(finished.predicted_rows)
        clean.predict(rows, deadline=time.monotonic() + PREDICTION_SHARE * budget)


def _settings(setup: Setup, sources: Sources, folder: Path, request: Request) -> Settings:
    def relative(path: Path | None) -> str | None:
        return place_of(path, folder) if path else None

    share = request.holdout_share
    return Settings(
        seed=request.seed,
        holdout=relative(sources.holdout_path) if share is None else share,
        sample=request.sample,
        time_budget=request.time_budget,
        images=request.images,
        input_shape=setup.data.frame.model_shape,
        input_range=setup.data.input_range,
        model_path=place_of(setup.model.files.paths[MAIN_PART], folder),
        data_path=relative(sources.dataset.path),
    )


def _conclude(
    setup: Setup,
    model: Model,
    swept: Sweep,
    held: Array,
    clean: CleanPredictions,
    settings: Settings,
    request: Request,
    reporter: Reporter,
) -> Record:
    data = setup.data
    layers = model.layers
    scored = held if len(held) else swept.images
    labels = data.labels[scored["row"]]
    weights = sample_weights(labels, setup.scored_sizes)
    accuracy = float(np.average(scored["prediction"] == labels, weights=weights))
    images, rest = clean.tables(swept.images["row"], held["row"])
    predicted = pa.concat_tables([images, rest])
    swept_labels = data.labels[swept.images["row"]]

    clock = Stopwatch()
    misclassified = bool((swept.images["prediction"] != swept_labels).any())
    graphs = build_graphs(swept.flips, layers, request.edge_weight, misclassified)
    with reporter.task("Scoring the graphs", len(scored)) as advance:
        passes = passes_over(model, data, scored, request.seed, advance, setup.scored_sizes)
        graphs = score_graphs(graphs, layers, passes, request.seed)
    clock.lap("scoring")
    graphs, weakest = analyse(model, setup, swept, scored, graphs, request, reporter)
    clock.lap("analyses")
    violations, corrections, drifts = np.bincount(swept.flips.kind, minlength=3).tolist()
    info = model.transport.info
    summary = Summary(
        identity=setup.identity,
        settings=settings,
        reading=data.reading,
        model_hashes={part.name: part.sha256 for part in model.files.parts},
        versions={"client": version("weaklink"), **dict(sorted(info.versions.items()))},
        device=info.device,
        classes=data.names,
        low_precision=model.description.low_precision,
        layers=layers,
        default_layers=[layer.tensor for layer in model.all_layers if layer.default],
        clean=clean_summary(predicted, setup.class_sizes()),
        per_class=per_class(predicted, setup.class_sizes(), setup.sweepable_sizes),
        fills={tensor: values.tolist() for tensor, values in model.fills.items()},
        counts=Counts(
            images=len(data.dataset),
            swept=len(swept.images),
            scored=len(scored),
            unswept=len(setup.sweepable) - len(swept.images),
            suppressions=len(swept.images) * sum(layer.channels for layer in layers),
            violations=violations,
            corrections=corrections,
            drifts=drifts,
        ),
        in_sample=not len(held),
        accuracy=accuracy,
        accuracy_interval=wilson(accuracy, effective_size(weights)),
        edge_weight=request.edge_weight,
        graphs=graphs,
        weakest=weakest,
        layer_flips=tables.layer_flips(swept.flips, layers),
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
    flips = swept.flips.to_table(layers, [data.dataset.ids[row] for row in swept.images["row"]])
    return Record(summary, flips, images, rest=rest)
