"""The figures that each task's users measure: mAP, mean IoU and mean F1.

None of them is a mean over images. So each is kept in a form from which it can be worked out again
for any subset of the images, which is how `tasks.estimates` finds its precision.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array

# As COCO has them: the recalls at which a class's precision is read.
RECALLS = np.linspace(0, 1, 101)


class Measure(ABC):
    """A figure for each class, over some numbered images. The task's figure is their mean."""

    def __init__(self, images: int, classes: int, targets: tuple[Array, Array]) -> None:
        """`targets` has the image and the class of each thing that the labels say is there."""
        self.images = images
        self.classes = classes
        self.target_images, self.target_classes = targets

    @abstractmethod
    def per_class(self, is_kept: Array) -> Array:
        """Each class's figure on the images that are kept. NaN for one that does not count."""

    @property
    def value(self) -> float | None:
        """The mean over the classes, on all the images. None if no class counts."""
        mean = class_mean(self.per_class(np.ones(self.images, bool)))
        return None if np.isnan(mean) else mean

    def target_counts(self, is_kept: Array) -> Array:
        return np.bincount(self.target_classes[is_kept[self.target_images]], minlength=self.classes)

    def holders(self, is_kept: Array) -> Array:
        """How many kept images hold a target of each class and, last, of any class."""
        is_own = is_kept[self.target_images]
        images = self.target_images[is_own]
        pairs = np.unique(images.astype(np.int64) * self.classes + self.target_classes[is_own])
        by_class = np.bincount(pairs % self.classes, minlength=self.classes)
        return np.append(by_class, len(np.unique(images)))


def class_mean(figures: Array) -> float:
    return np.nan if np.isnan(figures).all() else float(np.nanmean(figures))


@dataclass(frozen=True)
class Parts:
    """What images add to their classes' ratios. Each array has a value for each part."""

    images: Array
    classes: Array
    numerators: Array
    denominators: Array


class Ratio(Measure):
    """A sum over the images, divided by another, as IoU and F1 are."""

    def __init__(
        self,
        images: int,
        classes: int,
        targets: tuple[Array, Array],
        parts: Parts,
        needs_target: bool,
    ) -> None:
        """With `needs_target`, a class that is only ever predicted does not count."""
        super().__init__(images, classes, targets)
        self._parts = parts
        self._needs_target = needs_target

    def per_class(self, is_kept: Array) -> Array:
        parts = self._parts
        weights = is_kept[parts.images]
        numerators = np.bincount(parts.classes, parts.numerators * weights, self.classes)
        denominators = np.bincount(parts.classes, parts.denominators * weights, self.classes)
        counts = self.target_counts(is_kept) if self._needs_target else denominators
        return np.asarray(numerators / np.where(counts > 0, denominators, np.nan))


class AveragePrecision(Measure):
    """COCO's AP, averaged over the IoUs at which the objects were matched."""

    def __init__(
        self,
        images: int,
        classes: int,
        targets: tuple[Array, Array],
        detections: tuple[Array, Array],
        ious: int,
    ) -> None:
        """`detections` has each one's image, and the DETECTIONs. The first `ious` matchings count."""
        super().__init__(images, classes, targets)
        owners, found = detections
        order = np.lexsort((-found["score"], found["class"]))
        by_class = np.split(order, np.searchsorted(found["class"][order], np.arange(1, classes)))
        self._rankings = {
            label: _Ranking(owners[by_class[label]], found[by_class[label]], ious)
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
        self._images = images
        # For each IoU: the places of the hits, and of the objects that lie in a crowd.
        self._matchings = [
            (
                np.flatnonzero(detections["is_hit"][:, level]),
                np.flatnonzero(detections["is_ignored"][:, level]),
            )
            for level in range(ious)
        ]

    def average_precision(self, is_kept_image: Array, targets: int) -> float:
        is_kept = is_kept_image[self._images]
        ranks = np.cumsum(is_kept)
        each = []
        for all_hits, all_ignored in self._matchings:
            hits = all_hits[is_kept[all_hits]]
            ignored = all_ignored[is_kept[all_ignored]]
            each.append(_mean_precision(ranks[hits] - np.searchsorted(ignored, hits), targets))
        return float(np.mean(each))


def _mean_precision(hit_ranks: Array, targets: int) -> float:
    """The mean, over the recalls, of the best precision at that recall or any higher one."""
    hits = np.arange(1, len(hit_ranks) + 1)
    precisions = np.maximum.accumulate((hits / hit_ranks)[::-1])[::-1]
    return float(np.append(precisions, 0)[np.searchsorted(hits / targets, RECALLS)].mean())
