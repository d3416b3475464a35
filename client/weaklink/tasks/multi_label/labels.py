"""A multi-label model's labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.data.labels.class_names import ClassName
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Annotations, Dataset, named_tags, tags_of
from weaklink.data.text import folded
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.statistics import auroc
from weaklink.tasks.class_orders import NumberedOrder, numbered_orders
from weaklink.tasks.grader import Grader
from weaklink.tasks.task import KnownClasses
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import listed

# A label is checked if this many images have it, and as many do not.
FEWEST_EACH_WAY = 4
MOST_CHECKED = 40
# An output with a lower AUROC than this says little about a label.
UNRELATED = 0.62
# An output with a higher AUROC than this follows the label.
FOLLOWS = 0.93
# Labels that no output follows stop a run only if they occur this many times in all.
ENOUGH_LABELS = 24
NO_TAG = frozenset({"", "none", "no finding", "nan"})


@dataclass(frozen=True)
class TagTruth(GroundTruth):
    items: Sequence[Sequence[int]]
    # This leads from the labels' number for a class to the model's.
    indices: dict[int, int]

    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        classes = np.unique([self.indices[number] for number in self.items[row]]).astype(int)
        return Decisions(classes, np.ones(len(classes)))

    def identity(self) -> object:
        return [self.of(row, None).classes.tolist() for row in range(len(self.items))]

    def fault(
        self, grader: Grader, decisions: Sequence[Decisions], labels: Sequence[Decisions]
    ) -> str:
        scores = np.stack([image.scores for image in decisions])
        is_on = np.stack([np.isin(np.arange(grader.classes), image.classes) for image in labels])
        counts = is_on.sum(axis=0)
        checked = np.flatnonzero(np.minimum(counts, len(labels) - counts) >= FEWEST_EACH_WAY)
        checked = checked[np.argsort(-counts[checked], kind="stable")][:MOST_CHECKED]
        if not len(checked):
            return ""
        # This says how well each output follows each label: [checked, checked].
        fits = np.array(
            [[auroc(on, output) for output in scores.T[checked]] for on in is_on.T[checked]]
        )
        is_lost = fits.diagonal() < UNRELATED
        followed = fits.argmax(axis=1)
        # Labels often go together, so a lost one may follow another. Exchanged ones follow each other.
        is_moved = is_lost & is_lost[followed] & (fits.max(axis=1) > FOLLOWS)
        if is_moved.any():
            moves = np.column_stack([checked, checked[followed]])[is_moved]
            pairs = listed(f"{self.names[lost]!r} follows {self.names[by]!r}" for lost, by in moves)
            return f"The labels look permuted: they follow the outputs of other classes ({pairs})"
        mean = fits.diagonal().mean()
        if counts[checked].sum() >= ENOUGH_LABELS and mean < UNRELATED:
            return f"The outputs say next to nothing about the labels (a mean AUROC of {mean:.2f})"
        return ""


def tag_truths(dataset: Dataset, classes: KnownClasses) -> list[GroundTruth]:
    """Lists every way in which the tags could map to the model's classes."""
    count = classes.info.classes
    labels = dataset.annotations or tags_of(dataset)
    if labels.are_indices:
        if labels.columns not in (None, count):
            raise InputError(
                f"The labels have {labels.columns} columns, and the model has {count} classes. Give a "
                "column for each."
            )
        used = {number for item in labels.items for number in item}
        orders = numbered_orders(labels, used, classes)
    else:
        labels = _split(labels, count, classes.known)
        ways = classes.mappings(list(labels.classes.values()))
        orders = [NumberedOrder.of(way, labels.classes) for way in ways]
    return [TagTruth(way.names, way.description, labels.items, way.indices) for way in orders]


def _split(labels: Annotations, count: int, known: list[ClassName]) -> Annotations:
    """Splits cells that list several tags. Spaces part tags only if nothing else gives the classes."""
    names = {folded(text) for name in known for text in (name.shown, *name.aliases)}

    def parts(cell: str, separators: str) -> list[str]:
        pieces = [cell] if folded(cell) in names else re.split(separators, cell.strip("[](){}"))
        return [piece.strip(" '\"") for piece in pieces]

    def tags_by(separators: str) -> dict[int, list[str]]:
        split = {number: parts(cell, separators) for number, cell in labels.classes.items()}
        every = {tag for tags in split.values() for tag in tags}
        # "No finding" may be a class of the model, or the lack of any.
        empty = NO_TAG - names if known or len(every - {""}) > count else {""}
        return {
            cell: [tag for tag in tags if folded(tag) not in empty] for cell, tags in split.items()
        }

    def fits(split: dict[int, list[str]]) -> bool:
        every = {folded(tag) for tags in split.values() for tag in tags}
        is_numbers = all(re.fullmatch(r"[\d ]+", tag) for tag in every)
        if is_numbers and not every <= names:
            return all(tag.isdecimal() for tag in every)
        return every <= names if known else len(every) == count

    readings = [tags_by(r"[|;,]"), tags_by(r"[|;,\s]")]
    by_cell = next(filter(fits, readings), readings[0])
    distinct = list(dict.fromkeys(tag for tags in by_cell.values() for tag in tags))
    return named_tags(
        ([tag for cell in item for tag in by_cell[cell]] for item in labels.items), distinct
    )
