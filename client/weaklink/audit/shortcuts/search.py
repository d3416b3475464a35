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
from weaklink.audit.schema import ShortcutCoverage
from weaklink.audit.shortcuts.patches import Patch, PatchTester, lie_apart
from weaklink.data.prepare import Prepared
from weaklink.data.split import balanced_order
from weaklink.evidence.canvas import Window, covered
from weaklink.statistics import RandomStream, wilson

FEWEST_DONORS = 3
MOST_DONORS = 24
# Recipients for each donor in the screening, and how many of those make it a carrier of a shortcut.
SCREENED_ON = 4
CARRIES_FROM = 3
FEWEST_CARRIERS = 2
MOST_EXAMPLES = 6
PROOF_PASTINGS = 48
FEWEST_RECIPIENTS = 8
# The share that the patches must drag, and by how much its lower bound must beat each control.
LEAST_DRAGGED = 0.6
LEAST_LEAD = 0.3
# A patch is trimmed for as long as it keeps this share of its effect.
KEPT_EFFECT = 0.85
TRIMMED_ON = 8
# Multiply-adds that take a few seconds, and the passes that are worth making for one class.
EASY_BUDGET = 2e11
LEAST_PASSES = 800
PASSES_PER_IMAGE = 2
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
    easy = EASY_BUDGET / max(data.model.info.cost, 1)
    return max(easy, LEAST_PASSES, PASSES_PER_IMAGE * len(data.dataset))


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
        counts = np.bincount(self._known["prediction"])
        classes = np.argsort(-counts, kind="stable")[: np.sum(counts >= FEWEST_CARRIERS)].tolist()
        affordable = int(passes / (self._tester.passes_to_cut + SCREENED_ON))
        donors = int(np.clip(affordable // max(len(classes), 1), FEWEST_DONORS, MOST_DONORS))
        proofs: list[Proof] = []
        searched = 0
        for index in classes[: max(affordable // donors, 1)]:
            if time.monotonic() > deadline:
                break
            if len(self.recipients(index)) >= FEWEST_RECIPIENTS:
                proofs += filter(None, [self.of_class(index, donors)])
                searched += 1
        coverage = ShortcutCoverage(
            searched=searched,
            classes=len(np.union1d(self._known["label"], self._known["prediction"])),
            images=min(donors, counts.max()),
        )
        return sorted(proofs, key=lambda proof: -proof.dragged), coverage

    def recipients(self, index: int) -> Array:
        known = self._known
        return np.asarray(known["row"][(known["label"] != index) & (known["prediction"] != index)])

    def donors(self, index: int) -> list[int]:
        return list(self._known["row"][self._known["prediction"] == index].tolist())

    def carriers(self, rows: Sequence[int], index: int) -> list[Patch]:
        return self.dragging(self._tester.cut(rows, index), index)

    def dragging(self, patches: list[Patch], index: int) -> list[Patch]:
        """Those that drag most of a few images into the class, the strongest first."""
        if not patches or len(self.recipients(index)) < FEWEST_RECIPIENTS:
            return []
        recipients = self.recipients(index)
        few = np.resize(recipients[: len(recipients) // 3], (len(patches), SCREENED_ON))
        counts = self._tester.drags(patches, few, index).sum(axis=1)
        order = np.argsort(-counts, kind="stable")
        return [patches[place] for place in order if counts[place] >= CARRIES_FROM]

    def of_class(self, index: int, most_donors: int) -> Proof | None:
        donors = self.donors(index)[:most_donors]
        carriers = self.carriers(donors, index)
        if len(carriers) < FEWEST_CARRIERS:
            return None
        tester = self._tester
        patches = carriers[:MOST_EXAMPLES]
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

        without = tester.logs([covered(tester.picture(x.row), x.window) for x in carriers])
        order = np.argsort(-drags.mean(axis=1), kind="stable")
        return Proof(
            index=index,
            patches=[
                self._trimmed(patches[x], recipients[x][drags[x]], index)
                for x in order
                if drags[x].any()
            ],
            recipients=list(dict.fromkeys(recipients[order[0]][drags[order[0]]].tolist())),
            pasted=drags.size,
            distinct_recipients=distinct,
            dragged=float(drags.mean()),
            control=float(control),
            examined=len(donors),
            carriers=len(carriers),
            kept_when_covered=int(np.sum(without.argmax(axis=1) == index)),
        )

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
