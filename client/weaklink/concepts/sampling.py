"""Summaries of the untouched layers, whose size does not grow with the number of images."""

import math
from dataclasses import dataclass

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.concepts.dependence import MOST_POINTS
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.statistics import RandomStream


def channel_ranges(model: Model, inputs: Inputs, reporter: Reporter) -> dict[str, Array]:
    """By tensor name, each channel's minimum and maximum about zero: [2, channels]."""
    ranges = {
        layer.tensor: np.array([[np.inf], [-np.inf]]).repeat(layer.channels, axis=1)
        for layer in model.layers
    }
    with reporter.task("Measuring the channels", inputs.count) as advance:
        for summaries in remote.summarize(model, inputs):
            for tensor, (low, high) in ranges.items():
                np.minimum(low, summaries[tensor].minimum, out=low)
                np.maximum(high, summaries[tensor].maximum, out=high)
            advance(1)
    return {layer.tensor: ranges[layer.tensor] - layer.zero for layer in model.layers}


@dataclass(frozen=True)
class SampledPoints:
    """Seeded positions in each layer of some images, and the untouched values there."""

    inputs: Inputs
    # By tensor name: [images, points], and [images * points, channels].
    positions: dict[str, Array]
    values: dict[str, Array]


def sample_points(model: Model, inputs: Inputs, seed: int) -> SampledPoints:
    generator = RandomStream.SAMPLED_POSITIONS.generator(seed)
    positions = {}
    for layer in model.layers:
        size = math.prod(layer.size)
        per_image = min(size, max(MOST_POINTS // inputs.count, 1))
        positions[layer.tensor] = np.array(
            [generator.choice(size, per_image, replace=False) for _ in range(inputs.count)]
        )
    return SampledPoints(inputs, positions, remote.sample(model, inputs, positions))
