"""Images as parameters to optimise, [rows, channels, *size], with the gradient back through them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from weaklink_proto.tensors import Array

# Independent steps in luminance and two colour differences, about as large as they are in
# photographs. Its rows are red, green and blue.
COLOURS = np.array([[0.56, 0.20, 0.04], [0.58, 0.0, -0.10], [0.58, -0.20, 0.06]], np.float32)
FIRST_SPREAD = 0.01


@dataclass(frozen=True)
class Range:
    """What pixels of 0 and 1 become, for each channel of the model's input."""

    low: Array
    high: Array
    # Each image is then brought to a mean of 0 and a deviation of 1.
    standardise: bool = False


class FourierParameterization:
    """Coefficients scaled by 1 / frequency, as in natural images, and squashed to lie in 0 to 1."""

    def __init__(self, channels: int, size: tuple[int, ...]) -> None:
        self._size = size
        self._axes = tuple(range(2, 2 + len(size)))
        grids = np.meshgrid(
            *map(np.fft.fftfreq, size[:-1]), np.fft.rfftfreq(size[-1]), indexing="ij"
        )
        frequency = np.maximum(np.sqrt(sum(grid**2 for grid in grids)), 1 / max(size))
        self._scale = (0.35 / frequency).astype(np.float32)
        self._mix = COLOURS if channels == 3 else np.eye(channels, dtype=np.float32)
        self.shape = (channels, *frequency.shape[:-1], 2 * frequency.shape[-1])

    def pixels(self, parameters: Array) -> Array:
        waves = fft.irfftn(
            parameters.view(np.complex64) * self._scale, self._size, self._axes, norm="ortho"
        )
        return np.asarray(special.expit(_mixed(self._mix, waves)))

    def back(self, pixels: Array, grad: Array) -> Array:
        """Up to a factor of 2 on each coefficient that has a mirror image, which Adam ignores."""
        waves = _mixed(self._mix.T, grad * pixels * (1 - pixels))
        return np.asarray(
            (fft.rfftn(waves, axes=self._axes, norm="ortho") * self._scale).view(np.float32)
        )


class PixelParameterization:
    """The pixels themselves, unbounded."""

    def __init__(self, channels: int, size: tuple[int, ...]) -> None:
        self.shape = (channels, *size)

    def pixels(self, parameters: Array) -> Array:
        return parameters

    def back(self, pixels: Array, grad: Array) -> Array:
        return grad


def _mixed(matrix: Array, x: Array) -> Array:
    return np.asarray((matrix @ x.reshape(*x.shape[:2], math.prod(x.shape[2:]))).reshape(x.shape))
