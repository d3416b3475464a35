"""`weaklink report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import weaklink
from weaklink.audit.record import SUMMARY, AuditFolder
from weaklink.cli.flags import Flags
from weaklink.cli.output import say
from weaklink.compare.record import CompareFolder
from weaklink.concepts.options import ConceptNames
from weaklink.concepts.record import ConceptsFolder
from weaklink.errors import InputError
from weaklink.options.base import Options
from weaklink.records.run_folder import REPORT
from weaklink.stress.record import StressFolder


class ReportOptions(Options):
    names: ConceptNames = None


def report(
    folder: Annotated[
        Path,
        Argument(
            metavar="DIR", help="The folder of an audit, a comparison, a stress test or concepts."
        ),
    ],
    flags: Flags[ReportOptions],
) -> None:
    if names := flags.keywords().get("names"):
        if AuditFolder(folder).holds_run:
            raise InputError(f"--names is for concepts, and {folder} holds an audit. Leave it out.")
        path = weaklink.load_concepts(folder).named(names).report()
    elif CompareFolder(folder).holds_run:
        path = weaklink.load_comparison(folder).report()
    elif StressFolder(folder).holds_run:
        path = weaklink.load_stress(folder).report()
    elif ConceptsFolder(folder).holds_run:
        path = weaklink.load_concepts(folder).report()
    elif (
        (folder / REPORT).exists()
        and not AuditFolder(folder).holds_run
        and not (folder / SUMMARY).exists()
    ):
        raise InputError(
            f"Only the page of an audit, a comparison, a stress test or concepts can be drawn again. "
            f"For {folder}, run its command again."
        )
    else:
        path = weaklink.load(folder).report()
    say(f"Wrote {path}.")
