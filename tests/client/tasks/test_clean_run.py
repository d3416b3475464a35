"""A model of any task is run and graded in the same way, with no audit around it."""

import numpy as np
import pytest

from quick import start_of_audit
from support import DEMO_MODEL
from weaklink.audit.clean_run import CleanRun
from weaklink.audit.clean_summary import clean_summary, per_class
from weaklink.progress import Reporter

SQUASHED = {"preprocess": "unit", "fit": "squash"}
ROWS = np.arange(60)


@pytest.fixture
def labelled(client, world, ready):
    """Gives the model of a task, and sixty labelled images that are prepared for it."""
    arguments = {
        "classify": (DEMO_MODEL, (ready[0][:60], ready[1][:60]), {}),
        "multi-label": (world.tagger, world.tags, SQUASHED),
        "detect": (world.detector, world.yolo, {"preprocess": "unit"}),
        "segment": (world.segmenter, world.flat, SQUASHED | {"masks": world.masks}),
    }

    def prepared(task):
        model, data, options = arguments[task]
        setup, _ = start_of_audit(client, model, data, **options)
        return setup.model, setup.data

    return prepared


@pytest.mark.parametrize("task", ["classify", "multi-label", "detect", "segment"])
def test_credits_with_nothing_off_are_the_clean_ones_and_fall_with_a_layer_off(labelled, task):
    model, data = labelled(task)
    clean = CleanRun(model, data, Reporter())
    outcomes = clean.of(ROWS)
    assert clean.task.name == task
    assert clean_summary(clean).accuracy > 0.8

    layer = model.layers[-1]
    whole_layer = [(layer.tensor, index) for index in range(layer.channels)]
    done = []
    untouched, broken = clean.task.credits(model, data, outcomes, [[], whole_layer], done.append)
    assert untouched == pytest.approx(outcomes["credit"])
    assert broken.mean() < 0.5
    assert sum(done) == len(ROWS)


def test_a_classifiers_classes_are_those_of_its_predictions(labelled, ready):
    model, data = labelled("classify")
    labels = ready[1][:60]
    predictions = model.predict(ready[0][:60]).argmax(axis=1)
    clean = CleanRun(model, data, Reporter())
    # A time budget may leave images out, which still count as the data's.
    is_predicted = ROWS < 50
    clean.predict(ROWS[is_predicted])
    entries = per_class(clean, is_held_out=ROWS < 10)
    assert [entry.class_index for entry in entries] == sorted(set(labels))
    assert any(entry.confusions for entry in entries)
    for entry in entries:
        is_member = labels == entry.class_index
        taken_for = predictions[is_member & is_predicted].tolist()
        mistakes = sorted((-taken_for.count(x), x) for x in {*taken_for} - {entry.class_index})
        assert entry.images == is_member.sum()
        assert entry.sweepable == is_member[10:].sum()
        assert entry.predicted == len(taken_for)
        assert entry.recall == taken_for.count(entry.class_index) / len(taken_for)
        assert [(-x.images, x.other) for x in entry.confusions] == mistakes


def test_a_classifiers_cases_have_its_probabilities(labelled, ready):
    model, data = labelled("classify")
    clean = CleanRun(model, data, Reporter())
    clean.predict(ROWS)
    rows, cases = clean.audited.cases()
    probabilities = np.exp(model.log_probabilities(ready[0][rows]))
    second, first = np.sort(probabilities)[:, -2:].T
    assert cases["confidence"] == pytest.approx(first, abs=1e-5)
    assert cases["margin"] == pytest.approx(first - second, abs=1e-5)
    assert cases["label_probability"] == pytest.approx(probabilities[rows, data.labels], abs=1e-5)


def test_a_classifier_does_not_run_again_what_a_sweep_has_graded(labelled, monkeypatch):
    model, data = labelled("classify")
    outcomes = CleanRun(model, data, Reporter()).of(ROWS)
    monkeypatch.setattr(model.transport, "call", None)
    clean = CleanRun(model, data, Reporter())
    clean.add(outcomes)
    assert np.array_equal(clean.of(ROWS), outcomes)
