"""One number for how well each image went, by which harmed images are found and carriers are proven."""

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import GradedRun
from weaklink.tasks.cases import is_false
from weaklink.tasks.task import Task


def false_counts(task: Task, grading: GradedRun, rows: Array) -> Array | None:
    """Counts each image's decisions about things that are not there, if the task has such."""
    if not task.may_decide_nothing:
        return None
    return np.array([is_false(image.cases).sum() for image in grading.graded(rows)])


def goodness(task: Task, grading: GradedRun, rows: Array) -> Array:
    """Scores each image by its credit, less what that leaves out: false decisions and poor regions."""
    outcomes = grading.outcomes[rows]
    scores = outcomes["credit"] * outcomes["weight"]
    if (false := false_counts(task, grading, rows)) is not None:
        scores -= false
    if task.decides_pixels:
        scores -= [task.changes.difference(image.cases) for image in grading.graded(rows)]
    return np.asarray(scores)
