"""Grade a segmenter. A target is a *region*: all the pixels of one class in one mask.

A region is taken for the class that most of its pixels get. Among labels, a pixel of -1 is void.
"""

import operator
from collections.abc import Sequence

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions
from weaklink.tasks.cases import Graded, is_found, new_cases
from weaklink.tasks.grader import Grader
from weaklink.tasks.measures import Measure, Ratio
from weaklink_proto.regions import FEWEST_PIXELS, MOVED_SHARE, counted_areas

# An image's mean IoU counts as this many observations.
OBSERVATIONS = 8
# No IoU counts as lower than this, so that one bad mask decides nothing.
LEAST_IOU = 0.02


class RegionGrader(Grader):
    metric_name = measure_name = "mean IoU"
    flip_rule = f"a region of {FEWEST_PIXELS} pixels or more counts at its own size"

    def confusion(self, decisions: Decisions, labels: Decisions) -> Array:
        """Counts the pixels by label and by prediction, in shares of the image: [classes, classes]."""
        is_labelled = labels.pixels >= 0
        pairs = (
            labels.pixels[is_labelled].astype(np.int64) * self.classes
            + decisions.pixels[is_labelled]
        )
        counts = np.bincount(pairs, minlength=self.classes**2)
        return np.asarray(counts.reshape(self.classes, -1) / labels.pixels.size)

    def grade(self, decisions: Decisions, labels: Decisions, are_stand_ins: bool = False) -> Graded:
        if not decisions.is_finite:
            return Graded(self._all_missed(labels))
        confusion = self.confusion(decisions, labels)
        labelled = confusion.sum(axis=1)
        predicted = confusion.sum(axis=0)
        classes = np.flatnonzero(labelled + predicted)
        is_labelled = labelled[classes] > 0
        shares = confusion[classes] / np.where(is_labelled, labelled[classes], np.nan)[:, None]

        cases = new_cases(len(classes))
        cases["decision"] = np.where(predicted[classes] > 0, classes, NOTHING)
        cases["target"] = cases["label"] = np.where(is_labelled, classes, NOTHING)
        cases["prediction"] = np.where(is_labelled, confusion[classes].argmax(axis=1), classes)
        cases["confidence"] = shares.max(axis=1)
        cases["margin"] = shares.max(axis=1) - np.sort(shares, axis=1)[:, -2]
        cases["label_probability"] = shares[np.arange(len(classes)), classes]
        cases["area"] = predicted[classes]
        cases["intersection"] = confusion.diagonal()[classes]
        cases["union"] = (labelled + predicted - confusion.diagonal())[classes]
        # The rule for a flip counts the pixels that the mask leaves void, too.
        pixels = np.bincount(decisions.pixels.ravel().clip(0), minlength=self.classes)[classes]
        cases["is_too_small"] = pixels < MOVED_SHARE * counted_areas(pixels, decisions.pixels.size)
        return Graded(cases)

    def _all_missed(self, labels: Decisions) -> Array:
        """Gives the CASEs of an image on which the model decided nothing."""
        classes, pixels = np.unique(labels.pixels[labels.pixels >= 0], return_counts=True)
        cases = new_cases(len(classes))
        cases["target"] = cases["label"] = classes
        cases["union"] = pixels / labels.pixels.size
        return cases

    def flip_targets(self, flips: Array, cases: Array, labels: Decisions) -> tuple[Array, Array]:
        """A flip's label is the one that most of the moved pixels have."""
        flip_labels = np.where(flips["within"] >= 0, flips["within"], flips["before"])
        return flip_labels, np.where(np.isin(flip_labels, cases["target"]), flip_labels, NOTHING)

    def chance(self, cases: Array) -> float:
        """One class for all the pixels gets one region right."""
        return 1 / max(self.weight(cases), 1)

    def least_credit(self, cases: Array) -> float:
        """A region that is too small to flip stays right, whatever is suppressed."""
        kept = 1 + np.sum(is_found(cases) & cases["is_too_small"])
        return float(min(kept * self.chance(cases), 1))

    def measure(self, graded: Sequence[Graded]) -> Measure:
        """A class's IoU is of the pixels of all the images together, also those whose mask lacks it."""
        terms = operator.itemgetter("intersection", "union")
        return Ratio(graded, self.classes, terms, needs_target=False)

    def class_ious(self, cases: Array) -> Array:
        return self.measure([Graded(cases)]).per_class(np.ones(1, bool))

    def losses(self, decisions: Decisions, labels: Decisions) -> Array:
        iou = self.metric([self.grade(decisions, labels)])
        return np.array([0.0 if iou is None else -OBSERVATIONS * np.log(max(iou, LEAST_IOU))])
