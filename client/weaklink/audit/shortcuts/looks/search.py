"""Try each look that stands out in the data, and keep those by which the model knows a class."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks import verdict
from weaklink.audit.shortcuts.looks.change import TREATMENTS, Change, Retoucher
from weaklink.audit.shortcuts.looks.standouts import FEWEST_CARRIERS, Standout, find_standouts
from weaklink.audit.shortcuts.looks.tones import hue_of
from weaklink.audit.shortcuts.looks.trial import Outcome, Trial
from weaklink.audit.shortcuts.schema import (
    LookCoverage,
    LookExample,
    LookKind,
    LookShortcut,
    Removal,
    StoredCondition,
    UnprovenLook,
)
from weaklink.conditions.looks import MEASURES, ImageLooks, measurable
from weaklink.data.split import balanced_order
from weaklink.inputs import Inputs
from weaklink.model import Model
from weaklink.statistics import wilson
from weaklink.subject.prepared import Prepared

ADJECTIVES: dict[LookKind, str] = {
    "dark": "dark",
    "bright": "bright",
    "low_contrast": "low-contrast",
    "colour_cast": "tinted",
    "grey": "grey",
    "blur": "blurred",
    "noise": "noisy",
    "jpeg": "JPEG-compressed",
}
COLOUR_KINDS = ("colour_cast", "grey")
# However few passes the search may make, it screens this many looks. It proves at most so many.
FEWEST_SCREENED = 8
MOST_TRIED = 12
# A look that drags this share of the screening's images is worth a proof.
SUSPECT_FROM = 0.2
# No proof begins after this multiple of the screening's time, since a suspect is worth more of it.
PROOF_TIME = 5
MOST_EXAMPLES = 6
# Two looks of a class are one cue if this share of the smaller one's carriers has both.
SAME_CUE = 0.5


@dataclass(frozen=True)
class LookProof:
    """A proven look, with the images that show it."""

    # Its channels are left empty here, since they depend on how the audit suppresses a channel.
    shortcut: LookShortcut
    # The rows of its examples, and of the images that it drags.
    examples: list[int]
    recipients: list[int]


def kinds_of_look(data: Prepared) -> list[LookKind]:
    """List the looks that the data's images can have."""
    if not measurable(data) or data.input_format.channels not in (1, 3):
        return []
    has_colour = data.input_format.channels == 3
    return [kind for kind in ADJECTIVES if has_colour or kind not in COLOUR_KINDS]


class LookSearch:
    """It searches the images of `known`, and tells `advance` of each run of the classifier."""

    def __init__(
        self,
        looks: ImageLooks,
        model: Model,
        known: Array,
        seed: int,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._retoucher = Retoucher(looks, seed)
        self._model = model
        known = known[known["label"] >= 0]
        self._known = known[balanced_order(known["label"], np.arange(len(known)), seed)]
        self._advance = advance
        self.passes = 0
        # These classes have a look that stands out, and that could not be tried.
        self._untried: set[int] = set()

    def _classify(self, inputs: Inputs) -> Array:
        self.passes += inputs.count
        self._advance(inputs.count)
        return np.asarray(self._model.log_probabilities(inputs).argmax(axis=1))

    def run(self, passes: float, seconds: float = math.inf) -> tuple[list[LookProof], LookCoverage]:
        """Screen looks for up to this many runs of the model and seconds. Proofs come on top."""
        started = time.monotonic()
        suspects = self._suspects(passes, started + seconds)
        has_look = _carriers([trial.standout for trial in suspects], len(self._known))
        proven: dict[Trial, Outcome] = {}
        unproven: dict[Trial, UnprovenLook] = {}
        for trial in suspects:
            if _is_among(trial, proven):
                continue
            if time.monotonic() > started + PROOF_TIME * seconds:
                self._untried.add(trial.standout.class_index)
                continue
            outcome = trial.run(has_look & ~trial.standout.is_member)
            if not verdict.drags(outcome.figures):
                continue
            if verdict.loses_own(outcome.figures):
                proven[trial] = outcome
            elif trial.standout.is_striking and not _is_among(trial, unproven):
                unproven[trial] = _unproven(trial, outcome.figures.dragged.value)

        large = np.flatnonzero(np.bincount(self._known["label"]) >= FEWEST_CARRIERS).tolist()
        coverage = LookCoverage(
            kinds=kinds_of_look(self._retoucher.data),
            images=len(self._known),
            searched_classes=[index for index in large if index not in self._untried],
            unproven=[look for trial, look in unproven.items() if not _is_among(trial, proven)],
        )
        return [self._proof(*pair) for pair in proven.items()], coverage

    def _suspects(self, passes: float, deadline: float) -> list[Trial]:
        """Screen the looks that stand out, the clearest first, and keep those that drag."""
        known = self._known
        measures = self._retoucher.looks.of(known["row"], MEASURES)
        standouts = find_standouts(known["label"], known["label"] == known["prediction"], measures)
        has_look = _carriers([x for x in standouts if x.is_striking], len(known))
        suspects: list[Trial] = []
        for place, standout in enumerate(standouts):
            has_passes = place < FEWEST_SCREENED or self.passes < passes
            if not (has_passes and len(suspects) < MOST_TRIED and time.monotonic() < deadline):
                self._untried.add(standout.class_index)
                continue
            trial = Trial(standout, known, has_look, self._retoucher, self._classify)
            if not trial.is_possible:
                self._untried.add(standout.class_index)
            elif trial.is_hopeless and not standout.is_striking:
                continue
            elif trial.screening[1] >= SUSPECT_FROM:
                suspects.append(trial)
        return suspects

    def _proof(self, trial: Trial, outcome: Outcome) -> LookProof:
        data = self._retoucher.data
        standout = trial.standout
        change, _ = trial.screening
        figures = outcome.figures
        rows = outcome.lost[:MOST_EXAMPLES]
        conditions = filter(None, [change.condition])
        shortcut = LookShortcut(
            class_index=standout.class_index,
            kind=change.kind,
            adjective=_adjective(change),
            channels=[],
            examples=[LookExample(image=data.dataset.ids[x], hash=data.hashes[x]) for x in rows],
            conditions=[StoredCondition(name=x.name, strength=x.strength) for x in conditions],
            recolouring=change.recolouring,
            sign=standout.sign,
            pasted=figures.dragged.size,
            dragged=figures.dragged.value,
            interval=wilson(figures.dragged.value, figures.dragged.size),
            control=figures.still_dragged.value,
            examined=int(standout.is_member.sum()),
            carriers=int(standout.is_carrier.sum()),
            removal=Removal(
                treatment=TREATMENTS[change.kind],
                images=figures.after.size,
                before=figures.before.value,
                after=figures.after.value,
                control=figures.restored.value,
                amount=outcome.amount,
            ),
        )
        return LookProof(shortcut, rows, outcome.dragged)


def _carriers(standouts: Iterable[Standout], count: int) -> Array:
    """Mark the images that carry any of these looks."""
    marks = np.zeros(count, bool)
    for standout in standouts:
        marks |= standout.is_carrier
    return marks


def _is_among(trial: Trial, others: Iterable[Trial]) -> bool:
    """Say whether a look is another sign of one of these, as the blur that JPEG brings is."""
    ours = trial.standout.is_carrier
    carriers = (other.standout.is_carrier for other in others)
    return any(np.sum(ours & x) >= SAME_CUE * min(ours.sum(), x.sum()) for x in carriers)


def _adjective(change: Change) -> str:
    if change.kind == "colour_cast" and change.recolouring:
        return hue_of(change.recolouring)
    return ADJECTIVES[change.kind]


def _unproven(trial: Trial, dragged: float) -> UnprovenLook:
    change, _ = trial.screening
    return UnprovenLook(
        class_index=trial.standout.class_index,
        kind=change.kind,
        adjective=_adjective(change),
        dragged=dragged,
    )
