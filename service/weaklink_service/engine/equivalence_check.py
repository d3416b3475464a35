"""Hold a chain to the whole model: a few distinct images, with a channel of each layer off."""

from collections.abc import Callable, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.chain import Chain
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.engine.suppressions import Fills, SingleChannels
from weaklink_service.graph.layers import Layer


def distinct_images(images: Array) -> Array:
    """Two of the caller's own, which are realistic, and noise, in case theirs are all alike."""
    generator = np.random.default_rng(0)
    first = np.nan_to_num(images[0].astype(np.float32), posinf=0, neginf=0)
    low = first.min()
    high = max(first.max(), first.min() + 1)
    noise = generator.uniform(low, high, first.shape).astype(images.dtype)
    second = images[-1] if len(images) > 1 else np.flip(images[0])
    return np.stack([images[0], second, noise])


class EquivalenceCheck:
    def __init__(self, network: Network, layers: Sequence[Layer], images: Array) -> None:
        self.images = distinct_images(images)
        whole = network.whole_model(layers)
        results = list(across_lanes(network.device, whole.run, self.images))
        # For each layer, one channel for each image.
        self.suppressions: list[SingleChannels] = []
        for index, layer in enumerate(layers):
            # The heaviest channels have the most to get wrong. Odd ones take a value, not zero.
            channels = np.array([result.statistics[index][1].argmax() for result in results])
            values = layer.zero + 0.25 * (np.arange(layer.channels) % 2)
            fills = Fills({layer.tensor: values})
            self.suppressions.append(
                SingleChannels(layer, np.arange(len(results)), channels, fills)
            )

        def ends(singles: SingleChannels) -> list[Sequence[Array]]:
            return [
                whole.run(image, [singles.intervention(singles.layer, np.array([row]))]).ends
                for row, image in enumerate(self.images)
            ]

        self._network = network
        # By layer, and then by image.
        self._expected = list(across_lanes(network.device, ends, self.suppressions))

    def _layer_error(self, index: int, ends: Sequence[Array]) -> float:
        """`ends` have a row for each of the first images."""
        return max(
            self._network.error_between([end[row : row + 1] for end in ends], expected)
            for row, expected in enumerate(self._expected[index][: len(ends[0])])
        )

    def error_of(self, ends: Callable[[SingleChannels], Sequence[Array]]) -> float:
        """The worst relative error of another way to get the ends, each [images, ...]."""
        return max(
            self._layer_error(index, ends(singles))
            for index, singles in enumerate(self.suppressions)
        )

    def error(self, chain: Chain) -> float:
        """The worst relative error, with the images in one batch and with one of them alone."""
        clean = chain.prefix(self.images)

        def layer_error(index: int) -> float:
            pipeline = chain.pipeline(chain.stages(clean, self.suppressions[index]))
            counts = (len(self.images), 1)
            return max(self._layer_error(index, pipeline.run(range(count))) for count in counts)

        return max(across_lanes(chain.device, layer_error, range(len(self.suppressions))))
