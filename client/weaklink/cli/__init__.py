"""The commands: parse, call the library, print. `execute` is the one error boundary."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Annotated

import typer

import weaklink
from weaklink.cli.commands import COMMANDS
from weaklink.cli.help_pages import Command, Group
from weaklink.cli.lists import with_lists_spread
from weaklink.cli.streams import survive_closed_pipes
from weaklink.errors import WeaklinkError
from weaklink.wording import printable

HELP_FLAGS = ("-h", "--help")
# With one of these, a command may not want the usual private service.
SERVICE_FLAGS = ("--server", "--cluster", "--device")


def main() -> None:
    """Run the command line as a process of its own."""
    # What importing makes stays, so searching it for garbage is time lost.
    gc.disable()
    survive_closed_pipes()
    arguments = sys.argv[1:]
    try:
        if _wants_private_service(arguments):
            from weaklink.remote.private_server import start_ahead

            start_ahead(os.environ.get("WEAKLINK_DEVICE") or "auto")
        execute(arguments, after_imports=_collect_only_new_garbage)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        # Otherwise Python searches every object for garbage as it exits.
        gc.freeze()


def _collect_only_new_garbage() -> None:
    gc.freeze()
    gc.enable()


def execute(arguments: list[str], after_imports: Callable[[], None] = lambda: None) -> None:
    """Run a command, and exit with its status."""
    try:
        app = _app(_command_name(arguments))
        after_imports()
        app(with_lists_spread(arguments), prog_name="weaklink")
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


def _command_name(arguments: list[str]) -> str:
    return next((argument for argument in arguments if not argument.startswith("-")), "")


def _wants_private_service(arguments: list[str]) -> bool:
    """Tells what can be told before the command is imported. If it errs, only time is lost."""
    entry = COMMANDS.get(_command_name(arguments))
    if entry is None or not entry.runs_a_model or os.environ.get("WEAKLINK_SERVER"):
        return False
    return not any(x in HELP_FLAGS or x.startswith(SERVICE_FLAGS) for x in arguments)


def _app(chosen: str) -> typer.Typer:
    """Builds the command line. The commands that were not chosen have only a name and their help."""
    app = typer.Typer(
        cls=Group,
        help="Find the channels that an ONNX CNN's decisions hang on.",
        callback=_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": list(HELP_FLAGS)},
    )
    for name, entry in COMMANDS.items():
        command = entry.load() if name == chosen else lambda: None
        app.command(name, cls=Command, help=entry.help)(command)
    return app


def _version(wanted: bool) -> None:
    if wanted:
        print(f"weaklink {weaklink.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
