"""Gather a repair's failures, from the user, from conditions or from an audit's shortcuts, and set some aside."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from weaklink.audit.earlier import EarlierAudit
from weaklink.audit.shortcuts.patches import PatchTester
from weaklink.conditions.condition import Condition
from weaklink.data.images.hashes import distinct_rows, fingerprint
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, held_out
from weaklink.errors import InputError
from weaklink.evidence.canvas import Window
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.repair.ordinary import KnownShortcut, OrdinaryImages
from weaklink.repair.record import Cue
from weaklink.repair.samples import Altered, Sample, Samples, together
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.classify.labels import labels_like, require_one_class_each
from weaklink.wording import counted, listed

UNSEEN_SHARE = 0.3
FEWEST_FAILURES = 4
MOST_FAILURES = 500
# The fit sees this many images under conditions, however many conditions there are.
MOST_UNDER_CONDITIONS = 1000


def with_failures(
    subject: Subject,
    data: Prepared,
    dataset: Dataset,
    looks: Sequence[KnownShortcut],
    seed: int,
    reporter: Reporter,
) -> Samples:
    """Take as the failures those images of the dataset that the model gets wrong.

    `looks` are an audit's. The failures may share one of them, or one that the ordinary images prove.
    """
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
    suspects = fitted_rows[answers == commonest]
    look = ordinary.look_in(given, suspects, commonest, looks)
    if shortcut := look or ordinary.shortcut_in(given, suspects, commonest):
        # More failures of the same kind make a repair hold better.
        pastings = ordinary.dragged([shortcut], is_unseen=False)[0].changed
        reporter.note(
            f"The failures carry a {_cue(shortcut).words} that drags other images into "
            f"{data.names[commonest]}. Putting it on your images gave {len(pastings)} synthetic "
            "failures, which are only fitted."
        )
        # A shortcut may hold only a part of the cause, so the real ones keep half of the weight.
        repeated = np.resize(fitted_rows, max(len(fitted), len(pastings)))
        fitted = together(failures.take(repeated), pastings)
    covered = [look] if look else []
    if ordinary.has_shortcut(commonest):
        covered.append(KnownShortcut(commonest))
    proving = ordinary.beside(failures.take(rows[is_unseen]), covered)
    identity = fingerprint([given.hashes, labels.tolist()])
    caused = np.flatnonzero(predictions[is_wrong][is_unseen] == commonest)
    cues = [(_cue(look), caused)] if look else []
    return Samples(proving, ordinary.is_unseen, fitted, len(fitted_rows), identity, cues=cues)


def with_conditions(
    ordinary: OrdinaryImages, conditions: Sequence[Condition], model: Model, seed: int
) -> Samples:
    """Take as the failures the ordinary images that are right as they come, and wrong under a condition."""

    def split(images: Altered) -> tuple[Altered, Altered]:
        is_right = images.changed.is_right(images.changed.logs(model))
        return images.where(~is_right), images.where(is_right)

    def right_as_they_come(is_unseen: bool) -> Altered:
        parts = [ordinary.under(condition, is_unseen) for condition in conditions]
        return Altered.joined([images.where(was_right) for images, was_right in parts])

    unseen, _ = split(right_as_they_come(is_unseen=True))
    candidates = right_as_they_come(is_unseen=False)
    order = RandomStream.REPAIR.generator(seed).permutation(len(candidates))
    fitted, spared = split(candidates.where(order < MOST_UNDER_CONDITIONS))
    if min(len(fitted), len(unseen)) < FEWEST_FAILURES:
        raise InputError(
            f"Only {counted(len(fitted) + len(unseen), 'right answer')} went wrong under "
            f"{listed(conditions)}, which is too few to repair by. The model may need no repair for "
            "it. If it does, give more images or a stronger condition."
        )
    changed = {each: ordinary.under(each, is_unseen=True)[0].changed for each in conditions}
    proving = replace(ordinary.beside(unseen.changed, []), changed=changed)
    # A fit that saw only the failures would mend them at the cost of the images that are spared.
    taught = together(fitted.changed, spared.changed)
    return Samples(proving, ordinary.is_unseen, taught, len(fitted), "", originals=unseen.originals)


def with_shortcuts(ordinary: OrdinaryImages, shortcuts: Sequence[KnownShortcut]) -> Samples:
    """Make the failures by putting the shortcuts on ordinary images."""

    def dragged(is_unseen: bool) -> list[Altered]:
        # The unseen images get other patches than the fitted ones do, if there are several.
        halves = [
            replace(shortcut, patches=shortcut.patches[is_unseen::2] or shortcut.patches)
            for shortcut in shortcuts
        ]
        return ordinary.dragged(halves, is_unseen)

    fitted = Altered.joined(dragged(is_unseen=False)).changed
    by_shortcut = dragged(is_unseen=True)
    unseen = Altered.joined(by_shortcut)
    if min(len(fitted), len(unseen)) < FEWEST_FAILURES:
        raise InputError(
            "The audit's shortcut drags too few of these images to repair by. Give more images "
            "of other classes, or --failures."
        )
    rows = np.split(np.arange(len(unseen)), np.cumsum(list(map(len, by_shortcut)))[:-1])
    return Samples(
        ordinary.beside(unseen.changed, shortcuts),
        ordinary.is_unseen,
        fitted,
        len(fitted),
        identity=fingerprint(list(map(_identity, shortcuts))),
        are_pasted=True,
        cues=list(zip(map(_cue, shortcuts), rows, strict=True)),
        originals=unseen.originals,
    )


def _identity(shortcut: KnownShortcut) -> list[object]:
    if shortcut.look:
        given_by = {"kind", "conditions", "recolouring"}
        return [shortcut.class_index, shortcut.look.model_dump(include=given_by)]
    return [shortcut.class_index, [list(astuple(patch.window)) for patch in shortcut.patches]]


def _cue(shortcut: KnownShortcut) -> Cue:
    look = shortcut.look
    return Cue(
        class_index=shortcut.class_index,
        kind=look.kind if look else "patch",
        adjective=look.adjective if look else "",
    )


def with_no_failures(ordinary: OrdinaryImages, data: Prepared) -> Samples:
    nothing = Sample(data.inputs, data.labels).take([])
    return Samples(ordinary.beside(nothing, []), ordinary.is_unseen, nothing, 0, "")


def looks_of(audit: EarlierAudit) -> list[KnownShortcut]:
    """List an audit's looks. Its record says how to give each one, so they need none of its images."""
    shortcuts = audit.summary.shortcuts
    return [KnownShortcut(x.class_index, look=x) for x in shortcuts if x.kind != "patch"]


def patches_of(
    audit: EarlierAudit, model: Model, data: Prepared, reporter: Reporter
) -> list[KnownShortcut]:
    """Cut an audit's patches again from its examples: in the data, or where the audit found them."""
    shortcuts = [shortcut for shortcut in audit.summary.shortcuts if shortcut.kind == "patch"]
    if not shortcuts:
        return []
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
