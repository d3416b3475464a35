"""The commands: parse, call the library, print. `main` is the one error boundary."""

import signal
import sys
import traceback
from typing import Annotated

import typer

import weaklink
from weaklink.cli import (
    audit,
    check,
    compare,
    concepts,
    contrast,
    explain,
    layers,
    repair,
    report,
    serve,
    steer,
    stress,
    visualize,
)
from weaklink.cli.arguments import spread
from weaklink.cli.flags import with_flags
from weaklink.cli.help_pages import Command, Group
from weaklink.cli.standard import standard_command
from weaklink.cli.streams import survive_closed_pipes
from weaklink.errors import WeaklinkError
from weaklink.uncertainty.steps import UncertaintyCommand
from weaklink.wording import printable

app = typer.Typer(
    cls=Group,
    help="Find the channels that an ONNX CNN's decisions hang on.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    audit.demo,
    layers.layers,
    audit.audit,
    report.report,
    stress.stress,
    explain.explain,
    contrast.contrast,
    repair.repair,
    steer.steer,
    compare.compare,
    check.check,
    concepts.concepts,
    standard_command(UncertaintyCommand),
    visualize.visualize,
    serve.serve,
):
    app.command(cls=Command)(with_flags(command))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"weaklink {weaklink.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    survive_closed_pipes()
    try:
        arguments = spread(sys.argv[1:], "--channel", visualize.INDICES)
        app(spread(arguments, "--off", repair.CHANNEL), prog_name="weaklink")
    except WeaklinkError as error:
        print(f"Error: {printable(error.for_terminal())}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(WeaklinkError.exit_status)
    except Exception:
        # Python's own status for this is 1, which means that a check failed.
        traceback.print_exc()
        sys.exit(WeaklinkError.exit_status)
