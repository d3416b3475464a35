"""A model that must be fed or read otherwise fails, and a reading that is only spelt otherwise passes."""

from dataclasses import replace

import pytest

import weaklink
from colour_models import Weights, labelled_data
from quick import brief_analyses
from scenes import Scenes
from support import DEMO_MODEL
from weaklink.audit.interface import Output
from weaklink.data.schema import Fact, Proportional
from weaklink.gate.rules import Rules

pytestmark = pytest.mark.usefixtures("quick_analyses")
TIED = "assumed: the labels cannot tell it from {}, and a trial sweep finds much the same"
BOXES = "16 boxes as {}, with a probability for each class; an object counts from a score of 0.5"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    return labelled_data(Scenes(30), "classify", tmp_path_factory.mktemp("contract") / "data")


@pytest.fixture(scope="module")
def audit(client, options):
    with brief_analyses():
        return client.audit(
            Weights().save(options["data"].with_name("m.onnx"), "classify"), **options
        )


def edited(audit, model, pixels=(), sources=(), interface=(), decision="", **settings):
    """The audit, as if it were of another model, read in another way."""
    summary = audit.summary
    preprocessing = summary.identity.preprocessing.model_copy(update=dict(pixels))
    identity = {"model": model, "preprocessing": preprocessing, "decision": decision}
    facts = {
        part: Fact(value=getattr(summary.reading, part).value, source=source)
        for part, source in dict(sources).items()
    }
    if interface is not None:
        interface = summary.settings.interface.model_copy(update=dict(interface))
    changes = {
        "identity": summary.identity.model_copy(update=identity),
        "reading": summary.reading.model_copy(update=facts),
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
        ("scaling", {}, {"pixels": {"scale": 1}, "sources": {"scaling": TIED.format("caffe")}}),
        ("channel-order", {}, {"pixels": {"channel_order": "bgr"}}),
        ("geometry", {}, {"pixels": {"resize": None, "pad": True}}),
        ("geometry", {}, {"pixels": {"resize": Proportional(shortest=40)}}),
        ("geometry", {}, {"pixels": {"interpolation": "nearest"}}),
        ("geometry", {"pixels": {"pad": True}}, {"pixels": {"pad": True, "pad_in_corner": True}}),
        ("size", {}, {"input_shape": (3, 64, 64)}),
        ("layout", {}, {"input_shape": (32, 32, 3)}),
        ("type", {}, {"interface": {"input_dtype": "uint8"}}),
        ("type", {"interface": None}, {"interface": {"input_dtype": "uint8"}}),
        ("type", {"interface": None, "sources": {"scaling": "the model takes uint8 pixels"}}, {}),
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
    assert (finding.status, finding.detail.endswith(f"pass --allow-change {part}.")) == (
        "failed",
        True,
    )
    assert contract(*audits, allow_change=[part]).passed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"pixels": {"name": "config.json"}, "sources": {"scaling": "the model's metadata"}}),
        ({}, {"pixels": {"scale": 1, "mean": (0, 0, 0), "std": (255, 255, 255)}}),
        ({}, {"pixels": {"scale": 0.00392}}),
        ({}, {"pixels": {"pad_value": 114}}),
        ({"pixels": {"resize": None}}, {"pixels": {"resize": 32}}),
        ({}, {"pixels": {"resize": None}, "sources": {"geometry": "the images have the model's size"}}),
        ({}, {"pixels": {"channel_order": "bgr"}, "sources": {"channel_order": TIED.format("RGB")}}),
        ({}, {"pixels": {"mean": (0.5,)}, "sources": {"scaling": TIED.format("imagenet or unit")}}),
        ({}, {"pixels": {"resize": None}, "sources": {"geometry": TIED.format("squash")}}),
        ({}, {"interface": {"input_dtype": "float16"}}),
        ({"interface": None}, {}),
        ({"decision": "class 1 is a score above 0.3"}, {"decision": "class 1 is a score above 0.300049"}),
        ({}, outputs({"name": "scores", "dtype": "float16"})),
        ({}, outputs({}, {"name": "features"})),
    ],
)  # fmt: skip
def test_what_makes_no_difference_to_a_program_passes(audit, old, new):
    assert contract(edited(audit, "new", **new), edited(audit, "old", **old)).passed


def test_a_reading_that_was_only_assumed_leaves_it_undecided(audit):
    assumed = {"sources": {"channel_order": "assumed, as the most usual"}}
    old = edited(audit, "old", **assumed)
    bgr = {"pixels": {"channel_order": "bgr"}}
    assert contract(edited(audit, "new", **bgr), old).status == "undecided"
    assert contract(edited(audit, "old", **bgr), old).passed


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
