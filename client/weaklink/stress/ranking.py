"""Find each kind's breaking strength, the condition to lead with, and the one to trace to channels."""

from collections.abc import Mapping, Sequence

from weaklink.conditions.condition import Condition, usual_conditions
from weaklink.stress.choices import group_of
from weaklink.stress.plan import Plan
from weaklink.stress.record import ConditionFigures, KindFigures
from weaklink.stress.schedule import STEP_WITHOUT_STRENGTH
from weaklink.subject.prepared import Prepared

Measured = Mapping[Condition, ConditionFigures]
# What the user has seen comes first. A mistake in the code may never have been made.
GROUP_ORDER = ("own", "camera", "code")


def breaking_conditions(plan: Plan, measured: Measured) -> dict[str, Condition]:
    """Gives the mildest harmful condition of each kind that has one."""
    harmful = [each for each in plan.conditions if _is_harmful(measured.get(each))]
    return {each.name: next(x for x in harmful if x.name == each.name) for each in harmful}


def _is_harmful(figures: ConditionFigures | None) -> bool:
    return figures is not None and figures.status == "harmful"


def kind_figures(plan: Plan, measured: Measured, data: Prepared) -> list[KindFigures]:
    """Describes each kind. Those that break the model come first, in the order of `mildest_first`."""
    breaking = {each.name: each for each in mildest_first(plan, measured, data)}
    kinds = []
    for name in dict.fromkeys([*breaking, *plan.ladders]):
        ladder = plan.ladders[name]
        kind = ladder[0].kind
        kinds.append(
            KindFigures(
                name=name,
                group=group_of(ladder[0]),
                title=kind.title,
                unit=kind.scale.meaning if kind.scale else "",
                strengths=list(map(str, ladder)),
                not_run=[str(each) for each in ladder if each not in measured],
                breaks_at=str(breaking[name]) if name in breaking else None,
            )
        )
    return kinds


def mildest_first(plan: Plan, measured: Measured, data: Prepared) -> list[Condition]:
    """Orders the breaking conditions by their step on the usual ladder, and then by their loss."""

    def rank(condition: Condition) -> tuple[bool, int, int, float]:
        figures = measured[condition]
        step = STEP_WITHOUT_STRENGTH
        if condition.strength is not None:
            usual = usual_conditions(condition.kind, data)
            step = sum(each.severity < condition.severity for each in usual)
        group = GROUP_ORDER.index(figures.group)
        return condition.kind.breaks_any_model, group, step, -figures.overall_loss

    return sorted(breaking_conditions(plan, measured).values(), key=rank)


def newsworthy(breaking: Sequence[Condition], named: Sequence[str]) -> list[Condition]:
    """Leaves out what would break any model, unless the user asked for it by name."""
    return [each for each in breaking if each.name in named or not each.kind.breaks_any_model]


def worst_first(breaking: Sequence[Condition], measured: Measured) -> list[Condition]:
    """Orders breaking conditions by their loss, with the mistakes in the code last."""
    return sorted(
        breaking, key=lambda each: (measured[each].group == "code", -measured[each].overall_loss)
    )
