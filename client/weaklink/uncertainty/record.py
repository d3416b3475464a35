"""A ranking by uncertainty on disk: its folder, and the contents of uncertainty.json."""

from weaklink.data.schema import Preprocessing, Reading, RunIdentity
from weaklink.records.run_folder import RunFolder, read_json
from weaklink.schema import FORMAT
from weaklink.subject.spec import ModelSpec

UNCERTAINTY = "uncertainty.json"
RANKING = "uncertainty.csv"
MAPS = "maps"


class UncertaintySettings(RunIdentity):
    """A folder is written again only by a run in which all of these are the same."""

    format: int = FORMAT
    # An older record lacks these three, and so equals no new run.
    output: str = ""
    images: str = ""
    preprocessing: Preprocessing | None = None
    layers: list[str]
    passes: int
    rate: float
    seed: int


class UncertaintySummary(UncertaintySettings):
    spec: ModelSpec | None = None
    own_dropout: bool
    auroc: float | None
    baseline_auroc: float | None
    classes: list[str]
    reading: Reading | None = None


class UncertaintyFolder(RunFolder):
    marker = UNCERTAINTY
    files = (RANKING, MAPS)
    other_run = "another ranking"

    def saved_settings(self) -> UncertaintySummary:
        return read_json(self.path / UNCERTAINTY, UncertaintySummary)
