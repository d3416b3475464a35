"""Prepare a few images that have no labels, for `explain` and for the methods of `Model`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from weaklink.data.labels.class_names import imagenet_names
from weaklink.data.labels.lookup import Class, class_index
from weaklink.data.schema import Fact
from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.given_images import are_pictures, open_images
from weaklink.inputs import Inputs, as_inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject import prepare
from weaklink.subject.calibration.survey import survey
from weaklink.subject.options import DataOptions
from weaklink.subject.prepare import Prepared
from weaklink.subject.unlabelled import prepare_unlabelled
from weaklink.wording import listed


def likely_names(model: Model, options: DataOptions) -> list[str]:
    """A classifier of 1,000 classes that names none is taken to have ImageNet's."""
    is_unnamed = model.info.task == "classify" and not any(prepare.known_names(model, options))
    assumed = imagenet_names(model.classes) if is_unnamed else []
    return [name.shown for name in assumed] or prepare.shown_names(model, options)


def prepare_images(
    model: Model, dataset: Dataset, options: DataOptions, reporter: Reporter
) -> Prepared:
    data = survey(model, dataset, options.given_preprocessing(), reporter)
    prepared = prepare_unlabelled(data, options, reporter, trusts_habit=True)
    if (names := likely_names(prepared.model, options)) == prepared.names or not prepared.reading:
        return prepared
    classes = Fact(value=listed(names, 12), source="assumed to be ImageNet's, by their number")
    return replace(
        prepared, names=names, reading=prepared.reading.model_copy(update={"classes": classes})
    )


@dataclass(frozen=True)
class UsersReading:
    """How an uploaded model takes files, PIL images and class names. It is a `model.ImageReading`."""

    # Some of the fields of `DataOptions`.
    keywords: Mapping[str, Any]

    def inputs(self, model: Model, images: Any) -> Inputs:
        if not are_pictures(images):
            return as_inputs(images)
        reporter = Reporter()
        options = DataOptions.checked(self.keywords)
        return prepare_images(model, open_images(images, reporter), options, reporter).inputs

    def class_names(self, model: Model) -> list[str]:
        return likely_names(model, DataOptions.checked(self.keywords))

    def class_index(self, model: Model, wanted: Class) -> int:
        return class_index(self.class_names(model), wanted)
