"""Prepare the data for an audit: for any task, with labels or without."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from weaklink.data.masks.value_map import ValueMap
from weaklink.data.sources.dataset import Dataset, require_no_unread_labels
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.calibration.reading import describe_reading
from weaklink.subject.calibration.survey import survey
from weaklink.subject.calibration.task_race import TaskCalibration
from weaklink.subject.grading import Grading
from weaklink.subject.labels import open_labels
from weaklink.subject.options import DataOptions
from weaklink.subject.plausibility import require_plausible
from weaklink.subject.prepare import NO_LABEL, Prepared, prepare, require_one_class_each
from weaklink.subject.unlabelled import prepare_unlabelled
from weaklink.tasks.words import WORDS


def prepare_for_task(
    model: Model,
    dataset: Dataset,
    options: DataOptions,
    reporter: Reporter,
    masks: Sequence[Path] = (),
    value_map: ValueMap | None = None,
) -> Prepared:
    """`masks` has, for each image, the folder of its mask."""
    if late := [x.name for x in model.layers if x.tensor in model.info.unsweepable]:
        raise InputError(
            f"The layer {late[0]!r} is not hidden: it holds the model's scores or boxes, or does not "
            "lead to them. It cannot be swept. Choose an earlier one."
        )
    data = _prepared(model, dataset, options, reporter, masks, value_map)
    require_plausible(data, options, reporter)
    return data


def _prepared(
    model: Model,
    dataset: Dataset,
    options: DataOptions,
    reporter: Reporter,
    masks: Sequence[Path],
    value_map: ValueMap | None,
) -> Prepared:
    task = model.info.known_task
    if (masks or value_map) and task != "segment":
        option = value_map.option if value_map and not masks else "--masks"
        raise InputError(
            f"{option} is for a segmenter, and the model is a {WORDS[task].model}. Leave it out."
        )
    given = options.given_preprocessing()
    if task == "classify":
        require_one_class_each(dataset)
        if dataset.labels is not None:
            return prepare(model, dataset, options, reporter)
        require_no_unread_labels(dataset)
        return prepare_unlabelled(survey(model, dataset, given, reporter), options, reporter)

    labels = open_labels(model, dataset, options, masks, value_map, reporter)
    if not (labels.answers or labels.masks):
        require_no_unread_labels(dataset)
    data = survey(model, dataset, given, reporter)
    if not (ways := labels.fitted(data, options, reporter)):
        prepared = prepare_unlabelled(data, options, reporter)
        return replace(prepared, grading=Grading.of(data, None, prepared.preprocessing))
    with data.undecided():
        settled = TaskCalibration(data, ways, options.trust_labels, reporter).run()
    preprocessing = settled.candidate.preprocessing
    answers = settled.labels
    classes_source = f"{answers.description}; {settled.support}"
    reading = describe_reading(data, preprocessing, settled.sources, answers.names, classes_source)
    reporter.show(reading.rows())
    return Prepared(
        data.model,
        data.reader,
        preprocessing,
        np.full(len(dataset), NO_LABEL),
        answers.names,
        reading,
        data.scan.value_hashes,
        Grading.of(data, answers, preprocessing),
    )
