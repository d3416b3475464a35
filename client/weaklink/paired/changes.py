"""How a run differs from a reference run on the same images."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.weights import credits_of
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.clean_evidence import CleanEvidence
from weaklink.gate.pairing import Change, Pairing
from weaklink.schema import Interval
from weaklink.statistics import Z_95

# However unsure the reference is, at most this share of its decisions count as close calls.
MOST_CLOSE_CALLS = 0.25


class FirmChanges(CleanChanges):
    """Compares a run with the reference's firm decisions, and leaves out the close calls.

    Any small change turns some decisions that the reference barely made. Those were as likely wrong
    as right, so with no labels they say nothing of which run is better.
    """

    @cached_property
    def _least_firmness(self) -> float:
        firmness = self._task.changes.firmness(self._old_targets.table)
        narrowest = float(np.quantile(firmness, MOST_CLOSE_CALLS)) if len(firmness) else 0
        return min(self._task.changes.close_call, narrowest)

    def _is_firm(self, cases: pa.Table) -> Array:
        return np.asarray(self._task.changes.firmness(cases) >= self._least_firmness)

    def _paired_targets(self) -> Pairing:
        targets = super()._paired_targets()
        firm = np.flatnonzero(self._is_firm(self._old_targets.table)[targets.in_both.old])
        return targets.part(firm, firm)

    def _false_cases(self, model: CleanEvidence) -> pa.Table:
        return model.false_cases.filter(self._is_firm(model.false_cases))


def accuracy_change(reference: CleanEvidence, run: CleanEvidence, changes: CleanChanges) -> Change:
    """A task's accuracy is the share of its targets that are found, unless it names that apart."""
    if not run.task.changes.found_share_name:
        return changes.errors
    images = changes.images
    was = 1 - credits_of(reference.images.table)[images.old]
    return images.change("errors", was, 1 - credits_of(run.images.table)[images.new])


def interval_about(difference: float, change: Change, most: float = 1) -> Interval:
    """Gives the paired 95% interval of a difference, which is at most `most` in size."""
    # A figure that no image left out moves has no spread, and yet the next image could differ.
    error = change.standard_error if change.standard_error > 1e-9 else 1 / (change.images + 2)
    half = Z_95 * error
    return max(difference - half, -most), min(difference + half, most)
