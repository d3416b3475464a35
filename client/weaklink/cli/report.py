"""`weaklink report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import weaklink
from weaklink.cli import options as shared
from weaklink.cli.output import say
from weaklink.record.commit import finish_commit
from weaklink.record.concepts import CONCEPTS


def report(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The folder of an audit, or of concepts.")
    ],
    names: shared.Names = None,
) -> None:
    """Draw report.html and the exports again, from the saved record alone."""
    finish_commit(folder)
    if names:
        path = weaklink.load_concepts(folder).named(names).report()
    else:
        path = (weaklink.load_concepts if (folder / CONCEPTS).exists() else weaklink.load)(
            folder
        ).report()
    say(f"Wrote {path}.")
