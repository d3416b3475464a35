"""A classifier with each channel scaled by a gain about its fill, and a loss's gradient at the gains."""

from collections.abc import Mapping

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.gradients import Gradients
from weaklink_service.engine.network import Network
from weaklink_service.engine.suppressions import Fills
from weaklink_service.errors import not_finite
from weaklink_service.graph.gains import with_gains
from weaklink_service.graph.intervention import (
    Intervention,
)
from weaklink_service.graph.layers import Layer


class GainRunner:
    def __init__(self, network: Network, layers: tuple[Layer, ...]) -> None:
        self._head = network.classifier.head
        self._device = network.device
        self._logits = network.flow.specs[self._head.logits]
        self._gained = with_gains(network.flow, layers, self._head.logits)
        self._gradients = Gradients(network, [self._head.logits], self._gained.masks, self._gained)

    def run(
        self, images: Array, gains: Mapping[Layer, Array], fills: Fills, targets: Array | None
    ) -> tuple[Array, dict[Layer, Array]]:
        """The log-probabilities, and the gradient of -sum(targets * those) if there are targets."""
        layers = self._gained.layers
        changes = [Intervention.gain(layer, gains[layer], fills.of(layer)) for layer in layers]

        def run(rows: slice) -> tuple[Array, list[Array]]:
            logits, saved = self._gradients.forward(self._gained.packed(images[rows], changes))
            logs = log_softmax(self._head.class_logits(logits))
            if targets is None:
                return logs, []
            by_class = np.exp(logs) * targets[rows].sum(axis=1, keepdims=True) - targets[rows]
            seed = self._head.logit_gradient(by_class).reshape(-1, *self._logits.shape[1:])
            _, slopes = self._gradients.backward(saved, {self._head.logits: seed})
            return logs, [x.reshape(len(x), -1).sum(axis=0, dtype=np.float64) for x in slopes]

        size = self._gradients.batch_size(len(images))
        batches = (slice(start, start + size) for start in range(0, len(images), size))
        each_logs, each_slopes = zip(*across_lanes(self._device, run, batches), strict=True)
        logs = np.concatenate(each_logs)
        if not (is_finite := np.isfinite(logs).all(axis=1)).all():
            raise not_finite("a score", int(is_finite.argmin()))
        totals = [sum(of_mask) for of_mask in zip(*each_slopes, strict=True)]
        by_layer = zip(layers, totals[::2], totals[1::2], strict=False)
        return logs, {x: at_keep - fills.of(x) * at_fill for x, at_keep, at_fill in by_layer}


def log_softmax(logits: Array) -> Array:
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
