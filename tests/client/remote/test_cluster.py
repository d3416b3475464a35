"""Real Dask processes on loopback."""

import contextlib
import sys
from collections import Counter

import distributed
import numpy as np
import pytest

import scenes
import weaklink
from candidate_runs import described, paired
from serving import free_port
from support import DEMO_MODEL, Family, quantized, run, said, wait_for
from weaklink import remote

pytestmark = pytest.mark.slow
DASK = [sys.executable, "-m", "dask"]


@contextlib.contextmanager
def cluster(folder, workers, threads):
    """Start a cluster, and give its address, its family of processes, and those of its workers."""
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
        with distributed.Client(address, timeout=300) as dask:
            dask.wait_for_workers(workers)
        yield address, family, processes
    finally:
        family.kill_all()
        for process in [scheduler, *processes]:
            process.wait()


@pytest.fixture(scope="module")
def three_workers(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), workers=3, threads=8) as (address, _, _):
        yield address


@pytest.fixture(scope="module")
def spread(three_workers):
    with weaklink.connect(cluster=three_workers, device="cpu") as client:
        yield client


@pytest.mark.usefixtures("quick_analyses")
def test_a_screen_runs_the_same_suppressions_as_on_one_machine(spread, client, ready):
    data, holdout = ((ready[0][rows], ready[1][rows]) for rows in (slice(150), slice(150, 160)))
    options = {"screen": True, "holdout": holdout, "images": False}
    near, far = (each.audit(DEMO_MODEL, data, **options) for each in (client, spread))
    assert far.summary.may_lack_flips
    assert far.summary.sweep.screen == near.summary.sweep.screen
    assert far.flips == near.flips


def test_calls_are_spread_though_only_one_worker_holds_the_model(three_workers, spread, ready):
    model = spread.upload(DEMO_MODEL)
    with distributed.Client(three_workers) as dask:
        # What Dask's memory manager does after a few idle seconds.
        dask.amm.run_once()
        with distributed.get_task_stream(dask) as stream:
            for row in range(12):
                model.predict(ready[0][row : row + 1])
    calls = Counter(task["worker"] for task in stream.data)
    assert len(calls) == 3
    assert max(calls.values()) <= 6


def test_exports_and_filters_are_the_same_on_a_cluster(client, spread):
    here = client.upload(DEMO_MODEL).using("relu2")
    there = spread.upload(DEMO_MODEL).using("relu2")
    (layer,) = here.layers
    gains = {layer.tensor: np.linspace(0, 1, layer.channels)}
    assert remote.export_gains(there, gains) == remote.export_gains(here, gains)
    filters = remote.get_filters(there)[layer.tensor]
    assert np.array_equal(filters, remote.get_filters(here)[layer.tensor])
    with_map, input_shape = remote.export_map(there)
    assert remote.is_export(with_map)
    assert input_shape == [0, 1, 28, 28]


def test_a_candidate_goes_to_the_workers_with_its_reference(client, spread, ready, tmp_path):
    images = ready[0][:8]
    candidate = quantized(tmp_path / "int8.onnx", images)
    here, there = (paired(x.upload(DEMO_MODEL), candidate) for x in (client, spread))
    assert described(there, images).candidate.form == "QDQ"
    assert np.array_equal(there.predict(images), here.predict(images))


def test_a_detectors_audit_is_the_same_on_a_cluster(client, spread, quick_analyses, tmp_path):
    arguments = scenes.detector(tmp_path / "m.onnx"), scenes.Scenes(20).write_yolo(tmp_path / "set")
    got = spread.audit(*arguments)
    expected = client.audit(*arguments)
    assert got.flips == expected.flips
    assert got.decisions == expected.decisions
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
        assert out
        assert ours == []
        wait_for(lambda: len(family.members("weaklink_service")) == 1)
        wrong = run("audit", *arguments, "--cluster", address, "--scores", "nothing")
        assert wrong.returncode == 2
        assert "no scores named" in wrong.stderr
    got = weaklink.load(tmp_path / "out")
    assert got.flips == short_audit.flips
    assert got.graphs == short_audit.graphs
    assert got.weakest == short_audit.weakest
