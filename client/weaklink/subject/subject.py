"""A model that is ready to be studied: its spec, with the uploaded model."""

from dataclasses import dataclass

from weaklink.data.schema import Reading
from weaklink.data.sources.dataset import Dataset
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared, scanned_at
from weaklink.subject.spec import ModelSpec
from weaklink.tasks import task_of
from weaklink.tasks.task import Task


@dataclass(frozen=True)
class Subject:
    spec: ModelSpec
    # It has the spec's input shape, and the layers that the command works on.
    model: Model
    # The spec in words, with what the images showed. It is None if no image was read.
    reading: Reading | None = None

    @property
    def task(self) -> Task:
        return task_of(self.model.info)

    @property
    def names(self) -> list[str]:
        return self.spec.classes.value

    def read(self, dataset: Dataset, reporter: Reporter) -> Prepared:
        """Prepares more images as the spec says. They get no labels."""
        images = scanned_at(self.model, dataset, reporter)
        return images.prepared(self.model, images.suited(self.spec.preprocessing), self.names)
