"""The rules on the most that a condition may cost."""

from collections.abc import Iterator
from dataclasses import dataclass

from weaklink.conditions.catalogue import KINDS
from weaklink.conditions.condition import parse_condition
from weaklink.errors import InputError
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK
from weaklink.gate.findings import WORST_FIRST, Check, Finding, Outcome, Shortfall, Status
from weaklink.gate.limits import coverage, drop_at_most
from weaklink.gate.rules import Rules
from weaklink.stress.judging_evidence import StressEvidence
from weaklink.stress.record import CLEAN, ConditionFigures, Loss
from weaklink.wording import counted, listed, points

AT_CHANCE = (
    "The model does about as well as chance on the unchanged images, so no condition can make it "
    "worse. Mend the model, its labels or its preprocessing."
)


@dataclass(frozen=True)
class Cost:
    """What one condition costs in one figure, and whether that is within a limit."""

    key: str
    drop: float
    # These words follow the drop, as in "points of accuracy".
    unit: str
    outcome: Outcome

    @property
    def status(self) -> Status:
        return "undecided" if isinstance(self.outcome, Shortfall) else self.outcome

    @property
    def words(self) -> str:
        return f"{self.key} costs {points(self.drop)} {self.unit}"


class Limits:
    """Applies the limits. Each condition is held to the one that names it most exactly."""

    def __init__(self, test: StressEvidence, rules: Rules) -> None:
        self._test = test
        # The keys here are a condition's key, a name alone, and "" for all conditions.
        self._most = {self._target(x.condition): x.max_drop for x in rules.max_drop_under}
        if rules.max_condition_drop is not None:
            self._most = {"": rules.max_condition_drop} | self._most
        # These conditions did not run, and a limit cannot be settled without them.
        self.missing: list[str] = []
        # These ran, and are not shown to be within their limits.
        self.doubted: set[str] = set()
        self.findings = [self._finding(target) for target in self._most]

    def _target(self, typed: str) -> str:
        """Spells a condition as the record does. The user's own have names that no catalogue knows."""
        summary = self._test.summary
        if typed.strip() in (x.name for x in summary.conditions if x.group == "own"):
            return typed.strip()
        condition = parse_condition(typed)
        if reason := summary.skipped.get(condition.name):
            raise InputError(
                f"The condition {condition.name} does not apply, since {reason}. Leave its rule out."
            )
        return str(condition)

    def _target_for(self, key: str) -> str | None:
        return next((x for x in (key, key.partition("=")[0], "") if x in self._most), None)

    def _finding(self, target: str) -> Finding:
        test = self._test
        most = self._most[target]
        rule = f"max_drop_under {target}" if target else "max_condition_drop"
        check = Check(rule, f"Limit on what {target or 'any condition'} costs", "tested")
        if test.is_at_chance:
            return check.finding("failed", AT_CHANCE)

        ran = [x for key, x in test.conditions.items() if self._target_for(key) == target]
        left_out = [key for key in test.left_out if self._target_for(key) == target]
        costs = [cost for condition in ran for cost in self._costs(condition, most, len(ran))]
        self.doubted |= {cost.key for cost in costs if cost.status != "passed"}
        # A limit on one strength is never settled by another.
        inferred = [key for key in left_out if key != target and self._is_milder(key, most)]
        missing = [key for key in left_out if key not in inferred]
        is_absent = not any(target in (x.name, x.key) for x in test.summary.conditions)
        if target and is_absent and not left_out:
            missing = [target]

        outcome, sentences = self._judged(costs, most)
        if missing and outcome != "failed":
            self.missing += missing
            outcome = "undecided"
            sentences.append(f"The test did not run {listed(missing)}. {run_again(missing)}")
        elif inferred and outcome == "passed":
            sentences.append(
                f"The test left out {listed(inferred)}, and a stronger form of each is within the limit."
            )
        return check.finding(
            outcome, " ".join(sentences) or "Every condition has a limit of its own."
        )

    def _is_milder(self, key: str, most: float) -> bool:
        """Tells whether a stronger condition of the same kind ran, and is within this limit."""
        stronger = self._test.next_stronger(key)
        costs = self._costs(self._test.conditions[stronger], most, 1) if stronger else None
        return costs is not None and all(cost.status == "passed" for cost in costs)

    def _judged(self, costs: list[Cost], most: float) -> tuple[Outcome, list[str]]:
        if not costs:
            return "passed", []
        ranked = sorted(costs, key=lambda cost: (WORST_FIRST.index(cost.status), -cost.drop))
        first = ranked[0]
        # A condition is named once, by the figure that it costs most.
        alike = {cost.key: cost for cost in reversed(ranked) if cost.status == first.status}
        shown = sorted(alike.values(), key=lambda cost: -cost.drop)
        if first.status != "passed":
            found = listed((cost.words for cost in shown), 3, "; ")
        elif len(shown) > 1:
            found = f"At worst, of {counted(len(shown), 'condition')}, {first.words}"
        else:
            found = first.words
        images = self._test.clean
        detail = (
            f"{found}, {coverage(len(images), images.total)}; the most is {100 * most:g} points."
        )
        lacks = [cost.outcome for cost in costs if isinstance(cost.outcome, Shortfall)]
        if first.status == "undecided":
            return max(lacks, key=lambda lack: lack.images), [detail]
        return first.status, [detail]

    def _costs(self, condition: ConditionFigures, most: float, rivals: int) -> Iterator[Cost]:
        test = self._test
        summary = test.summary
        harms = test.missed(condition.key) - test.missed(CLEAN)
        drop = summary.clean.accuracy - condition.accuracy
        outcome = drop_at_most(test.clean, [harms], drop, most, rivals) if most < 1 else "passed"
        yield Cost(condition.key, drop, f"points of {summary.measure}", outcome)
        units = {
            "metric": f"points of {summary.metric_name or 'IoU'}",
            "false": f"more false {summary.words.target}s for every 100 true ones",
        }
        for loss in condition.losses:
            if loss.aspect in units:
                yield Cost(condition.key, loss.loss, units[loss.aspect], self._within(loss, most))

    def _within(self, loss: Loss, most: float) -> Outcome:
        """Judges a figure that is no mean over images, by its paired interval."""
        images = self._test.clean
        low, high = loss.interval
        if images.is_complete:
            low = loss.loss
            high = loss.loss if len(images) >= ENOUGH_IMAGES else high
        if high <= most + SLACK or most == 1:
            return "passed"
        if low > most + SLACK:
            return "failed"
        if images.is_complete:
            return Shortfall(ENOUGH_IMAGES - len(images), in_the_data=False)
        return Shortfall(images.total - len(images), in_the_data=True)


def run_again(missing: list[str]) -> str:
    """Says what settles a rule that lacks these conditions, with no path in it."""
    typed = (key if key.partition("=")[0] in KINDS else f"{key}=PATH" for key in missing)
    flags = listed((f"--condition {condition}" for condition in typed), 3, " ")
    return f"Run it again in a new folder, and add {flags}."
