"""`weaklink steer`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import weaklink
from weaklink.audit.steer import Steering
from weaklink.cli import options as shared
from weaklink.cli.output import say, table
from weaklink.progress import counted
from weaklink.record.schema import Summary
from weaklink.report.findings import share

SHOWN_CLASSES = 20
VARIANTS = ("before", "steered", "biased")
MOVED = "if it is not where the audit found it."


def steer(
    folder: shared.Saved,
    source: Annotated[str, Option("--from", metavar="CLASS", help="A name or an index.")],
    target: Annotated[str, Option("--to", metavar="CLASS", help="A name or an index.")],
    max_accuracy_loss: Annotated[float, Option(metavar="X", help="A fraction of 1.")] = 0.05,
    export: Annotated[
        Path | None, Option(metavar="MODEL", help="Write the steered model to a new file.")
    ] = None,
    model: Annotated[Path | None, Option(help=f"The audited model, {MOVED}")] = None,
    data: Annotated[Path | None, Option(help=f"The audited data, {MOVED}")] = None,
    holdout: Annotated[Path | None, Option(help=f"The separate held-out data, {MOVED}")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    server: shared.Server = None,
    device: shared.Device = shared.DeviceName.auto,
) -> None:
    """Move predictions from one class to another by turning channels off."""
    audit = weaklink.load(folder)
    with shared.connect(server, device) as client:
        result = client.steer(
            audit, source, target, max_accuracy_loss=max_accuracy_loss, export=export,
            model=model, data=data, holdout=holdout,
        )  # fmt: skip
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        _print(result, audit.summary)


def _print(result: Steering, summary: Summary) -> None:
    names = summary.classes
    tallies = (result.before, result.after, result.biased)
    if not result.channels:
        say("No channel moves a prediction within that budget. Raise --max-accuracy-loss.")
        return
    images = "swept images (in-sample)" if result.in_sample else "held-out images"
    say(
        f"Turning off {counted(len(result.channels), 'channel')} moves {result.after.moved} of the "
        f"{result.before.predictions[result.source]} predictions of {names[result.source]} to "
        f"{names[result.target]}, on {result.images:,} {images}.",
        "bold",
    )
    say(f"Channels: {', '.join(map(summary.channel_name, result.channels))}")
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
    table(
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
        better = " It keeps more accuracy, so consider it first." * (
            result.biased.accuracy > result.after.accuracy
        )
        say(
            f'"Biased" turns nothing off, and moves {result.biased.moved} by adding {bias} in the logits.{better}'
        )
    if result.exported:
        say(f"Wrote {result.exported}.")
