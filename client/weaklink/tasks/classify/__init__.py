"""A classifier gives each image the class with the highest score."""

import contextlib
from collections.abc import Callable, Generator, Sequence

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.data.sources.dataset import Dataset
from weaklink.decisions import Decisions, top_decisions
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.tasks.classify.changes import ClassChanges
from weaklink.tasks.classify.grader import ClassGrader
from weaklink.tasks.classify.labels import class_truths, require_one_class_each
from weaklink.tasks.classify.tracking import TopClassTracker
from weaklink.tasks.grader import LabelledData
from weaklink.tasks.outputs import KEPT_PLACES, OutputSample, as_coordinates
from weaklink.tasks.task import ChannelSets, KnownClasses, Task
from weaklink.tasks.truth import GroundTruth
from weaklink.tasks.words import Words

# Coordinates may pass their range by this much.
COORDINATE_SLACK = 0.1


class Classification(Task):
    name = "classify"
    words = Words(
        model="classifier",
        target="image",
        measure="accuracy",
        meaning="",
        agreement="predictions that stay as they were.",
        flip="A prediction flips when another class comes out on top.",
    )
    grader_type = ClassGrader
    changes = ClassChanges()
    tracker_type = TopClassTracker
    label_kind = "classes"
    picks_one_class = True
    image_columns = (
        "label",
        "prediction",
        "runner_up",
        "margin",
        "confidence",
        "label_probability",
        "split",
        "hash",
        "shipped",
    )
    case_columns = ()

    def ground_truths(
        self, dataset: Dataset, classes: KnownClasses, reporter: Reporter
    ) -> list[GroundTruth]:
        require_one_class_each(dataset)
        return [] if dataset.labels is None else class_truths(dataset, classes)

    def decide(
        self,
        model: Model,
        inputs: Inputs,
        off: Sequence[Channel] = (),
        as_shipped: bool = False,
        with_weak: bool = False,
    ) -> Generator[list[Decisions], None, None]:
        """Fetches the scores as arrays, which is quicker when there are many classes."""
        with contextlib.closing(remote.predict(model, inputs, off, as_shipped)) as batches:
            yield from map(top_decisions, batches)

    def credits(
        self,
        model: Model,
        data: LabelledData,
        outcomes: Array,
        sets: ChannelSets,
        advance: Callable[[int], None],
    ) -> Array:
        """Fetches only the top classes, which needs no clean run beside them."""
        inputs = data.inputs.subset(outcomes["row"].tolist())
        return np.asarray(model.classify(inputs, sets, advance) == outcomes["label"], float)

    def misreading(self, sample: OutputSample) -> str:
        if sample.info.probabilities:
            return ""
        low = sample.scores.min()
        high = sample.scores.max()
        apart, movement = sample.spread
        if low >= -COORDINATE_SLACK:
            return as_coordinates(sample, high <= max(sample.input_size) and apart > movement)
        is_about_centre = max(-low, high) <= 1 + COORDINATE_SLACK
        return as_coordinates(sample, is_about_centre and apart > KEPT_PLACES * movement)
