"""The two kinds of command that build on a finished audit."""

from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.options import MovedFiles, ReadAsAudited
from weaklink.command import Command, DataCommand, Output, Result, require_task
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.remote.transport import Transport
from weaklink.subject.precedence import EarlierRun
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject

OwnMovedFiles = TypeVar("OwnMovedFiles", bound=MovedFiles)
OwnReadAsAudited = TypeVar("OwnReadAsAudited", bound=ReadAsAudited)


class CommandWithAudit(DataCommand[OwnReadAsAudited, Result]):
    """This kind of command is given a model and data, and may be given an audit that says how to read them."""

    @cached_property
    def audit(self) -> EarlierAudit | None:
        return None if self.options.audit is None else EarlierAudit.given(self.options.audit)

    def earlier_run(self) -> EarlierRun | None:
        return self.audit.run if self.audit else None

    def with_layers(self, model: Model) -> Model:
        model = self.audit.with_its_layers(model) if self.audit else model
        return model.using(self.options.layers)


class CommandOnAudit(Command[OwnMovedFiles, Result]):
    """This kind of command is given only an audit, and opens that audit's model and images again."""

    def __init__(
        self, audit: EarlierAudit, options: OwnMovedFiles, output: Output, reporter: Reporter
    ) -> None:
        super().__init__(options, output, reporter)
        require_task(self.name, self.tasks, audit.summary.task, takes_scores=False)
        self.audit = audit
        # The rows of the record's images that the command reads. A subclass may choose fewer.
        self.images: pa.Table = audit.record.images

    def prepare(self, transport: Transport, model: Any, source: Any) -> tuple[Subject, Prepared]:
        options = self.options
        self.claim()
        subject = self.audit.subject(transport, options.model)
        # For each of `images`, its row in the data.
        data, self.rows = self.audit.images(
            subject.model, self.images, self.reporter, options.data, options.holdout
        )
        self.claim(data.dataset.path)
        return subject, data
