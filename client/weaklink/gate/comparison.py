"""Line two audits up, or refuse them. Retraining renumbers channels, so only images are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import pair_number, split_pair
from weaklink.audit.confusion.weights import weights_of
from weaklink.audit.schema import AuditSummary
from weaklink.audit.stored_decisions import BOX_COLUMNS, LABEL_BOX_COLUMNS
from weaklink.data.text import folded
from weaklink.decisions import NOTHING
from weaklink.errors import InputError
from weaklink.gate.evidence import Evidence, Images
from weaklink.gate.pairing import Change, Pairing
from weaklink.gate.targets import labelled_by
from weaklink.schema import changed_fields
from weaklink.tasks.detect.grader import MATCHING_IOU, paired_overlaps
from weaklink.wording import listed

# Of the baseline's images: with this share in common, two audits are of the same data.
SAME_DATA = 0.9
# A decision that holds by less than this much probability can turn in float16.
HAIR = 0.01


@dataclass(frozen=True)
class CleanChanges:
    errors: Change
    # Rises in the share of a class's images that are wrong, by class; and in each confusion.
    classes: dict[int, Change]
    confusions: dict[tuple[int, int], Change]
    # For any task but a classifier's: in the decisions that have no label, for each one that has.
    false: Change | None = None
    # For a segmenter, by class: in what each region's IoU falls short of 1.
    ious: dict[int, Change] = field(default_factory=dict)
    # For a detector: the same for each box, among the objects that both models find.
    boxes: Change | None = None


@dataclass(frozen=True)
class SweepChanges:
    worst_channel: Change
    any_channel: Change
    pairs: dict[tuple[int, int], Change]
    # For each class, that of a pair which never occurs.
    unseen_pairs: dict[int, Change]


class Comparison:
    def __init__(self, old: Evidence, new: Evidence) -> None:
        self.old = old
        self.new = new
        self.names = new.summary.names
        _require_same_task(old.summary, new.summary)
        # From the old audit's classes to the new one's. Nothing, which is -1, stays.
        self.renumbered = np.append(_renumbering(old.summary.classes, new.summary.classes), NOTHING)
        _require_same_sweep(old.summary, new.summary)
        _require_same_masks(old.summary, new.summary, self.renumbered)
        if old.is_at_chance:
            raise InputError(
                "The baseline's accuracy is about what chance gives, so any model would pass. "
                "Audit it again, with the right labels and preprocessing."
            )
        self.images = self._image_pairing(old.images, new.images)
        # The two audits, as their clean decisions are compared.
        self.graded = (old, new) if new.summary.labelled else self._graded_by_the_baseline()
        old_targets, new_targets = (audit.predicted for audit in self.graded)
        labels = self.renumbered[old_targets.labels], new_targets.labels
        keys = self._target_keys(old_targets, labels[0]), self._target_keys(new_targets, labels[1])
        self.predicted = Pairing.of(
            keys,
            labels,
            new_targets.sizes[:-1],
            new_targets.column("hash"),
        )
        self.swept = self._image_pairing(old.swept, new.swept)
        if not self.swept.by_class():
            raise InputError("The two audits swept no class in common, so they cannot be compared.")
        shared_images = set(old_targets.column("hash")) & set(new_targets.column("hash"))
        both = max(
            len(
                {
                    key
                    for key, image in zip(own, targets.column("hash"), strict=True)
                    if image in shared_images
                }
            )
            for own, targets in zip(keys, (old_targets, new_targets), strict=True)
        )
        if self.predicted.shared < SAME_DATA * both:
            raise InputError(
                f"The two audits give different labels to {both - self.predicted.shared:,} of the "
                f"{both:,} {new_targets.noun}s that they share. Audit both models on the same labels."
            )

    def _target_keys(self, targets: Images, labels: Array) -> Array:
        """What each is known by in both audits. A region or a label is numbered by its class."""
        task = self.new.summary.task
        if task == "classify":
            return targets.keys
        numbers = targets.column("target") if task == "detect" else labels
        return np.array([f"{x}/{n}" for x, n in zip(targets.keys, numbers, strict=True)], object)

    def _image_pairing(self, old: Images, new: Images) -> Pairing:
        old_labels = self.renumbered[old.labels] if self.new.summary.is_stratified else old.labels
        return Pairing.of((old.keys, new.keys), (old_labels, new.labels), new.sizes[:-1])

    def _graded_by_the_baseline(self) -> tuple[Evidence, Evidence]:
        if self.images.shared < SAME_DATA * len(self.images.old):
            raise InputError(
                "With no labels, a model is compared with the baseline's own decisions, and this audit "
                f"has only {self.images.shared:,} of its {len(self.images.old):,} images. Audit both "
                "models on the same images."
            )
        baseline = self.old.record
        old = labelled_by(baseline, baseline, np.arange(len(self.names) - 1))
        return Evidence(old), Evidence(labelled_by(self.new.record, baseline, self.renumbered))

    @property
    def has_same_data(self) -> bool:
        """Whether both models predicted (nearly) every image of the baseline's data."""
        covered = self.images.shared >= SAME_DATA * len(self.images.old)
        return covered and self.old.images.is_complete and self.new.images.is_complete

    @property
    def is_same_audit(self) -> bool:
        """Whether both are of one model, read in one way, on the very same images and labels."""
        old = self.old.summary
        new = self.new.summary
        differing = set(changed_fields(old.identity, new.identity)) - {"split", "flip_rule"}
        # An older record hashes its masks otherwise. Other masks would give another mean IoU.
        if old.clean and new.clean and old.clean.metric and old.clean.metric == new.clean.metric:
            differing -= {"labels", "mask_values"}
        return not differing

    @property
    def has_same_images(self) -> bool:
        """Whether both models predicted just the same images."""
        return self.images.shared == len(self.images.old) == len(self.images.new)

    @property
    def has_label_boxes(self) -> bool:
        """False if both of a detector's audits are too old to hold the boxes of their labels."""
        return any(_label_boxes(audit.predicted) is not None for audit in self.graded)

    @property
    def missing_classes(self) -> list[int]:
        """Those of the baseline's data that the new audit has no image of."""
        return sorted(
            set(self.predicted.old_labels.tolist()) - set(self.predicted.new_labels.tolist())
        )

    def decisions(self, column: str) -> tuple[Array, Array]:
        """Of the old and the new model."""
        old, new = (x.predicted.column(x.own_way(column)) for x in self.graded)
        return self.renumbered[old], new

    @cached_property
    def clean(self) -> dict[str, CleanChanges]:
        """For each of the new model's ways of running, by its column of predictions."""
        return {column: self._clean_changes(column) for column in self.new.ways}

    def _clean_changes(self, column: str) -> CleanChanges:
        (old, new) = self.decisions(column)
        pairing = self.predicted
        errors = pairing.change(
            "errors", old[pairing.old] != pairing.old_labels, new[pairing.new] != pairing.new_labels
        )
        margins = self.graded[0].predicted.column("margin")
        classes = {}
        confusions = {}
        for label, own in pairing.by_class().items():
            was = old[own.old]
            now = new[own.new]
            is_lost = ((was == label)[: own.shared]) & ((now != label)[: own.shared])
            lost_margins = margins[own.old[: own.shared]][is_lost]
            is_by_a_hair = bool(is_lost.any() and (lost_margins < HAIR).all())
            recall = own.change(self.names[label], was != label, now != label)
            classes[label] = replace(recall, is_by_a_hair=is_by_a_hair)
            # A target that is lost to nothing is no confusion.
            for other in sorted({*was.tolist(), *now.tolist()} - {label, NOTHING}):
                name = f"{self.names[label]} taken for {self.names[other]}"
                confusion = own.change(name, was == other, now == other)
                confusions[label, other] = replace(confusion, is_by_a_hair=is_by_a_hair)
        if self.new.summary.task == "classify":
            return CleanChanges(errors, classes, confusions)
        task = self.new.summary.task
        return CleanChanges(
            errors,
            classes,
            confusions,
            self._false_change(column),
            self._iou_changes(column) if task == "segment" else {},
            self._box_change(column) if task == "detect" else None,
        )

    def _false_change(self, column: str) -> Change:
        old, new = self.graded
        pairing = self._image_pairing(old.images, new.images)
        per_image = max(len(new.predicted) / len(new.images), 1)
        was, now = (audit.false_counts(column) / per_image for audit in self.graded)
        return pairing.change(f"false {new.predicted.noun}s", was[pairing.old], now[pairing.new])

    def _iou_changes(self, column: str) -> dict[int, Change]:
        was, now = (
            1 - x.predicted.column("shipped_iou" if x.own_way(column) == "shipped" else "iou")
            for x in self.graded
        )
        return {
            label: own.change(self.names[label], was[own.old], now[own.new])
            for label, own in self.predicted.by_class().items()
        }

    def _box_change(self, column: str) -> Change | None:
        """An older audit takes its labels' boxes from the other. With none, the baseline's stand in."""
        pairing = self.predicted
        rows = pairing.old[: pairing.shared], pairing.new[: pairing.shared]
        boxes = []
        label_boxes = []
        for audit, own in zip(self.graded, rows, strict=True):
            prefix = "shipped_" * (audit.own_way(column) == "shipped")
            boxes.append(_boxes(audit.predicted, [prefix + x for x in BOX_COLUMNS])[own])
            if (labelled := _label_boxes(audit.predicted)) is not None:
                label_boxes.append(labelled[own])
        label_boxes = label_boxes or [boxes[0]]
        was = paired_overlaps(boxes[0], label_boxes[0])
        now = paired_overlaps(boxes[1], label_boxes[-1])

        old, new = self.decisions(column)
        labels = pairing.new_labels[: pairing.shared]
        # A box that was found fits its label, unless the other audit numbers the labels otherwise.
        is_kept = (old[rows[0]] == labels) & (new[rows[1]] == labels) & (was >= MATCHING_IOU)
        if not is_kept.any():
            return None
        return pairing.shared_where(is_kept).change("boxes", 1 - was[is_kept], 1 - now[is_kept])

    @cached_property
    def sweep(self) -> SweepChanges:
        pairing = self.swept

        def change(name: str, flipped: list[Array]) -> Change:
            return pairing.change(name, flipped[0][pairing.old], flipped[1][pairing.new])

        audits = self.old, self.new
        by_worst = [
            np.maximum(x.harms_of(x.worst_channel), 0) / max(weights_of(x.swept.table).mean(), 1)
            for x in audits
        ]
        by_any = [x.flipped(x.flips.of_kind("violation")) for x in audits]
        old = _images_by_pair(self.old, self.renumbered)
        new = _images_by_pair(self.new, np.append(np.arange(len(self.names) - 1), NOTHING))
        (old_places, old_labels), (new_places, new_labels) = (x.exposure for x in audits)
        hashes = self.old.swept.keys[old_places], self.new.swept.keys[new_places]
        classes = Pairing.of(hashes, (self.renumbered[old_labels], new_labels), None).by_class()
        pairs = {}
        for label, other in sorted(old.keys() | new.keys()):
            if own := classes.get(label):
                was = np.isin(old_places[own.old], old.get((label, other), []))
                now = np.isin(new_places[own.new], new.get((label, other), []))
                pairs[label, other] = own.change(
                    f"{self.names[label]} to {self.names[other]}", was, now
                )
        return SweepChanges(
            change("images that the worst channel turns wrong", by_worst),
            change("images that any one channel turns wrong", by_any),
            pairs,
            {
                label: own.change(f"{self.names[label]} to any class", own.old < 0, own.new < 0)
                for label, own in classes.items()
            },
        )


def _boxes(targets: Images, columns: Sequence[str]) -> Array:
    return np.stack([targets.column(name) for name in columns], axis=1).astype(float)


def _label_boxes(targets: Images) -> Array | None:
    has_them = LABEL_BOX_COLUMNS[0] in targets.table.column_names
    return _boxes(targets, LABEL_BOX_COLUMNS) if has_them else None


def _images_by_pair(audit: Evidence, classes: Array) -> dict[tuple[int, int], list[int]]:
    """The swept images that some channel turns from their own class into another."""
    flips = audit.flips.of_kind("violation")
    pairs = pair_number(classes[flips.before], classes[flips.after])
    found: dict[tuple[int, int], list[int]] = {}
    for pair, image in np.unique(np.stack([pairs, flips.image], axis=1), axis=0).tolist():
        found.setdefault(split_pair(pair), []).append(image)
    return found


def _renumbering(old: list[str], new: list[str]) -> Array:
    """By name; or by index, if the names are the same wherever both audits have one."""
    old = [folded(name) for name in old]
    new = [folded(name) for name in new]
    numbers = [str(index) for index in range(len(new))]

    def agree(index: int) -> bool:
        return old[index] == new[index] or f"class {index}" in (old[index], new[index])

    if len(old) == len(new) and (numbers in (old, new) or all(map(agree, range(len(new))))):
        return np.arange(len(new))
    if sorted(old) == sorted(new) and len(set(new)) == len(new):
        return np.array([new.index(name) for name in old])
    raise InputError("The two audits have different classes. Give both the same --classes.")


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
    if values := [x for x in before if x in after and renumbered[before[x]] != after[x]]:
        raise InputError(
            f"The two audits take the masks' values {listed(values)} for different classes. "
            "Audit both with the same --mask-values."
        )


def _require_same_sweep(old: AuditSummary, new: AuditSummary) -> None:
    if old.identity.suppression != new.identity.suppression:
        raise InputError(
            "The two audits suppress channels differently. Run both with the same --suppress."
        )
    old_names, new_names = ([layer.name for layer in x.layers] for x in (old, new))
    same_shapes = [x.shape for x in old.layers] == [x.shape for x in new.layers]
    same_tensors = set(old.identity.layers) == set(new.identity.layers)
    if old_names == new_names or same_shapes or same_tensors:
        return
    # Different architectures are compared on all of their default layers.
    is_part = set(old_names) < set(new_names) or set(new_names) < set(old_names)
    if all(_has_default_layers(summary, is_part) for summary in (old, new)):
        return
    raise InputError(
        f"The two audits swept different layers ({listed(old_names)} before, and {listed(new_names)} "
        "now), so their weak channels cannot be compared. Audit both with the same --layer, or with none."
    )


def _has_default_layers(summary: AuditSummary, is_part: bool) -> bool:
    """An older record does not list the defaults. It is doubted if one audit's layers lie within the other's."""
    if summary.default_layers is None:
        return all(layer.default for layer in summary.layers) and not is_part
    return summary.default_layers == summary.identity.layers
