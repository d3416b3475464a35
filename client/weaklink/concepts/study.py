"""What every step of a study of concepts works on."""

from dataclasses import dataclass

from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared


@dataclass(frozen=True)
class Study:
    model: Model
    data: Prepared
    # The rows of the data that are used, in a seeded order whose every prefix is balanced by class.
    rows: list[int]
    reporter: Reporter

    @property
    def inputs(self) -> Inputs:
        return self.data.inputs.subset(self.rows)
