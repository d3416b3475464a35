"""A region of 16 pixels or more counts at its own size, however small a part of the image it is."""

import json
from dataclasses import replace

import numpy as np
import pytest

import weaklink
from decision_oracle import DecisionOracle, by_suppression
from support import write_model
from weaklink_service.tasks.segment import _Maps

pytestmark = pytest.mark.usefixtures("quick_analyses")
SIDE = 80
DEFECT, SPOT = 0, 1


def inspector(path, spots=0.0):
    """It marks what is bright in the first channel, and with `spots`, in the second too."""
    text = f"""g (float[N, 3, {SIDE}, {SIDE}] x) => (float[N, 2, {SIDE}, {SIDE}] map) {{
        c = Conv(x, same)
        a = Relu(c)
        map = Conv(a, head, bias)
    }}"""
    head = np.array([[0, 0, 0], [10, 10 * spots, 0]], float)[:, :, None, None]
    same = np.eye(3)[:, :, None, None]
    return write_model(path, text, same=same, head=head, bias=np.array([4.0, 0]))


def parts(count, defect_pixels):
    """Inputs and masks. Every other image has a defect, and the rest have a harmless spot."""
    x = np.random.default_rng(0).uniform(-0.1, 0.1, (count, 3, SIDE, SIDE)).astype("f")
    masks = np.zeros((count, SIDE, SIDE), np.uint8)
    for row in range(count):
        x[row, row % 2, row, :defect_pixels] = 1
        masks[row, row, :defect_pixels] = row % 2 == DEFECT
    return x, masks


def audit_of(client, model, data, folder):
    np.savez(folder.with_suffix(".npz"), x=data[0], y=data[1])
    return client.audit(model, folder.with_suffix(".npz"), folder, holdout=0, images=False)


@pytest.mark.parametrize(("pixels", "flips"), [(15, 0), (16, 1)])
def test_a_defect_flips_from_sixteen_pixels_on(client, tmp_path, pixels, flips):
    path = inspector(tmp_path / "m.onnx")
    model = client.upload(path)
    x, _ = parts(2, pixels)
    found = by_suppression(model.sweep(x))
    oracle = DecisionOracle(path, model.layers, "segment", lambda y: y[0][0].argmax(axis=0))
    assert len(found) == flips
    assert oracle.disagreements(x, found) == []


@pytest.mark.parametrize(
    ("moved", "near_ties", "flips", "is_doubted"),
    [(9, 0, 1, False), (7, 0, 0, False), (0, 7, 0, False), (0, 8, 0, True), (10, 2, 1, True)],
)
def test_near_ties_that_could_flip_a_small_region_are_doubted(moved, near_ties, flips, is_doubted):
    task = type("Task", (), {"classes": 2, "size": (SIDE, SIDE)})
    clean = (np.arange(SIDE**2) < 16) * 1
    after = (np.arange(SIDE**2) < 16 - moved) * 1
    found = _Maps(task, [clean], None).read([0], [[after], [near_ties]], 0)
    assert len(found.flips) == flips
    assert found.is_doubtful.tolist() == [is_doubted]


def test_a_perfect_segmenter_of_small_defects_is_a_baseline(client, tmp_path):
    data = parts(40, 20)
    old = audit_of(client, inspector(tmp_path / "old.onnx"), data, tmp_path / "old")
    (worst,) = old.channels().slice(0, 1).to_pylist()
    assert worst["channel"] == DEFECT
    assert worst["drop"] == pytest.approx(1 / 3)
    assert old.summary.clean.chance == pytest.approx(2 / 3)
    assert old.weakest.collapse == 1
    assert old.check(max_channel_drop=0.5).status == "passed"
    new = audit_of(client, inspector(tmp_path / "new.onnx", 1), data, tmp_path / "new")
    assert new.check(against=old).status == "failed"

    # As an earlier version recorded it: with no flips, and at chance.
    saved = json.loads((tmp_path / "old/audit.json").read_text())
    del saved["identity"]["flip_rule"], saved["spec"]
    saved["identity"]["model"] = "a copy"
    saved["clean"]["chance"] = 1.0
    (tmp_path / "old/audit.json").write_text(json.dumps(saved))
    earlier = replace(weaklink.load(tmp_path / "old").record, flips=old.flips[:0])
    findings = old.check(against=weaklink.Audit(earlier)).findings
    (fragile,) = (x for x in findings if "any one channel" in x.rule)
    assert fragile.status == "undecided"
    assert "fewer flips of small" in fragile.detail


def test_false_regions_that_grow_fail_on_the_whole_sets_iou(client, tmp_path):
    """One pixel of each harmless spot looks like a defect, so both models have as many false regions."""
    x, masks = parts(40, 20)
    x[np.arange(40), DEFECT, np.arange(40), 0] = 1
    old, new = (
        audit_of(client, inspector(tmp_path / f"{n}.onnx", n), (x, masks), tmp_path / f"out{n}")
        for n in (0, 1)
    )
    failed = {x.rule: x.detail for x in new.check(against=old).findings if x.status == "failed"}
    assert list(failed) == ["against: mean IoU", "against: IoU"]
    assert "went from 95% to 50% on 20 images" in failed["against: IoU"]


def test_defects_too_small_to_flip_are_still_not_chance(client, tmp_path):
    audit = audit_of(client, inspector(tmp_path / "m.onnx"), parts(8, 9), tmp_path / "out")
    assert len(audit.flips) == 0
    assert audit.summary.clean.chance == pytest.approx(2 / 3)


def test_progress_from_the_earlier_rule_is_not_resumed(client, tmp_path):
    model = inspector(tmp_path / "m.onnx")
    audit_of(client, model, parts(8, 20), tmp_path / "out")
    marker = tmp_path / "out/run.json"
    identity = json.loads(marker.read_text())
    del identity["flip_rule"]
    marker.write_text(json.dumps(identity))
    with pytest.raises(weaklink.InputError, match="not the same rule for a flip"):
        audit_of(client, model, parts(8, 20), tmp_path / "out")
