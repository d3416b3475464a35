"""The command line of `weaklink repair`."""

import typer

from weaklink.cli.arguments import AnyData, ModelPath, OptionalOutput, Service, client_for
from weaklink.cli.flags import Flags
from weaklink.cli.output import print_outline, print_reading, say
from weaklink.records.run_folder import REPORT
from weaklink.repair import sentences
from weaklink.repair.options import RepairOptions
from weaklink.repair.steps import Repair


def repair(
    model: ModelPath,
    data: AnyData,
    flags: Flags[RepairOptions],
    service: Service,
    output: OptionalOutput = None,
) -> None:
    options = flags.keywords()
    with client_for(service) as client:
        result = client.repair(model, data, output, **options)
    _print(result)
    if not result:
        raise typer.Exit(1)


def _print(result: Repair) -> None:
    print_reading(result.summary.reading)
    print_outline(sentences.outline(result.summary))
    written = f"Wrote {result.exported}. " if result.exported else ""
    page = f"Open {result.folder}/{REPORT}" if result.folder else "Give -o DIR"
    say(f"{written}{page} to see the whole report.")
