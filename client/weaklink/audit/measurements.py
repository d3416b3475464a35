"""All that an audit has measured by the time that it draws conclusions."""

from dataclasses import dataclass

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.pace import Pace
from weaklink.audit.ranking import Ranking
from weaklink.audit.saved_sweep import Sweep
from weaklink.audit.shortcuts.findings import Found
from weaklink.model import Model


@dataclass(frozen=True)
class Measurements:
    # The model has the fills that the sweep used.
    model: Model
    swept: Sweep
    ranking: Ranking
    # Each held-out image that there was time to score has an OUTCOME here.
    held_out: Array
    clean: CleanRun
    pace: Pace
    shortcuts: Found

    @property
    def scored(self) -> Array:
        """The OUTCOMEs of the held-out images, or of the swept ones if nothing is held out."""
        return self.held_out if len(self.held_out) else self.swept.images
