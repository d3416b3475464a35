"""Scores, activations and channel means, from the whole model."""

from collections.abc import Iterator, Sequence

from weaklink_proto.tensors import Array
from weaklink_service.analyses.suppress import ChannelSet, keep_tables
from weaklink_service.engine.device import across_lanes, in_shares
from weaklink_service.engine.network import Network
from weaklink_service.engine.whole import Fills
from weaklink_service.graph.layers import Layer


def predict(
    network: Network, layers: Sequence[Layer], images: Array, off: ChannelSet, fills: Fills
) -> Iterator[Array]:
    whole = network.whole(layers)
    keep = {layer.tensor: t[0] for layer, t in keep_tables(layers, [off]).items() if not t.all()}

    def run(row: int) -> Array:
        scores = whole.run(images[row], keep, fills).outputs[0]
        return network.class_scores(scores, row) if network.head else scores

    return iter(in_shares(network.device, run, range(len(images))))


def activations(network: Network, layer: Layer, images: Array) -> Iterator[Array]:
    whole = network.whole((), [layer.tensor])
    return across_lanes(network.device, lambda image: whole.run(image).outputs[2], images)
