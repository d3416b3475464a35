"""Run an image once, and then only what follows the layers that are changed."""

from collections.abc import Mapping, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.network import Network
from weaklink_service.engine.runtime import Session
from weaklink_service.graph.branch import branch
from weaklink_service.graph.intervention import (
    Intervention,
    Kind,
)
from weaklink_service.graph.layers import Layer

# Interventions that act together, one on each layer of a group and in that group's order.
Change = Sequence[Intervention]


class Branches:
    """Has a session for each group of layers that change together, which gives the target tensors."""

    def __init__(
        self,
        network: Network,
        groups: Sequence[tuple[Layer, ...]],
        targets: Sequence[str],
        kind: Kind,
    ) -> None:
        self._batch = network.source.batch
        self._targets = targets
        self._kind = kind
        self._sessions: dict[tuple[Layer, ...], tuple[Session, list[str]]] = {}
        for layers in dict.fromkeys(filter(None, groups)):
            graph, inputs = branch(network.flow, layers, targets, kind)
            session = network.session(graph)
            self._sessions[layers] = session, inputs
        needed = [name for _, inputs in self._sessions.values() for name in inputs]
        if kind is Kind.PATCH:
            needed += [layer.tensor for layers in groups for layer in layers]
        self._exposed = list(dict.fromkeys([*targets, *needed]))
        self._whole = network.whole_model((), self._exposed)

    def prefix(self, image: Array) -> dict[str, Array]:
        """Run the untouched model, for the targets and the tensors that `run` starts from.

        Branches for patches also give every layer's values, to patch into another image's run.
        """
        return dict(zip(self._exposed, self._whole.run(image).exposed, strict=True))

    def run(self, clean: Mapping[str, Array], change: Change) -> list[Array]:
        """Give the targets of the image whose prefix is `clean`, with the change applied."""
        if not change:
            return [clean[name] for name in self._targets]
        session, inputs = self._sessions[layers_of(change)]
        feeds = [clean[name][None] for name in inputs]
        feeds = [np.repeat(x, self._batch, axis=0) for x in feeds] if self._batch > 1 else feeds
        for intervention in change:
            feeds += intervention.feeds(self._kind)
        return [values[0] for values in session.run(*feeds)]


def layers_of(change: Change) -> tuple[Layer, ...]:
    return tuple(intervention.layer for intervention in change)
