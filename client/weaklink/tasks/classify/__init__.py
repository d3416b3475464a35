"""A classifier gives each image the class with the highest score."""

from weaklink.data.sources.dataset import Dataset
from weaklink.progress import Reporter
from weaklink.tasks.classify.grader import ClassGrader
from weaklink.tasks.classify.labels import class_truths, require_one_class_each
from weaklink.tasks.outputs import KEPT_PLACES, OutputSample, as_coordinates
from weaklink.tasks.task import KnownClasses, Task
from weaklink.tasks.truth import GroundTruth

# How far coordinates may pass their range.
COORDINATE_SLACK = 0.1


class Classification(Task):
    name = "classify"
    grader_type = ClassGrader
    label_kind = "classes"
    picks_one_class = True

    def ground_truths(
        self, dataset: Dataset, classes: KnownClasses, reporter: Reporter
    ) -> list[GroundTruth]:
        require_one_class_each(dataset)
        return [] if dataset.labels is None else class_truths(dataset, classes)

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
