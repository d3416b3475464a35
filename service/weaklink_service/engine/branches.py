"""Run an image once, and then only what follows the layers that are changed."""

from collections.abc import Mapping, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.network import Network
from weaklink_service.engine.runtime import Session
from weaklink_service.graph.branch import branch
from weaklink_service.graph.layers import Layer

# A factor for each channel, by layer in graph order.
Change = Mapping[Layer, Array]


class Branches:
    """For given groups of layers that change together, and given tensors to watch."""

    def __init__(
        self, network: Network, groups: Sequence[tuple[Layer, ...]], targets: Sequence[str]
    ) -> None:
        self._batch = network.source.batch
        self._targets = targets
        self._sessions: dict[tuple[Layer, ...], tuple[Session, list[str]]] = {}
        for layers in dict.fromkeys(filter(None, groups)):
            graph, inputs = branch(network.flow, layers, targets)
            session = network.session(graph)
            self._sessions[layers] = session, inputs
        needed = (name for _, inputs in self._sessions.values() for name in inputs)
        self._exposed = list(dict.fromkeys([*targets, *needed]))
        self._whole = network.whole_model((), self._exposed)

    def prefix(self, image: Array) -> dict[str, Array]:
        """The untouched tensors, the targets among them."""
        return dict(zip(self._exposed, self._whole.run(image).exposed, strict=True))

    def run(self, clean: Mapping[str, Array], change: Change) -> list[Array]:
        """The targets. A factor of 0 zeroes a channel."""
        if not change:
            return [clean[name] for name in self._targets]
        session, inputs = self._sessions[tuple(change)]
        feeds = [clean[name][None] for name in inputs]
        feeds = [np.repeat(x, self._batch, axis=0) for x in feeds] if self._batch > 1 else feeds
        for layer, factors in change.items():
            keep = factors[None].astype(np.float32)
            feeds += [keep, (1 - keep) * np.float32(layer.zero)]
        return [x[0] for x in session.run(*feeds)]
