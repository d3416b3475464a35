"""Screen each class for a shortcut, and prove it on images that the screening did not use.

A shortcut is proven if patches from several images drag most other images into their class, and
control patches do not: other parts of the same images, and the same part of other images.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.patches import Patch, PatchTester, lie_apart, mismatch
from weaklink.audit.shortcuts.schema import PatchExample, PatchShortcut, ShortcutCoverage
from weaklink.data.split import balanced_order
from weaklink.evidence.canvas import Window, covered
from weaklink.schema import Box
from weaklink.statistics import RandomStream, wilson
from weaklink.subject.prepared import Prepared

FEWEST_DONORS = 3
MOST_DONORS = 24
# The screening tries each donor's patch on this many recipients.
SCREENED_ON = 4
# A donor whose patch drags this many of them is a *carrier* of a shortcut.
CARRIES_FROM = 2
# A patch that drags this many is worth a proof.
STRONG_FROM = 3
# A patch that drags none of its first so many recipients cannot be worth one.
FIRST_PASTINGS = SCREENED_ON - STRONG_FROM + 1
FEWEST_CARRIERS = 2
MOST_EXAMPLES = 6
PROOF_PASTINGS = 48
FEWEST_RECIPIENTS = 8
# The share that the patches must drag, and by how much its lower bound must beat each control.
LEAST_DRAGGED = 0.6
LEAST_LEAD = 0.3
# Between two or three classes, one real feature can decide, as a collar does between a coat and a
# pullover. There the patches must also look like copies of one stamp.
MANY_CLASSES = 3
STAMP = 0.15
# A patch is trimmed for as long as it keeps this share of its effect.
KEPT_EFFECT = 0.85
TRIMMED_ON = 8
# However few passes the search may make, it has this many donors in all.
LEAST_DONORS = 60
# A class that no image has is searched too, if it is predicted this often.
OFTEN_PREDICTED = 5
# In an image with fewer pixels on a side, a patch says nothing of a place.
SMALLEST_SIDE = 12


@dataclass(frozen=True)
class Proof:
    """A proven shortcut, with what it takes to paste it again."""

    # Its channels are left empty here, since they depend on how the audit suppresses a channel.
    shortcut: PatchShortcut
    # The patch of each of its examples.
    patches: list[Patch]
    # The rows of the images that the first patch drags.
    recipients: list[int]


def can_search(data: Prepared) -> bool:
    """Say whether the inputs are pictures that are large enough to cut patches from."""
    size = data.input_format.size
    return len(size) == 2 and min(size) >= SMALLEST_SIDE


class ShortcutSearch:
    """It searches the images of `known`, which holds the classifier's OUTCOME for each."""

    def __init__(self, tester: PatchTester, known: Array, seed: int) -> None:
        self._tester = tester
        self._known = known[balanced_order(known["label"], np.arange(len(known)), seed)]
        self._seed = seed

    def run(
        self, passes: float, deadline: float = math.inf
    ) -> tuple[list[Proof], ShortcutCoverage]:
        """Search as many classes as this many runs of the model allow, the most often predicted first."""
        labels = self._known["label"]
        counts = np.bincount(self._known["prediction"], minlength=labels.max() + 1)
        present = np.union1d(labels, np.flatnonzero(counts >= OFTEN_PREDICTED))
        by_count = present[np.argsort(-counts[present], kind="stable")]
        classes = by_count[counts[by_count] >= FEWEST_CARRIERS].tolist()
        affordable = max(int(passes / (self._tester.passes_to_cut + SCREENED_ON)), LEAST_DONORS)
        donors = int(np.clip(affordable // max(len(classes), 1), FEWEST_DONORS, MOST_DONORS))
        proofs: list[Proof] = []
        searched: list[int] = []
        for index in classes[: max(affordable // donors, 1)]:
            if time.monotonic() > deadline:
                break
            if len(self.recipients(index)) >= FEWEST_RECIPIENTS:
                proofs += filter(None, [self.of_class(index, donors)])
                searched.append(index)
        coverage = ShortcutCoverage(
            searched=len(searched),
            classes=len(present),
            images=min(donors, counts.max()),
            searched_classes=sorted(searched),
            looks=None,
        )
        return sorted(proofs, key=lambda proof: -proof.shortcut.dragged), coverage

    def recipients(self, index: int) -> Array:
        """List the rows of the images that neither have the class nor are given it."""
        known = self._known
        return np.asarray(known["row"][(known["label"] != index) & (known["prediction"] != index)])

    def carriers(self, rows: Sequence[int], index: int) -> list[Patch]:
        """Cut a patch from each of these images, and keep the patches that drag."""
        return list(self.dragging(self._tester.cut(rows, index), index))

    def dragging(self, patches: list[Patch], index: int) -> dict[Patch, int]:
        """Screen patches on a few images. Give those that drag some, and how many, the most first.

        The screening uses the first third of the recipients, and leaves the rest for the proof.
        """
        if not patches or len(self.recipients(index)) < FEWEST_RECIPIENTS:
            return {}
        few = self._screening_rows(len(patches), index)
        return _carriers(patches, self._tester.drags(patches, few, index).sum(axis=1))

    def _screening_rows(self, patches: int, index: int) -> Array:
        recipients = self.recipients(index)
        return np.resize(recipients[: len(recipients) // 3], (patches, SCREENED_ON))

    def _carriers_if_enough(self, donors: list[int], index: int) -> dict[Patch, int]:
        """Cut and screen the donors' patches, but give up as soon as too few of them can be strong."""
        tester = self._tester
        if len(donors) < FEWEST_CARRIERS or len(self.recipients(index)) < FEWEST_RECIPIENTS:
            return {}
        first, rest = np.hsplit(self._screening_rows(len(donors), index), [FIRST_PASTINGS])
        patches: list[Patch] = []
        counts = np.zeros(0, int)
        # The last donors alone are too few, so they matter only if an earlier one does.
        for count in (len(donors) - FEWEST_CARRIERS + 1, len(donors)):
            new = slice(len(patches), count)
            patches += tester.cut(donors[new], index)
            counts = np.append(counts, tester.drags(patches[new], first[new], index).sum(axis=1))
            if np.count_nonzero(counts) + len(donors) - count < FEWEST_CARRIERS:
                return {}
        return _carriers(patches, counts + tester.drags(patches, rest, index).sum(axis=1))

    def of_class(self, index: int, most_donors: int) -> Proof | None:
        """Prove a shortcut for one class, or give None if a test fails."""
        tester = self._tester
        donors = self._known["row"][self._known["prediction"] == index][:most_donors].tolist()
        carriers = self._carriers_if_enough(donors, index)
        patches = [x for x, count in carriers.items() if count >= STRONG_FROM][:MOST_EXAMPLES]
        if len(patches) < FEWEST_CARRIERS:
            return None
        others = self.recipients(index)
        unscreened = others[len(others) // 3 :]
        recipients = np.resize(unscreened, (len(patches), PROOF_PASTINGS // len(patches)))
        drags = tester.drags(patches, recipients, index)
        dragged = float(drags.mean())
        if dragged < LEAST_DRAGGED:
            return None
        control = self._dragged_by_controls(patches, recipients, index)
        interval = wilson(dragged, len(np.unique(recipients)))
        if interval[0] - control < LEAST_LEAD:
            return None

        order = np.argsort(-drags.mean(axis=1), kind="stable")
        trimmed = [
            self._trimmed(patches[place], recipients[place][drags[place]], index)
            for place in order
            if drags[place].any()
        ]
        dragged_from = self._known["label"][np.isin(self._known["row"], recipients[drags])]
        if len(np.unique(dragged_from)) < MANY_CLASSES and self._unlikeness(trimmed, index) > STAMP:
            return None

        when_covered = tester.logs([covered(tester.picture(x.row), x.window) for x in carriers])
        examples = list(map(self._example, trimmed))
        moves = lie_apart(trimmed)
        shortcut = PatchShortcut(
            class_index=index,
            channels=[],
            box=examples[0].box if moves else _common_box(examples),
            moves=moves,
            examples=examples,
            pasted=drags.size,
            dragged=dragged,
            interval=interval,
            control=control,
            examined=len(donors),
            carriers=len(carriers),
            kept_when_covered=int(np.sum(when_covered.argmax(axis=1) == index)),
        )
        dragged_by_first = recipients[order[0]][drags[order[0]]].tolist()
        return Proof(shortcut, trimmed, list(dict.fromkeys(dragged_by_first)))

    def _example(self, patch: Patch) -> PatchExample:
        data = self._tester.canvas.data
        box = patch.window.box(data.input_format.size)
        return PatchExample(image=data.dataset.ids[patch.row], hash=data.hashes[patch.row], box=box)

    def _unlikeness(self, patches: list[Patch], index: int) -> float:
        """Divide how badly the patches match each other's donors by how badly they match other images.

        Copies of one stamp give about 0, and patches that are no more alike than any others about 1.
        """
        strangers = list(map(self._tester.picture, self.recipients(index)[:MOST_EXAMPLES].tolist()))
        # A patch of plain background matches everywhere, down to about this.
        floor = 1e-3 * np.var(strangers)
        ratios = []
        for patch in patches:
            donors = [self._tester.picture(x.row) for x in patches if x is not patch] or strangers
            in_donors = np.median([mismatch(patch, picture) for picture in donors])
            in_strangers = np.median([mismatch(patch, picture) for picture in strangers])
            ratios.append((in_donors + floor) / (in_strangers + floor))
        return float(np.median(ratios))

    def _dragged_by_controls(self, patches: list[Patch], recipients: Array, index: int) -> float:
        """Measure the share of the recipients that the stronger of the two controls drags."""
        tester = self._tester
        generator = RandomStream.SHORTCUTS.generator(self._seed)

        def elsewhere(window: Window) -> Window:
            draws = [window.anywhere(tester.canvas.size, generator) for _ in range(32)]
            return min(draws, key=window.touches)

        strangers = np.resize(self.recipients(index), len(patches)).tolist()
        other_parts = [tester.patch(patch.row, elsewhere(patch.window)) for patch in patches]
        other_images = list(map(tester.patch, strangers, [patch.window for patch in patches]))
        controls = other_parts, other_images
        return max(float(tester.drags(control, recipients, index).mean()) for control in controls)

    def _trimmed(self, patch: Patch, dragged: Array, index: int) -> Patch:
        """Move each edge of the patch in, for as long as it still drags these images."""
        recipients = dragged[None, :TRIMMED_ON]
        step = max(min(self._tester.canvas.size) // 24, 1)
        for edge in ("top", "left", "bottom", "right"):
            while smaller := _without_edge(patch.window, edge, step):
                trial = self._tester.patch(patch.row, smaller)
                if self._tester.drags([trial], recipients, index).mean() < KEPT_EFFECT:
                    break
                patch = trial
        return patch


def _carriers(patches: list[Patch], counts: Array) -> dict[Patch, int]:
    """Keep the patches that dragged enough images to be carriers, those that dragged most first."""
    order = np.argsort(-counts, kind="stable")
    return {patches[place]: counts[place] for place in order if counts[place] >= CARRIES_FROM}


def _without_edge(window: Window, edge: str, step: int) -> Window | None:
    """Take a strip off one edge of the window, or give None if too little would be left."""
    smaller = {
        "top": replace(window, top=window.top + step, height=window.height - step),
        "left": replace(window, left=window.left + step, width=window.width - step),
        "bottom": replace(window, height=window.height - step),
        "right": replace(window, width=window.width - step),
    }[edge]
    return smaller if min(smaller.height, smaller.width) >= 3 * step else None


def _common_box(examples: Sequence[PatchExample]) -> Box:
    """Place a mark that stays put. Trimming cuts a little into it, so the edges hold most examples."""
    boxes = np.array([example.box for example in examples])
    left, top = np.quantile(boxes[:, :2], 0.4, axis=0, method="lower").tolist()
    right, bottom = np.quantile(boxes[:, 2:], 0.6, axis=0, method="higher").tolist()
    return left, top, right, bottom
