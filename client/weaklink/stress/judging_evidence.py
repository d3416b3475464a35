"""A stress test's record, in the form that the gate's statistics read."""

from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions.condition import Condition
from weaklink.data.labels.agreement import near_chance
from weaklink.gate.clean_evidence import Sample
from weaklink.gate.evidence import LEAST_LEAD
from weaklink.stress.record import CLEAN, RunFigures, StressRecord
from weaklink.tasks import TASKS


class StressEvidence:
    """Each image's outcome in each run. A *run* is CLEAN, or the key of a condition."""

    def __init__(self, record: StressRecord) -> None:
        self.record = record
        self.summary = record.summary
        self.task = TASKS[self.summary.task]
        self.is_stratified = self.task.is_stratified(self.summary.labelled)
        self.conditions = self.summary.by_key

    def figures(self, run: str) -> RunFigures:
        return self.summary.clean if run == CLEAN else self.conditions[run]

    def outcomes(self, run: str) -> Sample:
        table = self.record.outcomes(run)
        labels = table["label"].to_numpy() if self.is_stratified else np.zeros(len(table), int)
        return Sample(table, labels, np.append(self.summary.class_sizes, 0))

    @cached_property
    def clean(self) -> Sample:
        return self.outcomes(CLEAN)

    def missed(self, run: str) -> Array:
        """Gives how many of each image's targets are not found in a run."""
        images = self.outcomes(run)
        return np.asarray((1 - images.column("credit")) * images.column("weight"))

    @cached_property
    def left_out(self) -> list[str]:
        """The keys of the usual strengths that a default run did not take, to save time."""
        return [key for kind in self.summary.kinds for key in kind.not_run]

    @property
    def own_folders(self) -> dict[str, str]:
        """The hash of each folder of images that the user gave as a condition, by its name."""
        own = [x.name for x in self.summary.conditions if x.group == "own"]
        asked = (text.partition("=") for text in self.summary.settings.conditions)
        return {name: digest for name, _, digest in asked if name in own and digest}

    def next_stronger(self, key: str) -> str | None:
        """Finds the mildest condition that ran, of those of a left-out one's kind that are stronger."""
        name, _, strength = key.partition("=")
        severity = Condition(name, float(strength) if strength else None).severity
        stronger = {
            own: condition.key
            for condition in self.summary.conditions
            if condition.name == name
            and (own := Condition(name, condition.strength).severity) > severity
        }
        return stronger[min(stronger)] if stronger else None

    @property
    def is_at_chance(self) -> bool:
        """The model is so bad on the unchanged images that no condition can make it worse."""
        if self.is_stratified:
            predictions = self.clean.column("prediction")
            return near_chance(self.clean.labels, predictions, len(self.summary.classes))
        return self.summary.clean.accuracy <= LEAST_LEAD or not self.clean.column("weight").any()
