"""`weaklink steer`."""

from typing import Annotated

from typer import Option

import weaklink
from weaklink.audit.schema import AuditSummary
from weaklink.cli.arguments import SavedAudit, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_table, say
from weaklink.steering.options import SteeringOptions
from weaklink.steering.schema import Steering
from weaklink.steering.steps import require_steerable
from weaklink.wording import counted, points, share

SHOWN_CLASSES = 20
VARIANTS = ("before", "steered", "biased")


def steer(
    folder: SavedAudit,
    source: Annotated[str, Option("--from", metavar="CLASS", help="A name or an index.")],
    target: Annotated[str, Option("--to", metavar="CLASS", help="A name or an index.")],
    flags: Flags[SteeringOptions],
    service: Service,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Move predictions from one class to another by turning channels off."""
    options = flags.keywords()
    audit = weaklink.load(folder)
    require_steerable(audit.summary)
    with client_for(service) as client:
        result = client.steer(audit, source, target, **options)
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        _print(result, audit.summary)


def _print(result: Steering, summary: AuditSummary) -> None:
    names = summary.classes
    tallies = (result.before, result.after, result.biased)
    if not result.channels:
        say("No channel moves a prediction within that budget. Raise --max-accuracy-loss.")
        return
    say(
        f"Turning off {counted(len(result.channels), 'channel')} moves {result.after.moved} of the "
        f"{result.before.predictions[result.source]} predictions of {names[result.source]} to "
        f"{names[result.target]}, on {result.images:,} images that the search did not see.",
        "bold",
    )
    say(f"Channels: {', '.join(map(summary.channel_name, result.channels))}")
    low, high = map(points, result.loss_interval)
    say(f"With 95% confidence, that costs between {low} and {high} points of accuracy.")
    say()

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
    rows.append(["All classes", "", "", "", *(share(tally.accuracy) for tally in tallies)])
    print_table(
        ["Class", *(f">{what}\n{when}" for what in ("Predicted", "Right") for when in VARIANTS)],
        rows,
    )
    if len(shown) > SHOWN_CLASSES:
        say(f"--json lists the {len(shown) - SHOWN_CLASSES} classes that changed least, too.")
    say()
    if result.bias:
        bias = " and ".join(
            f"{value:+.2f} to {names[index]}" for index, value in result.bias.items()
        )
        is_better = result.biased.accuracy > result.after.accuracy
        better = " It keeps more accuracy, so consider it first." if is_better else ""
        say(
            f'"Biased" turns nothing off, and moves {result.biased.moved} by adding {bias} in the logits.{better}'
        )
    if result.exported:
        say(f"Wrote {result.exported}.")
