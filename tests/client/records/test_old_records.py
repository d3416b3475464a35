"""Folders that version 0.1.0 wrote, for the demo model and its first 60 images."""

import shutil
import zipfile

import numpy as np
import pyarrow.csv
import pytest

import weaklink
from support import DEMO_MODEL, ROOT
from weaklink.uncertainty.record import UncertaintyFolder

pytestmark = pytest.mark.usefixtures("quick_analyses")
AS_AUDITED = {"sample": 30, "images": False}
FLIP_COLUMNS = ["layer", "channel", "image", "before", "after"]


@pytest.fixture
def old(tmp_path):
    zipfile.ZipFile(ROOT / "tests/fixtures/format1.zip").extractall(tmp_path)
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    return tmp_path


def test_an_audit_opens_renders_and_steers(client, old):
    saved = {path: path.read_bytes() for path in (old / "audit").glob("*.*")}
    audit = weaklink.load(old / "audit")
    assert audit.summary.counts.swept == 30
    assert audit.summary.reading is None
    assert len(audit.images) == 42
    assert "<dt>Preprocessing</dt><dd>unit" in audit.report().read_text()
    assert audit.channels()["drop"][0].as_py() == audit.weakest.max_drop
    pair = audit.dictionary.pairs()[0]
    assert client.steer(audit, pair.before, pair.after).images == 12
    assert {path: path.read_bytes() for path in saved} == saved


@pytest.mark.parametrize("finished", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_audit_resumes_from_its_saved_batches(client, old, finished):
    flips = weaklink.load(old / "audit").flips
    (batch,) = (old / "audit").glob("progress/*")
    if not finished:
        (old / "audit/audit.json").unlink()
    written = batch.stat().st_mtime_ns
    again = client.audit(old / "model.onnx", old / "data.npz", old / "audit", **AS_AUDITED)
    assert again.flips.select(FLIP_COLUMNS) == flips.select(FLIP_COLUMNS)
    assert again.weakest.ranking[0].images == 48
    assert [(x, x.stat().st_mtime_ns) for x in (old / "audit").glob("progress/sweep*")] == [
        (batch, written)
    ]


def test_an_audit_that_was_stopped_in_mid_sweep_goes_on_from_there(client, old):
    with pytest.raises(weaklink.InputError, match="unfinished"):
        weaklink.load(old / "unfinished")
    (batch,) = (old / "unfinished").glob("progress/*")
    saved = batch.read_bytes()
    resumed = client.audit(old / "model.onnx", old / "data.npz", old / "unfinished", **AS_AUDITED)
    assert resumed.flips.select(FLIP_COLUMNS) == weaklink.load(old / "audit").flips.select(
        FLIP_COLUMNS
    )
    swept = [len(np.load(path)["images"]) for path in (old / "unfinished").glob("progress/sweep*")]
    assert batch.read_bytes() == saved
    assert len(np.load(batch)["images"]) == 10
    assert sum(swept) == 30
    assert (old / "unfinished/report.html").exists()


def test_a_saved_batch_is_swept_again_if_it_saw_other_images(client, old):
    flips = weaklink.load(old / "audit").flips
    (path,) = (old / "unfinished").glob("progress/*")
    batch = dict(np.load(path))
    assert len(batch["flips"]) > 0
    batch["images"]["margin"] /= 2
    np.savez(path, **batch | {"flips": batch["flips"][:0]})
    resumed = client.audit(old / "model.onnx", old / "data.npz", old / "unfinished", **AS_AUDITED)
    assert resumed.flips.select(FLIP_COLUMNS) == flips.select(FLIP_COLUMNS)


def test_a_ranking_by_uncertainty_opens_and_is_what_a_new_run_gives(client, old):
    summary = UncertaintyFolder(old / "uncertainty").saved_identity()
    saved = pyarrow.csv.read_csv(old / "uncertainty/uncertainty.csv")
    again = client.uncertainty(old / "model.onnx", old / "data.npz", old / "again")
    assert (summary.auroc, summary.baseline_auroc) == pytest.approx(
        (again.auroc, again.baseline_auroc)
    )
    assert [str(name) for name in saved["image"].to_pylist()] == again.images["image"].to_pylist()
    assert saved["uncertainty"].to_pylist() == pytest.approx(
        again.images["uncertainty"].to_pylist(), abs=1e-5
    )
    # It does not say which images it saw, so no run may replace it.
    with pytest.raises(weaklink.InputError, match="another ranking"):
        client.uncertainty(old / "model.onnx", old / "data.npz", old / "uncertainty")


def test_an_audit_serves_as_a_baseline_and_its_sample_shows_no_more_than_it_can(client, old):
    new = client.audit(old / "model.onnx", old / "data.npz", images=False)
    assert "failed" not in {finding.status for finding in new.check(against=old / "audit").findings}
    audit = weaklink.load(old / "audit")
    assert [audit.check(min_accuracy=x).status for x in (0.4, 0.85, 0.99)] == [
        "passed",
        "undecided",
        "failed",
    ]


def test_concepts_and_pictures_open_and_take_more(client, old):
    concepts = weaklink.load_concepts(old / "concepts")
    assert concepts.concepts[0].id in concepts.report().read_text()
    again = client.concepts(
        old / "model.onnx",
        old / "data.npz",
        old / "concepts",
        layers=["relu3", "relu4"],
        images=False,
    )
    assert [x.channels for x in again.concepts] == [x.channels for x in concepts.concepts]
    client.visualize(DEMO_MODEL, old / "pictures", for_classes=[2], steps=2, preprocess="unit")
    assert all(
        name in (old / "pictures/report.html").read_text() for name in ("trouser", "pullover")
    )
