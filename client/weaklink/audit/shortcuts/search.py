"""Screen each class for a shortcut, and prove it on images that the screening did not use.

A shortcut is proven if patches from several images drag most other images into their class, and
control patches do not: other parts of the same images, and the same part of other images.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.patches import Patch, PatchTester, lie_apart, mismatch
from weaklink.audit.shortcuts.schema import ShortcutCoverage
from weaklink.data.split import balanced_order
from weaklink.evidence.canvas import Window, covered
from weaklink.statistics import RandomStream, wilson
from weaklink.subject.prepared import Prepared

FEWEST_DONORS = 3
MOST_DONORS = 24
# Recipients for each donor in the screening; how many of those make it a carrier of a shortcut; and
# how many make its patch worth a proof.
SCREENED_ON = 4
CARRIES_FROM = 2
STRONG_FROM = 3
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
# The search may make as many passes as take a few seconds, or one for each image of the data. It
# always has this many donors in all.
EASY_BUDGET = 2e11
LEAST_DONORS = 60
# A class that no image has is searched too, if it is predicted this often.
OFTEN_PREDICTED = 5
# A patch with less than this on each side says nothing of a place.
SMALLEST_SIDE = 12


@dataclass(frozen=True)
class Proof:
    """`Shortcut` describes its figures."""

    index: int
    patches: list[Patch]
    # Images that the first patch drags.
    recipients: list[int]
    pasted: int
    distinct_recipients: int
    dragged: float
    control: float
    examined: int
    carriers: int
    kept_when_covered: int

    @property
    def moves(self) -> bool:
        return lie_apart(self.patches)


def can_search(data: Prepared) -> bool:
    size = data.input_format.size
    return data.model.task == "classify" and len(size) == 2 and min(size) >= SMALLEST_SIDE


def planned_passes(data: Prepared) -> float:
    """It is counted and not timed, so that a record can be reproduced."""
    return max(EASY_BUDGET / max(data.model.info.cost, 1), len(data.dataset))


class ShortcutSearch:
    def __init__(self, tester: PatchTester, known: Array, seed: int) -> None:
        """`known` holds the OUTCOMEs of the images that may be used."""
        self._tester = tester
        self._known = known[balanced_order(known["label"], np.arange(len(known)), seed)]
        self._seed = seed

    def run(
        self, passes: float, deadline: float = math.inf
    ) -> tuple[list[Proof], ShortcutCoverage]:
        """The classes that are predicted most often go first."""
        labels = self._known["label"]
        counts = np.bincount(self._known["prediction"], minlength=labels.max() + 1)
        present = np.union1d(labels, np.flatnonzero(counts >= OFTEN_PREDICTED))
        classes = [
            x
            for x in present[np.argsort(-counts[present], kind="stable")].tolist()
            if counts[x] >= FEWEST_CARRIERS
        ]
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
        )
        return sorted(proofs, key=lambda proof: -proof.dragged), coverage

    def recipients(self, index: int) -> Array:
        known = self._known
        return np.asarray(known["row"][(known["label"] != index) & (known["prediction"] != index)])

    def donors(self, index: int) -> list[int]:
        return list(self._known["row"][self._known["prediction"] == index].tolist())

    def carriers(self, rows: Sequence[int], index: int) -> list[Patch]:
        return list(self.dragging(self._tester.cut(rows, index), index))

    def dragging(self, patches: list[Patch], index: int) -> dict[Patch, int]:
        """Those that drag some of a few images into the class, and how many. The strongest is first."""
        recipients = self.recipients(index)
        if not patches or len(recipients) < FEWEST_RECIPIENTS:
            return {}
        few = np.resize(recipients[: len(recipients) // 3], (len(patches), SCREENED_ON))
        counts = self._tester.drags(patches, few, index).sum(axis=1)
        order = np.argsort(-counts, kind="stable")
        return {patches[place]: counts[place] for place in order if counts[place] >= CARRIES_FROM}

    def of_class(self, index: int, most_donors: int) -> Proof | None:
        donors = self.donors(index)[:most_donors]
        carriers = self.dragging(self._tester.cut(donors, index), index)
        patches = [x for x, count in carriers.items() if count >= STRONG_FROM][:MOST_EXAMPLES]
        if len(patches) < FEWEST_CARRIERS:
            return None
        tester = self._tester
        others = self.recipients(index)
        fresh = others[len(others) // 3 :]
        recipients = np.resize(fresh, (len(patches), PROOF_PASTINGS // len(patches)))
        drags = tester.drags(patches, recipients, index)
        if drags.mean() < LEAST_DRAGGED:
            return None
        control = max(
            tester.drags(x, recipients, index).mean() for x in self._controls(patches, index)
        )
        distinct = len(np.unique(recipients))
        if wilson(drags.mean(), distinct)[0] - control < LEAST_LEAD:
            return None

        order = np.argsort(-drags.mean(axis=1), kind="stable")
        trimmed = [
            self._trimmed(patches[x], recipients[x][drags[x]], index)
            for x in order
            if drags[x].any()
        ]
        dragged_from = self._known["label"][np.isin(self._known["row"], recipients[drags])]
        if len(np.unique(dragged_from)) < MANY_CLASSES and self._unlikeness(trimmed, index) > STAMP:
            return None

        without = tester.logs([covered(tester.picture(x.row), x.window) for x in carriers])
        return Proof(
            index=index,
            patches=trimmed,
            recipients=list(dict.fromkeys(recipients[order[0]][drags[order[0]]].tolist())),
            pasted=drags.size,
            distinct_recipients=distinct,
            dragged=float(drags.mean()),
            control=float(control),
            examined=len(donors),
            carriers=len(carriers),
            kept_when_covered=int(np.sum(without.argmax(axis=1) == index)),
        )

    def _unlikeness(self, patches: list[Patch], index: int) -> float:
        """How far a patch is from its best match in the other donors, as a share of that in other images."""
        strangers = list(map(self._tester.picture, self.recipients(index)[:MOST_EXAMPLES].tolist()))
        # A patch of plain background matches everywhere, down to about this.
        floor = 1e-3 * np.var(strangers)
        ratios = []
        for patch in patches:
            donors = [self._tester.picture(x.row) for x in patches if x is not patch] or strangers
            own, usual = (
                np.median([mismatch(patch, x) for x in pictures])
                for pictures in (donors, strangers)
            )
            ratios.append((own + floor) / (usual + floor))
        return float(np.median(ratios))

    def _controls(self, patches: list[Patch], index: int) -> Iterator[list[Patch]]:
        tester = self._tester
        generator = RandomStream.SHORTCUTS.generator(self._seed)

        def elsewhere(window: Window) -> Window:
            draws = [window.anywhere(tester.canvas.size, generator) for _ in range(32)]
            return min(draws, key=window.touches)

        yield [tester.patch(patch.row, elsewhere(patch.window)) for patch in patches]
        strangers = np.resize(self.recipients(index), len(patches)).tolist()
        yield [tester.patch(row, x.window) for row, x in zip(strangers, patches, strict=True)]

    def _trimmed(self, patch: Patch, dragged: Array, index: int) -> Patch:
        """Each edge moves in for as long as the patch still drags these images."""
        recipients = dragged[None, :TRIMMED_ON]
        step = max(min(self._tester.canvas.size) // 24, 1)
        for edge in ("top", "left", "bottom", "right"):
            while smaller := _without_edge(patch.window, edge, step):
                trial = self._tester.patch(patch.row, smaller)
                if self._tester.drags([trial], recipients, index).mean() < KEPT_EFFECT:
                    break
                patch = trial
        return patch


def _without_edge(window: Window, edge: str, step: int) -> Window | None:
    """None if too little would be left."""
    if edge in ("top", "bottom"):
        smaller = replace(
            window, top=window.top + step * (edge == "top"), height=window.height - step
        )
    else:
        smaller = replace(
            window, left=window.left + step * (edge == "left"), width=window.width - step
        )
    return smaller if min(smaller.height, smaller.width) >= 3 * step else None
