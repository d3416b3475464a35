"""What lost channels do to each swept image, as found or with a screen's missed flips at their bound."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.weights import weights_of
from weaklink.gate.evidence import Evidence
from weaklink.gate.missed_flips import placed
from weaklink.gate.pairing import Change, Pairing


@dataclass(frozen=True)
class Faults:
    """How faulty each of some images is, with the missed flips that are still to be placed on them."""

    found: Array
    # Each image can take so many of the missed flips.
    room: Array
    missed: int
    # So many flips make an image wholly faulty.
    unit: float = 1

    def __getitem__(self, rows: Array) -> "Faults":
        return replace(self, found=self.found[rows], room=self.room[rows])

    def with_missed(self, weights: Array, preferred: Array) -> Array:
        """Places the missed flips. Both arrays are of the first images, and the rest count as 0."""
        if not self.missed:
            return np.asarray(self.found / self.unit)
        weights, preferred = (
            np.pad(x, (0, len(self.found) - len(x))) for x in (weights, preferred)
        )
        return np.asarray(
            (self.found + placed(self.missed, self.room, weights, preferred)) / self.unit
        )


def change_in(pairing: Pairing, name: str, was: Faults, now: Faults) -> Change:
    """Compares two audits' faults. Missed flips go where they move the share, and its test, the most."""
    old_weights, new_weights = pairing.weights
    before = was.with_missed(old_weights, preferred=now.found[: pairing.shared] > 0)
    after = now.with_missed(new_weights, preferred=before[: pairing.shared] == 0)
    return pairing.change(name, before, after)


@dataclass(frozen=True)
class SweptFaults:
    """The faults of an audit's swept images: those found, or the least or the most that there can be."""

    audit: Evidence
    extreme: Literal["least", "most"] | None = None

    @classmethod
    def extremes(cls, audit: Evidence) -> list["SweptFaults"]:
        return [cls(audit, "least"), cls(audit, "most")] if audit.missed_flips else [cls(audit)]

    @property
    def _missed(self) -> int:
        return self.audit.missed_flips if self.extreme == "most" else 0

    def flagged(self, is_faulty: Array) -> Faults:
        """Takes a flag for each image. One missed flip is enough to set any other."""
        return Faults(is_faulty, ~is_faulty, self._missed)

    @property
    def by_any(self) -> Faults:
        return self.flagged(self.audit.is_fragile)

    @property
    def by_worst(self) -> Faults:
        """What the worst channel costs each image, as a share of a usual image's targets.

        Missed flips could make another channel the worst. It would lose no more than the one that
        loses most now, with them, and no less than the worst one's losses less its gains.
        """
        audit = self.audit
        channel = audit.widest_channel if self.extreme == "most" else audit.worst_channel
        harms = audit.harms_of(channel)
        losses = np.maximum(harms, 0)
        if self.extreme == "least" and losses.any():
            losses = losses * max(audit.harm_weights @ harms, 0) / (audit.harm_weights @ losses)
        unit = max(weights_of(audit.swept.table).mean(), 1)
        return Faults(losses, audit.right_answers, self._missed, unit)
