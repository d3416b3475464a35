"""The figures that each task's users measure: mAP, mean IoU and mean F1.

None of them is a mean over images. So each is kept in a form from which it can be worked out again
for any subset of the images, which is how `tasks.estimates` finds its precision.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.tasks.cases import Graded, is_target, joined

# COCO reads a class's precision at these recalls.
RECALLS = np.linspace(0, 1, 101)


class Measure(ABC):
    """A figure for each class, over some numbered images. The task's figure is their mean."""

    def __init__(self, graded: Sequence[Graded], classes: int) -> None:
        self.images = len(graded)
        self.classes = classes
        self._case_images, self._cases = joined([image.cases for image in graded])
        self.target_images = self._case_images[is_target(self._cases)]
        self.target_classes = self._cases["label"][is_target(self._cases)]

    @abstractmethod
    def per_class(self, is_kept: Array) -> Array:
        """Gives each class's figure on the images that are kept, or NaN if it does not count."""

    @property
    def value(self) -> float | None:
        """The mean over the classes, on all the images. It is None if no class counts."""
        mean = class_mean(self.per_class(np.ones(self.images, bool)))
        return None if np.isnan(mean) else mean

    def target_counts(self, is_kept: Array) -> Array:
        return np.bincount(self.target_classes[is_kept[self.target_images]], minlength=self.classes)

    def holders(self, is_kept: Array) -> Array:
        """Counts the kept images that hold a target of each class and, last, of any class."""
        is_counted = is_kept[self.target_images]
        images = self.target_images[is_counted]
        pairs = np.unique(images.astype(np.int64) * self.classes + self.target_classes[is_counted])
        by_class = np.bincount(pairs % self.classes, minlength=self.classes)
        return np.append(by_class, len(np.unique(images)))


def class_mean(figures: Array) -> float:
    return np.nan if np.isnan(figures).all() else float(np.nanmean(figures))


class Ratio(Measure):
    """A sum over each class's cases, divided by another, as IoU and F1 are."""

    def __init__(
        self,
        graded: Sequence[Graded],
        classes: int,
        terms: Callable[[Array], tuple[Array, Array]],
        needs_target: bool,
    ) -> None:
        """`terms` says what each case adds to the numerator and to the denominator.

        With `needs_target`, a class that is only ever predicted does not count.
        """
        super().__init__(graded, classes)
        cases = self._cases
        self._case_classes = np.where(is_target(cases), cases["label"], cases["prediction"])
        self._terms = terms(cases)
        self._needs_target = needs_target

    def per_class(self, is_kept: Array) -> Array:
        weights = is_kept[self._case_images]
        numerators, denominators = (
            np.bincount(self._case_classes, terms * weights, self.classes) for terms in self._terms
        )
        counts = self.target_counts(is_kept) if self._needs_target else denominators
        return np.asarray(numerators / np.where(counts > 0, denominators, np.nan))


class AveragePrecision(Measure):
    """COCO's AP, averaged over the IoUs at which the objects were matched."""

    def __init__(self, graded: Sequence[Graded], classes: int, ious: int) -> None:
        """Only the matchings at the first `ious` of MAP_IOUS count."""
        super().__init__(graded, classes)
        images, objects = joined([image.detections for image in graded])
        order = np.lexsort((-objects["score"], objects["class"]))
        by_class = np.split(order, np.searchsorted(objects["class"][order], np.arange(1, classes)))
        self._rankings = {
            label: _Ranking(images[by_class[label]], objects[by_class[label]], ious)
            for label in np.unique(self.target_classes).tolist()
        }

    def per_class(self, is_kept: Array) -> Array:
        targets = self.target_counts(is_kept)
        figures = np.full(self.classes, np.nan)
        for label in np.flatnonzero(targets).tolist():
            figures[label] = self._rankings[label].average_precision(is_kept, targets[label])
        return figures


class _Ranking:
    """One class's objects, the highest score first."""

    def __init__(self, images: Array, detections: Array, ious: int) -> None:
        # Whatever ranks below the last hit changes no precision that counts.
        end = np.max(np.flatnonzero(detections["is_hit"].any(axis=1)) + 1, initial=0)
        detections = detections[:end]
        self._images = images[:end]
        # Leaving images out leaves most classes as they were, so each result is kept.
        self._known: dict[tuple[bytes, int], float] = {}
        # Each IoU has the places of the hits, and of the objects that lie in a crowd.
        self._matchings = [
            (
                np.flatnonzero(detections["is_hit"][:, level]),
                np.flatnonzero(detections["is_ignored"][:, level]),
            )
            for level in range(ious)
        ]

    def average_precision(self, is_kept_image: Array, targets: int) -> float:
        is_kept = is_kept_image[self._images]
        key = np.packbits(is_kept).tobytes(), targets
        if key not in self._known:
            self._known[key] = self._of_objects(is_kept, targets)
        return self._known[key]

    def _of_objects(self, is_kept: Array, targets: int) -> float:
        ranks = np.cumsum(is_kept)
        by_iou = []
        for all_hits, all_ignored in self._matchings:
            hits = all_hits[is_kept[all_hits]]
            ignored = all_ignored[is_kept[all_ignored]]
            by_iou.append(_mean_precision(ranks[hits] - np.searchsorted(ignored, hits), targets))
        return float(np.mean(by_iou))


def _mean_precision(hit_ranks: Array, targets: int) -> float:
    """Averages, over the recalls, the best precision at that recall or any higher one."""
    hits = np.arange(1, len(hit_ranks) + 1)
    precisions = np.maximum.accumulate((hits / hit_ranks)[::-1])[::-1]
    return float(np.append(precisions, 0)[np.searchsorted(hits / targets, RECALLS)].mean())
