"""The words for a repair whose failures were made by conditions."""

from collections.abc import Sequence

from weaklink.outline import Table
from weaklink.repair.record import ConditionGain, Gain, RepairSummary
from weaklink.wording import counted, points, points_within, share

# With more conditions than this, a headline only counts them.
NAMED_CONDITIONS = 2


def _named(conditions: Sequence[ConditionGain], joiner: str = "and") -> str:
    """Name each condition in words and as it is typed, as in "a 2-pixel blur (blur=2)"."""
    *others, last = (f"{each.condition.words} ({each.condition})" for each in conditions)
    return f"{', '.join(others)} {joiner} {last}" if others else last


def _under(summary: RepairSummary) -> str:
    count = len(summary.conditions)
    return _named(summary.conditions) if count <= NAMED_CONDITIONS else f"{count} conditions"


def _under_again(summary: RepairSummary) -> str:
    """Refer to the conditions briefly, once they have been named."""
    return (
        str(summary.conditions[0].condition) if len(summary.conditions) == 1 else "the conditions"
    )


def _overall(summary: RepairSummary) -> Gain:
    assert summary.condition_gain is not None
    return summary.condition_gain


def _rise(summary: RepairSummary) -> str:
    overall = _overall(summary)
    images = counted(summary.ordinary.unseen, "unseen image")
    return f"from {share(overall.before)} to {share(overall.after)} on {images}"


def gain(summary: RepairSummary) -> str:
    """Begin a headline with what the repair gains."""
    channels = counted(len(summary.channels), "channel")
    return (
        f"Scaling {channels} takes the {summary.measure} under {_under(summary)} {_rise(summary)}"
    )


def only_training(summary: RepairSummary) -> str:
    within = "Within the budget, only" if summary.needed_budget else "Only"
    return f"{within} training with {_named(summary.conditions)} as an augmentation will help."


def origin(summary: RepairSummary) -> str:
    has_several = len(summary.conditions) > 1
    under = _named(summary.conditions, "or") if has_several else _under_again(summary)
    right = "gets right" if summary.labelled else "answers in one way"
    wrong = "wrong" if summary.labelled else "in another"
    return f"The failures are the images that it {right} as they come, and {wrong} under {under}."


def gain_table(summary: RepairSummary) -> Table:
    headers = ["Condition", ">Before", ">After", ">Gain in points (95%)", ">Mended", ">Broken"]
    rows = [
        [
            str(each.condition),
            share(each.before),
            share(each.after),
            points_within(each.amount, each.interval),
            each.mended,
            each.broken,
        ]
        for each in summary.conditions
    ]
    return Table(headers, rows)


def trade(summary: RepairSummary) -> list[str]:
    """Set the answers that the repair mends under the conditions against those that it breaks."""
    if (overall := summary.condition_gain) is None:
        return []
    low, high = overall.interval
    return [
        f"On the unseen images under {_under_again(summary)}, the repair turns "
        f"{counted(overall.mended, 'wrong answer')} right and {counted(overall.broken, 'right answer')} "
        f"wrong. With 95% confidence, that is a gain of between {points(low)} and {points(high)} points."
    ]


def no_repair(summary: RepairSummary) -> list[str]:
    """Say why no model was written, where the gain is small or unclear."""
    overall = _overall(summary)
    if overall.is_large:
        fault = "That could be chance, and more images would tell."
    elif overall.amount > 0:
        fault = f"That is little, beside a loss of {points(overall.harm)} points."
    else:
        fault = "That is no gain."
    lines = [
        f"No model was written. The best repair takes the {summary.measure} under {_under_again(summary)} "
        f"{_rise(summary)}. {fault}",
        f"Train the model again, with {_named(summary.conditions)} on a share of the images of every class.",
    ]
    if summary.method == "joint passes":
        lines.append(
            "This model has no gradients, so its channels could only be turned off. If you have it "
            "as a float model, a repair of that one may do better."
        )
    return lines


def left_to_training(summary: RepairSummary) -> list[str]:
    """Say what a repair that does help leaves undone."""
    if summary.verdict == "over budget":
        return [
            "No repair was proven within the budget. If you cannot pay more, only training with "
            f"{_named(summary.conditions)} as an augmentation will help."
        ]
    lines = []
    unhelped = [each for each in summary.conditions if each.harm > 0 and not each.is_worthwhile]
    if unhelped:
        lines.append(
            f"The gain under {_named(unhelped)} is small or unclear. Only training with that "
            "augmentation will help there."
        )
    overall = _overall(summary)
    if (left := overall.harm - overall.amount) > 0:
        lines.append(
            f"Under {_under_again(summary)}, the repaired model is still {points(left)} points below what the "
            "original gets on clean images. To win more back, train with that augmentation."
        )
    return lines


def mistake(summary: RepairSummary) -> str:
    return f"The fix for {_named(summary.conditions)} is in the code around the model, and not in the model."


def harm_table(summary: RepairSummary) -> Table:
    headers = ["Unseen images", f">{summary.measure.capitalize()}"]
    rows = [[f"With {each.condition}", share(each.before)] for each in summary.conditions]
    return Table(headers, [["Prepared rightly", share(summary.before.unseen_accuracy)], *rows])


def mend_the_code(summary: RepairSummary) -> str:
    return (
        "No repair was tried, and no model was written. Make the code that feeds the model prepare "
        "its images as weaklink read them here. That undoes all of the harm, at no cost."
    )
