"""Gather a repair's failures, from the user or from an audit's shortcuts, and set some aside."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.shortcuts.patches import PatchTester
from weaklink.data.images.hashes import distinct_rows, fingerprint
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, held_out
from weaklink.errors import InputError
from weaklink.evidence.canvas import Window
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.repair.ordinary import KnownShortcut, OrdinaryImages
from weaklink.repair.samples import Sample, Samples, together
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.classify.labels import labels_like, require_one_class_each
from weaklink.wording import counted

UNSEEN_SHARE = 0.3
FEWEST_FAILURES = 4
MOST_FAILURES = 500


def with_failures(
    subject: Subject, data: Prepared, dataset: Dataset, seed: int, reporter: Reporter
) -> Samples:
    """Take as the failures those images of the dataset that the model gets wrong."""
    require_one_class_each(dataset)
    if dataset.labels is None:
        raise InputError(
            "The failures have no labels. Put each in a folder named for its right class, or "
            "list them in a CSV file."
        )
    labels = labels_like(dataset, data.dataset, data.labels, data.names)
    given = subject.read(dataset, reporter)
    rows = balanced_order(labels, distinct_rows(given.value_hashes), seed)[:MOST_FAILURES]
    predictions = subject.model.predict(given.inputs.subset(rows)).argmax(axis=1)
    is_wrong = predictions != labels[rows]
    if is_wrong.sum() < FEWEST_FAILURES:
        raise InputError(
            f"The model gets {is_wrong.sum()} of the {counted(len(rows), 'distinct failure')} wrong. A "
            f"repair needs at least {FEWEST_FAILURES} that it does, and about 20 to be sure of its result."
        )
    if not is_wrong.all():
        reporter.note(
            f"The model gets {np.sum(~is_wrong)} of the failures right, and they are left out."
        )

    rows = rows[is_wrong]
    is_unseen = held_out(labels[rows], UNSEEN_SHARE, seed)
    fitted_rows = rows[~is_unseen]
    failures = Sample(given.inputs, labels)
    fitted = failures.take(fitted_rows)
    ordinary = OrdinaryImages(subject.model, data, seed, reporter, without=given.value_hashes)
    answers = predictions[is_wrong][~is_unseen]
    commonest = int(np.bincount(answers).argmax())
    if shortcut := ordinary.shortcut_in(given, fitted_rows[answers == commonest], commonest):
        # More failures of the same kind make a repair hold better.
        pastings = ordinary.dragged([shortcut], is_unseen=False)
        reporter.note(
            f"The failures carry a patch that drags other images into {data.names[commonest]}. "
            f"Pasting it gave {len(pastings)} synthetic failures, which are only fitted."
        )
        # A patch may hold only a part of the cause, so the real ones keep half of the weight.
        repeated = np.resize(fitted_rows, max(len(fitted), len(pastings)))
        fitted = together(failures.take(repeated), pastings)
    shortcut_classes = [commonest] if ordinary.has_shortcut(commonest) else []
    proving = ordinary.beside(failures.take(rows[is_unseen]), shortcut_classes)
    identity = fingerprint([given.hashes, labels.tolist()])
    return Samples(proving, ordinary.is_unseen, fitted, len(fitted_rows), identity)


def with_shortcuts(ordinary: OrdinaryImages, shortcuts: Sequence[KnownShortcut]) -> Samples:
    """Make the failures by pasting the shortcuts on ordinary images."""

    def dragged(is_unseen: bool) -> Sample:
        # The unseen images get other patches than the fitted ones do, if there are several.
        halves = [
            replace(shortcut, patches=shortcut.patches[is_unseen::2] or shortcut.patches)
            for shortcut in shortcuts
        ]
        return ordinary.dragged(halves, is_unseen)

    fitted = dragged(is_unseen=False)
    unseen = dragged(is_unseen=True)
    if min(len(fitted), len(unseen)) < FEWEST_FAILURES:
        raise InputError(
            "The audit's shortcut drags too few of these images to repair by. Give more images "
            "of other classes, or --failures."
        )
    places = [
        [shortcut.class_index, [list(astuple(patch.window)) for patch in shortcut.patches]]
        for shortcut in shortcuts
    ]
    proving = ordinary.beside(unseen, [shortcut.class_index for shortcut in shortcuts])
    identity = fingerprint(places)
    return Samples(proving, ordinary.is_unseen, fitted, len(fitted), identity, are_pasted=True)


def with_no_failures(ordinary: OrdinaryImages, data: Prepared) -> Samples:
    nothing = Sample(data.inputs, data.labels).take([])
    return Samples(ordinary.beside(nothing, []), ordinary.is_unseen, nothing, 0, "")


def shortcuts_of(
    audit: EarlierAudit, model: Model, data: Prepared, reporter: Reporter
) -> list[KnownShortcut]:
    """Cut an audit's shortcuts again from its examples: in the data, or where the audit found them."""
    shortcuts = audit.summary.shortcuts
    wanted = [example.hash for shortcut in shortcuts for example in shortcut.examples]
    if not set(wanted) <= set(data.hashes):
        images = audit.record.predictions
        try:
            data, _ = audit.images(model, images.filter(np.isin(images["hash"], wanted)), reporter)
        except InputError:
            raise InputError(
                "The images that showed the audit's shortcut are not where it found them. Give the "
                "audited data as DATA, or give --failures."
            ) from None
    rows = {digest: row for row, digest in enumerate(data.hashes)}
    tester = PatchTester(data, model)
    known = []
    for shortcut in shortcuts:
        patches = [
            tester.patch(rows[example.hash], Window.of_box(example.box, data.input_format.size))
            for example in shortcut.examples
        ]
        known.append(KnownShortcut(shortcut.class_index, patches, shortcut.moves))
    return known
