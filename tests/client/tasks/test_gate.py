"""The gate fails worse detectors, segmenters and multi-label models, with labels and without."""

import contextlib

import numpy as np
import pytest

import scenes
import weaklink
from support import DEMO_MODEL, demo_with, run

pytestmark = pytest.mark.usefixtures("quick_analyses")
# With these options, a detector's audit has no preprocessing to search for, and little to sweep.
GIVEN = {"preprocess": "unit", "channel_order": "rgb", "fit": "letterbox", "sample": 4}


def failures(verdict):
    return {x.rule: x.detail for x in verdict.findings if x.status == "failed"}


@pytest.mark.parametrize("is_labelled", [True, False])
@pytest.mark.parametrize(
    ("build", "lost"),
    [(scenes.detector, [1]), (scenes.segmenter, [0, 1, 2]), (scenes.tagger, [1])],
    ids=["detector", "segmenter", "tagger"],
)
def test_a_model_that_lost_a_class_fails(client, world, tmp_path, build, lost, is_labelled):
    options = {"data": world.flat, "preprocess": "unit", "holdout": 0, "sample": 6}
    options |= {
        "fit": "letterbox" if build == scenes.detector else "squash",
        "channel_order": "rgb",
    }
    # Segmenters with no masks are compared by their own maps, which --no-images leaves out.
    options["images"] = build == scenes.segmenter and not is_labelled
    if is_labelled:
        options |= {
            scenes.detector: {"data": world.yolo},
            scenes.segmenter: {"masks": world.masks},
            scenes.tagger: {"data": world.tags},
        }[build]
    baseline = client.audit(build(tmp_path / "old.onnx"), output=tmp_path / "old", **options)
    assert baseline.check(against=baseline.folder)
    is_blind = len(lost) == 3
    with pytest.warns(weaklink.WeaklinkWarning) if is_blind else contextlib.nullcontext():
        worse = client.audit(build(tmp_path / "new.onnx", lost), trust_labels=is_blind, **options)
    assert "green went from 100% to 0%" in " ".join(
        failures(worse.check(against=baseline.folder)).values()
    )


def test_the_review_of_a_detector_shows_the_lost_objects(client, world, tmp_path, open_page):
    client.audit(world.detector, world.yolo, tmp_path / "old", images=False, **GIVEN)
    blind = scenes.detector(tmp_path / "m.onnx", [1])
    worse = client.audit(blind, world.yolo, tmp_path / "new", **GIVEN)
    assert "green" in failures(worse.check(min_recall=0.9))["min_recall"]
    outputs = ("--markdown", tmp_path / "r.md", "--html", tmp_path / "r.html")
    assert run("check", tmp_path / "new", "--against", tmp_path / "old", *outputs).returncode == 1
    assert f"of {world.scenes.count(1)} objects" in (tmp_path / "r.md").read_text()
    page = open_page(tmp_path / "r.html")
    assert page.locator("img").count() > 3
    assert "green, now missed" in page.inner_text("body")


def test_a_detector_that_sees_things_fails(client, world, tmp_path):
    baseline = client.audit(world.detector, world.yolo, tmp_path / "old", images=False, **GIVEN)
    # At this threshold, every empty cell is an object.
    eager = client.audit(world.detector, world.yolo, threshold=0.002, images=False, **GIVEN)
    assert eager.accuracy == 1
    detail = failures(eager.check(against=baseline.folder))["against: false objects"]
    assert "at a threshold of 0.002, and the baseline's was 0.5" in detail


def test_unlabelled_classifiers_are_compared_by_their_predictions(client, ready, tmp_path):
    x = ready[0][:300]
    baseline = client.audit(DEMO_MODEL, x, tmp_path / "old", sample=10, images=False)
    bias = -20 * np.eye(10)[6]
    path = demo_with(
        tmp_path / "m.onnx", after="s = Add(scores, b)", gives="float[N, 10] s", b=bias
    )
    worse = client.audit(path, x, sample=10, images=False, classes=baseline.classes)
    assert "shirt went from 100% to 0%" in " ".join(
        failures(worse.check(against=baseline.folder)).values()
    )
    with pytest.raises(weaklink.InputError, match="needs labels"):
        worse.check(min_accuracy=0.5)


def test_audits_of_two_tasks_are_not_compared(client, world, tmp_path):
    client.audit(world.detector, world.flat, tmp_path, sample=1, preprocess="unit", images=False)
    other = client.audit(world.tagger, world.flat, sample=1, preprocess="unit", images=False)
    with pytest.raises(weaklink.InputError, match="detect"):
        other.check(against=tmp_path)
