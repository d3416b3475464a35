"""How the gate compares two classifiers."""

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.tasks.changes import Changes


class ClassChanges(Changes):
    least_rule = "min_accuracy"
    test_count = 6

    def target_numbers(self, targets: pa.Table, labels: Array) -> Array:
        """An image is one target, whatever its label."""
        return np.zeros_like(labels)
