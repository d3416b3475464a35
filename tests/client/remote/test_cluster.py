"""Real Dask processes on loopback."""

import sys

import distributed

import weaklink
from serving import free_port
from support import DEMO_DATA, DEMO_MODEL, Family, run, said, wait_for

DASK = [sys.executable, "-m", "dask"]


def test_killing_one_of_two_workers_changes_nothing(client, tmp_path):
    family = Family()
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with (tmp_path / "log").open("w") as log:
        quiet = {"command": DASK, "stdout": log, "stderr": log, "cwd": tmp_path}
        processes = [family.start("scheduler", "--port", port, *local, **quiet)]
        processes += [
            family.start("worker", address, "--nthreads", 1, "--no-nanny", *local, **quiet)
            for _ in "ab"
        ]
    try:
        with distributed.Client(address, timeout=60) as dask:
            dask.wait_for_workers(2)
        arguments = (DEMO_MODEL, DEMO_DATA, "-o", tmp_path / "out", "--preprocess", "unit")
        audit = Family().start("audit", *arguments, "--cluster", address)
        wait_for(lambda: list(tmp_path.glob("out/progress/sweep*")) or audit.poll() is not None)
        assert len(family.members("weaklink_service")) == 2
        processes[1].kill()
        out, err = audit.communicate()
        # Dask says that it reschedules, if the worker died while it held a finished batch.
        ours = [line for line in said(err) if " - distributed." not in line]
        assert (bool(out), ours) == (True, [])
        wait_for(lambda: len(family.members("weaklink_service")) == 1)
        wrong = run("audit", *arguments, "--cluster", address, "--scores", "nothing")
        assert (wrong.returncode, "no scores named" in wrong.stderr) == (2, True)
    finally:
        family.kill_all()
        for process in processes:
            process.wait()
    expected = client.audit(DEMO_MODEL, DEMO_DATA, preprocess="unit")
    got = weaklink.load(tmp_path / "out")
    assert (got.flips, got.graphs, got.weakest) == (
        expected.flips,
        expected.graphs,
        expected.weakest,
    )
