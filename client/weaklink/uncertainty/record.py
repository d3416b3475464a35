"""A ranking by uncertainty on disk: its folder, and the contents of uncertainty.json."""

from weaklink.data.schema import Reading
from weaklink.records.run_folder import RunFolder
from weaklink.subject.record import FormatAndSpec, RunIdentity

UNCERTAINTY = "uncertainty.json"
RANKING = "uncertainty.csv"
MAPS = "maps"


class UncertaintySummary(RunIdentity, FormatAndSpec):
    """The keys of the run's identity stand beside the results here, and not under `settings`."""

    own_dropout: bool
    auroc: float | None
    baseline_auroc: float | None
    classes: list[str]
    reading: Reading | None


class UncertaintyFolder(RunFolder):
    marker = UNCERTAINTY
    schema = UncertaintySummary
    files = (RANKING, MAPS)
    other_run = "another ranking"
