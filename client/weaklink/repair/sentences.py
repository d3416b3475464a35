"""A repair in plain words."""

from weaklink.audit.schema import FEWEST_TRIES, HARDLY_KNOWN
from weaklink.outline import Block, Heading, Table
from weaklink.repair.record import Figures, RepairSummary
from weaklink.statistics import wilson
from weaklink.wording import counted, listed, points, share

RETRAIN = "Retraining, with such images among the training data, is the only cure."
NAMED_CHANNELS = 12


def outline(summary: RepairSummary) -> list[Block]:
    gains = [f"{summary.channel_name(x.channel)} ({x.gain:.2g})" for x in summary.gains]
    channels = f"Channels, with the share of each that is kept: {listed(gains, NAMED_CHANNELS)}"
    (first, *headers), rows = table(summary)
    figures = Table([first, *(f">{header}" for header in headers)], rows)
    return [
        Heading(headline(summary)),
        *([channels] if gains else []),
        "",
        figures,
        "",
        *caveats(summary),
        *next_steps(summary),
    ]


def measure(summary: RepairSummary) -> str:
    return "accuracy" if summary.labelled else "agreement"


def headline(summary: RepairSummary) -> str:
    if summary.verdict == "achieves nothing":
        if summary.method == "chosen":
            return "Those channels change nothing on these images."
        if summary.was_cut_short:
            return "The time ran out before a repair was found."
        return "Turning channels down does not mend this kind of failure."
    change = f"Turning {'down' if summary.method == 'gains' else 'off'} {counted(len(summary.channels), 'channel')}"
    cost = f"costs {points(summary.loss)} points of" if summary.loss > 0 else "costs no"
    cost += f" {measure(summary)}" + (
        ", which is over the budget" if summary.verdict == "over budget" else ""
    )
    if any(crutch.right_after < crutch.right_before for crutch in summary.crutches):
        cost += " on images without the shortcut"
    if not (count := summary.failures.unseen):
        return f"{change} {cost}."
    mended = count - summary.after.failures_unchanged
    return f"{change} ends the wrong answer on {mended} of {counted(count, 'unseen failure')}, and {cost}."


def table(summary: RepairSummary) -> tuple[list[str], list[list[str]]]:
    """Its headers and its rows."""
    count = summary.failures.unseen

    def of_failures(number: int) -> str:
        return f"{number} of {count}"

    def row(title: str, figures: Figures) -> list[str]:
        failures = [of_failures(figures.failures_unchanged), of_failures(figures.failures_right)]
        return [title, *(failures if count else []), share(figures.accuracy)]

    headers = [
        "Model",
        *(["Failures with the same wrong answer", "Failures now right"] if count else []),
    ]
    rows = [row("As it was", summary.before), row("Channels turned down", summary.after)]
    if summary.biased:
        rows.append(row("A plain bias on the logits", summary.biased))
    return [
        *headers,
        f"{measure(summary).capitalize()} on {summary.ordinary.unseen:,} ordinary images",
    ], rows


def caveats(summary: RepairSummary) -> list[str]:
    low, high = summary.loss_interval
    lines = [
        "These figures are of the changed model in a default ONNX Runtime session, on images that no choice "
        f"has seen. With 95% confidence, the loss lies between {points(low)} and {points(high)} points."
    ]
    if count := summary.failures.unseen:
        most = wilson(summary.after.failures_unchanged / count, count)[1]
        lines[0] += f" Up to {most:.0%} of such failures may keep their wrong answer."
    budget = summary.max_accuracy_loss
    if summary.verdict == "repaired" and budget is not None and summary.loss > budget:
        lines.append(
            f"The loss was within the budget of {points(budget)} points on the fitted images, and "
            "these are too few to show that it is not. Check it on more."
        )
    for crutch in summary.crutches:
        name = summary.classes[crutch.class_index]
        if crutch.carriers:
            lines.append(
                f"{crutch.carriers} of the ordinary images carry a shortcut for {name}, which is covered "
                f"for these figures. As they come, {crutch.right_before} were right and {crutch.right_after} "
                f"now are, so {measure(summary)} on data that carries it changes too."
            )
    biased = summary.biased
    if (
        biased
        and biased.failures_right >= max(summary.after.failures_right, 1)
        and biased.accuracy >= summary.after.accuracy
    ):
        lines.append("A plain bias does as well here, so consider it first. repair.json has it.")
    return lines


def next_steps(summary: RepairSummary) -> list[str]:
    if summary.was_cut_short and summary.verdict != "repaired":
        return ["No model was written. Run it again with a longer --time-budget, or with none."]
    if summary.verdict == "achieves nothing":
        if summary.method == "chosen":
            return ["No model was written. Choose channels that these images excite."]
        return [
            "No model was written. The failures may have no cause in common, or the model may never "
            f"have learned what they need. Try a set of one kind. Otherwise: {RETRAIN[0].lower()}{RETRAIN[1:]}"
        ]
    if summary.verdict == "over budget":
        worst = summary.per_class[0]
        return [
            f"No model was written. {summary.classes[worst.class_index]} loses most: from {worst.before:.0%} "
            f"to {worst.after:.0%}. If that is a price to pay, raise --max-accuracy-loss. Otherwise, "
            "retraining is the only cure."
        ]
    steps = [
        f"The model gets {own.after:.0%} of {summary.classes[own.class_index]} right. A repair takes a "
        f"crutch away, and cannot teach what was never learned. {RETRAIN}"
        for own in summary.per_class
        if own.class_index in summary.wrong_classes
        and summary.labelled
        and own.images >= FEWEST_TRIES
        if wilson(own.after, own.images)[1] < HARDLY_KNOWN * summary.after.accuracy
    ]
    if summary.exported is None:
        return [*steps, "Give --export to write the model."]
    return [
        *steps,
        f"Audit {summary.exported}, and gate it with `weaklink check`. Other faults may remain.",
    ]
