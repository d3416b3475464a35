"""Measure how often each channel stays in its graph when the images are resampled."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from weaklink.audit.confusion.flips import KINDS, Flips
from weaklink.audit.confusion.graph_schema import EdgeWeight, Graphs
from weaklink.audit.confusion.graphs import Causes, tied_channels
from weaklink.layers import Channel, Layer
from weaklink.statistics import RandomStream

# A large sweep gets fewer resamples, since its graphs take longer to build.
MOST_RESAMPLES = 100
FEWEST_RESAMPLES = 20
FLIPS_TO_VISIT = 5e6


def with_stability(
    graphs: Graphs,
    flips: Flips,
    layers: Sequence[Layer],
    images: int,
    edge_weight: EdgeWeight,
    seed: int,
) -> Graphs:
    """Give each graph its stability. Whole images are resampled, since one image's flips go together."""
    generator = RandomStream.STABILITY.generator(seed)
    resamples = int(np.clip(FLIPS_TO_VISIT / max(len(flips), 1), FEWEST_RESAMPLES, MOST_RESAMPLES))
    causes = {
        kind: Causes(flips.of_kind(kind), layers)
        for kind in KINDS[:2]
        if graphs.by_name()[kind].channels
    }
    stays = {name: Counter[Channel]() for name in graphs.by_name()}
    for _ in range(resamples if causes else 0):
        weights = np.bincount(generator.integers(images, size=images), minlength=images)
        total: set[Channel] = set()
        for kind, of_kind in causes.items():
            channels = tied_channels(of_kind.strongest(edge_weight, weights), layers)
            stays[kind].update(channels)
            total.update(channels)
        stays["total"].update(total)
    by_name = graphs.by_name()
    for name, graph in by_name.items():
        stability = [stays[name][channel] / resamples for channel in graph.channels]
        by_name[name] = graph.model_copy(update={"stability": stability})
    return Graphs(**by_name)
