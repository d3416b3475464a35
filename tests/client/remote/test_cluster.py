"""Real Dask processes on loopback."""

import contextlib
import sys
from collections import Counter

import distributed

import scenes
import weaklink
from serving import free_port
from support import DEMO_MODEL, Family, run, said, wait_for

DASK = [sys.executable, "-m", "dask"]


@contextlib.contextmanager
def cluster(folder, workers, threads):
    """Gives its address, its family, and its workers' processes."""
    family = Family()
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with (folder / "log").open("w") as log:
        quiet = {"command": DASK, "stdout": log, "stderr": log, "cwd": folder}
        scheduler = family.start("scheduler", "--port", port, *local, **quiet)
        processes = [
            family.start("worker", address, "--nthreads", threads, "--no-nanny", *local, **quiet)
            for _ in range(workers)
        ]
    try:
        with distributed.Client(address, timeout=60) as dask:
            dask.wait_for_workers(workers)
        yield address, family, processes
    finally:
        family.kill_all()
        for process in [scheduler, *processes]:
            process.wait()


def test_calls_are_spread_though_only_one_worker_holds_the_model(ready, tmp_path):
    with (
        cluster(tmp_path, workers=3, threads=8) as (address, _, _),
        distributed.Client(address) as dask,
        weaklink.connect(cluster=address, device="cpu") as client,
    ):
        model = client.upload(DEMO_MODEL)
        # What Dask's memory manager does after a few idle seconds.
        dask.amm.run_once()
        with distributed.get_task_stream(dask) as stream:
            for row in range(12):
                model.predict(ready[0][row : row + 1])
        calls = Counter(task["worker"] for task in stream.data)
    assert len(calls) == 3
    assert max(calls.values()) <= 6


def test_a_detectors_audit_is_the_same_on_a_cluster(client, quick_analyses, tmp_path):
    arguments = scenes.detector(tmp_path / "m.onnx"), scenes.Scenes(20).write_yolo(tmp_path / "set")
    with (
        cluster(tmp_path, workers=1, threads=2) as (address, _, _),
        weaklink.connect(cluster=address, device="cpu") as spread,
    ):
        got = spread.audit(*arguments)
    expected = client.audit(*arguments)
    assert (got.flips, got.decisions) == (expected.flips, expected.decisions)
    assert got.weakest == expected.weakest


def test_killing_one_of_two_workers_changes_nothing(short_data, short_audit, tmp_path):
    with cluster(tmp_path, workers=2, threads=1) as (address, family, processes):
        arguments = (DEMO_MODEL, short_data, "-o", tmp_path / "out", "--preprocess", "unit")
        audit = Family().start("audit", *arguments, "--cluster", address)
        wait_for(lambda: list(tmp_path.glob("out/progress/sweep*")) or audit.poll() is not None)
        assert len(family.members("weaklink_service")) == 2
        processes[0].kill()
        out, err = audit.communicate()
        # Dask says that it reschedules, if the worker died while it held a finished batch.
        ours = [line for line in said(err) if " - distributed." not in line]
        assert (bool(out), ours) == (True, [])
        wait_for(lambda: len(family.members("weaklink_service")) == 1)
        wrong = run("audit", *arguments, "--cluster", address, "--scores", "nothing")
        assert (wrong.returncode, "no scores named" in wrong.stderr) == (2, True)
    got = weaklink.load(tmp_path / "out")
    assert (got.flips, got.graphs) == (short_audit.flips, short_audit.graphs)
    assert got.weakest == short_audit.weakest
