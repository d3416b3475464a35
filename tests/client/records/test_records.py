"""No fault, and no second run, harms a record or a file of the user's own."""

import errno
import functools
import io
import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

import weaklink
from oracle import Oracle
from quick import brief_analyses
from support import (
    COMMAND,
    DEMO_CLASSES,
    DEMO_DATA,
    DEMO_MODEL,
    Family,
    by_row,
    flip_set,
    run,
    write_folders,
)
from weaklink.audit import steps
from weaklink.audit.saved_progress import SavedProgress
from weaklink.records import commit

pytestmark = pytest.mark.usefixtures("quick_analyses")
# One late layer makes a sweep nearly free.
CHEAP = {"layers": ["relu4"], "images": False}
TWO_LAYERS = {"layers": ["relu3", "relu4"]}


@pytest.fixture(scope="module")
def data(ready):
    return ready[0][:60], ready[1][:60]


@pytest.fixture
def folder(fashion, tmp_path):
    return write_folders(tmp_path / "data", fashion[0][:60], fashion[1][:60], DEMO_CLASSES)


@pytest.fixture(scope="module")
def saved(client, data, shared):
    """The folder of an audit of 20 of the images, which no test may write in."""
    with brief_analyses():
        return shared.folder(
            "audit of a sample", lambda to: client.audit(DEMO_MODEL, data, to, sample=20, **CHEAP)
        )


def contents(folder):
    files = (x for x in folder.rglob("*") if x.is_file() and "progress" not in x.parts)
    return {str(x.relative_to(folder)): x.read_bytes() for x in files}


def test_an_image_rewritten_during_the_run_is_never_swept(
    client, folder, plain_flips, tmp_path, monkeypatch
):
    originals = {path: path.read_bytes() for path in folder.glob("*/*")}
    save = SavedProgress.save

    def save_then_rewrite(*arguments):
        save(*arguments)
        for path in originals:
            Image.fromarray(255 - np.asarray(Image.open(io.BytesIO(originals[path])))).save(path)

    with monkeypatch.context() as patched:
        patched.setattr(SavedProgress, "save", save_then_rewrite)
        patched.setattr(steps.Pace, "next_size", lambda *_: 10)
        with pytest.raises(weaklink.InputError, match="changed during the run"):
            client.audit(DEMO_MODEL, folder, tmp_path / "out", holdout=0)
    for path, content in originals.items():
        path.write_bytes(content)
    assert by_row(client.audit(DEMO_MODEL, folder, tmp_path / "out", holdout=0)) == plain_flips


def test_random_augmentation_is_named(client, data):
    class Augmented:
        def __len__(self):
            return 60

        def __getitem__(self, row):
            return data[0][row] * np.random.default_rng().uniform(0.9, 1), data[1][row]

    with pytest.raises(weaklink.InputError, match="random augmentation"):
        client.audit(DEMO_MODEL, Augmented())


def fail_at(monkeypatch, name, error):
    """Raise when this file is about to be written."""
    file = commit.Commit.file

    def failing(self, wanted):
        if wanted == name:
            raise error
        return file(self, wanted)

    monkeypatch.setattr(commit.Commit, "file", failing)


@pytest.mark.parametrize("name", ["report.html", "flips.parquet", "audit.json"])
def test_a_rerun_on_a_full_disk_leaves_the_finished_audit(client, data, saved, tmp_path, name):
    shutil.copytree(saved, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    (tmp_path / f".{name}.partial").symlink_to("/dev/full")
    with pytest.raises(weaklink.ServiceError, match="No space left"):
        client.audit(DEMO_MODEL, data, tmp_path, **CHEAP)
    assert contents(tmp_path) == before


def test_a_commit_that_was_cut_short_is_finished_by_the_next_reader(
    client, data, saved, tmp_path, monkeypatch
):
    shutil.copytree(saved, tmp_path / "out")
    finish = commit.finish_commit

    def copy_then_finish(folder):
        if (folder / commit.JOURNAL).exists():
            shutil.copytree(folder, tmp_path / "killed")
            (tmp_path / "killed/.flips.parquet.partial").replace(tmp_path / "killed/flips.parquet")
        finish(folder)

    monkeypatch.setattr(commit, "finish_commit", copy_then_finish)
    full = client.audit(DEMO_MODEL, data, tmp_path / "out", **CHEAP)
    recovered = weaklink.load(tmp_path / "killed")
    assert recovered.summary == full.summary
    assert recovered.flips == full.flips
    assert recovered.images == full.images


def test_a_journal_cannot_reach_outside_its_folder(saved, tmp_path):
    shutil.copytree(saved, tmp_path / "out")
    (tmp_path / "mine").touch()
    (tmp_path / "out/.commit").write_text('[[], ["../mine"]]')
    with pytest.raises(weaklink.InputError, match="damaged"):
        weaklink.load(tmp_path / "out")
    assert (tmp_path / "mine").exists()


@pytest.mark.parametrize("command", ["concepts", "uncertainty"])
def test_an_interrupted_study_runs_again(client, data, tmp_path, monkeypatch, command):
    data = data[0][:8], data[1][:8]
    study = functools.partial(getattr(client, command), **TWO_LAYERS)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        fail_at(patched, f"{command}.json", KeyboardInterrupt)
        study(DEMO_MODEL, data, tmp_path)
    assert contents(tmp_path).keys() <= {".lock"}
    for _ in range(2):
        study(DEMO_MODEL, data, tmp_path)
    before = contents(tmp_path)
    with pytest.raises(weaklink.InputError, match="another folder"):
        study(DEMO_MODEL, data, tmp_path, seed=1)
    assert f"{command}.json" in before
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["images.npz", "class-1.png"])
def test_visualize_replaces_only_its_own_files(client, saved, tmp_path, name):
    out = shutil.copytree(saved, tmp_path / "out")
    for _ in range(2):
        client.visualize(DEMO_MODEL, out, for_classes=[0], steps=2)
    with (out / name).open("wb") as file:
        np.savez(file, x=np.arange(3))
    before = contents(out)
    with pytest.raises(weaklink.InputError, match=f"{name}, which weaklink did not write"):
        client.visualize(DEMO_MODEL, out, for_classes=[1], steps=2)
    assert contents(out) == before


@pytest.mark.slow
def test_check_writes_through_links_and_keeps_what_others_wrote(saved, tmp_path):
    (tmp_path / "real.md").write_text("## Unit tests\n\n| a |\n|---|\n")
    for name in ("real.md", "real.xml"):
        (tmp_path / f"link-{name}").symlink_to(name)
    rule = ("check", saved, "--max-channel-drop")
    assert (
        run(
            *rule, 1, "--markdown", "link-real.md", "--junit", "link-real.xml", cwd=tmp_path
        ).returncode
        == 0
    )
    with (tmp_path / "real.md").open("a") as file:
        file.write("## Later\n")
    assert (
        run(*rule, 0, "--markdown", "link-real.md", "--junit", os.devnull, cwd=tmp_path).returncode
        == 1
    )
    headings = [
        x for x in (tmp_path / "real.md").read_text().splitlines() if x.startswith(("## ", "### "))
    ]
    assert headings == ["## Unit tests", "### weaklink check failed", "## Later"]
    assert all(path.is_symlink() for path in tmp_path.glob("link-*"))
    assert b"<testsuite" in (tmp_path / "real.xml").read_bytes()

    Family(GITHUB_STEP_SUMMARY=str(tmp_path / "real.md")).run(
        *rule, 1, "--markdown", tmp_path / "real.md"
    )
    assert (tmp_path / "real.md").read_text().count("### weaklink check") == 2
    with (tmp_path / "log").open("w") as log:
        run(*rule, 1, "--markdown", "/dev/stdout", stdout=log)
    assert all(
        x in (tmp_path / "log").read_text() for x in ("### weaklink check passed", "All passed")
    )
    assert "part of an audit" in run(*rule, 1, "--junit", saved / "audit.json").stderr


@pytest.mark.slow
@pytest.mark.parametrize(("most", "status"), [("1", 0), ("0", 1)])
def test_a_closed_pipe_does_not_change_the_status(saved, most, status):
    reader, writer = os.pipe()
    os.close(reader)
    line = [*COMMAND, "check", saved, "--max-channel-drop", most, "--markdown", "/dev/stdout"]
    assert subprocess.run(line, stdout=writer, stderr=writer).returncode == status
    os.close(writer)


def test_what_is_shared_names_no_outside_folder_and_steer_still_finds_its_files(
    client, fashion, tmp_path
):
    home = tmp_path / "first/home/alice"
    images = write_folders(home / "private/val", fashion[0][:40], fashion[1][:40], DEMO_CLASSES)
    (home / "tables").mkdir()
    rows = (
        f"../private/val/{x.parent.name}/{x.name}" if i % 2 else x
        for i, x in enumerate(sorted(images.glob("*/*")))
    )
    (home / "tables/labels.csv").write_text("".join(f"{x},{str(x).split('/')[-2]}\n" for x in rows))
    model = shutil.copy(DEMO_MODEL, home / "m.onnx")
    out = tmp_path / "first/share/out"
    audit = client.audit(model, home / "tables/labels.csv", out, **TWO_LAYERS)
    client.concepts(model, home / "tables/labels.csv", out / "concepts", sample=8, **TWO_LAYERS)
    client.uncertainty(model, home / "tables/labels.csv", out / "uncertainty", passes=2)
    shared = [
        *contents(out).values(),
        str(audit.images.to_pylist()).encode(),
        str(audit.flips.to_pylist()).encode(),
    ]
    shared.append(str(zipfile.ZipFile(out / "thumbnails.zip").namelist()).encode())
    assert not [
        word for word in (b"alice", b"home/", b"private", b"tables/") for x in shared if word in x
    ]
    assert audit.images["image"][0].as_py().count("/") == 1
    pair = audit.dictionary.pairs()[0]
    assert client.steer(out, pair.before, pair.after).images == audit.summary.counts.scored


def test_steer_finds_its_files_when_all_are_moved_together(client, fashion, tmp_path):
    images = write_folders(tmp_path / "a/sets/val", fashion[0][:40], fashion[1][:40], DEMO_CLASSES)
    (tmp_path / "a/nets").mkdir()
    pair = client.audit(
        shutil.copy(DEMO_MODEL, tmp_path / "a/nets"), images, tmp_path / "a/out", **CHEAP
    ).dictionary.pairs()[0]
    (tmp_path / "a").rename(tmp_path / "b")
    assert client.steer(tmp_path / "b/out", pair.before, pair.after).images > 0


def test_an_audit_keeps_the_layers_and_fills_of_its_model(client, data, tmp_path):
    model = client.upload(DEMO_MODEL).using(["relu2"])
    fills = {model.layers[0].tensor: np.full(32, 1.5, "f")}
    audit = client.audit(model.filled(fills), data, tmp_path, holdout=0)
    assert [x.name for x in audit.layers] == ["relu2"]
    assert len(audit.flips) > 20
    assert Oracle(DEMO_MODEL, audit.layers).disagreements(data[0], flip_set(audit), fills) == []
    with pytest.raises(weaklink.InputError, match="not the same fills"):
        client.audit(model.filled({"relu2": np.ones(32)}), data, tmp_path, holdout=0)
    assert [
        x.name for x in client.concepts(model, data, sample=8, images=False).summary.layers
    ] == ["relu2"]
    assert [x.name for x in client.uncertainty(model, data, passes=2).layers] == ["relu2"]


@pytest.mark.slow
@pytest.mark.parametrize("data", [DEMO_DATA, "data"])
def test_a_full_temporary_folder_is_named(folder, tmp_path, data):
    (tmp_path / "scratch").mkdir()
    family = Family(TMPDIR=str(tmp_path / "scratch"))
    limited = ["bash", "-c", 'ulimit -f 48 && exec "$@"', "bash", *COMMAND]
    result = family.run("audit", DEMO_MODEL, data, "-o", "out", cwd=tmp_path, command=limited)
    assert result.returncode == 3
    assert all(x in result.stderr for x in ("temporary folder", "TMPDIR", os.strerror(errno.EFBIG)))
