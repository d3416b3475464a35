"""Concepts on disk: their folder, and its record."""

import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field

from weaklink.concepts.schema import ConceptSettings, ConceptSummary
from weaklink.errors import InputError
from weaklink.records.commit import Commit, finish_commit
from weaklink.records.run_folder import REPORT, RunFolder, read_json
from weaklink.records.thumbnail_archive import THUMBNAILS, read_thumbnails, write_thumbnails

CONCEPTS = "concepts.json"


@dataclass(frozen=True)
class ConceptRecord:
    summary: ConceptSummary
    pictures: Mapping[str, bytes] = field(default_factory=dict)

    def write(self, commit: Commit) -> None:
        write_thumbnails(commit, self.pictures)
        commit.json(CONCEPTS, self.summary)


class ConceptsFolder(RunFolder):
    marker = CONCEPTS
    schema = ConceptSummary
    files = (REPORT, THUMBNAILS)
    other_run = "other concepts"

    def saved_identity(self) -> ConceptSettings:
        return self.read().summary.settings

    def read(self) -> ConceptRecord:
        finish_commit(self.path)
        try:
            summary = read_json(self.path / CONCEPTS, ConceptSummary)
            return ConceptRecord(summary, read_thumbnails(self.path))
        except (ValueError, OSError, zipfile.BadZipFile) as error:
            raise InputError(
                f"The concepts in {self.path} cannot be read ({error}). Run `weaklink concepts` "
                "again, into a new folder."
            ) from None
