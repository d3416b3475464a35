"""The screen, on the real service, against the exact sweep."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

import wide_models
from weaklink import remote
from weaklink.audit.screen.rounds import LEAST_RECALL, Screen
from weaklink.audit.screen.steps import Step, pairs_left
from weaklink.inputs import as_inputs

COUNT = 300
INPUTS = as_inputs(wide_models.images(COUNT))
CHANNELS = 2 * wide_models.WIDTH


def flips_of(batches):
    return Counter(
        (
            batch.rows[x["image"]],
            tensor,
            *(int(x[name]) for name in ("channel", "decision", "after")),
        )
        for batch in batches
        for tensor, flips in batch.flips
        for x in flips
    )


def screened(model, seed=0, saved=()):
    screen = Screen(model, INPUTS, range(COUNT), seed)
    steps, batches = zip(*screen.run(saved), strict=True)
    return screen.coverage, steps, flips_of(batches)


@pytest.mark.parametrize("task", wide_models.TASKS)
def test_it_skips_work_and_a_later_sweep_completes_it(client, tmp_path, task):
    model = wide_models.upload(client, tmp_path, task)
    exact = flips_of(remote.sweep(model, INPUTS))
    coverage, steps, found = screened(model)
    print(coverage, exact.total())

    assert coverage.flips == found.total()
    assert LEAST_RECALL <= coverage.recall_bound <= found.total() / exact.total()
    assert coverage.share_run < 0.9
    assert not coverage.why_no_gradients

    left = pairs_left(steps, np.arange(COUNT), CHANNELS)
    assert left.mean() == pytest.approx(1 - coverage.share_run)
    rest = remote.sweep_rows(model, INPUTS, range(COUNT), pairs=left)
    assert found + flips_of([rest]) == exact


def test_neither_batches_nor_resuming_change_the_pairs(client, tmp_path, monkeypatch):
    model = wide_models.upload(client, tmp_path, "classify")
    coverage, steps, _ = screened(model)
    monkeypatch.setattr(remote.batches, "BATCH_ROWS", 70)
    _, small_steps, _ = screened(model)
    monkeypatch.undo()

    for stop in (2, len(small_steps) - 7, len(small_steps) - 1):
        saved = [Step.from_arrays(step.arrays()) for step in small_steps[:stop]]
        resumed, further, _ = screened(model, saved=saved[::-1])
        assert resumed == coverage
        left = [pairs_left(x, np.arange(COUNT), CHANNELS) for x in (steps, [*saved, *further])]
        assert np.array_equal(*left)


def test_a_useless_signal_makes_it_widen(client, tmp_path, monkeypatch):
    model = wide_models.upload(client, tmp_path, "classify")
    exact = flips_of(remote.sweep(model, INPUTS))
    sound, _, _ = screened(model)
    estimate = remote.estimate_risks

    def falsely_safe(*arguments):
        """Every third image seems far too safe for anything to flip."""
        risks = estimate(*arguments)
        risks[::3] = [dataclasses.replace(x, margins=x.margins + 1e6) for x in risks[::3]]
        return risks

    monkeypatch.setattr(remote, "estimate_risks", falsely_safe)
    coverage, _, found = screened(model)
    assert coverage.widenings
    assert coverage.found_by_sample > sound.found_by_sample
    assert LEAST_RECALL <= coverage.recall_bound <= found.total() / exact.total()
