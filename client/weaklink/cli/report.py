"""`weaklink report`."""

from weaklink.cli import options as shared
from weaklink.cli.output import say
from weaklink.record.folder import Record
from weaklink.report.views import write_views


def report(folder: shared.Saved) -> None:
    """Draw report.html and the exports again, from the saved record alone."""
    say(f"Wrote {write_views(Record.read(folder), folder)}.")
