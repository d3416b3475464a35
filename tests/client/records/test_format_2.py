"""Folders that version 0.2.0 wrote: for ten of the scenes, and for the demo model's first 40 images."""

import zipfile

import pytest

import weaklink
from support import DEMO_MODEL, ROOT

pytestmark = pytest.mark.usefixtures("quick_analyses")

# By folder: the model, the data, and the options that were not the same for all.
AUDITS = {
    "detector": ("detector.onnx", "yolo/data.yaml", {}),
    "unlabelled": ("detector.onnx", "yolo/images/val", {}),
    "segmenter": ("segmenter.onnx", "yolo/images/val", {"masks": "masks", "fit": "squash"}),
    "tagger": ("tagger.onnx", "tags.csv", {"fit": "squash"}),
}


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    zipfile.ZipFile(ROOT / "tests/fixtures/format2.zip").extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def audit_again(client, name, folder=None):
    model, data, options = AUDITS[name]
    layers = weaklink.load(name).summary.identity.layers
    return client.audit(model, data, folder, preprocess="unit", holdout=0, layers=layers, **options)


@pytest.mark.parametrize("name", AUDITS)
def test_an_audit_opens_renders_and_serves_as_a_baseline(client, name):
    audit = weaklink.load(name)
    assert audit.accuracy == 1
    assert len(audit.flips) > 0
    assert audit.summary.channel_name(audit.weakest.channels[0]) in audit.report().read_text()

    statuses = {x.rule: x.status for x in audit_again(client, name).check(against=name).findings}
    assert statuses["against: contract"] == "passed"
    assert "failed" not in statuses.values()


@pytest.mark.parametrize("name", ["detector", "unlabelled", "tagger"])
def test_the_same_command_takes_up_an_audits_folder(client, name):
    flips = weaklink.load(name).flips
    assert audit_again(client, name, name).flips == flips


def test_a_segmenters_flips_are_not_mixed_with_those_of_todays_rule(client):
    flips = weaklink.load("segmenter").flips
    with pytest.raises(weaklink.InputError, match="a different audit"):
        audit_again(client, "segmenter", "segmenter")
    assert weaklink.load("segmenter").flips == flips


def test_later_commands_read_an_audit(client):
    explained = client.explain("detector.onnx", "yolo/images/val/000.png", audit="detector")
    assert len(explained.summary.images) > 0
    for name in ("detector", "segmenter", "tagger"):
        assert client.visualize(AUDITS[name][0], name, steps=2)


def test_a_repair_is_made_again_in_its_folder(client):
    repair = client.repair(DEMO_MODEL, "data.npz", "repair", off=["relu4[3]"], preprocess="unit")
    assert repair.summary.channel_name(repair.channels[0]) == "relu4[3]"
