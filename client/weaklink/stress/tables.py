"""A stress test's tables, for the terminal, notebooks and the page."""

from collections.abc import Iterator, Sequence

from weaklink.conditions.catalogue import KINDS
from weaklink.outline import Table
from weaklink.stress.record import (
    Absorber,
    Aspect,
    ConditionFigures,
    Group,
    KindFigures,
    Loss,
    RunFigures,
    StressSummary,
)
from weaklink.tasks import TASKS
from weaklink.wording import capitalised, listed, points, share

TITLES: dict[Group, str] = {
    "own": "Your own conditions",
    "camera": "The camera and the scene",
    "code": "What a mistake in the code around the model would cost",
}
RESULTS = {"harmful": "harm", "unclear": "too few images", "harmless": "holds"}
# An overview has a row for every condition if there are at most this many, and else one for each kind.
MOST_ROWS = 12
# A class absorbs errors if it takes at least this many, and this share of them.
FEWEST_ABSORBED = 3
LEAST_ABSORBED = 0.15


def groups(summary: StressSummary) -> list[Group]:
    return [group for group in TITLES if any(kind.group == group for kind in summary.kinds)]


def aspect_name(summary: StressSummary, aspect: Aspect) -> str:
    if aspect == "class":
        by_targets = "recall" if summary.labelled else "agreement"
        return "IoU" if TASKS[summary.task].decides_pixels else by_targets
    if aspect == "metric":
        return str(summary.metric_name) if summary.labelled else "regions' IoU with the clean run"
    if aspect == "false":
        return f"{'false' if summary.labelled else 'new'} {summary.words.target}s"
    return summary.measure


def cost(summary: StressSummary, loss: Loss) -> str:
    """Writes a loss briefly, as in "12.4 points of accuracy"."""
    name = aspect_name(summary, loss.aspect)
    if loss.aspect == "false":
        return f"{points(loss.loss)} {name} for every 100"
    whose = "" if loss.class_index is None else f" for {summary.names[loss.class_index]}"
    return f"{points(loss.loss)} points of {name}{whose}"


def notable_absorber(condition: ConditionFigures) -> Absorber | None:
    absorber = condition.absorber
    if absorber and absorber.errors >= max(FEWEST_ABSORBED, LEAST_ABSORBED * absorber.of_errors):
        return absorber
    return None


def telling(summary: StressSummary, kind: KindFigures) -> ConditionFigures:
    """Picks the condition that stands for a kind: where it breaks, or is in doubt, or else its strongest."""
    ran = [each for each in summary.conditions if each.name == kind.name]
    unclear = [each for each in ran if each.status == "unclear"]
    return summary.by_key[kind.breaks_at] if kind.breaks_at else (unclear or ran)[-1]


def overview(summary: StressSummary, group: Group) -> Table:
    kinds = [kind for kind in summary.kinds if kind.group == group]
    if len(summary.conditions) > MOST_ROWS:
        return conditions_table(summary, [telling(summary, kind) for kind in kinds])
    return conditions_table(
        summary, [each for kind in kinds for each in summary.conditions if each.name == kind.name]
    )


def conditions_table(summary: StressSummary, conditions: Sequence[ConditionFigures]) -> Table:
    headers = ["Condition", "Result", *(f">{capitalised(x)}" for x in figure_names(summary))]
    rows = [["unchanged", "", *figure_cells(summary.clean), "", ""]]
    for each in conditions:
        rows.append(
            [each.key, result(summary, each), *figure_cells(each), *_victims(summary, each)]
        )
    if not any(row[-2] or row[-1] for row in rows):
        return Table(headers, [row[:-2] for row in rows])
    return Table([*headers, "Suffers most", "Errors go to"], rows)


def figure_names(summary: StressSummary) -> Iterator[str]:
    yield summary.measure
    if summary.clean.metric is not None:
        yield str(summary.metric_name)
    if summary.clean.false is not None:
        yield aspect_name(summary, "false")


def figure_cells(figures: RunFigures) -> Iterator[str]:
    yield share(figures.accuracy)
    if figures.metric is not None:
        yield share(figures.metric)
    if figures.false is not None:
        yield f"{figures.false:,}"


def result(summary: StressSummary, condition: ConditionFigures) -> str:
    """Says in a few words what a condition did. A star marks a break whose next milder strength did not run."""
    kind = next(kind for kind in summary.kinds if kind.name == condition.name)
    if condition.key != kind.breaks_at:
        return RESULTS[condition.status]
    if condition.group != "own" and KINDS[condition.name].breaks_any_model:
        return "harm, as expected"
    if len(kind.strengths) == 1:
        return RESULTS["harmful"]
    return "breaks here*" if _may_break_sooner(kind) else "breaks here"


def _may_break_sooner(kind: KindFigures) -> bool:
    place = kind.strengths.index(kind.breaks_at) if kind.breaks_at else 0
    return place > 0 and kind.strengths[place - 1] in kind.not_run


def _victims(summary: StressSummary, condition: ConditionFigures) -> list[str]:
    if condition.status != "harmful" or result(summary, condition) == "harm, as expected":
        return ["", ""]
    worst = condition.suffering[0].class_index if condition.suffering else None
    is_false = condition.losses[0].aspect == "false"
    absorber = condition.false_class if is_false else notable_absorber(condition)
    return [
        "" if worst is None else summary.names[worst],
        summary.names[absorber.class_index] if absorber else "",
    ]


def footnotes(summary: StressSummary) -> Iterator[str]:
    yield (
        f"Harm is a clear loss of over {100 * summary.tolerance:g} points, or a far larger one in a "
        f"single class.{'' if summary.labelled else ' Close calls do not count.'}"
        + " Each kind is shown where it breaks, or else at its strongest."
        * (len(summary.conditions) > MOST_ROWS)
    )
    if unsure := [kind.name for kind in summary.kinds if _may_break_sooner(kind)]:
        yield (
            f"* To save time, milder strengths of {listed(unsure, 12)} were not run, and may do "
            f"harm too. --condition {unsure[0]} runs them."
        )


def classes_table(summary: StressSummary, kind: KindFigures) -> Table:
    """Tabulates each class's figure at each strength that ran. The class that loses most comes first."""
    runs = [summary.clean, *(each for each in summary.conditions if each.name == kind.name)]
    by_pixels = TASKS[summary.task].decides_pixels
    rows = []
    for entries in zip(*(run.per_class for run in runs), strict=True):
        values = [(each.metric or 0) if by_pixels else each.recall for each in entries]
        lost = entries[0].targets * (values[0] - min(values))
        cells = [summary.names[entries[0].class_index], f"{entries[0].targets:,}"]
        rows.append((lost, [*cells, *(f"{value:.0%}" for value in values)]))
    rows.sort(key=lambda row: -row[0])
    keys = (f">{key}" for key in kind.strengths if key not in kind.not_run)
    headers = ["Class", f">{capitalised(summary.words.target)}s", ">unchanged", *keys]
    return Table(headers, [cells for _, cells in rows])
