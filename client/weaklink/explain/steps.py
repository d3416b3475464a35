"""Explanations from start to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.later_commands import CommandWithAudit
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.given_images import open_images
from weaklink.decisions import NOTHING
from weaklink.errors import InputError
from weaklink.evidence.canvas import Canvas
from weaklink.explain import sentences
from weaklink.explain.channels import SweptImage
from weaklink.explain.deletion import EvidenceLocator, Located
from weaklink.explain.options import ExplainOptions
from weaklink.explain.pictures import SimilarPatch, pictures_of, similar_patches
from weaklink.explain.record import (
    EXPLAIN,
    MAPS,
    Explained,
    ExplainFolder,
    ExplainSummary,
)
from weaklink.explain.subjects import MOST_OBJECTS, Claim, subject_for
from weaklink.layers import Channel
from weaklink.model import Model, require_layers
from weaklink.outline import as_html
from weaklink.page.render import render
from weaklink.progress import Reporter
from weaklink.records.run_folder import REPORT
from weaklink.subject.prepared import Prepared
from weaklink.subject.record import RunIdentity, hash_of_fills
from weaklink.subject.subject import Subject

MOST_IMAGES = 500


@dataclass(frozen=True)
class Explanations:
    # Everything in explain.json.
    summary: ExplainSummary
    # For each of `images`, its leading map at the input's size; None if there is no decision.
    maps: list[Array | None]
    folder: Path | None

    @property
    def images(self) -> list[Explained]:
        return self.summary.images

    def _repr_html_(self) -> str:
        return as_html(sentences.outline(self.summary))


class ExplainCommand(CommandWithAudit[ExplainOptions, Explanations]):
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
        """Its images are read once and have no class folders, so its own folder may lie among them."""
        super().claim()

    def run(self, subject: Subject, data: Prepared, options: ExplainOptions) -> Explanations:
        model = subject.model
        audit = self.audit
        folder = self.folder
        reporter = self.reporter
        if subject.task.picks_one_class and (rule := model.info.decision_rule):
            reporter.note(
                f"The model decides by a rule of its own: {rule}. Its scores are restated here, so "
                "that the answer is the class with the highest, and a threshold lies at 50%."
            )
        if len(data.input_format.size) != 2:
            raise InputError("`explain` draws maps of 2-D images, and this model takes none.")
        require_layers(model.layers)
        settings = self.identify(RunIdentity, subject, data, fills=hash_of_fills(model))
        rows, entries, maps = zip(*_explained(data, options.seed, reporter), strict=True)
        similar = _similar(model, audit, entries, reporter) if audit and folder else {}
        own_suppression: Final = "fills" if model.fills else "zero"
        summary = ExplainSummary(
            task=model.task,
            spec=subject.spec,
            settings=settings,
            model_name=model.files.path.name,
            reading=subject.reading,
            classes=data.names,
            layers=model.layers,
            suppression=audit.summary.identity.suppression if audit else own_suppression,
            images=list(entries),
            notes=reporter.notes,
        )
        if folder:
            page = render(
                "explain/report.html",
                title=summary.model_name,
                summary=summary,
                pictures=[pictures_of(data, *own) for own in zip(rows, entries, maps, strict=True)],
                similar=similar,
                shortcuts={x.class_index for x in audit.summary.shortcuts} if audit else set(),
                words=sentences,
            )
            with folder.saving(settings) as commit:
                for entry, evidence in zip(entries, maps, strict=True):
                    if entry.map:
                        with commit.file(entry.map) as file:
                            np.save(file, evidence)
                commit.text(REPORT, page)
                commit.json(EXPLAIN, summary)
        return Explanations(summary, list(maps), self.path)


def _explained(
    data: Prepared, seed: int, reporter: Reporter
) -> list[tuple[int, Explained, Array | None]]:
    """For each decision: its image's row, its entry and its map."""
    subject = subject_for(data.model)
    by_image = subject.claims(data.inputs)
    if crowded := sum(len(claims) > MOST_OBJECTS for claims in by_image):
        reporter.note(
            f"In {crowded} of the images, only the {MOST_OBJECTS} most confident objects are explained."
        )
    by_image = [claims[:MOST_OBJECTS] for claims in by_image]

    # All the maps come first, since the service keeps either its gradients or its sweep.
    locator = EvidenceLocator(subject, Canvas(data), seed, reporter)
    located: dict[Claim, Located] = {}
    with reporter.task("Finding the evidence", len(by_image)) as advance:
        for claims in by_image:
            located |= zip(claims, locator.locate(claims) if claims else [], strict=True)
            advance(1)

    found: list[tuple[int, Explained, Array | None]] = []
    channels = sum(layer.channels for layer in data.model.layers)
    with reporter.task("Suppressing each channel", channels * sum(map(bool, by_image))) as advance:
        for row, claims in enumerate(by_image):
            name = data.dataset.ids[row]
            if not claims:
                found.append((row, _no_decision(name), None))
                continue
            swept = SweptImage(subject, data.inputs, claims, advance)
            found += [
                (row, _entry(name, x, swept, located[x]), located[x].leading_map) for x in claims
            ]
    return found


def _entry(name: str, claim: Claim, swept: SweptImage, located: Located) -> Explained:
    clean = swept.outcome(claim)
    deciders = swept.deciders(claim, located.by_channel)
    return Explained(
        image=name,
        decision=claim.number,
        box=claim.box,
        prediction=claim.label,
        score=clean.score,
        runner_up=clean.rival,
        runner_up_score=clean.rival_score,
        channels=[effect.channel for effect in deciders.effects],
        effects=deciders.effects,
        flipping_channels=deciders.flipping_channels,
        flipped_together=deciders.flipped_together,
        map=f"{MAPS}/{claim.row}-{claim.number}.npy",
        deletions=located.deletions,
        shares=located.shares,
        random_scores=located.random_scores,
    )


def _no_decision(name: str) -> Explained:
    return Explained(
        image=name, prediction=NOTHING, runner_up=NOTHING, channels=[], effects=[], map=None,
        deletions=[], shares=[], random_scores=[],
    )  # fmt: skip


def _similar(
    model: Model, audit: EarlierAudit, entries: Sequence[Explained], reporter: Reporter
) -> dict[Channel, list[SimilarPatch]]:
    if not audit.allows_pictures(reporter):
        return {}
    if not (channels := list(dict.fromkeys(x for entry in entries for x in entry.channels))):
        return {}
    try:
        data, rows = audit.images(model, audit.record.images, reporter)
    except InputError:
        reporter.note("The audit's images cannot be found, so no similar patches are shown.")
        return {}
    with reporter.task("Finding similar patches", None):
        return similar_patches(data, rows, channels)
