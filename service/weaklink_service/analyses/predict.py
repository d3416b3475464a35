"""Scores, decisions, activations and channel means, from the whole model."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.suppress import ChannelSet, suppressing
from weaklink_service.engine.device import across_lanes, cpu, in_shares
from weaklink_service.engine.network import Network
from weaklink_service.engine.suppressions import Fills
from weaklink_service.engine.whole_model import ImageResult
from weaklink_service.errors import InputError
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.stem import first_batch_norm
from weaklink_service.tasks.task import Decisions


def _runner(
    network: Network, layers: Sequence[Layer], off: ChannelSet, fills: Fills
) -> Callable[[Array], ImageResult]:
    whole = network.whole_model(layers)
    if changes := suppressing(layers, off, fills):
        return lambda image: whole.run(image, changes)
    return lambda image: network.clean_run(whole, image)


def predict(
    network: Network, layers: Sequence[Layer], images: Array, off: ChannelSet, fills: Fills
) -> Iterator[Array]:
    run_image = _runner(network, layers, off, fills)

    def run(row: int) -> Array:
        scores = run_image(images[row]).scores
        return network.class_scores(scores, row) if network.head else scores

    return iter(in_shares(network.device, run, range(len(images))))


def decide(
    network: Network,
    layers: Sequence[Layer],
    images: Array,
    off: ChannelSet,
    fills: Fills,
    with_weak: bool,
) -> Iterator[Decisions]:
    run_image = _runner(network, layers, off, fills)

    def run(row: int) -> Decisions:
        return network.decide(run_image(images[row]), row, with_weak)

    return iter(in_shares(network.device, run, range(len(images))))


def decide_as_shipped(network: Network, images: Array, with_weak: bool) -> Iterator[Decisions]:
    network.shipped  # noqa: B018 (it builds the session, which the lanes then share)

    def run(row: int) -> Decisions:
        return network.decide(network.as_shipped(images[row]), row, with_weak)

    return iter(in_shares(cpu(network.device.cores), run, range(len(images))))


def activations(network: Network, layer: Layer, images: Array) -> Iterator[Array]:
    whole = network.whole_model((), [layer.tensor])
    return across_lanes(network.device, lambda image: whole.run(image).exposed[0], images)


def distance_from_training(network: Network, images: Array) -> float:
    """How unlike the training images these are, by the first BatchNorm's statistics."""
    if (norm := first_batch_norm(network.flow)) is None:
        raise InputError("The model keeps no statistics of its input.")
    whole = network.whole_model((), [norm.tensor])

    def moments(image: Array) -> list[Array]:
        values = whole.run(image).exposed[0].astype(np.float64).reshape(len(norm.mean), -1)
        return [values.mean(axis=1), (values**2).mean(axis=1)]

    mean, square = np.mean(in_shares(network.device, moments, list(images)), axis=0)
    return norm.distance(mean, np.maximum(square - mean**2, 0))
