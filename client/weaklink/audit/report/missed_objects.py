"""The finding about a detector's misses, and what to do about each of their causes."""

from dataclasses import dataclass

import pyarrow.compute as pc

from weaklink.audit.misses.schema import LowerThreshold, Misses, OfSize
from weaklink.audit.report.estimates import is_repeated
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.finding import Finding
from weaklink.statistics import wilson
from weaklink.tasks.detect.misses import Cause
from weaklink.wording import counted

# The next step has the advice for this many of the commonest causes.
ADVISED_CAUSES = 2
TITLES: dict[Cause, str] = {
    "low_score": "scored too low",
    "wrong_class": "given the wrong class",
    "poor_box": "given a poor box",
    "unseen": "not seen",
}


@dataclass(frozen=True)
class ExplainedCause:
    name: Cause
    title: str
    count: int
    meaning: str
    advice: str


def missed_objects(figures: Figures) -> list[Finding]:
    """Reports a detector's misses, if they are more than a few stray ones."""
    misses = figures.summary.misses
    if not (misses and is_repeated(misses.count, misses.targets)):
        return []
    headline = f"The detector misses {misses.count:,} of {counted(misses.targets, 'object')}"
    sizes = [entry for entry in misses.by_size if entry.targets]
    text = ""
    if worst := _clearly_worst(sizes):
        sizes.remove(worst)
        found = f"only {worst.found:,}" if worst.found else "none"
        headline += f", and finds {found} of the {worst.targets:,} {worst.size} ones"
        others = " and ".join(f"{x.found:,} of {x.targets:,} {x.size}" for x in sizes)
        text = f"It finds {others} objects. "
    explained = causes(figures)
    text += f"The misses: {', '.join(f'{x.count:,} {x.title}' for x in explained)}."
    step = " ".join(cause.advice for cause in explained[:ADVISED_CAUSES])
    return [Finding("misses", f"{headline}.", [text], step)]


def _clearly_worst(sizes: list[OfSize]) -> OfSize | None:
    """Picks the size with the lowest recall, if its interval lies below that of all the others."""
    worst = min(sizes, key=lambda entry: entry.found / entry.targets)
    if not (targets := sum(entry.targets for entry in sizes) - worst.targets):
        return None
    found = sum(entry.found for entry in sizes) - worst.found
    _, most = wilson(worst.found / worst.targets, worst.targets)
    least_of_others, _ = wilson(found / targets, targets)
    return worst if most < least_of_others else None


def causes(figures: Figures) -> list[ExplainedCause]:
    """Explains each cause that occurs, the commonest first."""
    summary = figures.summary
    misses = summary.misses
    assert misses is not None
    least = f"{misses.least_weak_score:g}"
    meanings: dict[Cause, str] = {
        "low_score": f"A box of the right class fits the object, and scores from {least} to under "
        f"{summary.threshold:g}.",
        "wrong_class": "A box fits the object, and has another class.",
        "poor_box": "A box of the right class overlaps the object and does not fit it, or is taken "
        "by a neighbouring object.",
        "unseen": f"The model gives the object no box of its own that scores {least} or more.",
    }
    advice: dict[Cause, str] = {
        "low_score": _threshold_advice(figures, misses),
        "wrong_class": "For the wrong classes, check the labels, and train on more objects of the "
        "classes that are confused.",
        "poor_box": "For the poor boxes, check how the labels' boxes are drawn, and train on more "
        "crowded and partly hidden objects.",
        "unseen": _unseen_advice(figures, misses),
    }
    commonest = sorted(misses.by_cause.items(), key=lambda item: -item[1])
    return [
        ExplainedCause(name, TITLES[name], count, meanings[name], advice[name])
        for name, count in commonest
        if count
    ]


def _threshold_advice(figures: Figures, misses: Misses) -> str:
    """Advises the lower threshold that gives the best F1, if any beats the audit's own."""
    clean = figures.summary.clean
    assert clean is not None
    found = misses.targets - misses.count
    boxes_and_targets = (clean.decisions or 0) + misses.targets

    def f1(lower: LowerThreshold) -> float:
        added = lower.more_found + lower.more_wrong
        return 2 * (found + lower.more_found) / (boxes_and_targets + added)

    helpful = [lower for lower in misses.lower_thresholds if lower.more_found]
    if not helpful:
        return ""
    best = max(helpful, key=f1)
    wrong = "box" if best.more_wrong == 1 else "boxes"
    trade = (
        f"finds {counted(best.more_found, 'more object')}, and adds {best.more_wrong:,} "
        f"wrong {wrong}"
    )
    if f1(best) > 2 * found / boxes_and_targets:
        return f"Lower the threshold from {figures.summary.threshold:g} to {best.threshold:g}: that {trade}."
    return (
        f"For the low scores, train on more such objects. A threshold of {best.threshold:g} is a "
        f"poor trade: it {trade}."
    )


def _unseen_advice(figures: Figures, misses: Misses) -> str:
    table = figures.record.misses
    assert table is not None
    unseen = misses.by_cause["unseen"]
    is_small = pc.and_(pc.equal(table["cause"], "unseen"), pc.equal(table["size"], "small"))
    small = len(table.filter(is_small))
    # A model that sees only small objects, and finds most of them, is not held back by their size.
    is_size_to_blame = 2 * misses.by_size[0].found < misses.by_size[0].targets
    if 2 * small > unseen and is_size_to_blame:
        return (
            f"Try a larger input, or cut the images into tiles: {small:,} of the "
            f"{counted(unseen, 'object')} that were not seen are small."
        )
    return "For the objects that were not seen, check the labels, and train on more like them."
