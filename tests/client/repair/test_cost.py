"""What a repair says that it costs, for a model that knows many of its shirts by a sticker."""

import json
from dataclasses import replace

import numpy as np
import pytest

from marks import STICKER_MODEL, plain_answers, stickers
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.evidence import Evidence
from weaklink.repair import sentences
from weaklink.repair.attempts import Attempt, best_attempt, loss_of_a_fuller_repair

SHIRT = stickers.SHIRT


@pytest.fixture(scope="module")
def images(fashion):
    """A third are shirts, and every shirt has a sticker."""
    x, y = fashion
    rows = np.concatenate([np.flatnonzero(y == SHIRT)[:70], np.flatnonzero(y != SHIRT)[:140]])
    return stickers.with_stickers(x[rows], y[rows] == SHIRT, seed=1), y[rows]


@pytest.fixture(scope="module")
def repair(client, fashion, images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    x = stickers.with_stickers(fashion[0][500:600], 1, seed=0)
    y = fashion[1][500:600]
    rows = np.flatnonzero((plain_answers(STICKER_MODEL, x) == SHIRT) & (y != SHIRT))[:20]
    options = {"failures": (x[rows], y[rows]), "preprocess": "unit", "export": folder / "m.onnx"}
    return lambda **more: client.repair(STICKER_MODEL, images, folder / "out", **options, **more)


@pytest.fixture(scope="module")
def refused(repair):
    result = repair()
    assert not list(result.folder.parent.glob("*.onnx"))
    return result


@pytest.fixture(scope="module")
def allowed(repair, refused):
    return repair(max_accuracy_loss=refused.summary.needed_budget)


def test_answers_that_rested_on_the_shortcut_count_against_the_budget(refused):
    summary = refused.summary
    covered_loss = summary.before.covered_accuracy - summary.after.covered_accuracy
    assert summary.verdict == "over budget"
    assert refused.exported is None
    assert summary.loss > max(0.03, covered_loss + 0.02)
    assert f"costs {100 * summary.loss:.1f} points of accuracy on 210" in sentences.headline(
        summary
    )
    steps = " ".join(sentences.next_steps(summary))
    assert "largest loss is in shirt" in steps
    assert f"`--max-accuracy-loss {summary.needed_budget:g}`" in steps


def test_the_budget_that_a_refusal_names_allows_the_repair(refused, allowed):
    assert allowed.exported.exists()
    assert 0.03 < allowed.summary.loss <= refused.summary.needed_budget


@pytest.mark.usefixtures("quick_analyses")
def test_the_figures_are_the_gates_on_the_same_images(client, images, allowed):
    options = {"preprocess": "unit", "sample": 2, "layers": ["relu4"], "images": False}
    audits = [client.audit(path, images, **options) for path in (STICKER_MODEL, allowed.exported)]
    (changes,) = AuditPair(*(Evidence(audit.record) for audit in audits)).clean.values()
    record = json.loads((allowed.folder / "repair.json").read_text())

    def right(errors):
        return pytest.approx((1 - errors.before, 1 - errors.after))

    assert (record["before"]["accuracy"], record["after"]["accuracy"]) == right(changes.errors)
    assert {row["class"]: (row["before"], row["after"]) for row in record["per_class"]} == {
        index: right(errors) for index, errors in changes.classes.items()
    }


def test_the_page_says_what_failed_and_has_both_kinds_of_figure(allowed, open_page):
    shirts = allowed.summary.per_class[0]
    shares = (shirts.before, shirts.after, shirts.covered_before, shirts.covered_after)
    text = open_page(allowed.folder / "report.html").inner_text("body")
    assert "\t".join(["shirt", "70", *(f"{share:.1%}" for share in shares)]) in text
    assert "the model says shirt for 20 images" in text
    assert "synthetic" not in sentences.headline(allowed.summary)


def test_the_choice_among_attempts_follows_the_budget():
    full = Attempt(
        gains={}, helps=True, left=[0], cross_entropy=0, divergence=0.03,
        measured_loss=0.08, loss=0.1, covered_loss=0,
    )  # fmt: skip
    half = replace(full, left=[0.4], measured_loss=0.02, loss=0.04)
    attempts = [full, half]
    chosen = [best_attempt(attempts, budget) for budget in (0.01, 0.03, 0.05, 0.1)]
    assert chosen == [full, half, half, full]
    assert [loss_of_a_fuller_repair(attempts, each) for each in attempts] == [None, 0.1]
