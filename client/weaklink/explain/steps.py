"""`weaklink explain` from start to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.later_commands import CommandWithAudit
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.given_images import open_images
from weaklink.errors import InputError
from weaklink.explain import sentences
from weaklink.explain.entries import Explanation, explain_decisions
from weaklink.explain.options import ExplainOptions
from weaklink.explain.pictures import pictures_of, similar_patches
from weaklink.explain.record import EXPLAIN, Explained, ExplainFolder, ExplainSummary
from weaklink.layers import Channel
from weaklink.model import Model, require_layers
from weaklink.outline import as_html
from weaklink.page.galleries import Excerpt
from weaklink.page.render import render
from weaklink.records.commit import Commit
from weaklink.records.run_folder import REPORT
from weaklink.subject.prepared import Prepared
from weaklink.subject.record import RunIdentity, hash_of_fills
from weaklink.subject.subject import Subject

MOST_IMAGES = 500


@dataclass(frozen=True)
class Explanations:
    """Why a model decided as it did about some images."""

    # It has everything that explain.json holds.
    summary: ExplainSummary
    # Each entry of `images` has its leading map here, at the input's size, or None if it is empty.
    maps: list[Array | None]
    folder: Path | None

    @property
    def images(self) -> list[Explained]:
        return self.summary.images

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))


class ExplainCommand(CommandWithAudit[ExplainOptions, Explanations]):
    """Show why the model decides as it does about some images."""

    name = "explain"
    options_type = ExplainOptions
    folder_type = ExplainFolder
    tasks = ("classify", "detect")
    labels = "ignored"

    def open(self, source: Any) -> Dataset:
        dataset = open_images(source, self.reporter)
        if len(dataset) > MOST_IMAGES:
            raise InputError(
                f"There are {len(dataset):,} images, and one page explains up to {MOST_IMAGES}. "
                "Give fewer, or run `weaklink audit` on them all."
            )
        return dataset

    def claim(self, *data: Path | None) -> None:
        """Allow a folder among the images, since they are read once and have no class folders."""
        super().claim()

    def run(self, subject: Subject, data: Prepared, options: ExplainOptions) -> Explanations:
        model = subject.model
        self._check(subject, data)
        identity = self.identify(RunIdentity, subject, data, fills=hash_of_fills(model))
        tracker = subject.task.tracker_type(model)
        explanations = explain_decisions(tracker, data, options.seed, self.reporter)
        entries = [explanation.entry for explanation in explanations]
        # This comes before the summary, which holds the notes that it may add.
        similar = self._similar_patches(model, entries) if self.folder else {}
        suppression = "fills" if model.fills else "zero"
        summary = ExplainSummary(
            task=subject.task.name,
            spec=subject.spec,
            settings=identity,
            model_name=model.files.path.name,
            reading=subject.reading,
            classes=data.names,
            layers=model.layers,
            suppression=self.audit.summary.identity.suppression if self.audit else suppression,
            images=entries,
            notes=self.reporter.notes,
        )
        if self.folder:
            shortcuts = self.audit.summary.shortcuts if self.audit else []
            page = render(
                "explain/report.html",
                title=summary.model_name,
                summary=summary,
                pictures=[pictures_of(model, data, explanation) for explanation in explanations],
                similar=similar,
                shortcuts={shortcut.class_index for shortcut in shortcuts if shortcut.box},
                words=sentences,
            )
            with self.folder.saving(identity) as commit:
                _write_maps(commit, explanations)
                commit.text(REPORT, page)
                commit.json(EXPLAIN, summary)
        return Explanations(summary, [x.evidence for x in explanations], self.path)

    def _check(self, subject: Subject, data: Prepared) -> None:
        """Refuse a model that cannot be explained, and say so if its scores are not its own."""
        if subject.task.picks_one_class and (rule := subject.model.info.decision_rule):
            self.reporter.note(
                f"The model decides by a rule of its own: {rule}. Its scores are restated here, so "
                "that the answer is the class with the highest, and a threshold lies at 50%."
            )
        if len(data.input_format.size) != 2:
            raise InputError("`explain` draws maps of 2-D images, and this model takes none.")
        require_layers(subject.model.layers)

    def _similar_patches(
        self, model: Model, entries: Sequence[Explained]
    ) -> dict[Channel, list[Excerpt]]:
        """Find what excites the entries' channels in the audit's images, if there is an audit."""
        channels = list(dict.fromkeys(channel for entry in entries for channel in entry.channels))
        if not (self.audit and self.audit.allows_pictures(self.reporter) and channels):
            return {}
        try:
            data, rows = self.audit.images(model, self.audit.record.images, self.reporter)
        except InputError:
            self.reporter.note(
                "The audit's images cannot be found, so no similar patches are shown."
            )
            return {}
        with self.reporter.task("Finding similar patches", None):
            return similar_patches(model, data, rows, channels)


def _write_maps(commit: Commit, explanations: Sequence[Explanation]) -> None:
    for explanation in explanations:
        if explanation.entry.map and explanation.evidence is not None:
            with commit.file(explanation.entry.map) as file:
                np.save(file, explanation.evidence)
