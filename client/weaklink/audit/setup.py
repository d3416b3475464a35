"""Everything that is settled before the sweep: images, split, layers, and the run's identity."""

from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.options import AuditOptions
from weaklink.audit.schema import Identity
from weaklink.audit.sources import Sources
from weaklink.data.images.hashes import fingerprint, first_copies
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.model import Model, require_layers
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject


@dataclass(frozen=True)
class Setup:
    subject: Subject
    data: Prepared
    model: Model
    # Rows of the data, each list in a seeded order whose every prefix is balanced by class.
    sweepable: Array
    held_out: Array
    identity: Identity
    # Per image. It also covers held-out copies of sweepable images, which are not scored.
    is_held_out: Array

    def class_sizes(self, rows: Array | None = None) -> Array:
        """Only a classifier's labelled images have classes. Any others all count as the first."""
        own = self.data.strata if rows is None else self.data.strata[rows]
        return np.bincount(own, minlength=self.model.classes)

    @property
    def sweepable_sizes(self) -> Array:
        return self.class_sizes(self.sweepable)

    @property
    def scored_sizes(self) -> Array:
        """By class, the images that scores stand for. With nothing held out, those are the swept."""
        return self.class_sizes(self.held_out if len(self.held_out) else self.sweepable)


def set_up(
    subject: Subject, data: Prepared, sources: Sources, options: AuditOptions, reporter: Reporter
) -> Setup:
    model = subject.model
    require_layers(model.layers)
    is_held, is_scored = _without_shared_copies(sources, data, options, reporter)
    classes = data.strata if data.grading else strata(sources.dataset)
    sweepable = balanced_order(classes, np.flatnonzero(~is_held), options.seed)
    held = balanced_order(classes, np.flatnonzero(is_scored), options.seed)
    fills = {tensor: values.tolist() for tensor, values in sorted(model.fills.items())}
    truth = data.truth
    identity = Identity(
        model=model.files.id,
        output=model.info.output,
        images=fingerprint([list(data.dataset.full_ids or data.dataset.ids), data.hashes]),
        labels=fingerprint(truth.identity() if truth else data.labels.tolist()),
        preprocessing=data.preprocessing,
        layers=list(model.chosen),
        suppression="fills" if fills else options.suppress,
        split=fingerprint(np.flatnonzero(is_held).tolist()),
        decision=model.info.decision_rule,
        flip_rule=data.grader.flip_rule,
        fills=fingerprint(fills) if fills else None,
        mask_values=truth.mask_values() if truth else None,
    )
    return Setup(subject, data, model, sweepable, held, identity, is_held)


def _without_shared_copies(
    sources: Sources, data: Prepared, options: AuditOptions, reporter: Reporter
) -> tuple[Array, Array]:
    """Per image, whether it is kept out of the sweep, and whether it is scored.

    No image that is scored has a copy that may be swept.
    """
    first = first_copies(data.value_hashes)
    with_first = sources.held_out[first]
    if options.holdout_share is None:
        # The swept data comes first, so a held-out image that repeats it is not scored.
        if repeats := int(np.sum(sources.held_out & ~with_first)):
            if not with_first.any():
                raise InputError(
                    "Every held-out image is a copy of one in the data. Hold out other images, or "
                    "pass --holdout 0 to score on the swept ones."
                )
            reporter.note(
                f"{repeats:,} of the {sources.held_out.sum():,} held-out images are copies of images "
                "that may be swept, and are not scored."
            )
        return sources.held_out, with_first
    if with_first.all():
        with_first = first != first[0]
    if copies := int(np.sum(first != np.arange(len(first)))):
        reporter.note(
            f"{copies:,} of the images repeat others. Copies share a side of the holdout."
        )
    return with_first, with_first
