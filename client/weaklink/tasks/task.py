"""What the rest of the client may ask of a model's task."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from weaklink.data.labels.class_names import ClassName
from weaklink.data.sources.dataset import Annotations, Dataset
from weaklink.decisions import Decisions, TaskName
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.remote.info import ModelInfo
from weaklink.tasks.grader import Grader
from weaklink.tasks.outputs import OutputSample
from weaklink.tasks.truth import GroundTruth
from weaklink.tasks.words import WORDS, Words
from weaklink.wording import listed

LabelKind = Literal["classes", "tags", "boxes", "masks"]


@dataclass(frozen=True)
class KnownClasses:
    """What is known about a model's classes before any label is read."""

    info: ModelInfo
    # The names that the user gave, and the names in the model's file. Either list may be empty.
    given: list[ClassName]
    declared: list[ClassName]

    @property
    def are_named(self) -> bool:
        return bool(self.given or self.declared)

    @property
    def names(self) -> list[str]:
        """The name of each class, or its index if it has none."""
        named = [name.shown for name in self.given or self.declared]
        return named or [str(index) for index in range(self.info.any_classes)]


class Task:
    name: ClassVar[TaskName]
    grader_type: ClassVar[type[Grader]]
    label_kind: ClassVar[LabelKind | None] = None
    # A crop would cut off objects or pixels that the model is meant to decide on.
    sees_whole_images: ClassVar[bool] = False
    # How every such model is usually fitted to its images. It is empty if they share no habit.
    usual_fit: ClassVar[str] = ""
    # Each image gets exactly one class, so a single label for each image bears a reading out.
    picks_one_class: ClassVar[bool] = False
    # Each decision has a box, which moves with the picture and needs no class for the background.
    decides_boxes: ClassVar[bool] = False
    # How such a model can be read as a classifier, if it can.
    scores_advice: ClassVar[str] = ""

    @property
    def words(self) -> Words:
        return WORDS[self.name]

    def grader(self, info: ModelInfo) -> Grader:
        return self.grader_type(
            info.classes, info.threshold, info.candidate_threshold, info.probabilities
        )

    def unnamed_classes(self, count: int) -> list[str]:
        """Words for classes that nothing names."""
        return ["object"] if count == 1 else [f"class {index}" for index in range(count)]

    def ground_truths(
        self, dataset: Dataset, classes: KnownClasses, reporter: Reporter
    ) -> list[GroundTruth]:
        """Every way in which the data's labels could map to the model's classes.

        The list is empty if the data has no labels for this task. Masks are opened elsewhere, since
        it takes the model's decisions to tell what their values mean.
        """
        if annotations := self._usable_annotations(dataset, reporter):
            return self._from_annotations(annotations, classes)
        if dataset.labels is not None:
            reporter.note(
                f"A class for each image is no label for a {self.words.model}. Give them with "
                f"{self.words.labels}."
            )
        return []

    def _from_annotations(self, labels: Annotations, classes: KnownClasses) -> list[GroundTruth]:
        return []

    def _usable_annotations(self, dataset: Dataset, reporter: Reporter) -> Annotations | None:
        """Refuses another task's labels, and this task's if they cannot be read."""
        labels = dataset.annotations
        if labels is None:
            return None
        suits = labels.kind == self.label_kind
        if not (suits or labels.fault):
            raise InputError(
                f"The labels are {labels.kind}, and the model is a {self.words.model}, which needs "
                f"{self.label_kind}. Give those, or only the images."
            )
        if suits and labels.fault:
            raise InputError(labels.fault)
        if labels.note:
            reporter.note(labels.note)
        return labels if suits else None

    def misreading(self, sample: OutputSample) -> str:
        """Says how the outputs show that the model is misread. It is empty if they do not."""
        return ""

    def only_decision(
        self, found: Decisions, names: list[str], threshold: float
    ) -> tuple[str, bool]:
        """Describes the decision of a model that makes the same one on every image.

        Returns words that complete "The model ... any of the images", and whether that decision
        leaves an audit nothing to work on.
        """
        named = listed(repr(names[index]) for index in found.classes)
        return f"gives {f'nothing but {named}' if named else 'no label'} to", False
