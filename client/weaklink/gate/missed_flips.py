"""Allow for the flips that a screened sweep may have missed.

A rule is judged on the flips that were found, and again with the missed ones at their bound, placed
where they move it most. It passes, or fails, only if it does so every time.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.gate.findings import Finding
from weaklink.wording import counted


def placed(flips: int, room: Array, weights: Array, is_preferred: Array | None = None) -> Array:
    """Deals some flips to the images that weigh most, and says how many each one gets.

    An image takes no more than its `room`. Among equal weights, the preferred images go first.
    """
    ties = np.zeros(len(room)) if is_preferred is None else is_preferred
    order = np.lexsort((ties, weights))[::-1]
    taken = np.minimum(np.cumsum(room[order]), flips)
    dealt = np.zeros(len(room))
    dealt[order] = np.diff(taken, prepend=0)
    return dealt


def allowing_for(missed: dict[str, int], found: Finding, at_bound: Iterable[Finding]) -> Finding:
    """Leaves a finding undecided if missed flips could change it. `missed` counts them by audit."""
    missed = {audit: flips for audit, flips in missed.items() if flips}
    if not missed or found.undecided:
        return found
    doubt = ", and ".join(
        f"{audit} was screened and may have missed {counted(flips, 'flip')}"
        for audit, flips in missed.items()
    )
    if all(other.status == found.status for other in at_bound):
        return replace(found, detail=f"{found.detail} That stands, though {doubt}.")
    sweeps = "both sweeps" if len(missed) > 1 else "its sweep"
    return found.revised(
        "undecided",
        f"{found.detail} But {doubt}, which could change that. To settle it, complete {sweeps}: "
        "run the same audit command again without --screen.",
    )
