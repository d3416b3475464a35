"""Folders that version 0.2.0 wrote: for ten of the scenes, and for a few of the demo's images."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import weaklink
from support import DEMO_MODEL, ROOT
from weaklink.concepts.record import ConceptsFolder
from weaklink.contrast.record import ContrastFolder
from weaklink.explain.record import ExplainFolder
from weaklink.records.run_folder import read_json
from weaklink.repair.record import RepairFolder
from weaklink.uncertainty.record import UncertaintyFolder
from weaklink.visualize.record import DrawingsFolder

pytestmark = pytest.mark.usefixtures("quick_analyses")

# By folder: the model, the data, and the options that were not the same for all.
AUDITS = {
    "detector": ("detector.onnx", "yolo/data.yaml", {}),
    "unlabelled": ("detector.onnx", "yolo/images/val", {}),
    "segmenter": ("segmenter.onnx", "yolo/images/val", {"masks": "masks", "fit": "squash"}),
    "tagger": ("tagger.onnx", "tags.csv", {"fit": "squash"}),
}
UNIT = {"preprocess": "unit"}
# By folder: its kind, and the call that wrote it.
OTHER_RUNS = {
    "concepts": (
        ConceptsFolder,
        lambda client: client.concepts(
            "model.onnx", "data.npz", "concepts", layers=["relu3", "relu4"], images=False, **UNIT
        ),
    ),
    "contrast": (ContrastFolder, lambda client: client.contrast("classifier", 0, 6, "contrast")),
    "explain": (
        ExplainFolder,
        lambda client: client.explain(
            "model.onnx", np.load("data.npz")["x"][:1], "explain", layers=["relu4"], seed=3, **UNIT
        ),
    ),
    "pictures": (
        DrawingsFolder,
        lambda client: client.visualize("model.onnx", "pictures", for_classes=[1], steps=2, **UNIT),
    ),
    "repair": (
        RepairFolder,
        lambda client: client.repair("model.onnx", "data.npz", "repair", off=["relu4[3]"], **UNIT),
    ),
    "uncertainty": (
        UncertaintyFolder,
        lambda client: client.uncertainty(
            "model.onnx", "data.npz", "uncertainty", passes=2, **UNIT
        ),
    ),
}


@pytest.fixture(autouse=True)
def old(tmp_path, monkeypatch):
    zipfile.ZipFile(ROOT / "tests/fixtures/format2.zip").extractall(tmp_path)
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)


def audit_again(client, name, folder=None):
    model, data, options = AUDITS[name]
    layers = weaklink.load(name).summary.identity.layers
    return client.audit(
        model, data, folder, preprocess="unit", holdout=0, layers=layers, images=False, **options
    )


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


def test_a_classifiers_audit_steers(client):
    assert client.steer("classifier", 0, 6).images > 0


def lost_values(saved, loaded, place=""):
    """Names each value of a saved JSON file that reading has dropped or changed."""
    if isinstance(saved, dict):
        parts = [(key, value, loaded.get(key)) for key, value in saved.items()]
    elif isinstance(saved, list) and len(loaded) >= len(saved):
        parts = zip(range(len(saved)), saved, loaded, strict=False)
    else:
        return [] if saved in (loaded, None) else [place]
    return [lost for key, old, new in parts for lost in lost_values(old, new, f"{place}.{key}")]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [*AUDITS, "classifier"])
def test_an_audit_is_read_whole_and_left_as_it_was(name):
    before = contents(name)
    summary = weaklink.load(name).summary
    saved = json.loads(Path(name, "audit.json").read_bytes())
    # A segmenter's chance is worked out again, since it counted small regions.
    assert set(lost_values(saved, summary.model_dump(mode="json"))) <= {".clean.chance"}
    assert summary.spec.preprocessing == summary.identity.preprocessing
    assert contents(name) == before


@pytest.mark.parametrize("name", OTHER_RUNS)
def test_another_record_is_read_whole_and_its_command_runs_again(client, name):
    kind, run_again = OTHER_RUNS[name]
    path = Path(name, kind.marker)
    before = contents(name)
    summary = read_json(path, kind.schema)
    assert lost_values(json.loads(before[path]), summary.model_dump(mode="json")) == []
    assert contents(name) == before

    run_again(client)
    assert json.loads(path.read_bytes())["spec"]["model"] == summary.spec.model


def test_a_repairs_figures_are_known_to_be_of_the_unseen_images():
    summary = read_json(Path("repair/repair.json"), RepairFolder.schema)
    assert summary.after.unseen_accuracy == summary.after.accuracy
    assert "of the unseen images" in summary.notes[-1]


def test_what_an_identity_did_record_still_refuses_another_run(client):
    with pytest.raises(weaklink.InputError, match=r"\(not the same off\)"):
        client.repair("model.onnx", "data.npz", "repair", off=["relu4[4]"], **UNIT)
