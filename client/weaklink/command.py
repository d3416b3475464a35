"""What every command that runs a model has in common.

The data goes one way: files, spec, inputs, service, decisions, record, view. This class takes it as
far as the inputs, and a command's own `run` goes on from there.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from weaklink.data.sources.dataset import Dataset
from weaklink.data.sources.opening import open_data
from weaklink.decisions import TaskName
from weaklink.errors import InputError, NeedsScoresError
from weaklink.model import Model
from weaklink.options.base import Options
from weaklink.progress import Reporter
from weaklink.records.run_folder import RunFolder
from weaklink.remote.transport import Transport
from weaklink.subject.labels import LabelUse
from weaklink.subject.options import DataOptions
from weaklink.subject.precedence import EarlierRun, Stated
from weaklink.subject.prepared import Prepared
from weaklink.subject.record import RunIdentity, RunSummary
from weaklink.subject.resolve import resolve
from weaklink.subject.subject import Subject
from weaklink.subject.upload import AnyModel, first_size, upload_as
from weaklink.tasks import TASKS, task_of
from weaklink.wording import listed

OwnOptions = TypeVar("OwnOptions", bound=Options)
OwnDataOptions = TypeVar("OwnDataOptions", bound=DataOptions)
Identity = TypeVar("Identity", bound=RunIdentity)
Result = TypeVar("Result")
Output = str | os.PathLike[str] | None


class Command(ABC, Generic[OwnOptions, Result]):
    """An instance is one run of a command. A subclass declares the first few attributes, and writes `run`."""

    name: ClassVar[str]
    options_type: type[OwnOptions]
    folder_type: ClassVar[type[RunFolder]]
    # The tasks that it serves. A model of any other task is refused before any work.
    tasks: ClassVar[tuple[TaskName, ...]] = tuple(TASKS)

    def __init__(self, options: OwnOptions, output: Output, reporter: Reporter) -> None:
        self.options = options
        self.reporter = reporter
        # It is None if the result is not to be saved.
        self.folder = None if output is None else self.folder_type(output)

    @abstractmethod
    def run(self, subject: Subject, data: Prepared, options: OwnOptions) -> Result:
        """Does the work, and saves its record if there is a folder."""

    @abstractmethod
    def prepare(self, transport: Transport, model: Any, source: Any) -> tuple[Subject, Prepared]:
        """Turns the user's model and data into what `run` takes."""

    def execute(self, transport: Transport, model: Any, source: Any) -> Result:
        subject, data = self.prepare(transport, model, source)
        return self.run(subject, data, self.options)

    @property
    def path(self) -> Path | None:
        return self.folder.path if self.folder else None

    def claim(self, *data: Path | None) -> None:
        """Refuses a folder that is another run's, or that lies inside this data."""
        if self.folder:
            self.folder.claim(*data)

    def identify(
        self, kind: type[Identity], subject: Subject, data: Prepared, **resolved: object
    ) -> Identity:
        """Derives the run's identity, and refuses a folder that holds a run of another.

        Call it before the work. `kind` is `RunIdentity` or a subclass, whose `of` explains the rest.
        """
        identity = kind.of(subject, data, self.options, **resolved)
        if self.folder:
            self.folder.require_same(identity)
        return identity

    def save(self, summary: RunSummary, page: str | None = None) -> None:
        """Writes the run's JSON file and its page together, if there is a folder."""
        if self.folder:
            self.folder.save(summary.settings, summary, page)


class DataCommand(Command[OwnDataOptions, Result]):
    """This kind of command is given a model and data. Override a step of `prepare` to change it."""

    labels: ClassVar[LabelUse] = "optional"
    # A command whose own work is only a pass or two cannot afford to race other preprocessings.
    checks_briefly: ClassVar[bool] = False
    # The folder of each image's mask, if `open` finds that they are not all in one.
    mask_folders: Sequence[Path] = ()

    def prepare(
        self, transport: Transport, model: AnyModel, source: Any
    ) -> tuple[Subject, Prepared]:
        """Opens the data, uploads the model and resolves both. The quick steps come first, so that a mistake
        costs no work.
        """
        stated = self.stated(model)
        dataset = self.open(source)
        self.claim(dataset.path)
        uploaded = upload_as(transport, model, stated, first_size(dataset))
        if len(self.tasks) < len(TASKS) or self.labels == "graded":
            task = served_task(uploaded, self.labels)
            require_task(self.name, self.tasks, task, takes_scores=not stated.is_bound_to_earlier)
        uploaded = self.with_layers(uploaded)
        return resolve(
            uploaded,
            dataset,
            stated,
            self.labels,
            self.reporter,
            self.mask_folders,
            self.checks_briefly,
        )

    def stated(self, model: AnyModel) -> Stated:
        return Stated(self.options, self.earlier_run(), model if isinstance(model, Model) else None)

    def earlier_run(self) -> EarlierRun | None:
        """Gives the run whose record says how to read the model, if the command was given one."""
        return None

    def open(self, source: Any) -> Dataset:
        return open_data(source, self.reporter, prefer_labels=self.labels == "graded")

    def with_layers(self, model: Model) -> Model:
        """Chooses the layers to work on: those of the option `layers`, if there is one."""
        if model.fills:
            raise InputError("Only an audit uses fills. Pass the model as it was before `filled`.")
        return model.using(getattr(self.options, "layers", ()))


def served_task(model: Model, labels: LabelUse = "optional") -> TaskName:
    """Names the model's task. Raises InputError, with the reason, if it is not sure enough for this use."""
    if labels == "optional" and model.info.any_classes:
        return task_of(model.info).name
    return model.task


def require_task(
    command: str, served: Sequence[TaskName], task: TaskName, takes_scores: bool = True
) -> None:
    """Raises InputError if the task is not among those that a command serves."""
    if task in served:
        return
    models = listed((f"{TASKS[name].words.model}s" for name in served), joiner=" and ")
    refusal = f"`{command}` works on {models}, and this model is a {TASKS[task].words.model}."
    if takes_scores and TASKS[task].scores_advice:
        raise NeedsScoresError(f"{refusal} {TASKS[task].scores_advice}")
    raise InputError(f"{refusal} `audit` finds its weak channels, and `visualize` draws them.")
