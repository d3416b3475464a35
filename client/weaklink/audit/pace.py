"""Size an audit's calls from its measured speed, and share a time budget among its steps."""

import bisect
import math
import time
from collections.abc import Iterator

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit import halving
from weaklink.audit.report.featured import IMAGES, SHOWN_MASKS
from weaklink.audit.setup import Setup
from weaklink.model import Model
from weaklink.statistics import CONTROL_DRAWS

# A call is long enough to fill the server's batches, and short enough to save often and to share a device.
CALL_SECONDS = 12
FIRST_CALL_IMAGES = 32
# A suppression costs at least this many multiply-adds' worth of time, however little follows it.
LEAST_COST = 20_000
# A sweep within both of these is over in minutes on any path, and is not worth timing first.
SHORT_MULTIPLY_ADDS = 3e12
SHORT_SUPPRESSIONS = 5e5

# A pass is one run of the whole model on one image. Each scored image takes this many: for three
# graphs with their random controls, and for the steps of a usual weakest set.
SCORING_PASSES = 3 * (1 + CONTROL_DRAWS) + 4
# Besides its suppressions, a screen takes about this many passes for each image.
SCREENING_PASSES = 15
# The analyses take at least this many passes, or else this share of the sweep's time.
ANALYSIS_PASSES = 600
ANALYSIS_SHARE = 0.1
# It takes this long to write the report and the record, and to stop the service.
FINISHING_SECONDS = 2
# Scoring takes at most this share of a time budget.
SCORING_SHARE = 0.15
# The ranking takes at most this share of the time that the sweep could have.
RANKING_SHARE = 0.5
FEWEST_SCORED = 10
# A run says at once if it will take this many times its budget, and this long.
OVERRUN = 1.5
LEAST_OVERRUN_SECONDS = 60


class Pace:
    """Predicts how long each step of an audit will take, and sizes the calls to suit."""

    def __init__(
        self,
        setup: Setup,
        model: Model,
        started: float,
        budget: float | None,
        wanted: int,
        todo: int,
        least_scored: int,
    ) -> None:
        """The audit wants to sweep `wanted` images, and `todo` of them are still to do.

        The budget is in seconds from `started`, which is on the monotonic clock.
        """
        self.layer_costs = {layer.tensor: max(layer.cost, LEAST_COST) for layer in model.layers}
        self.image_cost = sum(
            layer.channels * self.layer_costs[layer.tensor] for layer in model.layers
        )
        self._setup = setup
        self._model = model
        self._budget = budget or math.inf
        self.is_limited = math.isfinite(self._budget)
        self._end = started + self._budget
        self._todo = todo
        self._resumed = wanted - todo
        self._slots = model.transport.info.slots
        self._estimate = self._estimated_speed()
        # A mark says when a call of the sweep ended, and how many images were done by then.
        self._marks: list[tuple[float, int]] = []
        self._issued = 0
        # The ranking may take this many seconds out of the sweep's time.
        self._ranking_limit = 0.0
        # A multiply-add of the ranking takes this many seconds, once that has been measured.
        self._ranking_rate: float | None = None
        # The screen takes this many seconds for an image, once that has been measured.
        self._screening_seconds: float | None = None
        # There is time to score this many of the held-out images.
        self.scored = len(setup.held_out)
        if self.is_limited and self._whole_seconds() > self._seconds_left():
            affordable = int(SCORING_SHARE * self._budget / self._seconds_of(SCORING_PASSES))
            self.scored = min(self.scored, max(affordable, least_scored, FEWEST_SCORED))

    def _estimated_speed(self) -> remote.Speed | None:
        suppressions = self._todo * sum(layer.channels for layer in self._model.layers)
        is_short = (
            self._todo * self.image_cost < SHORT_MULTIPLY_ADDS and suppressions < SHORT_SUPPRESSIONS
        )
        if is_short and not self.is_limited:
            return None
        return remote.estimate_sweep(self._model, self._setup.data.inputs)

    def _seconds_left(self) -> float:
        return self._end - time.monotonic()

    def expected_seconds(self, sweeps: float) -> float:
        """Predicts the time of the rest of the audit. It is 0 if that is short, or has a budget.

        What is left of the sweep takes as much work as so many images' sweeps.
        """
        if self.is_limited or not self._estimate:
            return 0
        return self._whole_seconds() - (self._todo - sweeps) * self._image_seconds

    def screened_seconds(self, images: int, share: float) -> float:
        """Predicts the same, if a screen runs this share of so many images' sweeps."""
        spared_analyses = ANALYSIS_SHARE * (1 - share) * images * self._image_seconds
        screening = self._seconds_of(SCREENING_PASSES * images)
        return self.expected_seconds(share * images) + screening - spared_analyses

    @property
    def overrun_seconds(self) -> float:
        """The time that the shortest audit takes, if that is far past the budget, and otherwise 0."""
        if not self.is_limited:
            return 0
        least = (not self._resumed) * self._image_seconds + self._closing_seconds(1)
        return least if least > max(OVERRUN * self._budget, LEAST_OVERRUN_SECONDS) else 0

    def likely_images(self) -> int:
        """Predicts how many more images the sweep will reach. Ask before its first call."""
        return max(self.affordable_images(), min(self._todo, 1))

    def affordable_images(self) -> int:
        """Counts the further images that there is time to sweep, or to screen as the last ones were."""
        if not self.is_limited:
            return self._todo
        counts = range(1, self._todo + 1)
        return bisect.bisect_left(counts, True, key=lambda count: not self._has_time_for(count))

    def screened(self, done: int, todo: int) -> None:
        """Notes how many images are swept or screened by now, and how many are not."""
        self._resumed = done - self._issued
        self._todo = todo

    def timed_screen(self, image_seconds: float, share: float) -> None:
        """Notes how long the screen took for each image, to run this share of the sweep's work."""
        self._screening_seconds = image_seconds
        self._ranking_rate = image_seconds / (share * self.image_cost)

    def _whole_seconds(self) -> float:
        predicting = self._seconds_of(len(self._setup.data.dataset))
        swept = self._resumed + self._todo
        sweeping = self._todo * self._image_seconds
        return predicting + sweeping + self._ranking_seconds(swept) + self._closing_seconds(swept)

    def _seconds_of(self, passes: float) -> float:
        assert self._estimate
        return passes * self._estimate.plain_pass

    @property
    def _image_seconds(self) -> float:
        """The time to sweep one image. The first calls include start-up, so they are not measured."""
        if len(self._marks) > self._slots + 1 or not self._estimate:
            first = self._marks[self._slots if len(self._marks) > self._slots + 1 else 0]
            last = self._marks[-1]
            return max(last[0] - first[0], 1e-6) / (last[1] - first[1])
        return self._estimate.sweep

    def _ranking_seconds(self, swept: int) -> float:
        cost = halving.expected_cost(self._model.layers, swept, len(self._setup.sweepable))
        return cost / self.image_cost * self._image_seconds

    def _closing_seconds(self, swept: int) -> float:
        """Predicts the time of all that follows the ranking. With no holdout, swept images are scored."""
        scoring = self._seconds_of((self.scored or swept) * SCORING_PASSES)
        analyses = max(
            self._seconds_of(ANALYSIS_PASSES), ANALYSIS_SHARE * swept * self._image_seconds
        )
        return scoring + analyses + self._finishing_seconds(swept)

    def _finishing_seconds(self, swept: int) -> float:
        """Predicts the time of the report, which takes a pass for each swept image and shown mask."""
        masks = (SHOWN_MASKS + 2 * IMAGES) * self._setup.subject.task.decides_pixels
        return FINISHING_SECONDS + self._seconds_of(min(swept, halving.MOST_IMAGES) + masks)

    def start_sweep(self) -> None:
        self._marks = [(time.monotonic(), 0)]
        if self.is_limited:
            free = self._seconds_left() - self._closing_seconds(self._resumed)
            self._ranking_limit = RANKING_SHARE * max(free, 0)

    def finished(self, images: int) -> None:
        """Notes that a call of the sweep has ended."""
        self._marks.append((time.monotonic(), self._marks[-1][1] + images))

    def next_size(self, usual: int, most: int) -> int:
        """Chooses the number of images in the sweep's next call. It is 0 once the budget is spent.

        Until a call has been timed, the number follows from `usual`.
        """
        if len(self._marks) == 1:
            size = min(max(usual // (16 if self.is_limited else 2), 1), FIRST_CALL_IMAGES)
        else:
            size = min(max(int(CALL_SECONDS / (self._image_seconds * self._slots)), 1), most)
        size = min(size, self._todo - self._issued)
        if self.is_limited and not self._has_time_for(self._todo - self._issued):
            # Smaller calls towards the end keep the measured speed fresh.
            while size and not self._has_time_for(2 * size - 1):
                size //= 2
        # At least one image is swept.
        size = size if self._resumed + self._issued else max(size, 1)
        self._issued += size
        return size

    def _has_time_for(self, more: int) -> bool:
        """Says whether there is time to sweep this many more images, and for all that follows."""
        last_end, done = self._marks[-1]
        running = (self._issued - done) * self._image_seconds
        running = max(running - (time.monotonic() - last_end), 0)
        swept = self._resumed + self._issued + more
        ranking = min(self._ranking_seconds(swept), self._ranking_limit)
        sweeping = more * (self._screening_seconds or self._image_seconds)
        needed = running + sweeping + ranking + self._closing_seconds(swept)
        return needed <= self._seconds_left()

    def ranking_batches(self, rows: Array, size: int, cost: float) -> Iterator[Array]:
        """Yields as many of the rows as there is time for, if each takes `cost` multiply-adds."""
        if not self.is_limited:
            yield from (rows[start : start + size] for start in range(0, len(rows), size))
            return
        deadline = self._end - self._closing_seconds(self._resumed + self._issued)
        started = time.monotonic()
        for start in range(0, len(rows), size):
            rate = self._ranking_rate or self._image_seconds / self.image_cost
            seconds = rate * (cost + 2 * self._model.info.cost)
            if (affordable := int((deadline - started) / seconds) - start) <= 0:
                return
            yield rows[start : start + min(size, affordable)]
            if affordable <= size:
                return

    def ranked(self, images: int, cost: float, seconds: float) -> None:
        """Notes how many images this round of the ranking has done so far, and in what time."""
        self._ranking_rate = seconds / (images * (cost + 2 * self._model.info.cost))

    def passes_left(self) -> float:
        """Counts the passes that there is still time for."""
        if not self.is_limited:
            return math.inf
        left = self._seconds_left() - self._finishing_seconds(self._resumed + self._issued)
        return max(left / self._seconds_of(1), 0)
