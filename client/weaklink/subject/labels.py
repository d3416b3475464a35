"""Find the labels that suit a model's task."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from weaklink.data.masks.reader import open_masks
from weaklink.data.masks.value_map import ValueMap
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject import prepare
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.input_size import input_format_of
from weaklink.subject.options import DataOptions
from weaklink.tasks.labels.boxes import box_truths, require_same_proportions
from weaklink.tasks.labels.masks import MaskLabels
from weaklink.tasks.labels.tags import tag_truths
from weaklink.tasks.labels.truth import GroundTruth
from weaklink.tasks.words import WORDS

KINDS = {"multi-label": "tags", "detect": "boxes", "segment": "masks"}


@dataclass(frozen=True)
class TaskLabels:
    """As far as they can be read before the images are."""

    answers: list[GroundTruth]
    masks: MaskLabels | None = None

    def fitted(self, data: Survey, options: DataOptions, reporter: Reporter) -> list[GroundTruth]:
        """Every way to take them. It is empty if there are none."""
        dataset = data.reader.dataset
        if self.masks:
            return [self.masks.answers(data, options, reporter)]
        if self.answers and dataset.annotations and dataset.annotations.kind == "boxes":
            require_same_proportions(dataset.annotations, dataset.ids, data.scan.image_sizes)
        return self.answers


def open_labels(
    model: Model,
    dataset: Dataset,
    options: DataOptions,
    masks: Sequence[Path],
    value_map: ValueMap | None,
    reporter: Reporter,
) -> TaskLabels:
    task = model.info.task
    assert task
    words = WORDS[task]
    if task == "segment" and (found := _mask_labels(model, dataset, masks, value_map, reporter)):
        return TaskLabels([], found)
    labels = dataset.annotations
    if labels and labels.kind != KINDS[task] and not labels.fault:
        raise InputError(
            f"The labels are {labels.kind}, and the model is a {words.model}, which needs {KINDS[task]}. "
            "Give those, or only the images."
        )
    if labels and labels.fault and labels.kind == KINDS[task]:
        raise InputError(labels.fault)
    if labels and labels.note:
        reporter.note(labels.note)

    count = model.classes
    given, own = prepare.known_names(model, options)
    if task == "multi-label" and (dataset.labels is not None or (labels and not labels.fault)):
        if dataset.path and dataset.path.is_dir() and not labels:
            reporter.note(
                "The model is multi-label, and folders give each image one label, so any other that "
                "comes on counts as false. If the highest is meant to win, pass --task classify."
            )
        return TaskLabels(tag_truths(dataset, count, given, own))
    if labels and labels.kind == KINDS[task] == "boxes":
        return TaskLabels(box_truths(labels, count, given, own))
    if dataset.labels is not None:
        reporter.note(
            f"A class for each image is no label for a {words.model}. Give them with {words.labels}."
        )
    return TaskLabels([])


def _mask_labels(
    model: Model,
    dataset: Dataset,
    folders: Sequence[Path],
    value_map: ValueMap | None,
    reporter: Reporter,
) -> MaskLabels | None:
    masks = open_masks(
        dataset, folders, model.info.any_classes, input_format_of(model), value_map, reporter
    )
    declared = None if folders else dataset.declared_masks
    return MaskLabels(masks, value_map, declared) if masks else None
