"""How far to trust a graph: how often each channel stays in it when the images are resampled."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from weaklink.audit.confusion.flips import KINDS, Flips
from weaklink.audit.confusion.graph_schema import EdgeWeight, Graphs
from weaklink.audit.confusion.graphs import Causes, tied_channels
from weaklink.layers import Channel, Layer
from weaklink.statistics import RandomStream

# Fewer for a large sweep, whose graphs take longer to build.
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
    """A bootstrap over whole images, since the flips of one image are not independent."""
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
        for kind, known in causes.items():
            found = set(tied_channels(known.strongest(edge_weight, weights), layers))
            stays[kind].update(found)
            total |= found
        stays["total"].update(total)
    return Graphs(
        **{
            name: graph.model_copy(
                update={"stability": [stays[name][x] / resamples for x in graph.channels]}
            )
            for name, graph in graphs.by_name().items()
        }
    )
