"""Gather a repair's failures and ordinary images, and set some of each aside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.outcomes import of_predictions
from weaklink.audit.shortcuts.patches import Patch, PatchTester, lie_apart
from weaklink.audit.shortcuts.search import FEWEST_CARRIERS, MOST_DONORS, ShortcutSearch, can_search
from weaklink.data.images.hashes import distinct_rows, fingerprint
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, held_out
from weaklink.errors import InputError
from weaklink.evidence.canvas import Window, covered, pasted
from weaklink.progress import Reporter
from weaklink.repair.samples import NO_SHORTCUT, OrdinarySample, Sample, Samples, together
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.classify.labels import labels_like, require_one_class_each
from weaklink.wording import counted

UNSEEN_FAILURES = 0.3
UNSEEN_ORDINARY = 0.35
FEWEST_FAILURES = 4
FEWEST_ORDINARY = 30
# As many ordinary images are used as these multiply-adds predict, within the two bounds.
ORDINARY_BUDGET = 6e11
ORDINARY_BOUNDS = (300, 3000)
MOST_FAILURES = 500
# Pastings of each shortcut, on the fitted images and on the unseen.
PASTINGS = 60


@dataclass(frozen=True)
class KnownShortcut:
    index: int
    patches: list[Patch]
    moves: bool


class Gathering:
    def __init__(self, subject: Subject, data: Prepared, seed: int, reporter: Reporter) -> None:
        self._subject = subject
        self._data = data
        self._seed = seed
        self._reporter = reporter

    def with_failures(self, dataset: Dataset) -> Samples:
        require_one_class_each(dataset)
        if dataset.labels is None:
            raise InputError(
                "The failures have no labels. Put each in a folder named for its right class, or "
                "list them in a CSV file."
            )
        data = self._data
        labels = labels_like(dataset, data.dataset, data.labels, data.names)
        read = self._subject.read(dataset, self._reporter)
        rows = balanced_order(labels, distinct_rows(read.value_hashes), self._seed)[:MOST_FAILURES]
        predictions = data.model.predict(read.inputs.subset(rows)).argmax(axis=1)
        is_wrong = predictions != labels[rows]
        if is_wrong.sum() < FEWEST_FAILURES:
            raise InputError(
                f"The model gets {is_wrong.sum()} of the {counted(len(rows), 'distinct failure')} wrong. A "
                f"repair needs at least {FEWEST_FAILURES} that it does, and about 20 to be sure of its result."
            )
        if not is_wrong.all():
            self._reporter.note(
                f"The model gets {np.sum(~is_wrong)} of the failures right, and they are left out."
            )

        rows = rows[is_wrong]
        is_unseen = held_out(labels[rows], UNSEEN_FAILURES, self._seed)
        failures = Sample(read.inputs, labels)
        fitted = failures.take(rows[~is_unseen])
        ordinary = self._ordinary(without=read.value_hashes)
        given = predictions[is_wrong][~is_unseen]
        commonest = int(np.bincount(given).argmax())
        if patch := ordinary.patch_in(
            read, rows[~is_unseen][given == commonest].tolist(), commonest
        ):
            # More failures of the same kind make a repair hold better.
            pastings = ordinary.dragged([patch], is_unseen=False)
            self._reporter.note(
                f"The failures carry a patch that drags other images into {data.names[commonest]}. "
                f"Pasting it gave {len(pastings)} synthetic failures, which are only fitted."
            )
            # A patch may hold only a part of the cause, so the real ones keep half of the weight.
            repeated = np.resize(np.arange(len(fitted)), max(len(fitted), len(pastings)))
            fitted = together(fitted.take(repeated), pastings)
        samples = ordinary.samples(
            fitted,
            failures.take(rows[is_unseen]),
            fingerprint([read.hashes, labels.tolist()]),
            shortcut_classes=[commonest] if ordinary.has_shortcut(commonest) else [],
        )
        return replace(samples, distinct_failures=int(np.sum(~is_unseen)))

    def with_shortcuts(self, shortcuts: Sequence[KnownShortcut]) -> Samples:
        """The failures are ordinary images with a shortcut pasted on, of those that it drags."""
        ordinary = self._ordinary()
        # The unseen images get the patches of other donors than the fitted ones do.
        halves = [
            ordinary.dragged(
                [replace(x, patches=x.patches[is_unseen::2] or x.patches) for x in shortcuts],
                is_unseen,
            )
            for is_unseen in (False, True)
        ]
        if min(map(len, halves)) < FEWEST_FAILURES:
            raise InputError(
                "The audit's shortcut drags too few of these images to repair by. Give more images "
                "of other classes, or --failures."
            )
        identity = fingerprint(
            [[x.index, [list(vars(p.window).values()) for p in x.patches]] for x in shortcuts]
        )
        samples = ordinary.samples(halves[0], halves[1], identity, [x.index for x in shortcuts])
        return replace(samples, are_pasted=True)

    def with_none(self) -> Samples:
        nothing = Sample(self._data.inputs, self._data.labels).take([])
        return self._ordinary().samples(nothing, nothing, "", [])

    def _ordinary(self, without: Sequence[str] = ()) -> "OrdinaryImages":
        data = self._data
        rows = distinct_rows(data.value_hashes)
        rows = rows[~np.isin(np.array(data.value_hashes)[rows], without)]
        if len(rows) < FEWEST_ORDINARY:
            raise InputError(
                f"The data has {counted(len(rows), 'distinct image')} besides the failures. Give at "
                f"least {FEWEST_ORDINARY} ordinary ones, and a few hundred if you can."
            )
        # A plain random sample, so that its accuracy estimates the data's.
        count = int(np.clip(ORDINARY_BUDGET / max(data.model.info.cost, 1), *ORDINARY_BOUNDS))
        if len(rows) > count:
            self._reporter.note(
                f"The repair uses a random {count:,} of the {len(rows):,} ordinary images."
            )
        rows = RandomStream.REPAIR.generator(self._seed).permutation(rows)[:count]
        with self._reporter.task("Predicting", None):
            predictions = data.model.predict(data.inputs.subset(rows)).argmax(axis=1)
        known = of_predictions(rows, predictions, data.labels, data.model.classes)
        return OrdinaryImages(
            data, known, held_out(known["label"], UNSEEN_ORDINARY, self._seed), self._seed
        )


@dataclass(frozen=True)
class OrdinaryImages:
    data: Prepared
    # An OUTCOME for each.
    known: Array
    is_unseen: Array
    seed: int

    @cached_property
    def _tester(self) -> PatchTester:
        return PatchTester(self.data)

    @cached_property
    def _search(self) -> ShortcutSearch:
        return ShortcutSearch(self._tester, self.known[~self.is_unseen], self.seed)

    def has_shortcut(self, index: int) -> bool:
        return can_search(self.data) and self._search.of_class(index, MOST_DONORS) is not None

    def patch_in(self, failures: Prepared, rows: list[int], index: int) -> KnownShortcut | None:
        """If patches of those failures drag these images into their wrong class."""
        if not can_search(failures):
            return None
        rows = rows[:MOST_DONORS]
        patches = list(self._search.dragging(PatchTester(failures).cut(rows, index), index))
        is_common = len(patches) >= max(len(rows) / 2, FEWEST_CARRIERS)
        return KnownShortcut(index, patches, lie_apart(patches)) if is_common else None

    def dragged(self, shortcuts: Sequence[KnownShortcut], is_unseen: bool) -> Sample:
        """The fitted or the unseen images with a patch pasted on, as far as it drags them."""
        canvas = self._tester.canvas
        generator = RandomStream.SHORTCUTS.generator(self.seed + is_unseen)
        right = self.known[(self.is_unseen == is_unseen) & (self.known["credit"] == 1)]
        pictures = []
        labels = []
        for shortcut in shortcuts:
            patches = shortcut.patches
            for place, image in enumerate(right[right["label"] != shortcut.index][:PASTINGS]):
                patch = patches[place % len(patches)]
                window = (
                    patch.window.anywhere(canvas.size, generator)
                    if shortcut.moves
                    else patch.window
                )
                pictures.append(pasted(canvas.picture(image["row"]), patch.values, window))
                labels.append(image["label"])
        sample = Sample(canvas.inputs(pictures), np.array(labels, int))
        answers = self._tester.logs(pictures).argmax(axis=1) if pictures else []
        return sample.take(np.flatnonzero(np.isin(answers, [x.index for x in shortcuts])))

    def samples(
        self,
        failures: Sample,
        unseen_failures: Sample,
        identity: str,
        shortcut_classes: Sequence[int],
    ) -> Samples:
        """The ordinary images are searched for the shortcuts of those classes, to cover them."""
        rows = self.known["row"]
        as_they_come = Sample(self.data.inputs.subset(rows), self.known["label"])
        windows: dict[int, Window] = {}
        shortcuts = np.full(len(rows), NO_SHORTCUT)
        for index in shortcut_classes:
            found = self._search.carriers(rows[self.known["prediction"] == index].tolist(), index)
            windows |= {patch.row: patch.window for patch in found}
            shortcuts[np.isin(rows, [patch.row for patch in found])] = index

        def read(some: Sequence[int]) -> Array:
            values = as_they_come.inputs.read(some)
            for place, row in enumerate(rows[list(some)].tolist()):
                if row in windows:
                    canvas = self._tester.canvas
                    values[place] = canvas.inputs(
                        [covered(canvas.picture(row), windows[row])]
                    ).read([0])[0]
            return values

        with_covers = Sample(replace(as_they_come.inputs, read=read), as_they_come.labels)
        ordinary = OrdinarySample(as_they_come, with_covers, shortcuts)
        return Samples(failures, unseen_failures, ordinary, self.is_unseen, len(failures), identity)
