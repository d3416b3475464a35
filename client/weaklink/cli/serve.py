"""`weaklink serve`."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from weaklink.cli.options import DeviceName
from weaklink.transport.private import SERVER_COMMAND


def serve(
    listen: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help="Any but loopback needs WEAKLINK_TOKEN.",
            show_default="127.0.0.1:50051",
        ),
    ] = None,
    device: Annotated[
        DeviceName | None, Option(help="cuda never falls back.", show_default="auto")
    ] = None,
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", help="A PEM certificate chain.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its PEM key.")] = None,
    cache_dir: Annotated[
        Path | None, Option(metavar="DIR", help="Where uploaded models are kept.")
    ] = None,
    metrics_listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve Prometheus metrics here.")
    ] = None,
) -> None:
    """Run the service for other clients. Every setting is also a WEAKLINK_* variable."""
    given = {f"WEAKLINK_{name.upper()}": str(x) for name, x in locals().items() if x is not None}
    # The server takes this process over, so that signals reach it directly.
    os.execve(SERVER_COMMAND[0], SERVER_COMMAND, os.environ | given)
