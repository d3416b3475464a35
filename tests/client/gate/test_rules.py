"""The gate fails what it should, passes what it should, and never passes on nothing."""

import shutil
from dataclasses import replace

import junitparser
import numpy as np
import onnx
import pytest
from scipy import stats

import weaklink
from quick import brief_analyses
from support import DEMO_MODEL, run
from weaklink.gate.findings import Finding, Verdict
from weaklink.gate.outputs import markdown
from weaklink.gate.pairing import Counts
from weaklink.gate.review import Review
from weaklink.gate.rules import Rules


def with_bottleneck(path):
    """The same predictions, but one channel now holds back a large bias towards class 8."""
    model = onnx.load(DEMO_MODEL)
    hidden, last = (node for node in model.graph.node if node.op_type == "Gemm")
    values = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    push = 50 * np.eye(10, dtype="f")[8]
    values[hidden.input[1]] = np.pad(values[hidden.input[1]], [(0, 1), (0, 0)])
    values[hidden.input[2]] = np.append(values[hidden.input[2]], np.float32(1))
    values[last.input[1]] = np.c_[values[last.input[1]], -push]
    values[last.input[2]] = values[last.input[2]] + push
    del model.graph.initializer[:]
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in values.items()
    )
    onnx.save(model, path)
    return path


@pytest.fixture(scope="module")
def audits(client, ready, shared):
    """The audits of the demo model, and of the same with a bottleneck."""

    def audit_both(folder):
        data = (ready[0][:200], ready[1][:200])
        with brief_analyses():
            client.audit(DEMO_MODEL, data, folder / "good", images=False)
            client.audit(with_bottleneck(folder / "m.onnx"), data, folder / "bad", images=False)

    folder = shared.folder("a bottleneck", audit_both)
    return weaklink.load(folder / "good"), weaklink.load(folder / "bad")


def test_a_planted_bottleneck_fails_every_rule_but_accuracy(audits):
    good, bad = audits
    rules = {
        "min_accuracy": 0.8, "max_channel_drop": 0.2, "min_collapse_channels": 3, "against": good.folder,
        "protect": [{"from": "trouser", "to": "bag", "max_share": 0.2}],
    }  # fmt: skip
    assert good.check(**rules).passed
    assert [x.rule for x in bad.check(**rules).findings if x.passed] == [
        "min_accuracy",
        "against: errors",
        "against: recall",
        "against: confusions",
        "against: contract",
    ]
    assert good.check(against=bad.folder).passed


def test_the_command_exits_by_the_contract_and_writes_junit_and_markdown(audits, tmp_path):
    good, bad = audits
    (tmp_path / "rules.toml").write_text(
        "Min-Accuracy = 0.8\r\nmax_channel_drop = 0.2\r\n", "utf-8-sig"
    )
    options = ("--rules", "rules.toml", "--junit", "j.xml", "--markdown", "s.md")

    def assert_outcome(folder, status, tests, failures):
        assert run("check", folder, *options, cwd=tmp_path).returncode == status
        xml = junitparser.JUnitXml.fromfile(tmp_path / "j.xml")
        assert xml.tests == tests
        assert xml.failures == failures
        assert (tmp_path / "s.md").read_text().count("**Failed**") == failures

    assert_outcome(bad.folder, status=1, tests=2, failures=1)
    assert_outcome(good.folder, status=0, tests=2, failures=0)
    shutil.copytree(
        good.folder, tmp_path / "unfinished", ignore=shutil.ignore_patterns("audit.json")
    )
    assert_outcome("unfinished", status=2, tests=1, failures=1)
    assert "could not run" in (tmp_path / "s.md").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rule to check"),
        ("tolerance = 0.1", "no rule to check"),
        ("min_acuracy = 0.5", "Did you mean 'min_accuracy'"),
        ("min_accuracy = 90", "fractions of 1"),
        ("min_accuracy = nan", "fractions of 1"),
        ('[[protect]]\nfrom = "shirt"\nmax_share = 0.1', r"protect\W+0\W+to: .*required\.$"),
        (
            'allow_change = ["scalling"]',
            "allow_change has no part 'scalling'. Did you mean 'scaling'",
        ),
        ("allow_change = true", "allow_change: .*list"),
        ("min_map = 0.5", "for a detector, and this audit is of a classifier. Use min_accuracy"),
        ("min_accuracy = false", "valid number"),
        ("min_accuracy = 0,9", "not valid TOML"),
        ('[[protect]]\nfrom = "shrit"\nto = "bag"\nmax_share = 0.1', "Did you mean 'shirt'"),
        (
            '[[protect]]\nfrom = "shirt"\nto = "bag"\nmax_share = 0.1\nmin_accuracy = 0.9',
            "not permitted",
        ),
        ('against = "nowhere"', "holds no audit"),
    ],
)
def test_a_wrong_rule_is_an_error(audits, tmp_path, text, cause):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(weaklink.InputError, match=cause):
        audits[0].check(Rules.read(tmp_path / "rules.toml"))


def test_an_undefined_figure_never_passes(client, ready, quick_analyses):
    trousers = np.flatnonzero(ready[1] == 1)[:20]
    audit = client.audit(DEMO_MODEL, (ready[0][trousers], ready[1][trousers]))
    assert not audit.check(protect=[{"from": "bag", "to": "sandal", "max_share": 1}])
    assert not audit.check(min_collapse_channels=100)


def test_the_joined_test_is_mcnemars_when_all_is_shared_and_fishers_when_nothing_is():
    assert Counts(12, 3).p == pytest.approx(stats.binomtest(12, 15, alternative="greater").pvalue)
    apart = Counts(0, 0, old_only=(10, 50), new_only=(19, 40)).p
    assert apart == pytest.approx(stats.fisher_exact([[19, 21], [10, 40]], "greater").pvalue)


def test_names_stay_text_in_markdown():
    found = Verdict([Finding("a|b", False, "<img src=x> [c](http://d) @e\n# f")])
    (row,) = markdown(Review("m", found)).splitlines()[6:]
    assert row.count("|") == 4
    assert not any(mark in row for mark in ("<", "[", "://", "@"))


@pytest.mark.parametrize(("margin", "status"), [(0.001, "passed"), (0.3, "undecided")])
def test_half_of_a_tiny_class_may_be_lost_only_by_a_hair(audits, margin, status):
    record = audits[0].record
    labels, predictions = (record.images[x].to_numpy().copy() for x in ("label", "prediction"))
    first, second = np.flatnonzero((labels == 1) & (predictions == 1))[:2]
    is_kept = (labels != 1) | np.isin(np.arange(len(labels)), [first, second])

    def audit(model, predicted):
        images = record.images.drop_columns(["prediction", "margin"])
        images = images.append_column("prediction", [predicted])
        images = images.append_column("margin", [np.full(len(labels), margin)]).filter(is_kept)
        identity = record.summary.identity.model_copy(update={"model": model})
        counts = record.summary.counts.model_copy(update={"images": len(images)})
        changes = {"identity": identity, "counts": counts, "per_class": []}
        summary = record.summary.model_copy(update=changes)
        flips = record.flips[:0]
        return weaklink.Audit(
            replace(record, summary=summary, images=images, flips=flips, rest=None)
        )

    old = audit("old", predictions.copy())
    predictions[first] = 0
    findings = audit("new", predictions).check(against=old).findings
    assert [x.status for x in findings if x.rule == "against: recall"] == [status]
