"""Draw a repair's ordinary images from the data, give them shortcuts or conditions, and cover shortcuts."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks.known import KnownLook
from weaklink.audit.shortcuts.looks.search import LookSearch, kinds_of_look
from weaklink.audit.shortcuts.patches import Patch, PatchTester, lie_apart
from weaklink.audit.shortcuts.schema import LookShortcut
from weaklink.audit.shortcuts.search import FEWEST_CARRIERS, MOST_DONORS, ShortcutSearch, can_search
from weaklink.conditions.changed import ChangedImages, inputs_from
from weaklink.conditions.condition import Condition
from weaklink.conditions.looks import ImageLooks
from weaklink.data.images.hashes import distinct_rows
from weaklink.data.split import held_out
from weaklink.errors import InputError
from weaklink.evidence.canvas import Canvas, Window, covered, pasted
from weaklink.inputs import Inputs, as_inputs
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.repair.samples import NO_SHORTCUT, Altered, RepairImages, Sample
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared
from weaklink.tasks.classify.grader import class_outcomes
from weaklink.wording import counted

UNSEEN_SHARE = 0.35
FEWEST_IMAGES = 30
# As many images are used as these multiply-adds predict, within the two bounds.
BUDGET = 6e11
BOUNDS = (300, 3000)
# Each shortcut is put on this many fitted images, and on as many unseen ones.
PASTINGS = 60


@dataclass(frozen=True)
class KnownShortcut:
    """Patches, or a look, that *drag* images into a class: the model gives it to images that have them."""

    class_index: int
    patches: Sequence[Patch] = ()
    # If the shortcut has no fixed place, its patches are pasted anywhere.
    moves: bool = False
    # A look covers the whole image, and has no patches.
    look: LookShortcut | None = None


class OrdinaryImages:
    """A plain random sample of the data, so that its accuracy estimates the data's."""

    def __init__(
        self,
        model: Model,
        data: Prepared,
        seed: int,
        reporter: Reporter,
        without: Sequence[str] = (),
    ) -> None:
        """Draw the sample and predict it. Images whose value hashes are in `without` are left out."""
        rows = distinct_rows(data.value_hashes)
        rows = rows[~np.isin(np.array(data.value_hashes)[rows], without)]
        if len(rows) < FEWEST_IMAGES:
            raise InputError(
                f"The data has {counted(len(rows), 'distinct image')} besides the failures. Give at "
                f"least {FEWEST_IMAGES} ordinary ones, and a few hundred if you can."
            )
        count = int(np.clip(BUDGET / max(model.info.cost, 1), *BOUNDS))
        if len(rows) > count:
            reporter.note(
                f"The repair uses a random {count:,} of the {len(rows):,} ordinary images."
            )
        rows = RandomStream.REPAIR.generator(seed).permutation(rows)[:count]
        with reporter.task("Predicting", None):
            predictions = model.predict(data.inputs.subset(rows)).argmax(axis=1)
        self._model = model
        self._data = data
        self._seed = seed
        self._outcomes = class_outcomes(rows, predictions, data.labels, model.classes)
        self.is_unseen = held_out(self._outcomes["label"], UNSEEN_SHARE, seed)

    @cached_property
    def _tester(self) -> PatchTester:
        return PatchTester(self._data, self._model)

    @cached_property
    def _search(self) -> ShortcutSearch:
        return ShortcutSearch(self._tester, self._outcomes[~self.is_unseen], self._seed)

    def has_shortcut(self, class_index: int) -> bool:
        if not can_search(self._data):
            return False
        return self._search.of_class(class_index, MOST_DONORS) is not None

    def shortcut_in(
        self, failures: Prepared, rows: Array, wrong_class: int
    ) -> KnownShortcut | None:
        """Cut patches from these failures, and return them if most drag ordinary images too."""
        if not can_search(failures):
            return None
        cut = PatchTester(failures, self._model).cut(rows[:MOST_DONORS].tolist(), wrong_class)
        patches = list(self._search.dragging(cut, wrong_class))
        is_common = len(patches) >= max(len(cut) / 2, FEWEST_CARRIERS)
        return KnownShortcut(wrong_class, patches, lie_apart(patches)) if is_common else None

    def look_in(
        self, failures: Prepared, rows: Array, wrong_class: int, audited: Sequence[KnownShortcut]
    ) -> KnownShortcut | None:
        """Find a look that most of these failures have, and that means their wrong class.

        It is one of those that were audited, or else one that the fitted images prove.
        """
        if not (kinds_of_look(failures) and kinds_of_look(self._data)):
            return None
        for shortcut in itertools.chain(audited, self._proven_looks()):
            if shortcut.look and shortcut.class_index == wrong_class:
                is_carried = KnownLook(failures, shortcut.look).is_carried(rows)
                if is_carried.mean() >= 0.5:
                    return shortcut
        return None

    def _proven_looks(self) -> Iterator[KnownShortcut]:
        fitted = self._outcomes[~self.is_unseen]
        search = LookSearch(ImageLooks(self._data), self._model, fitted, self._seed)
        proofs, _ = search.run(passes=len(fitted))
        for proof in proofs:
            yield KnownShortcut(proof.shortcut.class_index, look=proof.shortcut)

    def under(self, condition: Condition, is_unseen: bool) -> tuple[Altered, Array]:
        """Put the fitted or the unseen images under a condition, and mark those that were right."""
        outcomes = self._outcomes[self.is_unseen == is_unseen]
        inputs = ChangedImages(self._data, condition, self._seed).inputs
        changed = Sample(inputs.subset(outcomes["row"].tolist()), outcomes["label"])
        return Altered(changed, Sample.of_outcomes(self._data, outcomes)), outcomes["credit"] == 1

    def dragged(self, shortcuts: Sequence[KnownShortcut], is_unseen: bool) -> list[Altered]:
        """Put each shortcut on the fitted or the unseen images, and keep those that it drags."""
        generator = RandomStream.SHORTCUTS.generator(self._seed + is_unseen)
        right = self._outcomes[(self.is_unseen == is_unseen) & (self._outcomes["credit"] == 1)]
        # An image of another shortcut's class may be right only by that one, which is to be removed too.
        is_free = ~np.isin(right["label"], [shortcut.class_index for shortcut in shortcuts])
        dragged = []
        for shortcut in shortcuts:
            is_usable = is_free if is_free.any() else right["label"] != shortcut.class_index
            recipients = right[is_usable][:PASTINGS]
            inputs = self._with_shortcut(shortcut, recipients["row"].tolist(), generator)
            originals = Sample.of_outcomes(self._data, recipients)
            given = Altered(Sample(inputs, originals.labels), originals)
            answers = given.changed.logs(self._model).argmax(axis=1)
            dragged.append(given.where(answers == shortcut.class_index))
        return dragged

    def _with_shortcut(
        self, shortcut: KnownShortcut, rows: list[int], generator: np.random.Generator
    ) -> Inputs:
        if shortcut.look and rows:
            levels = KnownLook(self._data, shortcut.look, self._seed).given(rows)
            return as_inputs(inputs_from(self._data, levels))
        canvas = Canvas(self._data)
        pictures = []
        for row, patch in zip(rows, itertools.cycle(shortcut.patches)):
            window = patch.window
            if shortcut.moves:
                window = window.anywhere(canvas.size, generator)
            pictures.append(pasted(canvas.picture(row), patch.values, window))
        return canvas.inputs(pictures)

    def beside(self, failures: Sample, shortcuts: Sequence[KnownShortcut]) -> RepairImages:
        """Put these images beside some failures, both as they come and with those shortcuts covered."""
        rows = self._outcomes["row"]
        ordinary = Sample.of_outcomes(self._data, self._outcomes)
        looks: dict[int, KnownLook] = {}
        windows: dict[int, Window] = {}
        classes = np.full(len(rows), NO_SHORTCUT)
        for shortcut in shortcuts:
            suspects = rows[self._outcomes["prediction"] == shortcut.class_index]
            if not len(suspects):
                continue
            if shortcut.look:
                look = KnownLook(self._data, shortcut.look, self._seed)
                carriers = suspects[look.is_carried(suspects)].tolist()
                # An image with several looks loses the first, which the audit found the strongest.
                looks = dict.fromkeys(carriers, look) | looks
            else:
                patches = self._search.carriers(suspects.tolist(), shortcut.class_index)
                windows |= {patch.row: patch.window for patch in patches}
                carriers = [patch.row for patch in patches]
            classes[np.isin(rows, carriers)] = shortcut.class_index

        def read_covered(places: Sequence[int]) -> Array:
            values = ordinary.inputs.read(places)
            for place, row in enumerate(rows[list(places)].tolist()):
                if row in looks:
                    values[place] = inputs_from(self._data, looks[row].removed([row]))[0]
                if row in windows:
                    canvas = self._tester.canvas
                    picture = covered(canvas.as_picture(values[place]), windows[row])
                    values[place] = canvas.inputs([picture]).read([0])[0]
            return values

        with_covers = Sample(replace(ordinary.inputs, read=read_covered), ordinary.labels)
        return RepairImages(failures, ordinary, with_covers, classes)
