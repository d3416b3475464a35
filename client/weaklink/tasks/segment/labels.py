"""A segmenter's labels: masks, whose values become the model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.data.images.geometry import Size
from weaklink.data.masks.mapping_text import as_option
from weaklink.data.masks.proof import MOSTLY
from weaklink.data.masks.reader import Masks
from weaklink.data.masks.values import spelled
from weaklink.data.schema import Preprocessing
from weaklink.decisions import NOTHING, Decisions
from weaklink.tasks.grader import Grader
from weaklink.tasks.segment.grader import RegionGrader
from weaklink.tasks.truth import GroundTruth
from weaklink.wording import listed

# Only masks that number their objects have more values than this.
MOST_RECORDED_VALUES = 1024


@dataclass(frozen=True)
class MaskTruth(GroundTruth):
    masks: Masks
    # Each of the masks' values has a class here, which is NOTHING if it is void.
    classes: tuple[int, ...]
    input_size: Size
    map_size: Size

    advice = "If the model is right, say what the masks' values are with --mask-values"

    def of(self, row: int, preprocessing: Preprocessing | None) -> Decisions:
        """Fits the mask to the model's map. Padding is void."""
        places = self.masks.fitted(row, self.input_size, preprocessing, self.map_size)
        classes = np.array([*self.classes, NOTHING], np.int16)
        return Decisions(np.empty(0, int), np.empty(0), pixels=classes[places])

    def identity(self) -> object:
        return [self.masks.hashes, self.masks.values, self.classes]

    def mask_values(self) -> dict[str, int]:
        values = self.masks.values[:MOST_RECORDED_VALUES]
        return dict(zip(map(spelled, values), self.classes, strict=False))

    def fault(
        self, grader: Grader, decisions: Sequence[Decisions], labels: Sequence[Decisions]
    ) -> str:
        """One class that is taken for another is the model's fault. Most of them, one for one, is not."""
        assert isinstance(grader, RegionGrader)
        confusion = np.sum(list(map(grader.confusion, decisions, labels)), axis=0)
        present = np.flatnonzero(confusion.sum(axis=1)).tolist()
        taken_for = confusion.argmax(axis=1).tolist()
        is_clear = confusion.max(axis=1) > MOSTLY * confusion.sum(axis=1)
        moved = {
            label: taken_for[label]
            for label in present
            if is_clear[label] and taken_for[label] != label
        }
        is_exchange = any(moved.get(other) == label for label, other in moved.items())
        if not (is_exchange or len(set(moved.values())) > max(len(present) / 2, 1)):
            return ""
        pairs = listed(
            f"{self.names[label]!r} as {self.names[other]!r}" for label, other in moved.items()
        )
        mended = [moved.get(label, label) for label in self.classes]
        option = as_option(self.masks.values, mended, self.names)
        return (
            f"The masks' values, or the model's classes, look permuted: pixels keep getting another "
            f"class ({pairs}). The decisions would fit {option}"
        )
