"""A model that must be fed or read otherwise fails, and a reading that is only spelt otherwise passes."""

import json
from dataclasses import replace

import pytest

import weaklink
from colour_models import Weights, labelled_data
from quick import brief_analyses
from scenes import Scenes
from sharing import copied
from support import DEMO_MODEL
from weaklink.audit.interface import Output
from weaklink.data.schema import Proportional
from weaklink.gate.rules import Rules

pytestmark = pytest.mark.usefixtures("quick_analyses")
BOXES = "16 boxes as {}, with a probability for each class; an object counts from a score of 0.5"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return labelled_data(Scenes(30), "classify", tmp_path_factory.mktemp("contract") / "data")


@pytest.fixture(scope="module")
def audit(client, options):
    with brief_analyses():
        model = Weights().save(options["data"].with_name("m.onnx"), "classify")
        return client.audit(model, output=model.with_name("audit"), **options)


def tied_with(*rivals):
    return {"source": "assumed", "rivals": rivals}


def unlisted(input_dtype=""):
    """The interface of an audit that does not list the model's outputs."""
    return {"interface": {"input_dtype": input_dtype, "outputs": None}}


def edited(
    audit, model, pixels=(), origins=(), interface=(), decision="", resized=True, **settings
):
    """The audit, as if it were of another model, read in another way."""
    summary = audit.summary
    preprocessing = summary.identity.preprocessing.model_copy(update=dict(pixels))
    identity = {"model": model, "preprocessing": preprocessing, "decision": decision}
    fields = {
        name: getattr(summary.spec, name).model_copy(update=origin)
        for name, origin in dict(origins).items()
    }
    interface = summary.settings.interface.model_copy(update=dict(interface))
    changes = {
        "identity": summary.identity.model_copy(update=identity),
        "spec": summary.spec.model_copy(update={**fields, "is_resized": resized}),
        "settings": summary.settings.model_copy(update={"interface": interface, **settings}),
    }
    return weaklink.Audit(replace(audit.record, summary=summary.model_copy(update=changes)))


def contract(new, old, **rules):
    (finding,) = (x for x in new.check(against=old, **rules).findings if "contract" in x.rule)
    return finding


def outputs(*each):
    usual = {"name": "y", "dtype": "float32", "shape": (3,), "squashed_by": ""}
    return {"interface": {"outputs": [Output(**usual | own) for own in each]}}


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("scaling", {}, {"pixels": {"scale": 1}}),
        ("scaling", {}, {"pixels": {"mean": (0, 0, 0.02)}}),
        ("scaling", {}, {"pixels": {"per_image": True}}),
        ("scaling", {}, {"pixels": {"white": 4095}}),
        ("scaling", {}, {"pixels": {"scale": 1}, "origins": {"scaling": tied_with("caffe")}}),
        ("channel-order", {}, {"pixels": {"channel_order": "bgr"}}),
        ("geometry", {}, {"pixels": {"resize": None, "pad": True}}),
        ("geometry", {}, {"pixels": {"resize": Proportional(shortest=40)}}),
        ("geometry", {}, {"pixels": {"interpolation": "nearest"}}),
        ("geometry", {"pixels": {"pad": True}}, {"pixels": {"pad": True, "pad_in_corner": True}}),
        ("size", {}, {"input_shape": (3, 64, 64)}),
        ("layout", {}, {"input_shape": (32, 32, 3)}),
        ("type", {}, {"interface": {"input_dtype": "uint8"}}),
        ("type", unlisted(), {"interface": {"input_dtype": "uint8"}}),
        ("type", unlisted("uint8"), {}),
        ("threshold", {}, {"decision": "class 1 is a score above 0.3"}),
        ("output", {}, {"decision": "the lowest score wins"}),
        ("output", {"decision": BOXES.format("corners in pixels")}, {"decision": BOXES.format("corners in fractions")}),
        ("output", {}, outputs({"squashed_by": "softmax"})),
        ("output", {}, outputs({"shape": (3, 1, 1)})),
        ("output", {}, outputs({"name": "features"}, {})),
    ],
)  # fmt: skip
def test_a_change_fails_until_a_rule_allows_that_part(audit, part, old, new):
    audits = edited(audit, "new", **new), edited(audit, "old", **old)
    finding = contract(*audits)
    assert finding.status == "failed"
    assert finding.detail.endswith(f"pass --allow-change {part}.")
    assert contract(*audits, allow_change=[part]).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"pixels": {"name": "config.json"}, "origins": {"scaling": {"source": "file"}}}),
        ({}, {"pixels": {"scale": 1, "mean": (0, 0, 0), "std": (255, 255, 255)}}),
        ({}, {"pixels": {"scale": 0.00392}}),
        ({}, {"pixels": {"pad_value": 114}}),
        ({"pixels": {"resize": None}}, {"pixels": {"resize": 32}}),
        ({}, {"pixels": {"resize": None}, "origins": {"fit": {"source": "moot"}}}),
        ({"resized": False}, {"pixels": {"interpolation": "nearest"}}),
        ({}, {"pixels": {"channel_order": "bgr"}, "origins": {"channel_order": tied_with("RGB")}}),
        ({}, {"pixels": {"mean": (0.5,)}, "origins": {"scaling": tied_with("imagenet", "unit")}}),
        ({}, {"pixels": {"resize": None}, "origins": {"fit": tied_with("squash")}}),
        ({}, {"interface": {"input_dtype": "float16"}}),
        (unlisted(), {}),
        ({"decision": "class 1 is a score above 0.3"}, {"decision": "class 1 is a score above 0.300049"}),
        ({}, outputs({"name": "scores", "dtype": "float16"})),
        ({}, outputs({}, {"name": "features"})),
    ],
)  # fmt: skip
def test_what_makes_no_difference_to_a_program_passes(audit, old, new):
    assert contract(edited(audit, "new", **new), edited(audit, "old", **old)).passed


def test_a_reading_that_was_only_assumed_leaves_it_undecided(audit):
    old = edited(audit, "old", origins={"channel_order": {"source": "assumed"}})
    bgr = {"pixels": {"channel_order": "bgr"}}
    assert contract(edited(audit, "new", **bgr), old).status == "undecided"
    assert contract(edited(audit, "old", **bgr), old).passed


@pytest.mark.parametrize(
    ("line", "words", "pixels", "status"),
    [
        ("channel_order", {"source": "your options"}, {"channel_order": "bgr"}, "failed"),
        ("channel_order", {"source": "assumed, as the most usual"}, {"channel_order": "bgr"}, "undecided"),
        ("scaling", {"source": "assumed: the labels cannot tell it from caffe or unit, and so on"}, {"scale": 1}, "passed"),
        ("geometry", {"source": "the images have the model's size"}, {"resize": None}, "passed"),
        ("geometry", {"value": "not resized"}, {"interpolation": "nearest"}, "passed"),
        ("scaling", {"source": "the model takes uint8 pixels"}, {}, "failed"),
    ],
)  # fmt: skip
def test_a_record_with_no_spec_is_judged_by_what_its_reading_says(
    audit, tmp_path, line, words, pixels, status
):
    folder = copied(audit, tmp_path / "released").folder
    summary = json.loads((folder / "audit.json").read_text())
    del summary["spec"], summary["settings"]["interface"]
    summary["reading"][line] |= words
    summary["identity"]["preprocessing"] |= pixels
    (folder / "audit.json").write_text(json.dumps(summary))
    assert contract(weaklink.load(folder), edited(audit, "old")).status == status


def test_audits_that_find_their_own_readings_show_the_change(client, options, tmp_path):
    found = {"data": options["data"], "fit": "squash", "sample": 2, "preprocess": "unit"}
    bgr = Weights(leads=Weights().leads[:, ::-1]).save(tmp_path / "bgr.onnx", "classify")
    old = client.audit(options["data"].with_name("m.onnx"), **found)
    detail = contract(client.audit(bgr, **found), old).detail
    assert detail.startswith("The channel order went from RGB to BGR. A program")


def test_ready_arrays_that_are_scaled_otherwise_fail(client, ready):
    old = client.audit(DEMO_MODEL, (ready[0][:30], ready[1][:30]), sample=2, images=False)
    settings = old.summary.settings.model_copy(update={"input_range": (0, 255)})
    summary = old.summary.model_copy(update={"settings": settings})
    new = weaklink.Audit(replace(old.record, summary=summary))
    assert "ready arrays went from [0, 1] to [0, 255]" in contract(new, old).detail


def test_allowed_changes_from_a_file_and_from_options_add_up(tmp_path):
    (tmp_path / "rules.toml").write_text('Allow-Change = "Channel order"\n')
    rules = Rules.read(tmp_path / "rules.toml").updated({"allow_change": ["size, class_order"]})
    assert rules.allow_change == ["channel-order", "size", "class-order"]
