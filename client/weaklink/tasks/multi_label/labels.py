"""A multi-label model's labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.data.labels.class_names import ClassName
from weaklink.data.labels.mappings import mappings
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Annotations, Dataset, tags_of
from weaklink.data.text import folded
from weaklink.decisions import Decisions
from weaklink.errors import InputError
from weaklink.statistics import auroc
from weaklink.tasks.class_orders import NumberedOrder, numbered_orders
from weaklink.tasks.grader import Grader
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import listed

# A label is checked if this many images have it, and as many do not.
FEWEST_EACH_WAY = 4
MOST_CHECKED = 40
# AUROCs: below the first, an output says little of a label; above the second, it follows it.
UNRELATED = 0.62
FOLLOWS = 0.93
# For a label that no output follows, to stop a run: how many times such labels must occur in all.
ENOUGH_LABELS = 24
NO_TAG = frozenset({"", "none", "no finding", "nan"})


@dataclass(frozen=True)
class TagTruth(GroundTruth):
    items: Sequence[Sequence[int]]
    indices: dict[int, int]

    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        classes = np.unique([self.indices[number] for number in self.items[row]]).astype(int)
        return Decisions(classes, np.ones(len(classes)))

    def identity(self) -> object:
        return [self.of(row, None).classes.tolist() for row in range(len(self.items))]

    def fault(self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]) -> str:
        scores = np.stack([own.scores for own in found])
        is_on = np.stack([np.isin(np.arange(grader.classes), own.classes) for own in labels])
        counts = is_on.sum(axis=0)
        checked = np.flatnonzero(np.minimum(counts, len(labels) - counts) >= FEWEST_EACH_WAY)
        checked = checked[np.argsort(-counts[checked], kind="stable")][:MOST_CHECKED].tolist()
        fits = {x: {y: auroc(is_on[:, x], scores[:, y]) for y in checked} for x in checked}
        followed = {
            x: max(fits[x], key=fits[x].__getitem__) for x in checked if fits[x][x] < UNRELATED
        }
        # Labels often go together, so a lost one may follow another. Exchanged ones follow each other.
        moved = {x: y for x, y in followed.items() if fits[x][y] > FOLLOWS and y in followed}
        if moved:
            pairs = listed(f"{self.names[x]!r} follows {self.names[y]!r}" for x, y in moved.items())
            return f"The labels look permuted: they follow the outputs of other classes ({pairs})"
        mean = np.mean([fits[x][x] for x in checked] or [1])
        if counts[checked].sum() >= ENOUGH_LABELS and mean < UNRELATED:
            return f"The outputs say next to nothing about the labels (a mean AUROC of {mean:.2f})"
        return ""


def tag_truths(
    dataset: Dataset, count: int, given: list[ClassName], own: list[ClassName]
) -> list[GroundTruth]:
    labels = dataset.annotations or tags_of(dataset)
    if labels.are_indices:
        if labels.columns not in (None, count):
            raise InputError(
                f"The labels have {labels.columns} columns, and the model has {count} classes. Give a "
                "column for each."
            )
        used = {number for item in labels.items for number in item}
        orders = numbered_orders(labels, used, count, given, own)
    else:
        labels = _split(labels, count, given or own)
        names = list(labels.classes.values())
        orders = [
            NumberedOrder(
                {x: way.indices[name] for x, name in labels.classes.items()},
                way.names,
                way.description,
            )
            for way in mappings(names, count, given, own)
        ]
    return [TagTruth(x.names, x.description, labels.items, x.indices) for x in orders]


def _split(labels: Annotations, count: int, known: list[ClassName]) -> Annotations:
    """A cell may list several tags. A space parts them only if nothing else does, and it is no name's."""
    names = {folded(text) for name in known for text in (name.shown, *name.aliases)}

    def parts(cell: str, separators: str) -> list[str]:
        pieces = [cell] if folded(cell) in names else re.split(separators, cell.strip("[](){}"))
        return [piece.strip(" '\"") for piece in pieces]

    def tags_by(separators: str) -> dict[int, list[str]]:
        found = {number: parts(cell, separators) for number, cell in labels.classes.items()}
        every = {tag for tags in found.values() for tag in tags}
        # "No finding" may be a class of the model, or the lack of any.
        empty = NO_TAG - names if known or len(every - {""}) > count else {""}
        return {x: [tag for tag in tags if folded(tag) not in empty] for x, tags in found.items()}

    def fits(found: dict[int, list[str]]) -> bool:
        every = {folded(tag) for tags in found.values() for tag in tags}
        is_numbers = all(re.fullmatch(r"[\d ]+", tag) for tag in every)
        if is_numbers and not every <= names:
            return all(tag.isdecimal() for tag in every)
        return every <= names if known else len(every) == count

    readings = [tags_by(r"[|;,]"), tags_by(r"[|;,\s]")]
    by_cell = next(filter(fits, readings), readings[0])
    tags = list(dict.fromkeys(tag for own in by_cell.values() for tag in own))
    numbers = {tag: number for number, tag in enumerate(tags)}
    items = [[numbers[tag] for cell in item for tag in by_cell[cell]] for item in labels.items]
    return Annotations("tags", items, dict(enumerate(tags)))
