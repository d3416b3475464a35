"""Choose where to drop channels, and which ones to drop in each pass."""

from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.layers import Layer
from weaklink.model import Model, require_layers
from weaklink.statistics import RandomStream


def dropout_layers(model: Model) -> list[Layer]:
    """List the layers at which the model itself dropped values in training."""
    return [layer for layer in model.all_layers if layer.operator == "Dropout"]


def chosen_layers(model: Model) -> list[Layer]:
    """Take the layers that the user named, or else the model's own Dropouts, or else its last."""
    layers = model.layers
    if not model.has_own_layers:
        layers = dropout_layers(model) or layers[-1:]
    require_layers(layers)
    return layers


def dropout_factors(
    layers: Sequence[Layer], passes: int, rate: float, seed: int
) -> dict[str, Array]:
    """Draw what each channel is multiplied by: [passes, channels], by tensor name.

    Every image gets the same factors, so that batching changes nothing.
    """
    generator = RandomStream.DROPOUT.generator(seed)
    factors = {}
    for layer in layers:
        is_kept = generator.random((passes, layer.channels)) >= rate
        factors[layer.tensor] = (is_kept / (1 - rate)).astype(np.float32)
    return factors
