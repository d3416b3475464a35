"""Scores, activations and channel means, from the whole model."""

from collections.abc import Iterator, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.suppress import ChannelSet, keep_tables
from weaklink_service.engine.device import across_lanes, in_shares
from weaklink_service.engine.network import Network
from weaklink_service.engine.whole_model import Fills
from weaklink_service.errors import InputError
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.stem import first_batch_norm


def predict(
    network: Network, layers: Sequence[Layer], images: Array, off: ChannelSet, fills: Fills
) -> Iterator[Array]:
    whole = network.whole_model(layers)
    keep = {layer.tensor: t[0] for layer, t in keep_tables(layers, [off]).items() if not t.all()}

    def run(row: int) -> Array:
        scores = whole.run(images[row], keep, fills).outputs[0]
        return network.class_scores(scores, row) if network.head else scores

    return iter(in_shares(network.device, run, range(len(images))))


def predict_as_shipped(network: Network, images: Array) -> Iterator[Array]:
    session = network.shipped
    batch = network.source.batch

    def run(row: int) -> Array:
        (scores,) = session.run(np.repeat(images[row][None], batch, axis=0))
        return network.class_scores(scores.reshape(batch, -1)[0], row)

    return iter(in_shares(network.device, run, range(len(images))))


def activations(network: Network, layer: Layer, images: Array) -> Iterator[Array]:
    whole = network.whole_model((), [layer.tensor])
    return across_lanes(network.device, lambda image: whole.run(image).outputs[2], images)


def distance_from_training(network: Network, images: Array) -> float:
    """How unlike the training images these are, by the first BatchNorm's statistics."""
    if (norm := first_batch_norm(network.flow)) is None:
        raise InputError("The model keeps no statistics of its input.")
    whole = network.whole_model((), [norm.tensor])

    def moments(image: Array) -> list[Array]:
        values = whole.run(image).outputs[2].astype(np.float64).reshape(len(norm.mean), -1)
        return [values.mean(axis=1), (values**2).mean(axis=1)]

    mean, square = np.mean(in_shares(network.device, moments, list(images)), axis=0)
    return norm.distance(mean, np.maximum(square - mean**2, 0))
