"""Spend a costly test's few passes where the mildest harm most likely is.

A *screen* runs a condition on a small part of the images. Every kind is screened at its strongest,
and then at milder strengths while the loss is plain. The screens' losses choose the full passes, and
each full pass then corrects the choice of the next.
"""

import itertools
from collections.abc import Callable, Iterator

from weaklink.conditions.condition import Condition
from weaklink.stress.plan import Plan
from weaklink.stress.record import ConditionFigures

# A screen's loss is plain if it is this many times the tolerance.
PLAIN_LOSS = 4
# One step down a ladder usually divides the loss by about this.
LOSS_PER_STEP = 2.5
# A kind that has no strengths, such as grey, counts as this far up a ladder.
STEP_WITHOUT_STRENGTH = 2
# One pass settles a mistake in the code, so that is as urgent as a condition at this step.
STEP_OF_MISTAKE = 1


class Schedule:
    """It screens and measures conditions through the functions that it is given."""

    def __init__(
        self,
        plan: Plan,
        tolerance: float,
        screen: Callable[[Condition], ConditionFigures],
        measure: Callable[[Condition], ConditionFigures],
    ) -> None:
        self._plan = plan
        self._tolerance = tolerance
        self._screen = screen
        self._measure = measure
        self.screened: dict[Condition, ConditionFigures] = {}
        self.measured: dict[Condition, ConditionFigures] = {}

    def run(self) -> None:
        plan = self._plan
        if plan.is_whole:
            self.measured = {condition: self._measure(condition) for condition in plan.conditions}
            return
        for ladder in plan.ladders.values():
            for condition in reversed(ladder):
                self.screened[condition] = self._screen(condition)
                if self.screened[condition].overall_loss < PLAIN_LOSS * self._tolerance:
                    break
        while candidates := dict(itertools.chain(*map(self._next_of, plan.ladders.values()))):
            condition = max(candidates, key=candidates.__getitem__)
            if self._passes_with(condition) > plan.passes:
                return
            self.measured[condition] = self._measure(condition)

    def _passes_with(self, condition: Condition) -> float:
        """Counts the work if this is measured too. A full pass goes on from its screen."""
        measured = {*self.measured, condition}
        share = self._plan.screened_images / self._plan.images
        return 1 + len(measured) + share * len(self.screened.keys() - measured)

    def _next_of(self, ladder: list[Condition]) -> Iterator[tuple[Condition, tuple[float, ...]]]:
        """Yields a kind's next condition with its urgency, unless its breaking strength is known.

        A likely harm is urgent, and the more so the milder its condition is.
        """
        statuses = [self.measured[x].status if x in self.measured else None for x in ladder]
        end = statuses.index("harmful") if "harmful" in statuses else len(ladder)
        start = max((step + 1 for step in range(end) if statuses[step]), default=0)
        if start == end:
            return
        losses = {step: self._expected_loss(ladder, step) for step in range(start, end)}
        likely = [step for step, loss in losses.items() if loss > self._tolerance]
        step = likely[0] if likely else end - 1
        height = step if len(ladder) > 1 else STEP_WITHOUT_STRENGTH
        if ladder[step].kind.group == "code":
            height = STEP_OF_MISTAKE
        is_news = not ladder[step].kind.breaks_any_model
        yield ladder[step], (is_news, bool(likely), -height if likely else 0, losses[step])

    def _expected_loss(self, ladder: list[Condition], step: int) -> float:
        """The strongest is always screened, so there is a loss to go by at some step above."""
        if known := self.measured.get(ladder[step]) or self.screened.get(ladder[step]):
            return known.overall_loss
        return self._expected_loss(ladder, step + 1) / LOSS_PER_STEP
