"""An audit's search for shortcuts, and what its record keeps of those that are proven."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.shortcuts.looks.known import KnownLook
from weaklink.audit.shortcuts.looks.search import LookProof, LookSearch, kinds_of_look
from weaklink.audit.shortcuts.patches import Patch, PatchTester
from weaklink.audit.shortcuts.schema import Shortcut, ShortcutCoverage
from weaklink.audit.shortcuts.search import Proof, ShortcutSearch, can_search
from weaklink.conditions.changed import inputs_from
from weaklink.data.split import balanced_order
from weaklink.inputs import Inputs, as_inputs
from weaklink.layers import channel_numbers
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.prepared import Prepared
from weaklink.tasks import task_of

# The search may take this share of a time budget, and predicting its images this share of that.
BUDGET_SHARE = 0.1
PREDICTION_SHARE = 0.3
# It may use this many multiply-adds, which take a few seconds, or else one pass for each image.
EASY_BUDGET = 2e11
FEWEST_IMAGES = 200
# Screening the looks may take this share of the search's time, and of its passes, besides.
LOOK_SHARE = 0.5
# A patch is only a sample of a look if, without the look, it drags less than this share of images.
OWN_EFFECT = 0.5
MOST_SHORTCUTS = 10
# A shortcut's channels are sought on this many images. So many are tried, and so many are named.
COMPARED_IMAGES = 8
TRIED_CHANNELS = 10
NAMED_CHANNELS = 4


@dataclass(frozen=True)
class Found:
    """What a search for shortcuts found."""

    proofs: list[Proof | LookProof] = field(default_factory=list)
    # It is None if the model or its inputs cannot be searched.
    coverage: ShortcutCoverage | None = None


def seek_shortcuts(
    data: Prepared,
    model: Model,
    clean: CleanRun,
    seed: int,
    budget: float | None,
    reporter: Reporter,
) -> Found:
    """Search the data, within a share of the audit's time `budget` in seconds, if it has one."""
    # A patch can drag an image out of its class only if an image has just one.
    if not (task_of(model.info).picks_one_class and can_search(data)):
        return Found()
    started = time.monotonic()
    seconds = BUDGET_SHARE * (budget or math.inf)
    # The work is counted and not timed, so that a record can be reproduced.
    passes = max(EASY_BUDGET / max(model.info.cost, 1), len(data.dataset))
    order = balanced_order(data.strata, np.arange(len(data.dataset)), seed=0)
    rows = order[: max(int(passes), FEWEST_IMAGES)]
    clean.predict(rows, deadline=started + PREDICTION_SHARE * seconds)
    with reporter.task("Looking for shortcuts", None) as advance:
        tester = PatchTester(data, model, advance)
        search = ShortcutSearch(tester, clean.known, seed)
        patches, coverage = search.run(passes, deadline=started + seconds)
        looks: list[LookProof] = []
        if kinds_of_look(data):
            look_search = LookSearch(clean.looks, model, clean.known, seed, advance)
            looks, look_coverage = look_search.run(LOOK_SHARE * passes, LOOK_SHARE * seconds)
            coverage = coverage.model_copy(update={"looks": look_coverage})
        patches = [x for x in patches if not any(_samples(x, look, tester) for look in looks)]
    proofs: list[Proof | LookProof] = [*patches, *looks]
    proofs.sort(key=lambda proof: -proof.shortcut.dragged)
    return Found(proofs[:MOST_SHORTCUTS], coverage)


def _samples(proof: Proof, look: LookProof, tester: PatchTester) -> bool:
    """Say whether a patch drags images only because it is cut from an image that has the look."""
    index = proof.shortcut.class_index
    if index != look.shortcut.class_index:
        return False
    data = tester.canvas.data
    patch = proof.patches[0]
    values = inputs_from(data, KnownLook(data, look.shortcut).removed([patch.row]))
    picture = data.input_format.unarrange(values.reshape(data.input_format.shape))
    without = Patch(patch.row, patch.window, picture[patch.window.slices])
    return bool(tester.drags([without], np.array([proof.recipients]), index).mean() < OWN_EFFECT)


def described(proof: Proof | LookProof, data: Prepared, model: Model) -> Shortcut:
    """Complete a proven shortcut with the channels that pass it on.

    They are those, among the channels that its cue excites most, whose loss weakens it most.
    """
    rows = proof.recipients[:COMPARED_IMAGES]
    if isinstance(proof, LookProof):
        marked = as_inputs(inputs_from(data, KnownLook(data, proof.shortcut).given(rows)))
    else:
        tester = PatchTester(data, model)
        marked = tester.canvas.inputs([tester.pasted(proof.patches[0], row) for row in rows])
    is_local = isinstance(proof, Proof)
    plain = _responses(model, data.inputs.subset(rows), is_local)
    rises = _responses(model, marked, is_local) - plain
    spreads = plain.std(axis=0) + rises.std(axis=0) + np.abs(plain).mean() / 10
    channels = list(channel_numbers(model.layers))
    order = np.argsort(-rises.mean(axis=0) / np.maximum(spreads, 1e-12), kind="stable")
    tried = [channels[place] for place in order[:TRIED_CHANNELS]]
    shifts = remote.exact_shifts(model, marked, tried).mean(axis=0)
    named = [tried[place] for place in np.argsort(shifts, kind="stable")[:NAMED_CHANNELS]]
    return proof.shortcut.model_copy(update={"channels": named})


def _responses(model: Model, inputs: Inputs, is_local: bool) -> Array:
    """Give each channel's highest value, or else its mean: [images, channels], layer after layer."""
    return np.array(
        [
            np.concatenate([x.maximum if is_local else x.mean for x in image.values()])
            for image in remote.summarize(model, inputs)
        ]
    )
