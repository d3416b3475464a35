"""All that differs between a classifier, a multi-label model, a detector and a segmenter.

Each has a package here, with its `Task`, its labels and its grader. Other code asks the `Task` for
what it needs, and never asks which task it has.
"""

from weaklink.decisions import TaskName
from weaklink.remote.info import ModelInfo
from weaklink.tasks.classify import Classification
from weaklink.tasks.classify.grader import ClassGrader
from weaklink.tasks.detect import Detection
from weaklink.tasks.multi_label import MultiLabel
from weaklink.tasks.segment import Segmentation
from weaklink.tasks.task import Task

TASKS: dict[TaskName, Task] = {
    task.name: task for task in (Classification(), MultiLabel(), Detection(), Segmentation())
}


class UnknownTask(Task):
    """Stands in where a model's outputs fit no task. Its channels can still be listed and drawn."""

    grader_type = ClassGrader


def task_of(info: ModelInfo) -> Task:
    """Returns a model's task. A map of classes counts as a segmenter's, even if an audit is unsure."""
    if info.task:
        return TASKS[info.task]
    return TASKS["segment"] if info.pixel_classes else UnknownTask()
