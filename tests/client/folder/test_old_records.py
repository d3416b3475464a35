"""Folders that version 0.1.0 wrote, for the demo model and its first 60 images."""

import shutil
import zipfile

import pytest

import weaklink
from support import DEMO_MODEL, ROOT

pytestmark = pytest.mark.usefixtures("quick_analyses")


@pytest.fixture
def old(tmp_path):
    zipfile.ZipFile(ROOT / "tests/fixtures/format1.zip").extractall(tmp_path)
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    return tmp_path


def test_an_audit_opens_renders_and_steers(client, old):
    audit = weaklink.load(old / "audit")
    assert (audit.summary.counts.swept, audit.summary.reading, len(audit.images)) == (30, None, 42)
    assert "<dt>Preprocessing</dt><dd>unit" in audit.report().read_text()
    assert audit.channels()["drop"][0].as_py() == audit.weakest.max_drop
    pair = audit.dictionary.pairs()[0]
    assert client.steer(audit, pair.before, pair.after).images == 12


@pytest.mark.parametrize("finished", [True, False])
def test_an_audit_resumes_from_its_saved_batches(client, old, finished):
    flips = weaklink.load(old / "audit").flips
    (batch,) = (old / "audit").glob("progress/*")
    if not finished:
        (old / "audit/audit.json").unlink()
    written = batch.stat().st_mtime_ns
    again = client.audit(old / "model.onnx", old / "data.npz", old / "audit", sample=30)
    columns = ["layer", "channel", "image", "before", "after"]
    assert again.flips.select(columns) == flips.select(columns)
    assert [(x, x.stat().st_mtime_ns) for x in (old / "audit").glob("progress/*")] == [
        (batch, written)
    ]


def test_an_audit_serves_as_a_baseline_and_its_sample_shows_no_more_than_it_can(client, old):
    new = client.audit(old / "model.onnx", old / "data.npz")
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
        old / "model.onnx", old / "data.npz", old / "concepts", layers=["relu3", "relu4"]
    )
    assert [x.channels for x in again.concepts] == [x.channels for x in concepts.concepts]
    client.visualize(DEMO_MODEL, old / "pictures", for_classes=[2], steps=2, preprocess="unit")
    assert all(
        name in (old / "pictures/report.html").read_text() for name in ("trouser", "pullover")
    )
