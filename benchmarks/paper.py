"""The counterpart of the paper's Tables 1 and 2, from a finished audit: what each method removes,
and the held-out accuracy that is left.
"""

import argparse
from pathlib import Path

import numpy as np

import weaklink
from weaklink import remote
from weaklink.audit.analyses import evaluator_for
from weaklink.audit.confusion.evaluator import Evaluator
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.audit.confusion.scoring import score_graphs
from weaklink.audit.reopen import reopen
from weaklink.layers import Channel, random_like
from weaklink.progress import Reporter
from weaklink.remote.grpc_transport import GrpcTransport
from weaklink.remote.private_server import PrivateServer
from weaklink.statistics import CONTROL_DRAWS

IMAGES = 16
STRIDE = 16


def neuron_shapley(
    swept: Evaluator, channels: list[Channel], floor: float, passes: int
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
        images = generator.choice(len(swept), IMAGES, replace=False)
        accuracy = swept.right([[]], images).mean()
        for start in range(0, len(order), STRIDE):
            ends = range(start + 1, min(start + STRIDE, len(order)) + 1)
            after = swept.right([[channels[i] for i in order[:end]] for end in ends], images).mean(
                axis=1
            )
            credit[order[start : start + STRIDE]] -= np.diff(after, prepend=accuracy)
            accuracy = after[-1]
            passes = passes - len(after) * IMAGES
            if accuracy <= floor:
                break
    return [channels[i] for i in np.argsort(-credit, kind="stable")], orders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audit", type=Path)
    parser.add_argument("--passes", type=int, default=10_000, help="Neuron Shapley's budget")
    options = parser.parse_args()
    audit = weaklink.load(options.audit)
    server = PrivateServer("auto")
    summary = audit.summary
    layers = audit.layers
    weakest = audit.weakest
    found = reopen(
        GrpcTransport(server.address, private=server), audit.record, audit.folder, Reporter()
    )
    swept, scored = (
        evaluator_for(found.data.model, found.data, x, 0) for x in (found.swept, found.scored)
    )
    # A sweep of one image has the server tune its rewrites, which joint passes then use too.
    remote.sweep_rows(found.data.model, found.data.inputs, found.swept["row"][:1].tolist())

    def row(name: str, count: int, accuracy: float | None, random: float | None) -> None:
        shares = ("-" if x is None else f"{x:.1%}" for x in (accuracy, random))
        print(f"| {name} | {count} | {' | '.join(shares)} |", flush=True)

    def against_random(name: str, channels: list[Channel]) -> None:
        generator = np.random.default_rng(0)
        right = scored.right(
            [channels, *(random_like(channels, layers, generator) for _ in range(CONTROL_DRAWS))]
        )
        row(name, len(channels), right[0].mean(), right[1:].mean())

    print(f"{len(swept)} images swept, {len(scored)} scored\n")
    print("| Removed | Channels | Accuracy | Random |\n|---|---|---|---|")
    row("Nothing", 0, summary.accuracy, None)
    for weight in ("flips", "pairs"):
        graphs = audit.graphs
        if weight != summary.edge_weight:
            graphs = build_graphs(Flips.of(audit.record), layers, weight)
            graphs = score_graphs(graphs, layers, scored, summary.settings.seed)
        for name, graph in graphs.by_name().items():
            row(
                f"{name.capitalize()} graph, `{weight}`",
                len(graph.channels),
                graph.accuracy,
                graph.random_accuracy,
            )
    against_random("Weakest set", weakest.channels)
    every = [(layer.tensor, index) for layer in layers for index in range(layer.channels)]
    ranking, orders = neuron_shapley(swept, every, weakest.collapse_level, options.passes)
    for count in sorted({len(weakest.channels), 10, 20}):
        against_random("Neuron Shapley", ranking[:count])
    print(f"\nNeuron Shapley: {options.passes:,} passes, {orders} orders of removal")


if __name__ == "__main__":
    main()
