"""The counterparts of the paper's Tables 1 to 3, from a finished audit: what each method removes,
the held-out accuracy that is left, and how little a flip changes its layer.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import weaklink
from weaklink import remote
from weaklink.audit.confusion.accuracy_meter import AccuracyMeter, meter_for
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.confusion.graph_schema import EdgeWeight, Graphs
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.scoring import score_graphs, with_parts
from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.schema import AuditSummary
from weaklink.layers import Channel, Layer, random_like
from weaklink.progress import Reporter
from weaklink.remote.grpc_transport import GrpcTransport
from weaklink.remote.private_server import PrivateServer
from weaklink.statistics import CONTROL_DRAWS
from weaklink.tasks.classify.grader import class_outcomes
from weaklink.wording import share

IMAGES = 16
STRIDE = 16
PART_PASSES = 1000


def neuron_shapley(
    swept: AccuracyMeter, channels: list[Channel], floor: float, passes: int
) -> tuple[list[Channel], int]:
    """Truncated Monte Carlo (Ghorbani and Zou, 2020), without their bandit stage.

    Remove channels in a random order, credit each with the accuracy that goes with it, and stop
    once accuracy is at the floor. Returns the ranking and the number of orders tried.
    """
    generator = np.random.default_rng(0)
    credit = np.zeros(len(channels))
    orders = 0
    while passes > 0:
        order = generator.permutation(len(channels))
        orders = orders + 1
        sample = swept.on(generator.choice(len(swept), IMAGES, replace=False))
        accuracy = sample.credits([[]]).mean()
        for start in range(0, len(order), STRIDE):
            ends = range(start + 1, min(start + STRIDE, len(order)) + 1)
            sets = [[channels[index] for index in order[:end]] for end in ends]
            after = sample.credits(sets).mean(axis=1)
            credit[order[start : start + STRIDE]] -= np.diff(after, prepend=accuracy)
            accuracy = after[-1]
            passes = passes - len(after) * IMAGES
            if accuracy <= floor:
                break
    return [channels[i] for i in np.argsort(-credit, kind="stable")], orders


def layers_with_violations(flips: Flips, layers: list[Layer]) -> tuple[Flips, list[Layer]]:
    """One layer with none would leave every graph empty."""
    kept = np.unique(flips.of_kind("violation").layer)
    flips = flips[np.isin(flips.layer, kept)]
    return replace(flips, layer=np.searchsorted(kept, flips.layer)), [layers[i] for i in kept]


def print_row(name: str, count: int, accuracy: float | None, random: float | None) -> None:
    print(f"| {name} | {count} | {share(accuracy)} | {share(random)} |", flush=True)


def print_graphs(graphs: Graphs, detail: str) -> None:
    for name, graph in graphs.by_name().items():
        title = f"{name.capitalize()} graph, {detail}"
        print_row(title, len(graph.channels), graph.accuracy, graph.random_accuracy)
        if part := graph.part:
            print_row(f"{title}: random parts", part.channels, part.accuracy, part.random_accuracy)


def print_layers(summary: AuditSummary) -> None:
    print("\n| Layer | Flips | Cosine | Value ratio |\n|---|---|---|---|")
    for layer, found in zip(summary.layers, summary.layer_flips, strict=True):
        means = ("-" if x is None else f"{x:.3f}" for x in (found.cosine, found.value_ratio))
        print(f"| {layer.name} | {found.flips:,} | {' | '.join(means)} |")


def accuracy_meters(audit: weaklink.Audit) -> tuple[AccuracyMeter, AccuracyMeter]:
    """Make a meter for the audit's swept images, and one for the images that it scored on."""
    server = PrivateServer("auto")
    earlier = EarlierAudit.given(audit)
    model = earlier.subject(GrpcTransport(server.address, private=server)).model
    images = audit.record.images
    data, rows = earlier.images(model, images, Reporter())
    outcomes = class_outcomes(rows, images["prediction"].to_numpy(), data.labels, model.classes)
    is_swept = images["split"].to_numpy() == "swept"
    is_scored = is_swept if audit.summary.in_sample else ~is_swept
    # A sweep of one image has the server tune its rewrites, which joint passes then use too.
    remote.sweep_rows(model, data.inputs, rows[is_swept][:1].tolist())
    swept = meter_for(model, data, outcomes[is_swept], seed=0)
    return swept, meter_for(model, data, outcomes[is_scored], seed=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audit", type=Path)
    parser.add_argument("--pairs", action="store_true", help="add the graphs that count pairs")
    parser.add_argument(
        "--passes", type=int, default=0, help="add Neuron Shapley, with this budget"
    )
    options = parser.parse_args()
    audit = weaklink.load(options.audit)
    summary = audit.summary
    layers = audit.layers
    weakest = audit.weakest
    swept, scored = accuracy_meters(audit)

    def scored_graphs(flips: Flips, own_layers: list[Layer], weight: EdgeWeight) -> Graphs:
        seed = summary.settings.seed
        graphs = score_graphs(build_graphs(flips, own_layers, weight), own_layers, scored, seed)
        return with_parts(graphs, own_layers, scored, PART_PASSES, seed)

    def against_random(name: str, channels: list[Channel]) -> None:
        generator = np.random.default_rng(0)
        controls = [random_like(channels, layers, generator) for _ in range(CONTROL_DRAWS)]
        accuracies = scored.accuracies([channels, *controls])
        print_row(name, len(channels), accuracies[0], accuracies[1:].mean())

    print(f"{len(swept)} images swept, {len(scored)} scored\n")
    print("| Removed | Channels | Accuracy | Random |\n|---|---|---|---|")
    print_row("Nothing", 0, summary.accuracy, None)
    print_graphs(audit.graphs, f"`{summary.edge_weight}`")
    flips = Flips.of(audit.record)
    if options.pairs:
        print_graphs(scored_graphs(flips, layers, "pairs"), "`pairs`")
    flips, fewer = layers_with_violations(flips, layers)
    if 1 < len(fewer) < len(layers):
        detail = f"on the {len(fewer)} layers that have violations"
        print_graphs(scored_graphs(flips, fewer, summary.edge_weight), detail)
    against_random("Weakest set", weakest.channels)
    if options.passes:
        every = [(layer.tensor, index) for layer in layers for index in range(layer.channels)]
        ranking, orders = neuron_shapley(swept, every, weakest.collapse_level, options.passes)
        for count in sorted({len(weakest.channels), 10, 20}):
            against_random(f"Neuron Shapley, from {orders} orders of removal", ranking[:count])
    print_layers(summary)


if __name__ == "__main__":
    main()
