"""How much a violation graph changes with the sample, from finished audits. No model is run.

    python benchmarks/graph_steadiness.py zeroed/ at-means/

Each trial draws two samples of an audit's swept images that share none, and builds a graph from each.
"""

import argparse
from pathlib import Path

import numpy as np

import weaklink
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.graphs import Causes, tied_channels

TRIALS = 100
HEADERS = [
    "Suppressed to",
    "Images",
    "Common pairs",
    "Empty graphs",
    "Channels: median (5% to 95%)",
    "Graphs with a tie of over 10 edges",
    "Channels that two samples share",
]


def steadiness(audit: weaklink.Audit, size: int) -> list[str]:
    images = len(swept_images(audit.record))
    causes = Causes(Flips.of(audit.record).of_kind("violation"), audit.layers)
    generator = np.random.default_rng(0)
    pairs, sizes, is_tied, shared = [], [], [], []
    for _ in range(TRIALS):
        graphs = []
        for sample in generator.permutation(images)[: 2 * size].reshape(2, size):
            weights = np.bincount(sample, minlength=images)
            ties = causes.strongest("flips", weights)
            graphs.append(set(tied_channels(ties, audit.layers)))
            pairs.append(causes.is_caused(weights).all(axis=0).sum())
            if ties:
                sizes.append(len(graphs[-1]))
                edges = (sum(len(x.sources) * len(x.targets) for x in own) for own in ties)
                is_tied.append(max(edges) > 10)
        if all(graphs):
            shared.append(len(graphs[0] & graphs[1]) / len(graphs[0] | graphs[1]))
    low, median, high = np.percentile(sizes or [0], [5, 50, 95])
    return [
        audit.summary.identity.suppression,
        str(size),
        f"{np.median(pairs):.0f}",
        f"{1 - len(sizes) / (2 * TRIALS):.0%}",
        f"{median:.0f} ({low:.0f} to {high:.0f})",
        *(f"{np.mean(x):.0%}" if x else "-" for x in (is_tied, shared)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("audits", type=Path, nargs="+")
    print(f"| {' | '.join(HEADERS)} |\n{'|---' * len(HEADERS)}|")
    for audit in map(weaklink.load, parser.parse_args().audits):
        half = len(swept_images(audit.record)) // 2
        for size in (half // 3, 2 * half // 3, half):
            print(f"| {' | '.join(steadiness(audit, size))} |", flush=True)


if __name__ == "__main__":
    main()
