"""Search an audit's clean run for weak slices, and describe them for its record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.slices.by_column import column_candidates
from weaklink.audit.slices.by_look import look_candidates
from weaklink.audit.slices.by_size import size_candidates
from weaklink.audit.slices.candidates import FEWEST_IMAGES
from weaklink.audit.slices.schema import Slice, SliceExample, SliceSearch
from weaklink.audit.slices.search import LEVEL, WeakSlice, weak_slices
from weaklink.audit.slices.trials import Trials
from weaklink.data.images.hashes import distinct_rows
from weaklink.statistics import wilson
from weaklink.tasks.cases import is_found, is_target

EXAMPLES = 6
LISTED_OVERLAPS = 5


@dataclass(frozen=True)
class SliceFindings:
    slices: list[Slice]
    search: SliceSearch
    # It has a row for each image of each slice. It is None if there is no slice.
    table: pa.Table | None = None


@dataclass(frozen=True)
class _Searched:
    """The distinct images that were predicted, and that count for something in the accuracy."""

    clean: CleanRun
    # Each image has a row of the data, and each CASE has the place of its image among these.
    rows: Array
    images: Array
    cases: Array
    trials: Trials

    @classmethod
    def of(cls, clean: CleanRun, outcomes: Array) -> "_Searched":
        rows = outcomes["row"]
        case_rows, cases = clean.audited.cases()
        is_kept = np.isin(case_rows, rows)
        images = np.searchsorted(rows, case_rows[is_kept])
        cases = cases[is_kept]
        return cls(clean, rows, images, cases, Trials.of(outcomes, images, cases))

    def rows_of(self, weak: WeakSlice) -> Array:
        return np.asarray(self.rows[np.unique(self.trials.images[weak.trials])])


def find_slices(clean: CleanRun, seed: int) -> SliceFindings:
    data = clean.data
    if not data.is_labelled:
        return _not_searched("Slices need labels, since without them there is no accuracy.")
    outcomes = clean.known[clean.known["weight"] > 0]
    outcomes = outcomes[distinct_rows([data.value_hashes[row] for row in outcomes["row"]])]
    if len(outcomes) < 2 * FEWEST_IMAGES:
        return _not_searched(
            f"Slices need {2 * FEWEST_IMAGES} or more distinct images with labels."
        )

    searched = _Searched.of(clean, outcomes)
    rows = searched.rows.tolist()
    columns = {name: [cells[row] for row in rows] for name, cells in data.dataset.columns.items()}
    by_column, skipped = column_candidates(columns, searched.trials.class_sets)
    measured = clean.looks.of(searched.rows)
    targets = is_target(searched.cases)
    by_size = size_candidates(
        clean, searched.rows[searched.images[targets]], searched.cases[targets]
    )
    candidates = [*by_column, *look_candidates(measured), *by_size]

    found = weak_slices(searched.trials, candidates, seed)
    search = SliceSearch(
        why_not="" if candidates else "The images have no look, size or column to be sliced by.",
        images=len(rows),
        looks=list(measured),
        by_size=bool(by_size),
        columns=list(dict.fromkeys(candidate.by for candidate in by_column)),
        skipped_columns=skipped,
        tested=len(candidates),
        level=LEVEL,
    )
    slices = [_described(searched, weak) for weak in found]
    return SliceFindings(slices, search, _table(searched, found) if found else None)


def _not_searched(why_not: str) -> SliceFindings:
    search = SliceSearch(
        why_not=why_not,
        images=0,
        looks=[],
        by_size=False,
        columns=[],
        skipped_columns=[],
        tested=0,
        level=LEVEL,
    )
    return SliceFindings([], search)


def _described(searched: _Searched, weak: WeakSlice) -> Slice:
    trials = searched.trials
    candidate = weak.candidate
    accuracy = trials.accuracy(weak.trials)
    return Slice(
        kind=candidate.kind,
        by=candidate.by,
        value=candidate.value,
        low=candidate.low,
        high=candidate.high,
        name=candidate.name,
        words=candidate.words,
        images=len(searched.rows_of(weak)),
        targets=int(weak.trials[: is_target(searched.cases).sum()].sum()),
        accuracy=accuracy,
        interval=wilson(accuracy, trials.effective_count(weak.trials)),
        rest_accuracy=trials.accuracy(~weak.trials),
        expected_accuracy=accuracy + weak.gap,
        p=weak.p,
        examples=_examples(searched, weak),
        overlapping=[other.name for other in weak.overlapping[:LISTED_OVERLAPS]],
    )


def _examples(searched: _Searched, weak: WeakSlice) -> list[SliceExample]:
    """Picks mistakes from all over the slice, each in another image."""
    cases = searched.cases
    targets = is_target(cases)
    is_inside = np.zeros(len(cases), bool)
    is_inside[targets] = weak.trials[: targets.sum()]
    is_mistake = is_inside & ~is_found(cases)
    if is_mistake.sum() < EXAMPLES:
        # The cost of a false decision is its image's, which is then worse than its targets are.
        trials = searched.trials
        costly = trials.images[weak.trials & (trials.credits < 1 - 1e-9)]
        unexplained = np.setdiff1d(costly, searched.images[is_mistake])
        is_mistake |= ~targets & np.isin(searched.images, unexplained)
    mistakes = np.flatnonzero(is_mistake)
    mistakes = mistakes[np.unique(searched.images[mistakes], return_index=True)[1]]
    spread = np.linspace(0, len(mistakes) - 1, min(EXAMPLES, len(mistakes))).astype(int)
    data = searched.clean.data
    examples = []
    for place in mistakes[spread]:
        row = searched.rows[searched.images[place]]
        case = cases[place]
        example = SliceExample(
            image=data.dataset.ids[row],
            hash=data.hashes[row],
            label=case["label"],
            prediction=case["prediction"],
            box=case["label_box"].tolist() if np.isfinite(case["label_box"]).all() else None,
        )
        examples.append(example)
    return examples


def _table(searched: _Searched, found: Sequence[WeakSlice]) -> pa.Table:
    by_slice = [searched.rows_of(weak) for weak in found]
    places = np.repeat(np.arange(len(found), dtype=np.int32), list(map(len, by_slice)))
    data = searched.clean.data
    rows = np.concatenate(by_slice)
    images = pa.array(data.dataset.ids, pa.string()).take(rows)
    hashes = pa.array(data.hashes, pa.string()).take(rows)
    return pa.table({"slice": places, "image": images, "hash": hashes})
