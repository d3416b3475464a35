"""The result of steering in plain words."""

from collections.abc import Iterator

from weaklink.audit.schema import AuditSummary
from weaklink.outline import Block, Heading, Table
from weaklink.steering.schema import Steering
from weaklink.wording import counted, points, share

SHOWN_CLASSES = 20
VARIANTS = ("before", "steered", "biased")


def outline_of(result: Steering, summary: AuditSummary) -> Iterator[Block]:
    names = summary.classes
    tallies = (result.before, result.after, result.biased)
    if not result.channels:
        yield ("No channel moves a prediction within that budget. Raise --max-accuracy-loss.")
        return
    yield Heading(
        f"Turning off {counted(len(result.channels), 'channel')} moves {result.after.moved} of the "
        f"{result.before.predictions[result.source]} predictions of {names[result.source]} to "
        f"{names[result.target]}, on {result.images:,} images that the search did not see."
    )
    yield (f"Channels: {', '.join(map(summary.channel_name, result.channels))}")
    low, high = map(points, result.loss_interval)
    yield (f"With 95% confidence, that costs between {low} and {high} points of accuracy.")
    yield ""

    def change(index: int) -> int:
        return max(
            abs(tally.predictions[index] - result.before.predictions[index]) for tally in tallies
        )

    used = [
        i for i in range(len(names)) if change(i) or result.before.class_accuracy[i] is not None
    ]
    shown = list(
        dict.fromkeys([result.source, result.target, *sorted(used, key=change, reverse=True)])
    )
    rows = [
        [
            names[i],
            *(x.predictions[i] for x in tallies),
            *(share(x.class_accuracy[i]) for x in tallies),
        ]
        for i in shown[:SHOWN_CLASSES]
    ]
    rows.append(
        [
            f"These {result.images:,} images",
            "",
            "",
            "",
            *(share(tally.accuracy) for tally in tallies),
        ]
    )
    yield Table(
        ["Class", *(f">{what}\n{when}" for what in ("Predicted", "Right") for when in VARIANTS)],
        rows,
    )
    if len(shown) > SHOWN_CLASSES:
        yield (f"--json lists the {len(shown) - SHOWN_CLASSES} classes that changed least, too.")
    yield ""
    if result.bias:
        bias = " and ".join(
            f"{value:+.2f} to {names[index]}" for index, value in result.bias.items()
        )
        is_better = result.biased.accuracy > result.after.accuracy
        better = " It keeps more accuracy, so consider it first." if is_better else ""
        yield (
            f'"Biased" turns nothing off, and moves {result.biased.moved} by adding {bias} in the logits.{better}'
        )
    if result.exported:
        yield (f"Wrote {result.exported}.")
