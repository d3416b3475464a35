"""A ranking by uncertainty on disk: its folder, and the contents of uncertainty.json."""

from typing import Any

from weaklink.data.schema import Reading
from weaklink.folder.run_folder import RunFolder, read_json
from weaklink.schema import FORMAT, Schema

UNCERTAINTY = "uncertainty.json"
RANKING = "uncertainty.csv"
MAPS = "maps"


class UncertaintySettings(Schema):
    """A folder is written again only by a run in which all of these are the same."""

    format: int = FORMAT
    model: str
    # These three are null in an older record, which so equals no new run.
    output: str | None = None
    images: str | None = None
    # The fields of `Preprocessing`, without its name.
    preprocessing: dict[str, Any] | None = None
    layers: list[str]
    passes: int
    rate: float
    seed: int


class UncertaintySummary(UncertaintySettings):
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
