"""A finished stress test, as Python sees it."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from weaklink.errors import InputError
from weaklink.gate.findings import Verdict
from weaklink.gate.rules import Rules
from weaklink.outline import Block, as_html
from weaklink.records.run_folder import REPORT
from weaklink.stress import sentences
from weaklink.stress.judging import Saved, judge
from weaklink.stress.record import ConditionFigures, RunFigures, StressFolder, StressRecord
from weaklink.stress.view import page_of
from weaklink.wording import counted


class StressTest:
    """A finished stress test. Index it by a condition, as in `test["blur=2"]`."""

    def __init__(self, record: StressRecord, folder: Path | None = None) -> None:
        self.record = record
        self.folder = folder
        # Everything in stress.json.
        self.summary = record.summary

    def __getitem__(self, condition: str) -> ConditionFigures:
        by_key = self.summary.by_key
        if condition not in by_key:
            raise KeyError(f"{condition!r} did not run. These did: {', '.join(by_key)}.")
        return by_key[condition]

    @property
    def clean(self) -> RunFigures:
        return self.summary.clean

    @property
    def conditions(self) -> list[ConditionFigures]:
        return self.summary.conditions

    @property
    def leading(self) -> ConditionFigures | None:
        """The mildest condition that does harm, if any does."""
        return sentences.leading(self.summary)

    @property
    def images(self) -> pa.Table:
        """Gives a row for each image in each run. The column `run` is "clean", or the condition."""
        return self.record.images

    def check(self, rules: Rules | None = None, **more: Any) -> Verdict:
        """Apply the gate. Rules may also be given as keywords, and `against` may be a `StressTest`."""
        earlier = more.pop("against") if isinstance(more.get("against"), StressTest) else None
        baseline = earlier and Saved(earlier.record, earlier.folder)
        rules = (rules or Rules()).updated(more)
        return judge(Saved(self.record, self.folder), rules, baseline).verdict

    def report(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Draw report.html, by default in the test's own folder."""
        if (target := folder or self.folder) is None:
            raise InputError("This stress test was not saved. Give `report` a folder.")
        with StressFolder(target).saving() as commit:
            commit.text(REPORT, page_of(self.record))
        return Path(target, REPORT)

    @property
    def outline(self) -> list[Block]:
        """Gives the findings as the command prints them."""
        return list(sentences.outline(self.summary))

    def _repr_html_(self) -> str:
        return as_html(self.outline)

    def __repr__(self) -> str:
        tried = counted(len(self.conditions), "condition")
        harm = f"the mildest harm is {self.summary.leading}" if self.leading else "no clear harm"
        return f"<StressTest: {tried} on {counted(self.summary.images, 'image')}, {harm}>"


def load_stress(folder: str | os.PathLike[str]) -> StressTest:
    """Open a saved stress test. It needs neither the service, the model nor the images."""
    return StressTest(StressFolder(folder).read(), Path(folder))
