"""An audit's search for shortcuts, and what its record keeps of those that are proven."""

import math
import time
from dataclasses import dataclass, field

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.audit.clean import CleanPredictions
from weaklink.audit.shortcuts.patches import PatchTester
from weaklink.audit.shortcuts.schema import Shortcut, ShortcutCoverage, ShortcutExample
from weaklink.audit.shortcuts.search import Proof, ShortcutSearch, can_search, planned_passes
from weaklink.data.split import balanced_order
from weaklink.inputs import Inputs
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.statistics import wilson
from weaklink.subject.prepared import Prepared

# Of a time budget, the most that the search may take; and of that, predicting its images.
BUDGET_SHARE = 0.1
PREDICTION_SHARE = 0.3
FEWEST_IMAGES = 200
MOST_SHORTCUTS = 10
# The images on which a shortcut's channels are found, how many are tried, and how many are named.
COMPARED_IMAGES = 8
TRIED_CHANNELS = 10
NAMED_CHANNELS = 4


@dataclass(frozen=True)
class Found:
    proofs: list[Proof] = field(default_factory=list)
    coverage: ShortcutCoverage | None = None


def find_shortcuts(
    data: Prepared, clean: CleanPredictions, seed: int, budget: float | None, reporter: Reporter
) -> Found:
    if not can_search(data):
        return Found()
    started = time.monotonic()
    seconds = BUDGET_SHARE * (budget or math.inf)
    passes = planned_passes(data)
    rows = balanced_order(data.strata, np.arange(len(data.dataset)), seed=0)[
        : max(int(passes), FEWEST_IMAGES)
    ]
    clean.predict(rows, deadline=started + PREDICTION_SHARE * seconds)
    with reporter.task("Looking for shortcuts", None) as advance:
        search = ShortcutSearch(PatchTester(data, advance), clean.known, seed)
        proofs, coverage = search.run(passes, deadline=started + seconds)
    return Found(proofs[:MOST_SHORTCUTS], coverage)


def described(proof: Proof, data: Prepared, model: Model) -> Shortcut:
    size = data.input_format.size
    examples = [
        ShortcutExample(
            image=data.dataset.ids[x.row], hash=data.hashes[x.row], box=x.window.box(size)
        )
        for x in proof.patches
    ]
    boxes = np.array([example.box for example in examples])
    # Trimming cuts a little into a mark, so one that stays put gets the edges that hold most examples.
    starts = np.quantile(boxes[:, :2], 0.4, axis=0, method="lower")
    joined = (*starts.tolist(), *np.quantile(boxes[:, 2:], 0.6, axis=0, method="higher").tolist())
    return Shortcut(
        class_index=proof.index,
        channels=_channels(proof, data, model),
        box=examples[0].box if proof.moves else joined,
        moves=proof.moves,
        examples=examples,
        pasted=proof.pasted,
        dragged=proof.dragged,
        interval=wilson(proof.dragged, proof.distinct_recipients),
        control=proof.control,
        examined=proof.examined,
        carriers=proof.carriers,
        kept_when_covered=proof.kept_when_covered,
    )


def _channels(proof: Proof, data: Prepared, model: Model) -> list[Channel]:
    """Of those that the patch excites most, the ones whose suppression weakens it most."""
    tester = PatchTester(data)
    rows = proof.recipients[:COMPARED_IMAGES]
    marked = tester.canvas.inputs([tester.pasted(proof.patches[0], row) for row in rows])

    def peaks(inputs: Inputs) -> Array:
        """[images, channels], with one layer after another."""
        summaries = remote.summarize(model, inputs)
        return np.array([np.concatenate([x.maximum for x in own.values()]) for own in summaries])

    plain = peaks(data.inputs.subset(rows))
    rises = peaks(marked) - plain
    spreads = plain.std(axis=0) + rises.std(axis=0) + np.abs(plain).mean() / 10
    channels = [(x.tensor, index) for x in model.layers for index in range(x.channels)]
    order = np.argsort(-rises.mean(axis=0) / np.maximum(spreads, 1e-12), kind="stable")
    tried = [channels[place] for place in order[:TRIED_CHANNELS]]
    shifts = remote.exact_shifts(model, marked, tried).mean(axis=0)
    return [tried[place] for place in np.argsort(shifts, kind="stable")[:NAMED_CHANNELS]]
