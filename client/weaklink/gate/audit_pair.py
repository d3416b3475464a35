"""Line two audits up, or refuse them. Retraining renumbers channels, so only images are compared."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.schema import AuditSummary
from weaklink.data.text import folded
from weaklink.decisions import NOTHING
from weaklink.errors import InputError
from weaklink.gate.clean_changes import SAME_DATA, CleanChanges
from weaklink.gate.clean_evidence import CleanEvidence
from weaklink.gate.evidence import Evidence
from weaklink.gate.pairing import Change, Pairing
from weaklink.gate.stand_ins import labelled_by
from weaklink.gate.swept_faults import Faults, SweptFaults, change_in
from weaklink.records.identity import changed_keys
from weaklink.wording import listed


@dataclass(frozen=True)
class SweepChanges:
    """The changes in the shares of the swept images that losing one channel turns wrong."""

    worst_channel: Change
    any_channel: Change
    # There is a change for each pair of classes between which either model flips.
    pairs: list[Change]
    # Each class has one more, which stands for the pairs that neither sweep saw.
    unseen_pairs: list[Change]


class AuditPair:
    """Sets an audit beside its baseline. Raises InputError if the two cannot be compared."""

    def __init__(self, old: Evidence, new: Evidence) -> None:
        self.old = old
        self.new = new
        self.names = new.summary.names
        _require_same_task(old.summary, new.summary)
        # It leads from the old audit's classes to the new one's. Nothing, which is -1, stays.
        self.renumbered = np.append(renumbering(old.summary.classes, new.summary.classes), NOTHING)
        _require_same_sweep(old.summary, new.summary)
        _require_same_masks(old.summary, new.summary, self.renumbered)
        if old.is_at_chance:
            raise InputError(
                "The baseline's accuracy is about what chance gives, so any model would pass. "
                "Audit it again, with the right labels and preprocessing."
            )
        strata = self.renumbered if new.summary.is_stratified else None
        self.images = old.images.paired_with(new.images, strata)
        # These are the two audits with labels: their own, or else the baseline's decisions.
        graded = (old, new) if new.summary.labelled else self._graded_by_the_baseline()
        self.swept = old.swept.paired_with(new.swept, strata)
        if not self.swept.by_class:
            raise InputError("The two audits swept no class in common, so they cannot be compared.")
        # The untouched models are compared in each of the new one's ways of running.
        self.clean: dict[CleanEvidence, CleanChanges] = {
            way: CleanChanges(*graded, self.renumbered, place) for place, way in enumerate(new.ways)
        }

    def _graded_by_the_baseline(self) -> tuple[Evidence, Evidence]:
        if self.images.shared < SAME_DATA * len(self.images.old):
            raise InputError(
                "With no labels, a model is compared with the baseline's own decisions, and this audit "
                f"has only {self.images.shared:,} of its {len(self.images.old):,} images. Audit both "
                "models on the same images."
            )
        old = labelled_by(self.old, self.old, np.arange(len(self.names) - 1))
        return old, labelled_by(self.new, self.old, self.renumbered)

    @property
    def has_same_data(self) -> bool:
        """Both models predicted every image of the baseline's data, or nearly."""
        covered = self.images.shared >= SAME_DATA * len(self.images.old)
        return covered and self.old.images.is_complete and self.new.images.is_complete

    @property
    def is_same_audit(self) -> bool:
        """Both audits are of one model, read in one way, on the very same images and labels."""
        old = self.old.summary
        new = self.new.summary
        differing = set(changed_keys(old.identity, new.identity)) - {"split", "flip_rule"}
        # Other labels would give another figure, so these are the same whatever their hashes say.
        if old.clean and new.clean and old.clean.metric and old.clean.metric == new.clean.metric:
            differing -= {"labels", "mask_values"}
        return not differing

    @cached_property
    def sweep(self) -> SweepChanges:
        """The changes in the flips that the two sweeps found."""
        return self._sweep_changes(SweptFaults(self.old), SweptFaults(self.new))

    @cached_property
    def sweep_at_bounds(self) -> list[SweepChanges]:
        """The changes with each screened sweep at its least and at its most. Exact ones give none."""
        if not (self.old.missed_flips or self.new.missed_flips):
            return []
        sides = itertools.product(SweptFaults.extremes(self.old), SweptFaults.extremes(self.new))
        return [self._sweep_changes(old, new) for old, new in sides]

    def _sweep_changes(self, old: SweptFaults, new: SweptFaults) -> SweepChanges:
        def change(name: str, was: Faults, now: Faults) -> Change:
            return change_in(self.swept, name, was[self.swept.old], now[self.swept.new])

        return SweepChanges(
            change("images that the worst channel turns wrong", old.by_worst, new.by_worst),
            change("images that any one channel turns wrong", old.by_any, new.by_any),
            *self._pair_changes(old, new),
        )

    def _pair_changes(
        self, old: SweptFaults, new: SweptFaults
    ) -> tuple[list[Change], list[Change]]:
        old_places, old_labels = self.old.exposure
        new_places, new_labels = self.new.exposure
        hashes = self.old.swept.hashes[old_places], self.new.swept.hashes[new_places]
        classes = Pairing.of(hashes, (self.renumbered[old_labels], new_labels), None).by_class
        old_images = _images_by_pair(self.old, self.renumbered)
        new_images = _images_by_pair(self.new, np.append(np.arange(len(self.names) - 1), NOTHING))

        def change(label: int, to: str, before: list[int], after: list[int]) -> Change:
            part = classes[label]
            was = old.flagged(np.isin(old_places[part.old], before))
            now = new.flagged(np.isin(new_places[part.new], after))
            return change_in(part, f"{self.names[label]} to {to}", was, now)

        pairs = [
            change(pair[0], self.names[pair[1]], old_images.get(pair, []), new_images.get(pair, []))
            for pair in sorted(old_images.keys() | new_images.keys())
            if pair[0] in classes
        ]
        return pairs, [change(label, "any class", [], []) for label in classes]


def _images_by_pair(audit: Evidence, classes: Array) -> dict[tuple[int, int], list[int]]:
    """Lists the swept images that some channel turns from their own class into another."""
    flips = audit.flips.of_kind("violation")
    rows = np.stack([classes[flips.before], classes[flips.after], flips.image], axis=1)
    images: dict[tuple[int, int], list[int]] = {}
    for before, after, image in np.unique(rows, axis=0).tolist():
        images.setdefault((before, after), []).append(image)
    return images


def renumbering(old: list[str], new: list[str], records: str = "audits") -> Array:
    """Matches classes by name, or by index if the names agree wherever both audits have one."""
    old = [folded(name) for name in old]
    new = [folded(name) for name in new]
    numbers = [str(index) for index in range(len(new))]

    def agree(index: int) -> bool:
        return old[index] == new[index] or f"class {index}" in (old[index], new[index])

    if len(old) == len(new) and (numbers in (old, new) or all(map(agree, range(len(new))))):
        return np.arange(len(new))
    if sorted(old) == sorted(new) and len(set(new)) == len(new):
        return np.array([new.index(name) for name in old])
    raise InputError(f"The two {records} have different classes. Give both the same --classes.")


def _require_same_task(old: AuditSummary, new: AuditSummary) -> None:
    if old.task != new.task:
        raise InputError(
            f"The baseline is of a {old.words.model}, and this audit of a {new.words.model}. Give a "
            "baseline of the same task."
        )
    if old.labelled != new.labelled:
        raise InputError(
            "Only one of the two audits has labels. Audit both models on the same data."
        )


def _require_same_masks(old: AuditSummary, new: AuditSummary, renumbered: Array) -> None:
    before = old.identity.mask_values or {}
    after = new.identity.mask_values or {}
    if values := [key for key in before if key in after and renumbered[before[key]] != after[key]]:
        raise InputError(
            f"The two audits take the masks' values {listed(values)} for different classes. "
            "Audit both with the same --mask-values."
        )


def _require_same_sweep(old: AuditSummary, new: AuditSummary) -> None:
    if old.identity.suppression != new.identity.suppression:
        raise InputError(
            "The two audits suppress channels differently. Run both with the same --suppress."
        )
    old_names = [layer.name for layer in old.layers]
    new_names = [layer.name for layer in new.layers]
    same_shapes = [layer.shape for layer in old.layers] == [layer.shape for layer in new.layers]
    same_tensors = set(old.identity.layers) == set(new.identity.layers)
    # Different architectures are compared on all of their default layers.
    is_part = set(old_names) < set(new_names) or set(new_names) < set(old_names)
    are_defaults = _has_default_layers(old, is_part) and _has_default_layers(new, is_part)
    if not (old_names == new_names or same_shapes or same_tensors or are_defaults):
        raise InputError(
            f"The two audits swept different layers ({listed(old_names)} before, and {listed(new_names)} "
            "now), so their weak channels cannot be compared. Audit both with the same --layer, or with none."
        )


def _has_default_layers(summary: AuditSummary, is_part: bool) -> bool:
    """An audit that does not list the defaults is doubted if one's layers lie within the other's."""
    if summary.default_layers is None:
        return all(layer.default for layer in summary.layers) and not is_part
    return summary.default_layers == summary.identity.layers
