"""What a part's runs have shown of its tensor and of its error, summed over the images."""

from dataclasses import dataclass, field

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.runner import relative_error


@dataclass
class Observations:
    # This axis of the tensor counts its channels.
    axis: int
    # A quantizer clips outside this range.
    ends: tuple[float, float] | None = None
    # These are each channel's extremes in the reference.
    lowest: Array | None = None
    highest: Array | None = None
    # This is each channel's mean error, summed over the images.
    level_errors: Array | float = 0
    # This is the error's norm over the tensor's, on each image.
    errors: list[float] = field(default_factory=list)
    images: int = 0
    values: int = 0
    clipped_values: int = 0
    # These are sums of squares: of the error, and of two of its parts.
    error_energy: float = 0
    clipping_energy: float = 0
    saturation_energy: float = 0

    def add(self, expected: Array, got: Array, saturation: Array | None) -> None:
        self.errors.append(relative_error(got, expected))
        if got.shape != expected.shape or not expected.size:
            return
        expected, got = np.atleast_2d(expected, got)
        axis = min(self.axis, expected.ndim - 1)
        others = tuple(other for other in range(expected.ndim) if other != axis)
        lowest, highest = expected.min(axis=others), expected.max(axis=others)
        if self.lowest is not None and self.lowest.shape != lowest.shape:
            return
        self.lowest = lowest if self.lowest is None else np.minimum(self.lowest, lowest)
        self.highest = highest if self.highest is None else np.maximum(self.highest, highest)
        self.images += 1
        self.values += expected.size
        with np.errstate(all="ignore"):
            error = got - expected
            self.level_errors = self.level_errors + error.mean(axis=others)
            self.error_energy += _energy(error)
        if self.ends and (lowest.min() < self.ends[0] or highest.max() > self.ends[1]):
            excess = expected - expected.clip(*self.ends)
            self.clipped_values += int(np.count_nonzero(excess))
            self.clipping_energy += _energy(excess)
        if saturation is not None:
            self.saturation_energy += _energy(saturation)

    @property
    def range(self) -> tuple[float, float]:
        """Give the lowest and the highest value that the reference had."""
        if self.lowest is None or self.highest is None:
            return 0, 0
        return float(self.lowest.min()), float(self.highest.max())

    @property
    def peaks(self) -> Array:
        """Give each channel's largest size in the reference."""
        if self.lowest is None or self.highest is None:
            return np.zeros(1)
        return np.asarray(np.maximum(-self.lowest, self.highest))

    @property
    def mean_levels(self) -> Array:
        """Give each channel's mean error."""
        return np.asarray(np.atleast_1d(self.level_errors) / max(self.images, 1))

    def share_of_error(self, energy: float) -> float:
        return energy / max(self.error_energy, 1e-30)

    @property
    def level_energy(self) -> float:
        """Give the part of the error's energy that is only a shift of each channel."""
        return float(np.mean(self.mean_levels.astype(np.float64) ** 2)) * self.values


def _energy(values: Array) -> float:
    flat = values.ravel()
    return float(np.dot(flat, flat))
