"""A finished comparison, as Python sees it. It joins the record with its page and the gate."""

import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from weaklink.compare import judging, sentences
from weaklink.compare.causes_record import Cause
from weaklink.compare.evidence import Answers
from weaklink.compare.record import CompareFolder, CompareRecord, FileFigures, Judgement, Mended
from weaklink.compare.view import page_of
from weaklink.errors import InputError
from weaklink.gate.findings import Verdict
from weaklink.gate.rules import Rules
from weaklink.outline import Block, as_html
from weaklink.records.run_folder import REPORT


class Comparison:
    """A finished comparison. It is false if the candidate is clearly worse than the reference."""

    def __init__(
        self, record: CompareRecord, folder: Path | None = None, exported: Path | None = None
    ) -> None:
        self.record = record
        self.folder = folder
        # This is the mended file, if this run wrote one.
        self.exported = exported
        # Everything in compare.json.
        self.summary = record.summary

    def __bool__(self) -> bool:
        return self.verdict != "worse"

    @property
    def verdict(self) -> Judgement:
        return self.summary.verdict

    @property
    def agreement(self) -> float:
        return self.summary.agreement

    @property
    def reference(self) -> FileFigures:
        return self.summary.reference

    @property
    def candidate(self) -> FileFigures:
        return self.summary.candidate

    @property
    def mended(self) -> Mended | None:
        return self.summary.mended

    @property
    def causes(self) -> list[Cause]:
        return self.summary.causes

    @property
    def images(self) -> pa.Table:
        """Gives a row for each image in each run. The column `run` says whose it is."""
        return self.record.tables.images

    def check(self, rules: Rules | None = None, **more: Any) -> Verdict:
        """Apply the gate to the candidate. Rules may also be given as keywords."""
        return judging.check(self.record, (rules or Rules()).updated(more))

    def report(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Draw report.html, by default in the comparison's own folder."""
        if (target := folder or self.folder) is None:
            raise InputError("This comparison was not saved. Give `report` a folder.")
        with CompareFolder(target).saving() as commit:
            commit.text(REPORT, page_of(self.record, Answers.of(self.record)))
        return Path(target, REPORT)

    @property
    def outline(self) -> list[Block]:
        """Gives the findings as the command prints them."""
        return list(sentences.outline(self.summary))

    def _repr_html_(self) -> str:
        return as_html(self.outline)

    def __repr__(self) -> str:
        return f"<Comparison: {self.verdict}, agreement {self.agreement:.3f} on {self.summary.images} images>"


def load_comparison(folder: str | os.PathLike[str]) -> Comparison:
    """Open a saved comparison. It needs neither the service, the models nor the images."""
    return Comparison(CompareFolder(folder).read(), Path(folder))
