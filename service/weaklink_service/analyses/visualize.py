"""Activation maximization: climb the gradient of a target, from noise, by Adam."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.parameterization import (
    FIRST_SPREAD,
    FourierParameterization,
    PixelParameterization,
    Range,
)
from weaklink_service.analyses.targets import Target, seeds_of
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.gradients import Gradients
from weaklink_service.engine.network import Network
from weaklink_service.errors import InputError
from weaklink_service.graph.objectives import Seeds, stacked
from weaklink_service.graph.stem import unflattened

STEPS_PER_REPORT = 16


@dataclass(frozen=True)
class AscentSettings:
    range: Range
    # Of the input, counting the batch as 0; 0 if it has none.
    channel_axis: int
    steps: int
    rate: float
    # With Fourier coefficients, the target's gradient is scaled to a root mean square of 1, so
    # these weigh the same against any target.
    variation: float
    l2: float
    # The largest random shift, as a share of each side.
    shift: float
    plain: bool
    seed: int


@dataclass(frozen=True)
class Drawing:
    index: int
    # [channels, *size], from 0 to 1.
    pixels: Array
    ready: Array
    before: float
    after: float


def picture_shape(network: Network) -> tuple[int, ...]:
    """A flat input is drawn as the image that the model makes of it."""
    picture = unflattened(network.flow, network.axes)
    return picture[0] if picture else network.image_shape


class GradientAscent:
    """Some targets that share a batch."""

    def __init__(
        self,
        network: Network,
        gradients: Gradients,
        seeds: dict[int, Seeds],
        settings: AscentSettings,
    ) -> None:
        self._gradients = gradients
        self._settings = settings
        self.indices = list(seeds)
        self._seeds = stacked(list(seeds.values()))
        self._input_shape = network.image_shape
        self._shape = picture_shape(network)
        self._size = tuple(
            n for axis, n in enumerate(self._shape, 1) if axis != settings.channel_axis
        )
        channels = math.prod(self._shape) // math.prod(self._size)
        self._parameterization = (
            PixelParameterization if settings.plain else FourierParameterization
        )(channels, self._size)
        along = (-1, *[1] * len(self._size))
        self._low, self._span = (
            x.astype(np.float32).reshape(along)
            for x in (settings.range.low, settings.range.high - settings.range.low)
        )
        # Every target has the same start and shifts, so that its batch mates change nothing.
        self._random = np.random.default_rng(settings.seed)
        first = FIRST_SPREAD * self._random.standard_normal(
            self._parameterization.shape, np.float32
        )
        self._parameters = np.repeat(first[None], len(seeds), axis=0)
        self._mean = np.zeros_like(self._parameters)
        self._square = np.zeros_like(self._parameters)
        self._step = 0
        self._before = self._objective(self._parameterization.pixels(self._parameters))[0]

    def _ready(self, pixels: Array) -> tuple[Array, Array]:
        """The model's values, channels first, and what they were divided by."""
        x = pixels * self._span + self._low
        each = tuple(range(1, pixels.ndim))
        if not self._settings.range.standardise:
            return x, np.ones(1, np.float32)
        spread = np.maximum(x.std(axis=each, keepdims=True), 1e-6)
        return (x - x.mean(axis=each, keepdims=True)) / spread, spread

    def _arranged(self, x: Array) -> Array:
        x = (
            np.moveaxis(x, 1, self._settings.channel_axis)
            if self._settings.channel_axis
            else x[:, 0]
        )
        return x.reshape(-1, *self._input_shape)

    def _objective(self, pixels: Array) -> tuple[Array, Array]:
        """The objective, and its gradient at the pixels."""
        (x, spread) = self._ready(pixels)
        axis = self._settings.channel_axis
        value, (grad,) = self._gradients.run(self._arranged(x), self._seeds)
        grad = grad.reshape(-1, *self._shape)
        if not np.isfinite(grad).all():
            raise InputError(
                "The gradient is not finite. Check the range of the input, and the model's divisions."
            )
        grad = np.moveaxis(grad, axis, 1) if axis else grad[:, None]
        each = tuple(range(1, x.ndim))
        if self._settings.range.standardise:
            grad = (
                grad
                - grad.mean(axis=each, keepdims=True)
                - x * (grad * x).mean(axis=each, keepdims=True)
            ) / spread
        return value, grad * self._span

    def advance(self, steps: int) -> None:
        settings = self._settings
        axes = tuple(range(2, 2 + len(self._size)))
        reach = np.ceil(settings.shift * np.array(self._size)).astype(int)
        for _ in range(steps):
            pixels = self._parameterization.pixels(self._parameters)
            shift = self._random.integers(-reach, reach + 1)
            grad = np.roll(self._objective(np.roll(pixels, shift, axes))[1], -shift, axes)
            if not settings.plain:
                grad /= np.sqrt(np.square(grad).mean(axis=(1, *axes), keepdims=True)) + np.float32(
                    1e-30
                )
            grad -= 2 * settings.l2 * (pixels - (0 if settings.plain else 0.5))
            for axis in axes if settings.variation else ():
                pull = settings.variation * np.sign(pixels - np.roll(pixels, 1, axis))
                grad -= pull - np.roll(pull, -1, axis)
            self._adam(self._parameterization.back(pixels, grad))

    def _adam(self, grad: Array) -> None:
        self._step += 1
        self._mean += 0.1 * (grad - self._mean)
        self._square += 0.001 * (np.square(grad) - self._square)
        rate = self._settings.rate * math.sqrt(1 - 0.999**self._step) / (1 - 0.9**self._step)
        self._parameters += rate * self._mean / (np.sqrt(self._square) + np.float32(1e-12))

    def drawings(self) -> Iterator[Drawing]:
        pixels = self._parameterization.pixels(self._parameters)
        ready = self._arranged(self._ready(pixels)[0])
        after = self._objective(pixels)[0]
        for row, index in enumerate(self.indices):
            yield Drawing(
                index, pixels[row], ready[row], float(self._before[row]), float(after[row])
            )


def visualize(
    network: Network, targets: Sequence[Target], settings: AscentSettings
) -> Iterator[int | Drawing]:
    """Yields the steps done, summed over the targets, as it goes; and each target's drawing."""
    groups: dict[tuple[str, ...], dict[int, Seeds]] = {}
    for index, target in enumerate(targets):
        seeds = seeds_of(network, target)
        groups.setdefault(tuple(seeds), {})[index] = seeds
    # All are built first, so that a missing rule is named before any work.
    built = {ends: Gradients(network, ends, [network.source.input]) for ends in groups}
    device = network.device
    ascents = []
    for ends, members in groups.items():
        gradients = built[ends]
        room = device.profile.gradient_batch_bytes
        fitting = room // gradients.row_bytes if gradients.batches else 1
        size = max(min(fitting, math.ceil(len(targets) / device.lanes)), 1)
        pairs = list(members.items())
        ascents += [
            GradientAscent(network, gradients, dict(pairs[i : i + size]), settings)
            for i in range(0, len(pairs), size)
        ]
    for done in range(0, settings.steps, STEPS_PER_REPORT):
        steps = min(STEPS_PER_REPORT, settings.steps - done)
        list(across_lanes(device, functools.partial(GradientAscent.advance, steps=steps), ascents))
        yield (done + steps) * len(targets)
    for ascent in ascents:
        yield from ascent.drawings()
