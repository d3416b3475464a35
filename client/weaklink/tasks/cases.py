"""The tables in which the grading of images is kept, whatever the task.

A *target* is something that the labels say is there: an image's class, an object, a label that is
on, or a class's region. With no labels, the clean decisions are the targets. A *case* is a target,
a decision, or a decision with the target that it is about.

An image's *credit*, from 0 to 1, is how right the model is about it. Its *weight* is what that
credit counts for among the images.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import NOTHING, Decisions

CASE = np.dtype(
    [
        # These two are numbered within the image. Either is NOTHING if there is none.
        ("decision", np.int32),
        ("target", np.int32),
        ("label", np.int32),
        ("prediction", np.int32),
        # These are the decision's score, how far that is from changing it, and the label's score.
        ("confidence", np.float64),
        ("margin", np.float64),
        ("label_probability", np.float64),
        # A detector fills these in. `box` is the decision's, or the target's if that was missed.
        ("box", np.float32, 4),
        ("label_box", np.float32, 4),
        # A segmenter fills these in, as shares of the image: the pixels that get the class, those
        # that have it in the mask too, and those that have it in either.
        ("area", np.float64),
        ("intersection", np.float64),
        ("union", np.float64),
        # A region may have too few pixels ever to flip.
        ("is_too_small", bool),
    ]
)
NUMBER_COLUMNS = ("decision", "target", "label", "prediction")
SCORE_COLUMNS = ("confidence", "margin", "label_probability")
REGION_COLUMNS = ("area", "intersection", "union")
# A record keeps each box in four columns.
BOX_COLUMNS = ("left", "top", "right", "bottom")
LABEL_BOX_COLUMNS = tuple(f"label_{name}" for name in BOX_COLUMNS)

# COCO matches objects with labels at each of these IoUs.
MAP_IOUS = np.linspace(0.5, 0.95, 10)
# mAP ranks every object, whatever its score. At each IoU, it is a hit, lies in a crowd, or is false.
DETECTION = np.dtype(
    [
        ("class", np.int32),
        ("score", np.float32),
        ("is_hit", bool, len(MAP_IOUS)),
        ("is_ignored", bool, len(MAP_IOUS)),
    ]
)

# An OUTCOME sums up the grading of one image. Saved progress holds these, so the fields are fixed.
OUTCOME = np.dtype(
    [
        # This is the image's row in the data.
        ("row", "i8"),
        # Only a classifier fills these six in. With no labels, its prediction is its label.
        ("label", "i4"),
        ("prediction", "i4"),
        ("runner_up", "i4"),
        # The margin is the top probability less the runner-up's.
        ("margin", "f8"),
        ("confidence", "f8"),
        ("label_probability", "f8"),
        ("weight", "f8"),
        ("credit", "f8"),
        # This much credit is left once suppressions have broken the model.
        ("chance", "f8"),
    ]
)


@dataclass(frozen=True)
class Graded:
    """One image's CASEs, and for a detector its DETECTIONs."""

    cases: Array
    detections: Array = field(default_factory=lambda: np.empty(0, DETECTION))
    # These are the detector's objects that can explain a miss. A record does not keep them.
    objects: Decisions | None = None


def new_cases(count: int) -> Array:
    """Makes CASEs that have no decision and no target yet."""
    cases = np.zeros(count, CASE)
    for name in NUMBER_COLUMNS:
        cases[name] = NOTHING
    for name in (*SCORE_COLUMNS, "label_box"):
        cases[name] = np.nan
    return cases


def joined(tables: Sequence[Array]) -> tuple[Array, Array]:
    """Joins a table for each image into one. Returns the image of each row, and the rows."""
    images = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return images, np.concatenate(tables)


def is_target(cases: Array) -> Array:
    return np.asarray(cases["target"] >= 0)


def is_found(cases: Array) -> Array:
    """Marks the targets that the model gives the right class."""
    return np.asarray(is_target(cases) & (cases["prediction"] == cases["label"]))


def is_false(cases: Array) -> Array:
    """Marks the decisions about something that is not there."""
    return np.asarray((cases["label"] == NOTHING) & (cases["prediction"] != NOTHING))
