"""Put the result of steering into plain words."""

from collections.abc import Iterator

from weaklink.audit.schema import AuditSummary
from weaklink.outline import Block, Heading, Table
from weaklink.repair.steering.schema import Steering
from weaklink.wording import counted, points, share

SHOWN_CLASSES = 20
VARIANTS = ("before", "steered", "biased")


def outline_of(result: Steering, summary: AuditSummary) -> Iterator[Block]:
    names = summary.classes
    if summary.sweep.screen:
        yield summary.sweep.screen.sentence
    if not result.channels:
        yield "No channel moves a prediction within that budget. Raise --max-accuracy-loss."
        return
    yield Heading(
        f"Turning off {counted(len(result.channels), 'channel')} moves {result.after.moved} of the "
        f"{result.before.predictions[result.source]} predictions of {names[result.source]} to "
        f"{names[result.target]}, on {result.images:,} images that the search did not see."
    )
    yield f"Channels: {', '.join(map(summary.channel_name, result.channels))}"
    low, high = map(points, result.loss_interval)
    yield f"With 95% confidence, that costs between {low} and {high} points of accuracy."
    yield ""
    yield from _class_table(result, names)
    yield ""
    if result.bias:
        terms = [f"{value:+.2f} to {names[index]}" for index, value in result.bias.items()]
        is_better = result.biased.accuracy > result.after.accuracy
        advice = " It keeps more accuracy, so consider it first." if is_better else ""
        yield (
            f'"Biased" turns nothing off, and moves {result.biased.moved} by adding '
            f"{' and '.join(terms)} in the logits.{advice}"
        )
    if result.exported:
        yield f"Wrote {result.exported}."


def _class_table(result: Steering, names: list[str]) -> Iterator[Block]:
    """List the two classes first, and then the others by how much their predictions change."""
    before = result.before
    tallies = (before, result.after, result.biased)

    def change(index: int) -> int:
        return max(abs(tally.predictions[index] - before.predictions[index]) for tally in tallies)

    used = [i for i in range(len(names)) if change(i) or before.class_accuracy[i] is not None]
    used.sort(key=change, reverse=True)
    shown = list(dict.fromkeys([result.source, result.target, *used]))
    rows: list[list[str | int]] = []
    for index in shown[:SHOWN_CLASSES]:
        counts = [tally.predictions[index] for tally in tallies]
        accuracies = [share(tally.class_accuracy[index]) for tally in tallies]
        rows.append([names[index], *counts, *accuracies])
    overall = [share(tally.accuracy) for tally in tallies]
    rows.append([f"These {result.images:,} images", "", "", "", *overall])
    headers = [f">{what}\n{when}" for what in ("Predicted", "Right") for when in VARIANTS]
    yield Table(["Class", *headers], rows)
    if len(shown) > SHOWN_CLASSES:
        yield f"--json lists the {len(shown) - SHOWN_CLASSES} classes that changed least, too."
