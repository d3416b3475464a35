"""How an uploaded model takes image files and class names, in the methods of `Model`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weaklink.data.sources.given_images import are_pictures, open_images
from weaklink.inputs import Inputs, as_inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.names import known_classes, shown_names
from weaklink.subject.options import DataOptions
from weaklink.subject.precedence import Stated
from weaklink.subject.resolve import resolve


@dataclass(frozen=True)
class UsersReading:
    """Reads images and class names by the options of the upload. It is a `model.ImageReading`."""

    # The fields of `DataOptions` that were given with the upload.
    keywords: Mapping[str, Any]

    def _stated(self, model: Model) -> Stated:
        return Stated(DataOptions.checked(self.keywords), uploaded=model)

    def inputs(self, model: Model, images: Any) -> Inputs:
        if not are_pictures(images):
            return as_inputs(images)
        reporter = Reporter()
        dataset = open_images(images, reporter)
        _, data = resolve(model, dataset, self._stated(model), "ignored", reporter)
        return data.inputs

    def class_names(self, model: Model) -> list[str]:
        names, _ = shown_names(known_classes(model, self._stated(model)), may_be_imagenet=True)
        return names
