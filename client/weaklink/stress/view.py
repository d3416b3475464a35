"""A stress test's page."""

from collections import defaultdict

from weaklink.gate.review import Section
from weaklink.outline import Table
from weaklink.page.render import render
from weaklink.stress import carriers_words, pictures, sentences, tables
from weaklink.stress.advice import advice
from weaklink.stress.record import KindFigures, StressRecord, StressSummary
from weaklink.wording import capitalised, listed

# The page lists this many classes for each kind. stress.json has them all.
LISTED_CLASSES = 20
STATUS_COLOURS = {"harmful": "failed", "unclear": "undecided", "harmless": "passed"}


def page_of(record: StressRecord) -> str:
    summary = record.summary
    return render(
        "stress/report.html",
        title=summary.model,
        summary=summary,
        pictures=record.pictures,
        keys=pictures,
        sentences=sentences,
        tables=tables,
        carriers_words=carriers_words,
        advice=advice,
        capitalised=capitalised,
        colours=STATUS_COLOURS,
        overviews={x: _section(tables.overview(summary, x)) for x in tables.groups(summary)},
        classes_of=lambda kind: _classes(summary, kind),
        skipped=_skipped(summary),
    )


def _section(table: Table, paragraphs: list[str] | None = None) -> Section:
    rows = [list(map(str, row)) for row in table.rows]
    return Section("", paragraphs or [], table.headers, rows)


def _classes(summary: StressSummary, kind: KindFigures) -> Section:
    table = tables.classes_table(summary, tables.measured(summary, kind))
    left_out = len(table.rows) - LISTED_CLASSES
    note = f"These lose most. stress.json has the other {left_out:,} classes too."
    return _section(Table(table.headers, table.rows[:LISTED_CLASSES]), [note] * (left_out > 0))


def _skipped(summary: StressSummary) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in summary.skipped.items():
        by_reason[reason].append(name)
    return [f"{listed(names, len(names))}: {reason}." for reason, names in by_reason.items()]
