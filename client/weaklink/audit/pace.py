"""Size the sweep's calls from its measured speed, and stop it in time for a budget."""

import math
import time

from weaklink.model import Model
from weaklink.statistics import CONTROL_DRAWS

# Long enough to fill the server's batches; short enough to save often and to share a device.
CALL_SECONDS = 12
FIRST_CALL_IMAGES = 32
# Whole-model passes per scored image: clean, then three graphs and their random controls.
SCORING_PASSES = 1 + 3 * (1 + CONTROL_DRAWS)
# Of a time budget, the most that scoring may take; and what the later analyses add to the sweep.
SCORING_SHARE = 0.3
ANALYSIS_SHARE = 0.25
FEWEST_SCORED = 10
# A suppression costs at least this many multiply-adds' worth of time, however little follows it.
LEAST_COST = 20_000


class Pace:
    def __init__(
        self,
        model: Model,
        started: float,
        budget: float | None,
        held_out: int,
        least_scored: int = 0,
    ) -> None:
        self._least_scored = max(least_scored, FEWEST_SCORED)
        self.layer_costs = {x.tensor: max(x.cost, LEAST_COST) for x in model.layers}
        self.image_cost = sum(x.channels * self.layer_costs[x.tensor] for x in model.layers)
        self._scoring_cost = SCORING_PASSES * model.info.cost / self.image_cost
        self._started = started
        self._budget = budget
        self._held_out = held_out
        self._slots = model.transport.info.slots
        # When each call ended, and how many images were done by then.
        self._marks = [(time.monotonic(), 0)]
        self._issued = 0

    def finished(self, images: int) -> None:
        self._marks.append((time.monotonic(), self._marks[-1][1] + images))

    @property
    def _image_seconds(self) -> float | None:
        """The first calls include start-up, so they count only until there are others."""
        if len(self._marks) == 1:
            return None
        first = self._marks[self._slots if len(self._marks) > 2 * self._slots else 0]
        last = self._marks[-1]
        return max(last[0] - first[0], 1e-6) / (last[1] - first[1])

    @property
    def scored(self) -> int:
        """How many of the held-out images there is time to score."""
        if self._budget is None or (seconds := self._image_seconds) is None:
            return self._held_out
        affordable = SCORING_SHARE * self._budget / (self._scoring_cost * seconds)
        return min(self._held_out, max(math.floor(affordable), self._least_scored))

    def next_size(self, usual: int, most: int) -> int:
        """0 once the budget is spent. `usual` is a size chosen without any measurement."""
        if (seconds := self._image_seconds) is None:
            size = min(max(usual // (2 if self._budget is None else 16), 1), FIRST_CALL_IMAGES)
        else:
            size = min(max(int(CALL_SECONDS / (seconds * self._slots)), 1), most)
            if self._budget is not None:
                size = min(size, self._affordable(seconds))
        self._issued += max(size, 0)
        return max(size, 0)

    def _affordable(self, seconds: float) -> int:
        assert self._budget is not None
        left = (self._started + self._budget - time.monotonic()) / seconds
        done = self._marks[-1][1]
        # With nothing held out, every swept image is scored too.
        per_image = ANALYSIS_SHARE + (0 if self._held_out else self._scoring_cost)
        owed = self.scored * self._scoring_cost + self._issued * per_image + self._issued - done
        return math.floor((left - owed) / (1 + per_image))
