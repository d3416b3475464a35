"""Where in each layer the evidence for one decision lies, by its gradient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.gains import log_softmax
from weaklink_service.analyses.targets import weighed
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.gradients import Gradients
from weaklink_service.engine.network import Network
from weaklink_service.errors import InputError
from weaklink_service.graph.boxes.heads import DenseHead
from weaklink_service.graph.layers import Layer
from weaklink_service.tasks.detect import Detect
from weaklink_service.tasks.task import Outputs


@dataclass(frozen=True)
class Evidence:
    """In one layer. The .proto describes each field."""

    local: Array
    grad_cam: Array
    by_channel: Array


class EvidenceFinder:
    def __init__(self, network: Network, layers: tuple[Layer, ...]) -> None:
        task = network.task
        self._network = network
        self._layers = layers
        self._boxes: DenseHead | None = None
        if isinstance(task, Detect):
            self._boxes = task.dense_head
            self._end = task.scored_end
        else:
            self._end = network.classifier.scored_end
        self._gradients = Gradients(network, [self._end], [layer.tensor for layer in layers])

    def run(self, images: Array, decisions: Sequence[int]) -> Iterator[dict[Layer, Evidence]]:
        network = self._network
        whole = network.whole_model((), [layer.tensor for layer in self._layers])

        def run(row: int) -> dict[Layer, Evidence]:
            result = whole.run(images[row])
            end, saved = self._gradients.forward(images[row][None])
            if self._boxes:
                seed = self._object_seed(self._boxes, result, end, row, decisions[row])
            else:
                seed = self._class_seed(end, decisions[row])
            _, slopes = self._gradients.backward(saved, {self._end: seed})
            by_layer = zip(self._layers, result.exposed, slopes, strict=True)
            return {layer: _evidence(layer, values, own[0]) for layer, values, own in by_layer}

        return across_lanes(network.device, run, range(len(images)))

    def _class_seed(self, logits: Array, index: int) -> Array:
        """For the class's log-odds, which a shift of all the logits leaves alone."""
        head = self._network.classifier.head
        if not 0 <= index < head.classes:
            raise InputError(f"There is no class {index}: they run from 0 to {head.classes - 1}.")
        others = head.class_logits(logits)
        others[:, index] = -np.inf
        by_class = -np.exp(log_softmax(others))
        by_class[:, index] = 1
        return head.logit_gradient(by_class).reshape(logits.shape)

    def _object_seed(
        self, head: DenseHead, outputs: Outputs, end: Array, row: int, number: int
    ) -> Array:
        """For the logarithm of the score of the anchor that the object comes from."""
        objects = self._network.decide(outputs, row)
        if not 0 <= number < len(objects.classes):
            raise InputError(f"Image {row} has no object {number}.")
        label = objects.classes[number]
        factors = [(head.scores, label), *([(head.objectness, 0)] if head.objectness else [])]
        values = [columns.of(end, head.anchors)[:, column] for columns, column in factors]
        stored = head.boxes.of(outputs.ends[head.ends.index(head.boxes.tensor)][:1], head.anchors)
        corners = head.form.corners(stored, np.arange(head.anchors))
        distances = np.abs(corners - objects.boxes[number]).sum(axis=1)
        anchor = (distances + np.abs(np.prod(values, axis=0) - objects.scores[number])).argmin()
        seed = np.zeros_like(end)
        for (columns, column), own in zip(factors, values, strict=True):
            columns.of(seed, head.anchors)[anchor, column] = 1 / own[anchor]
        return seed


def _evidence(layer: Layer, values: Array, slopes: Array) -> Evidence:
    planes = layer.planes(values)
    means = planes.mean(axis=tuple(range(1, planes.ndim)), keepdims=True)
    products = layer.about_zero(values) * layer.about_zero(slopes)
    return Evidence(
        local=np.asarray((layer.planes(slopes) * (planes - means)).sum(axis=0)),
        grad_cam=weighed(planes, layer.about_zero(slopes)),
        by_channel=products.reshape(layer.channels, -1).sum(axis=1),
    )
