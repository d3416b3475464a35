"""Progress survives a kill, and a folder never mixes two runs."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weaklink
from support import DEMO_MODEL, Family, run, wait_for
from weaklink.audit.record import AuditFolder

# The last two layers cost least to sweep.
QUICK = {"layers": ["relu3", "relu4"], "images": False}
# The command, but once a part of the sweep is saved, it waits for the end of its standard input.
# So it cannot finish before the kill comes, however busy the machine is.
WAITING_COMMAND = """
import sys
from weaklink import cli
from weaklink.audit.saved_progress import SavedProgress

def save_and_wait(progress, name, arrays, save=SavedProgress.save):
    save(progress, name, arrays)
    if name.startswith("sweep"):
        sys.stdin.read()

SavedProgress.save = save_and_wait
cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["client", "interrupt", "weaklink_service", "workers.main"])
def test_a_kill_in_mid_sweep_ends_in_the_same_record(short_data, short_audit, tmp_path, victim):
    family = Family()
    out = tmp_path / "out"
    arguments = ("audit", DEMO_MODEL, short_data, "-o", out, "--preprocess", "unit", "--no-images")
    command = [sys.executable, "-c", WAITING_COMMAND]
    process = family.start(*arguments, command=command, stdin=subprocess.PIPE)
    wait_for(lambda: list(out.glob("progress/sweep*.npz")), unless_ended=process)
    if victim in ("client", "interrupt"):
        process.send_signal(signal.SIGKILL if victim == "client" else signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        wait_for(lambda: not family.members())
        with pytest.raises(weaklink.InputError, match="unfinished"):
            weaklink.load(out)
        assert "Resuming" in run(*arguments).stderr
    else:
        (target,) = family.members(victim)
        target.kill()
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    resumed = weaklink.load(out)
    assert resumed.flips == short_audit.flips
    assert resumed.images == short_audit.images
    assert resumed.graphs == short_audit.graphs
    wait_for(lambda: not family.members())


@pytest.mark.usefixtures("quick_analyses")
def test_a_larger_sample_goes_on_and_a_smaller_one_is_refused(client, ready, tmp_path):
    data = ready[0][:100], ready[1][:100]
    small = client.audit(DEMO_MODEL, data, tmp_path, sample=20, **QUICK)
    full = client.audit(DEMO_MODEL, data, tmp_path, edge_weight="pairs", memory=2 << 20, **QUICK)
    parts = {path: path.stat().st_mtime_ns for path in tmp_path.glob("progress/*")}
    assert full.flips == client.audit(DEMO_MODEL, data, **QUICK).flips
    assert len(small.flips) < len(full.flips)
    with pytest.raises(weaklink.InputError, match=r"finished audit of 80 images.*leave out 60"):
        client.audit(DEMO_MODEL, data, tmp_path, sample=20, **QUICK)
    assert weaklink.load(tmp_path).flips == full.flips
    assert client.audit(DEMO_MODEL, data, tmp_path, **QUICK).flips == full.flips
    assert parts == {path: path.stat().st_mtime_ns for path in tmp_path.glob("progress/*")}


@pytest.mark.usefixtures("quick_analyses")
def test_a_damaged_part_is_swept_again(client, ready, tmp_path):
    data = ready[0][:60], ready[1][:60]
    first = client.audit(DEMO_MODEL, data, tmp_path, **QUICK)
    part = next(tmp_path.glob("progress/sweep*"))
    part.write_bytes(part.read_bytes()[:100])
    assert client.audit(DEMO_MODEL, data, tmp_path, **QUICK).flips == first.flips


@pytest.mark.parametrize("change", ["images", "labels", "layers", "split", "suppression"])
@pytest.mark.usefixtures("quick_analyses")
def test_a_different_run_is_refused_and_nothing_is_touched(client, ready, tmp_path, change):
    x = ready[0][:30]
    y = ready[1][:30]
    client.audit(DEMO_MODEL, (x, y), tmp_path, **QUICK)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    data = (x * 0.99 if change == "images" else x, np.r_[0, y[1:]] if change == "labels" else y)
    options = {
        "layers": {"layers": ["relu1"]},
        "split": {"seed": 1},
        "suppression": {"suppress": "mean"},
    }
    with pytest.raises(weaklink.InputError, match=f"different audit.*{change}"):
        client.audit(DEMO_MODEL, data, tmp_path, **QUICK | options.get(change, {}))
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.usefixtures("quick_analyses")
def test_a_folder_in_use_or_with_a_strangers_files_is_refused(client, ready, tmp_path):
    data = ready[0][:10], ready[1][:10]
    with (
        AuditFolder(tmp_path).locked(),
        pytest.raises(weaklink.InputError, match="Another weaklink"),
    ):
        client.audit(DEMO_MODEL, data, tmp_path, **QUICK)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(weaklink.InputError, match=r"already holds report\.html"):
        client.audit(DEMO_MODEL, data, tmp_path, **QUICK)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.usefixtures("quick_analyses")
def test_a_full_disk_leaves_an_audit_that_resumes(client, ready, tmp_path):
    data = ready[0][:60], ready[1][:60]
    (tmp_path / ".flips.parquet.partial").symlink_to("/dev/full")
    with pytest.raises(weaklink.ServiceError, match=r"No space left.*again"):
        client.audit(DEMO_MODEL, data, tmp_path, **QUICK)
    assert not (tmp_path / "audit.json").exists()
    assert (
        client.audit(DEMO_MODEL, data, tmp_path, **QUICK).flips
        == client.audit(DEMO_MODEL, data, **QUICK).flips
    )


def test_a_time_budget_sweeps_a_balanced_sample_and_a_later_run_goes_on(
    client, short_data, short_audit, tmp_path
):
    # Spent before the sweep starts, so that the result does not depend on the machine's speed.
    options = {"preprocess": "unit", "images": False}
    first = client.audit(DEMO_MODEL, short_data, tmp_path, time_budget=1e-3, **options)
    labels = [x["label"] for x in first.images.to_pylist() if x["split"] == "swept"]
    assert 0 < len(labels) < 30
    assert np.ptp(np.bincount(labels, minlength=10)) <= 1
    assert f"covered {len(labels)} of 240" in first.summary.notes[-1]
    rest = client.audit(DEMO_MODEL, short_data, tmp_path, **options)
    assert rest.flips == short_audit.flips
    assert rest.graphs == short_audit.graphs
