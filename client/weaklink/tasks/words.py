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
