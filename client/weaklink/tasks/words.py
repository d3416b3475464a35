"""The words in which pages and messages speak of a task."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    model: str
    # This names one thing that the labels say is there.
    target: str
    # This names the share that is right, and the sentence defines it.
    measure: str
    meaning: str
    # This completes "Agreement is the share of the untouched model's own ...".
    agreement: str
    # This sentence defines a flip.
    flip: str
    # This option gives the labels.
    labels: str = "--labels"
    # These name the figure that the task's users measure, for all classes and for one. They are
    # empty if that figure is the accuracy itself.
    metric: str = ""
    class_metric: str = ""


class _ByTask:
    def __getitem__(self, name: str) -> Words:
        from weaklink.tasks import TASKS

        return TASKS[name].words  # type: ignore[index]

    def items(self) -> list[tuple[str, Words]]:
        return [(name, self[name]) for name in ("classify", "multi-label", "detect", "segment")]


WORDS = _ByTask()


def words_for(task: str, is_labelled: bool) -> Words:
    from weaklink.tasks import TASKS

    return TASKS[task].words_for(is_labelled)  # type: ignore[index]
