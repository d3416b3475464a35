"""Run a plan's passes, and keep what each shows."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.conditions.changed import ChangedImages
from weaklink.conditions.condition import Condition
from weaklink.data.images.geometry import geometry_of
from weaklink.errors import InputError
from weaklink.stress.harm import HarmJudge, run_figures
from weaklink.stress.passes import Pass, Passes
from weaklink.stress.plan import Plan
from weaklink.stress.record import CLEAN, ConditionFigures, HarmedImage, Loss, RunFigures
from weaklink.stress.schedule import Schedule
from weaklink.subject.prepared import Prepared
from weaklink.wording import counted

# Each image is fitted in every way that the test needs when it is first decoded, unless that would
# take more than this many bytes of the temporary folder.
MOST_FITTED_BYTES = 2 << 30
HARMED_IMAGES = 3


@dataclass(frozen=True)
class Findings:
    """All that is kept of the passes. Their grading goes, so that memory does not grow with each."""

    clean: RunFigures
    measured: dict[Condition, ConditionFigures]
    # These conditions were screened, and got no full pass.
    screened: dict[Condition, Loss]
    # The rows of images.parquet, by the name of their run.
    tables: dict[str, pa.Table]
    # Each measured condition has the rows of the data that it made worse, the most harmed first.
    harmed: dict[Condition, Array]
    # These describe the first few of those rows.
    examples: dict[Condition, list[HarmedImage]]


def run_trials(
    passes: Passes,
    changed: dict[Condition, ChangedImages],
    plan: Plan,
    order: Array,
    tolerance: float,
    advance: Callable[[int], None],
) -> Findings:
    """Runs the clean pass, and then the conditions. A screen takes the first rows of `order`."""
    with _fitting_once(passes.data, changed, plan.images):
        clean = passes.clean(advance)
    _require_targets(clean)
    judge = HarmJudge(passes.basis, clean, tolerance, len(plan.conditions))
    tables = {CLEAN: clean.table}
    harmed = {}
    examples = {}

    # An image with nothing to find would show a screen little.
    targets = clean.evidence.targets(clean.evidence.images)
    holders = set(targets.hashes)
    is_empty = [passes.data.hashes[row] not in holders for row in order.tolist()]
    few = np.sort(order[np.argsort(is_empty, kind="stable")][: plan.screened_images])
    judge_of_few = HarmJudge(
        passes.basis, passes.on(few, clean.grading), tolerance, len(plan.conditions)
    )
    screens: dict[Condition, Pass] = {}

    def screen(condition: Condition) -> ConditionFigures:
        screens[condition] = passes.under(changed[condition], few, advance)
        return judge_of_few.figures(condition, screens[condition])

    def measure(condition: Condition) -> ConditionFigures:
        run = passes.under(changed[condition], clean.rows, advance, screens.pop(condition, None))
        tables[str(condition)] = run.table
        figures = judge.figures(condition, run)
        worst_class = figures.suffering[0].class_index if figures.suffering else None
        harmed[condition] = run.rows_worse_than(clean, worst_class)
        examples[condition] = [run.harm_to(row, clean) for row in harmed[condition][:HARMED_IMAGES]]
        return figures

    schedule = Schedule(plan, tolerance, screen, measure)
    schedule.run()
    screened = {condition: schedule.screened[condition].losses[0] for condition in screens}
    return Findings(run_figures(clean), schedule.measured, screened, tables, harmed, examples)


def _fitting_once(
    data: Prepared, changed: dict[Condition, ChangedImages], images: int
) -> contextlib.AbstractContextManager[None]:
    """Has each image that is decoded in the block also fitted as the mistakes in the code fit it."""
    mistaken = [each.preprocessing for each in changed.values() if each.condition.kind.mistake]
    ways = 1 + len(set(map(geometry_of, mistaken)))
    fits = ways * images * math.prod(data.input_format.shape) <= MOST_FITTED_BYTES
    return data.reader.undecided_between(mistaken if fits else ())


def _require_targets(clean: Pass) -> None:
    evidence = clean.evidence
    if not evidence.has_targets:
        source = "The labels hold" if evidence.is_labelled else "The model finds"
        raise InputError(
            f"{source} no {evidence.words.target} in {counted(len(clean.rows), 'image')}, so there "
            "is nothing that a condition could cost. Test on images that have some."
        )
