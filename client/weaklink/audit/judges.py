from typing import Any

from weaklink.subject.prepared import Prepared
from weaklink.tasks import task_of
from weaklink.tasks.classify.grader import class_harms

__all__ = ["class_harms", "judge_for"]


class judge_for:
    def __init__(self, data: Prepared) -> None:
        self._data = data

    def credits(self, model: Any, images: Any, sets: Any, advance: Any) -> Any:
        return task_of(model.info).credits(model, self._data, images, sets, advance)
