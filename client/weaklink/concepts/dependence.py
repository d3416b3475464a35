"""How much a concept depends on one before it: sufficiency and necessity, by mutual information."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.concepts.schema import ConceptEdge, Link

MOST_POINTS = 16_384
# A source that is not enough by itself gets an edge of a fixed weight, if it is this necessary.
NECESSARY = 0.5
JOINT_WEIGHT = 0.1


def bin_edges(samples: Array) -> Array:
    """Choose the edges of each channel's histogram: [points, channels] -> [channels, bins - 1].

    They are quantiles of the values above the minimum, so that a ReLU's zeros have their own bin.
    Each lies midway between two values, where rounding cannot move one across it.
    """
    bins = int(np.clip(math.floor(math.sqrt(len(samples) / 10)), 2, 16))
    edges = np.full((samples.shape[1], bins - 1), np.inf, np.float32)
    for channel, values in enumerate(np.sort(samples.T, axis=1)):
        if len(above := values[values > values[0]]):
            # A minimum that is rare needs no bin.
            first = int(len(values) - len(above) < len(values) / bins / 2)
            chosen = above[len(above) * np.arange(first, bins - 1 + first) // (bins - 1 + first)]
            edges[channel] = (chosen + values[np.searchsorted(values, chosen) - 1]) / 2
    return edges


def mutual_information(counts: Array) -> Array:
    """Compute the normalised mutual information of joint histograms, pooled over the channels.

    [..., channels, bins, bins] -> [...]
    """
    joint = counts / counts.sum(axis=(-2, -1), keepdims=True)
    apart = sum(special.entr(joint.sum(axis=axis)).sum(axis=(-2, -1)) for axis in (-1, -2))
    shared = apart - special.entr(joint).sum(axis=(-3, -2, -1))
    # Channels that never vary, either way, have not changed.
    return np.asarray(np.where(apart > 0, 2 * shared / np.maximum(apart, 1e-300), 1).clip(0, 1))


def scores(counts: Array) -> tuple[Array, Array]:
    """Give the sufficiency and the necessity of each of k sources, for one target.

    `counts` is [1 + 2k, the target's channels, bins, bins]: with the source layer all zeroed,
    then with only each source kept, then with only each source zeroed.
    """
    none = mutual_information(counts[0])
    kept, dropped = np.split(mutual_information(counts[1:]), 2)
    return np.maximum(kept - none, 0), 1 - dropped


def edges_of(link: Link, threshold: float) -> Iterator[ConceptEdge]:
    """Yield the edges of the graph: the pairs whose source is sufficient, or else necessary."""
    for source, target, sufficiency, necessity in link.cells():
        edge = functools.partial(ConceptEdge, source=source, target=target, necessity=necessity)
        if sufficiency > threshold:
            yield edge(weight=sufficiency, kind="sufficient")
        elif necessity > NECESSARY:
            yield edge(weight=JOINT_WEIGHT, kind="joint")
