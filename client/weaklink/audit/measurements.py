"""All that an audit has measured by the time that it draws conclusions."""

from dataclasses import dataclass

from weaklink.arrays import Array
from weaklink.audit.clean import CleanPredictions
from weaklink.audit.pace import Pace
from weaklink.audit.ranking import Ranking
from weaklink.audit.shortcuts.findings import Found
from weaklink.audit.sweep import Sweep
from weaklink.model import Model


@dataclass(frozen=True)
class Measurements:
    # With the fills that the sweep used.
    model: Model
    swept: Sweep
    ranking: Ranking
    # An OUTCOME for each held-out image that there was time to score.
    held_out: Array
    clean: CleanPredictions
    pace: Pace
    shortcuts: Found

    @property
    def scored(self) -> Array:
        """With nothing held out, the swept images are scored."""
        return self.held_out if len(self.held_out) else self.swept.images
