"""A repair on disk: its folder, and the contents of repair.json."""

from typing import Literal

from weaklink.conditions.condition import Condition
from weaklink.data.schema import Reading
from weaklink.layers import Channel
from weaklink.records.identity import changed_keys
from weaklink.records.run_folder import RunFolder, read_json
from weaklink.schema import Interval, OfClass, Schema
from weaklink.subject.record import ClassesAndLayers, RunSummary

REPAIR = "repair.json"
Method = Literal["gains", "joint passes", "chosen"]
# Only a model with the verdict "repaired" is exported.
Verdict = Literal["repaired", "achieves nothing", "over budget"]
# A repair is worth a new model if it wins back this share of what a condition costs, or else so
# much accuracy.
LEAST_RECOVERY = 0.25
LARGE_GAIN = 0.1


class ChannelGain(Schema):
    """A channel that was scaled. It becomes gain * value + (1 - gain) * fill."""

    channel: Channel
    gain: float
    fill: float


class Figures(Schema):
    """These figures describe one variant of the model, in a default ONNX Runtime session."""

    # How many of the unseen failures are right.
    failures_right: int
    # How many of them still get the wrong answer that they had.
    failures_unchanged: int
    # The accuracy on all the ordinary images, as they come. If there are no labels, it is the
    # agreement with the untouched model.
    accuracy: float
    # The accuracy on the ordinary images that no choice has seen.
    unseen_accuracy: float
    # The accuracy on all of them with their shortcuts covered, or null if they carry none.
    covered_accuracy: float | None = None
    # The accuracy on the unseen images under a condition, as a mean over the conditions, or null.
    condition_accuracy: float | None = None


class Gain(Schema):
    """What a repair does for the accuracy on the unseen images, under one condition or under all."""

    before: float
    after: float
    # The 95% interval for `after` less `before`.
    interval: Interval
    # The accuracy that the untouched model loses to the condition.
    harm: float
    # How many answers go from wrong to right, and from right to wrong.
    mended: int
    broken: int

    @property
    def amount(self) -> float:
        return self.after - self.before

    @property
    def is_large(self) -> bool:
        return self.amount > 0 and self.amount >= min(LEAST_RECOVERY * self.harm, LARGE_GAIN)

    @property
    def is_worthwhile(self) -> bool:
        return self.is_large and self.interval[0] > 0


class ConditionGain(Gain):
    name: str
    strength: float | None

    @property
    def condition(self) -> Condition:
        return Condition(self.name, self.strength)


class Cue(OfClass):
    """A proven shortcut that the repair was to remove."""

    # This is "patch", or the audit's kind of look. A look also has an adjective, such as "bluish".
    kind: str
    adjective: str

    @property
    def words(self) -> str:
        return f"{self.adjective} look" if self.adjective else "patch"


class CueChange(Cue):
    # It causes this many of the unseen failures. After the repair, so many of those still get its
    # class, and so many are right.
    failures: int
    failures_unchanged: int
    failures_right: int


class ClassChange(OfClass):
    """The share of a class's ordinary images that is right: as they come, and with shortcuts covered."""

    images: int
    before: float
    after: float
    covered_before: float | None = None
    covered_after: float | None = None


class Split(Schema):
    """How many images the fit used, and how many were kept from it."""

    fitted: int
    unseen: int

    @property
    def total(self) -> int:
        return self.fitted + self.unseen


class FailureConfusion(Schema):
    """How many of the failures have this label, and got this prediction from the untouched model."""

    label: int
    prediction: int
    images: int


class ShortcutReliance(OfClass):
    """A proven shortcut among the ordinary images."""

    # How many images carry it.
    carriers: int
    # How many of those, as they come, were right before the repair and are right after it.
    right_before: int
    right_after: int


class RepairSummary(ClassesAndLayers, RunSummary):
    model_name: str
    reading: Reading | None
    labelled: bool
    method: Method
    max_accuracy_loss: float
    verdict: Verdict
    # The `max_accuracy_loss` that would allow this repair, if it is over the budget, or else a
    # repair that mends clearly more. It is null if a larger budget would not help.
    needed_budget: float | None
    # Whether the time budget ended the search.
    was_cut_short: bool
    # The name of the repaired model's file, if it was written.
    exported: str | None
    # The channels that were scaled, the furthest first. Only a repair for a condition turns any up.
    channels: list[Channel]
    gains: list[ChannelGain]
    failures: Split
    # Whether the failures are synthetic: ordinary images with an audit's shortcut put on them.
    failures_are_pasted: bool
    cues: list[CueChange]
    # If conditions made the failures, these give the gain under each, and the mean over them all.
    conditions: list[ConditionGain]
    condition_gain: Gain | None
    # The failures by their true and predicted class, the most frequent pair first.
    failure_confusions: list[FailureConfusion]
    ordinary: Split
    # The classes that the failures were most often given.
    wrong_classes: list[int]
    before: Figures
    after: Figures
    # The 95% interval for the accuracy lost on the unseen images.
    loss_interval: Interval
    # The figures with no channel changed, and `bias` added to the logits instead. They are null if
    # there are no failures.
    biased: Figures | None
    bias: dict[int, float]
    per_class: list[ClassChange]
    crutches: list[ShortcutReliance]
    notes: list[str]

    @property
    def loss(self) -> float:
        return self.before.accuracy - self.after.accuracy

    @property
    def is_for_mistakes(self) -> bool:
        """Whether the conditions are mistakes in the code around the model, which get no repair."""
        return any(each.condition.kind.group == "code" for each in self.conditions)

    @property
    def measure(self) -> str:
        return "accuracy" if self.labelled else "agreement"

    @property
    def has_covered_figures(self) -> bool:
        return self.before.covered_accuracy is not None


class RepairFolder(RunFolder):
    marker = REPAIR
    schema = RepairSummary
    other_run = "another repair"

    def earlier_export(self, identity: Schema) -> str | None:
        """Names the model that this very repair exported before, so that its record still says so."""
        if not self.holds_run:
            return None
        saved = read_json(self.path / REPAIR, RepairSummary)
        return None if changed_keys(saved.settings, identity) else saved.exported

    def conflicts(self, identity: Schema) -> list[str]:
        """Lets the budgets change, since a repair advises to run it again with larger ones.

        The record of an exported model is replaced only by a run that takes that advice.
        """
        saved = read_json(self.path / REPAIR, RepairSummary)
        budget = dict(identity).get("max_accuracy_loss", 0)
        has_needed_budget = saved.needed_budget is not None and budget >= saved.needed_budget
        may_change = {
            "max_accuracy_loss": not saved.exported or has_needed_budget,
            "time_budget": not saved.exported or saved.was_cut_short,
        }
        return [key for key in changed_keys(saved.settings, identity) if not may_change.get(key)]
