"""The screen, on the real service, against the exact sweep."""

import dataclasses
from collections import Counter

import numpy as np
import pytest

import wide_models
from screen_replay import StoredSweep
from support import quantized
from weaklink import remote
from weaklink.audit.screen.rounds import LEAST_RECALL, Screen
from weaklink.audit.screen.steps import Step
from weaklink.errors import InputError
from weaklink.inputs import as_inputs

COUNT = 150
ROWS = np.arange(COUNT)
IMAGES = wide_models.images(COUNT)
INPUTS = as_inputs(IMAGES)
CHANNELS = 2 * wide_models.WIDTH
SLOW = pytest.mark.slow


def flips_of(batches):
    return Counter(
        (batch.rows[x["image"]], tensor, int(x["channel"]), int(x["decision"]), int(x["after"]))
        for batch in batches
        for tensor, flips in batch.flips
        for x in flips
    )


def screened(model, saved=(), **keywords):
    screen = Screen(model, INPUTS, ROWS, seed=0, **keywords)
    steps, batches = zip(*screen.run(saved), strict=True)
    return screen.coverage, steps, flips_of(batches)


def pairs_left(steps):
    left = np.ones((COUNT, CHANNELS), bool)
    for step in steps:
        left[step.rows] &= ~step.pairs(CHANNELS)
    return left


def assert_sound(coverage, found, exact):
    assert coverage.flips == found.total()
    assert not found - exact
    assert LEAST_RECALL <= coverage.recall_bound <= found.total() / exact.total()
    assert coverage.most_missed >= (exact - found).total()


@pytest.mark.parametrize(
    "task",
    ["classify", "multi-label", *(pytest.param(x, marks=SLOW) for x in ("detect", "segment"))],
)
def test_it_skips_work_and_a_later_sweep_completes_it(client, tmp_path, task):
    model = wide_models.upload(client, tmp_path, task)
    exact = flips_of(remote.sweep(model, INPUTS))
    coverage, steps, found = screened(model)
    assert_sound(coverage, found, exact)
    assert coverage.share_run < 0.9
    assert not coverage.why_no_gradients

    left = pairs_left(steps)
    assert left.mean() == pytest.approx(1 - coverage.share_run)
    assert found + flips_of([remote.sweep_rows(model, INPUTS, ROWS, pairs=left)]) == exact


@pytest.mark.parametrize("task", wide_models.TASKS)
def test_the_margins_foretell_the_flips_of_a_layer_that_the_scores_are_linear_in(
    client, tmp_path, task
):
    model = wide_models.upload(client, tmp_path, task).using("b")
    model = model.filled({"b": np.linspace(0, 1, wide_models.WIDTH)})
    rows = range(24)
    has_flipped = np.zeros((len(rows), wide_models.WIDTH), bool)
    for _, flips in remote.sweep_rows(model, INPUTS, rows).flips:
        has_flipped[flips["image"], flips["channel"]] = True
    risks = remote.estimate_risks(model, INPUTS, rows)
    is_foretold = np.array([(x.margins[:, None] + x.changes < 0).any(axis=0) for x in risks])

    assert has_flipped.sum() >= 10
    # A detector and a segmenter have more ways to flip than they have margins.
    least = 1 if task == "multi-label" else 0.7
    assert (is_foretold & has_flipped).sum() >= least * (is_foretold | has_flipped).sum()


def test_without_gradients_it_says_so_and_still_skips_work(client, tmp_path):
    source = wide_models.write(tmp_path, "classify")
    model = client.upload(quantized(tmp_path / "int8.onnx", IMAGES[:20], source))
    coverage, _, found = screened(model)
    assert_sound(coverage, found, flips_of(remote.sweep(model, INPUTS)))
    assert "QuantizeLinear" in coverage.why_no_gradients
    assert coverage.share_run < 0.9


def test_with_few_flips_it_ends_as_a_full_sweep(client, tmp_path):
    model = wide_models.upload(client, tmp_path, "classify")
    screen = Screen(model, INPUTS, range(8), seed=0)
    found = flips_of(batch for _, batch in screen.run())
    assert found == flips_of([remote.sweep_rows(model, INPUTS, range(8))])
    coverage = screen.coverage
    assert (coverage.share_run, coverage.recall_bound, coverage.most_missed) == (1, 1, 0)


def test_neither_batches_nor_resuming_change_the_pairs(client, tmp_path, monkeypatch):
    model = wide_models.upload(client, tmp_path, "classify")
    coverage, steps, _ = screened(model)
    with monkeypatch.context() as patch:
        patch.setattr(remote.batches, "BATCH_ROWS", 40)
        _, small_steps, _ = screened(model)

    for stop in (2, 7, len(small_steps) - 1):
        saved = [Step.from_arrays(step.arrays()) for step in small_steps[:stop]]
        resumed, further, _ = screened(model, saved=saved[::-1])
        assert resumed == coverage
        left = pairs_left(steps), pairs_left([*saved, *further])
        assert np.array_equal(*left)


def test_a_useless_signal_makes_it_widen(client, tmp_path):
    model = wide_models.upload(client, tmp_path, "multi-label")
    stored = StoredSweep(model, INPUTS)

    def useless(rows):
        """Each pair is safe or not by chance, and no more is learned of the channels."""
        chances = np.random.default_rng(rows[0]).lognormal(3, 3, (len(rows), 1, CHANNELS))
        return [
            dataclasses.replace(
                stored.risks[row],
                margins=np.zeros(1),
                weights=np.ones(1),
                changes=own,
                scales=own / chance,
            )
            for row, own, chance in zip(rows, np.ones_like(chances), chances, strict=True)
        ]

    sound = stored.screen(ROWS, seed=0)
    coverage, _, found = screened(model, estimate=useless)
    assert_sound(coverage, found, flips_of([stored.batch]))
    assert sound.share_run < 0.6
    assert coverage.share_run > 0.9


def test_flips_that_only_the_sample_can_find_make_it_widen(client, tmp_path):
    stored = StoredSweep(wide_models.upload(client, tmp_path, "multi-label"), INPUTS)
    coverage = stored.screen(ROWS, seed=0, hidden_share=0.2)
    assert coverage.widenings
    assert coverage.found_by_sample > 10
    assert LEAST_RECALL <= coverage.recall_bound <= coverage.flips / stored.flips(ROWS)


def test_pairs_of_another_shape_are_refused(client, tmp_path):
    model = wide_models.upload(client, tmp_path, "classify")
    with pytest.raises(InputError, match=r"pairs must have the shape \[2, 96\]"):
        remote.sweep_rows(model, INPUTS, [0, 1], pairs=np.ones((2, 5), bool))
    nothing = remote.sweep_rows(model, INPUTS, [0, 1], pairs=np.zeros((2, CHANNELS), bool))
    assert len(nothing.decisions) == 2
    assert not flips_of([nothing])
