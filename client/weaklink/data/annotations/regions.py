"""A segmenter's labels: masks, whose values become the model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.data.annotations.answers import Answers
from weaklink.data.images.masks import Masks
from weaklink.data.images.pixels import InputFormat
from weaklink.data.schema import Preprocessing
from weaklink.decisions import NOTHING, Decisions
from weaklink.errors import InputError
from weaklink.tasks.grader import Grader
from weaklink.tasks.segment import RegionGrader
from weaklink.wording import listed

# The usual value for pixels that are not to be judged.
VOID = 255
# A class is taken for another if this share of its pixels are.
MOSTLY = 0.6


@dataclass(frozen=True)
class MaskAnswers(Answers):
    masks: Masks
    # For 0, and then for each of the masks' labels: its class, or -1 if it is void.
    classes: list[int]
    input_format: InputFormat
    size: tuple[int, ...]

    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        """Padding is void too."""
        padding = len(self.classes)
        (places,) = self.masks.read([row], self.input_format, preprocessing, self.size, padding)
        return Decisions(
            np.empty(0, int), np.empty(0), pixels=np.array([*self.classes, NOTHING])[places]
        )

    def identity(self) -> object:
        return [self.masks.hashes, self.masks.binary, self.classes]

    def fault(self, grader: Grader, found: Sequence[Decisions], labels: Sequence[Decisions]) -> str:
        """One class that is taken for another is the model's fault. Most of them, one for one, is not."""
        assert isinstance(grader, RegionGrader)
        confusion = np.sum(list(map(grader.confusion, found, labels)), axis=0)
        present = np.flatnonzero(confusion.sum(axis=1))
        clear = [x for x in present if confusion[x].max() > MOSTLY * confusion[x].sum()]
        moved = {x: confusion[x].argmax() for x in clear if confusion[x].argmax() != x}
        is_exchange = any(moved.get(other) == x for x, other in moved.items())
        if not (is_exchange or len(set(moved.values())) > max(len(present) / 2, 1)):
            return ""
        pairs = listed(f"{self.names[x]!r} as {self.names[other]!r}" for x, other in moved.items())
        return f"The masks' values look permuted: their pixels keep getting another class ({pairs})"


def mask_answers(
    masks: Masks, names: list[str], input_format: InputFormat, size: tuple[int, ...]
) -> list[Answers]:
    count = len(names)
    values = [0, *masks.labels]
    ways: dict[str, list[int]] = {}
    if len(values) == count:
        ways["the masks' values, in rising order"] = list(range(count))
    as_indices = [NOTHING if value == VOID >= count else value for value in values]
    if max(as_indices) < count and max(as_indices) > 0:
        ways = {"the masks' values are output indices": as_indices}
    elif max(as_indices) == count > 2:
        ways["the masks' values count from 1, and 0 is void"] = [
            max(x - 1, NOTHING) for x in as_indices
        ]
    if not ways or (masks.labels[-1] > 0xFFFF and count > 2):
        other = (
            "If they number objects or are smoothed, pass --binary-masks"
            if count == 2
            else "Save them so"
        )
        raise InputError(
            f"The masks hold the values {listed(values, 8)}, and the model's classes run from 0 to "
            f"{count - 1}. A mask holds each pixel's class, as a grey level or a palette's index, and "
            f"{VOID} where it has none. {other}."
        )
    return [
        MaskAnswers(names, text, masks, classes, input_format, size)
        for text, classes in ways.items()
    ]
