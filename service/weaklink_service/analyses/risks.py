"""Predict, with no run for any single channel, what suppressing each one would do to each margin.

Suppression moves a channel's values `a` by d = fill - a. With `g` the margin's gradient there, and
all sums taken over the channel's positions:

    change = sum(d * g)
    scale  = sqrt(sqrt(sum(d^2 * g^2)) * sum(d^2 * r))      r is the root mean square of g over channels

`change` is the first-order effect. It misses by most where it matters, but a channel's error is about
the same multiple of `scale` in every image. Of that scale's two factors, the first is the size of the
terms that `change` adds up. The second is how hard the channel pushes where the margin is sensitive.

A model with no gradients gets a change of 0, and the length of d as its scale.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.autodiff.builder import Builder
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.gradients import Gradients
from weaklink_service.engine.network import Network
from weaklink_service.engine.runtime import View
from weaklink_service.engine.suppressions import Fills
from weaklink_service.engine.whole_model import ImageResult
from weaklink_service.errors import InputError, not_finite
from weaklink_service.graph.layers import Layer
from weaklink_service.tasks.margins import Margin
from weaklink_service.tasks.task import NonFiniteOutputError, Outputs


@dataclass(frozen=True)
class ImageRisks:
    margins: Sequence[Margin]
    # Both are [margins, channels], with the channels of one layer after another's.
    changes: Array
    scales: Array


class RiskEstimator:
    def __init__(self, network: Network, layers: tuple[Layer, ...]) -> None:
        self._network = network
        self._layers = layers
        self._channels = sum(layer.channels for layer in layers)
        self._gradients: Gradients | None = None
        # It is empty if there are gradients.
        self.why_no_gradients = ""
        try:
            task = network.task
            ends = [task.scored_end]
            tensors = [layer.tensor for layer in layers]
            self._gradients = Gradients(network, ends, tensors, summarise=self._summaries)
        except InputError as error:
            self.why_no_gradients = str(error)

    def run(self, images: Array, fills: Fills) -> Iterator[ImageRisks]:
        network = self._network
        gradients = self._gradients
        if gradients is None:
            whole = network.whole_model(self._layers)

            def by_size(row: int) -> ImageRisks:
                return self._by_size(whole.run(images[row]), row, fills)

            return across_lanes(network.device, by_size, range(len(images)))

        size = gradients.batch_size(len(images))
        feeds = [fills.of(layer).reshape(layer.along_channels) for layer in self._layers]
        outputs_of = self._outputs_reader()

        def by_gradients(first: int) -> list[ImageRisks]:
            own = images[first : first + size]
            scored, saved = gradients.forward(own)
            outputs = map(outputs_of, own, scored)
            margins = [self._margins(x, row) for row, x in enumerate(outputs, first)]
            return self._backward(gradients, saved, margins, feeds)

        firsts = range(0, len(images), size)
        return chain.from_iterable(across_lanes(network.device, by_gradients, firsts))

    def _summaries(self, b: Builder, slopes: Sequence[gs.Tensor]) -> list[gs.Tensor]:
        """Add each layer's fills to the backward graph's inputs, and give the changes and the scales."""
        tensors = b.flow.graph.tensors()
        changes = []
        scales = []
        for layer, slope in zip(self._layers, slopes, strict=True):
            fill = b.input(np.float32, [1, *layer.along_channels[1:]])
            moved = b("Sub", fill, b.value(tensors[layer.tensor]))
            terms = b("Mul", moved, slope)
            squares = b.reduce("ReduceMean", b("Mul", slope, slope), [layer.axis], keep=True)
            pushes = b("Mul", b("Mul", moved, moved), b("Sqrt", squares))
            spread = b("Sqrt", _by_channel(b, layer, b("Mul", terms, terms)))
            changes.append(_by_channel(b, layer, terms))
            scales.append(b("Sqrt", b("Mul", spread, _by_channel(b, layer, pushes))))
        return [b("Concat", *changes, axis=1), b("Concat", *scales, axis=1)]

    def _backward(
        self,
        gradients: Gradients,
        saved: list[View],
        margins: Sequence[Sequence[Margin]],
        fills: Sequence[Array],
    ) -> list[ImageRisks]:
        """Run a batch backward, once for each margin of the image that has the most."""
        passes = max(map(len, margins))
        found = np.empty((2, passes, len(margins), self._channels), np.float32)
        for number in range(passes):
            seeds = np.zeros(saved[0].spec.shape, np.float32)
            for seed, own in zip(seeds.reshape(len(seeds), -1), margins, strict=True):
                if number < len(own):
                    np.add.at(seed, own[number].places, own[number].slopes)
            gradients.summarised(saved, [seeds], fills, list(found[:, number]))
        return [ImageRisks(own, *found[:, : len(own), row]) for row, own in enumerate(margins)]

    def _outputs_reader(self) -> Callable[[Array, Array], Outputs]:
        """Make a function from an image, and its scored end in the forward pass, to all its ends."""
        network = self._network
        if len(network.ends) > 1:
            whole = network.whole_model(self._layers)
            return lambda image, _: whole.run(image)
        dtype = network.flow.specs[network.ends[0]].dtype
        return lambda _, scored: Outputs(scored, [scored[None].astype(dtype, copy=False)])

    def _by_size(self, result: ImageResult, row: int, fills: Fills) -> ImageRisks:
        margins = self._margins(result, row)
        lengths = []
        for layer, statistics in zip(self._layers, result.statistics, strict=True):
            sums, _, squares = statistics.astype(np.float64)
            fill = fills.of(layer) - layer.zero
            moved = squares - 2 * fill * sums + fill**2 * layer.positions
            lengths.append(np.sqrt(np.maximum(moved, 0)))
        scales = np.tile(np.concatenate(lengths).astype(np.float32), (len(margins), 1))
        return ImageRisks(margins, np.zeros_like(scales), scales)

    def _margins(self, outputs: Outputs, row: int) -> list[Margin]:
        try:
            return self._network.task.margins(outputs)
        except NonFiniteOutputError:
            raise not_finite("a score", row) from None


def _by_channel(b: Builder, layer: Layer, x: gs.Tensor) -> gs.Tensor:
    """Sum over a layer's positions: [rows, channels]."""
    if layer.axis == 1:
        return b.reduce("ReduceSum", b.reshape(x, 0, layer.channels, -1), [2])
    others = [axis for axis in range(1, len(layer.spec.shape)) if axis != layer.axis]
    return b.reduce("ReduceSum", x, others)
