"""A ranking by uncertainty on disk: its folder, and the contents of uncertainty.json."""

from typing import Literal

from weaklink.data.schema import Reading
from weaklink.records.run_folder import REPORT, RunFolder
from weaklink.schema import Interval, Schema
from weaklink.subject.record import FormatAndSpec, RunIdentity
from weaklink.uncertainty.scores import SCORES, ScoreName

UNCERTAINTY = "uncertainty.json"
RANKING = "uncertainty.csv"
LEAST_TRUSTED = "least_trusted.csv"
MAPS = "maps"


class Threshold(Schema):
    """A threshold on the leading score, and what it did on the labelled images."""

    value: float
    # The accuracy on the images that it keeps, and their number.
    accuracy: float
    kept: int
    # The share of the images that it passes on to a person.
    passed_on: float
    passed_on_interval: Interval


class Rule(Schema):
    """What it takes for the model to reach one accuracy on the images that it keeps."""

    accuracy: float
    status: Literal["guaranteed", "too_few_labels", "not_reached"]
    # It is null unless the accuracy is guaranteed. Its figures are of the held-out images.
    threshold: Threshold | None = None
    # Failing that, this threshold looks best on all the labelled images. It promises nothing.
    unproven: Threshold | None = None
    # An estimate of how many labelled images a guarantee would take in all, if there are too few.
    labels_needed: int | None = None


class ScoreQuality(Schema):
    """How well one score does on the held-out images."""

    score: ScoreName
    # It is null unless some of those images are right and some are wrong.
    auroc: float | None
    # Each point is a share of the images passed on, and the accuracy on the rest.
    curve: list[tuple[float, float]]


class Trust(Schema):
    """Which score leads, and which answers to trust by it. The figures need a class for each image."""

    score: ScoreName
    # What made it lead: the user, the labels, or the lack of enough labels.
    chosen_by: Literal["option", "labels", "default"]
    # The images that chose the score and the others. Copies of an image count as one.
    choosing_images: int = 0
    held_out_images: int = 0
    # The accuracy on the held-out images if none is passed on.
    accuracy: float | None = None
    scores: tuple[ScoreQuality, ...] = ()
    # The rule for the accuracy that was asked for, and those for some usual ones.
    rule: Rule | None = None
    other_rules: tuple[Rule, ...] = ()
    # Python that applies the rule. It is empty unless there is a threshold to apply.
    code: str = ""

    def keeps_all(self, threshold: Threshold) -> bool:
        return threshold.value == SCORES[self.score].loosest


class UncertaintySummary(RunIdentity, FormatAndSpec):
    """The keys of the run's identity stand beside the results here, and not under `settings`."""

    # It is null in a record that holds only the score by dropout.
    trust: Trust | None = None
    own_dropout: bool
    auroc: float | None
    baseline_auroc: float | None
    classes: list[str]
    reading: Reading | None


class UncertaintyFolder(RunFolder):
    marker = UNCERTAINTY
    schema = UncertaintySummary
    files = (RANKING, LEAST_TRUSTED, MAPS, REPORT)
    other_run = "another ranking"
