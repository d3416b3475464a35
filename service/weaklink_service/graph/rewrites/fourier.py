"""A long filter over a whole axis, by the convolution theorem: y = A ((G w) * (B x)).

With X and W the transforms of the padded axis and of the filter, y is the inverse transform of
X W. The inputs are real, so half the bins are enough, and Gauss's trick takes each complex product
(a + ib)(c + id) in three real ones: c(a + b), a(d - c) and b(c + d). That is about 1.5 products
an output for any number of taps, and unlike `toom_cook` it stays accurate at any length.
"""

import numpy as np

from weaklink_proto.tensors import Array


def matrices(size: int, outputs: int, taps: int, padding: int) -> tuple[Array, Array, Array]:
    """A [outputs, n], G [n, taps] and B [n, size]."""
    # Long enough that whatever wraps around reads padding.
    length = max(size + padding, outputs + taps - 1 - padding)
    inverse = []
    filters = []
    inputs = []
    for index in range(length // 2 + 1):
        turn = 2j * np.pi * index / length
        x = np.exp(-turn * np.arange(size))
        w = np.exp(turn * (np.arange(taps) - padding))
        y = np.exp(turn * np.arange(outputs)) / length
        if 2 * index in (0, length):
            inverse += [y.real]
            filters += [w.real]
            inputs += [x.real]
        else:
            inverse += [2 * (y.real - y.imag), -2 * y.imag, -2 * y.real]
            filters += [w.real, w.imag - w.real, w.real + w.imag]
            inputs += [x.real + x.imag, x.real, x.imag]
    return np.array(inverse).T, np.array(filters), np.array(inputs)
