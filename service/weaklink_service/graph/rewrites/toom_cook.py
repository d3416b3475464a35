"""The matrices of minimal filtering: m outputs of an r-tap filter from m + r - 1 products.

    y = A ((G w) * (B x))

G evaluates the filter, as a polynomial, at m + r - 2 points and at infinity. A and B are the
transposes of evaluation and interpolation at the same points.
"""

import numpy as np

from weaklink_proto.tensors import Array

# By the number of products. Of the small fractions tried, these lose least in float32.
POINTS = {
    4: (0, 1, -1),
    5: (1 / 2, -1 / 2, 3 / 2, -3 / 2),
    6: (0, 3 / 4, -3 / 4, 3 / 2, -3 / 2),
    7: (1 / 4, -1 / 4, 3 / 4, -3 / 4, 3 / 2, -3 / 2),
    8: (0, 1 / 2, -1 / 2, 1, -1, 2, -2),
    9: (1 / 4, -1 / 4, 2 / 3, -2 / 3, 1, -1, 2, -2),
}


def matrices(outputs: int, taps: int) -> tuple[Array, Array, Array]:
    """A [outputs, n], G [n, taps] and B [n, n]."""
    n = outputs + taps - 1
    if n == 1:
        return np.ones((1, 1)), np.ones((1, 1)), np.ones((1, 1))

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[n], terms, increasing=True), np.eye(terms)[-1]])

    return evaluation(outputs).T, evaluation(taps), np.linalg.inv(evaluation(n)).T
