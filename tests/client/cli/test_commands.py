"""The commands, run as a user runs them."""

import json
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import weaklink
from support import DEMO_DATA, DEMO_MODEL, Family, run, said, wait_for


def test_the_demo_audits_and_shows_concepts(fashion, tmp_path, monkeypatch, quick_analyses):
    """The packaged images are swapped for a few of them, since all take half a minute."""
    shutil.copy(DEMO_MODEL, tmp_path)
    np.savez(tmp_path / "fashion.npz", x=fashion[0][:30], y=fashion[1][:30])
    monkeypatch.setattr("weaklink.cli.audit.files", lambda package: tmp_path)
    result = run("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "unit: pixel / 255 (your options)" in result.stdout
    assert len(weaklink.load(tmp_path / "weaklink-demo").flips) > 0
    assert weaklink.load_concepts(tmp_path / "weaklink-demo/concepts").concepts


@pytest.mark.slow
def test_the_whole_demo_gives_graphs_and_a_summary(demo_run):
    assert demo_run.returncode == 0
    assert said(demo_run.stderr) == []
    assert "Violation graph" in demo_run.stdout
    audit = weaklink.load(demo_run.folder)
    assert audit.accuracy >= 0.9
    assert weaklink.load_concepts(demo_run.folder / "concepts").trails
    assert all(graph.channels for graph in audit.graphs.by_name().values())


def test_help_offers_only_what_a_command_takes():
    top, layers, repair = (run(*x, "--help").stdout for x in ([], ["layers"], ["repair"]))
    assert "--version" in top
    assert "--json" in layers
    assert "bool" not in top + layers
    assert "--objectness" in layers
    assert "--objectness" not in repair


def test_layers_lists_the_defaults_or_all():
    defaults = json.loads(run("layers", DEMO_MODEL, "--json").stdout)
    assert [(x["name"], x["channels"]) for x in defaults] == [
        ("relu1", 16), ("relu2", 32), ("relu3", 48), ("relu4", 48),
    ]  # fmt: skip
    assert "maxpool1" in run("layers", DEMO_MODEL, "--all").stdout


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def assert_one_line_and_nothing_left(result, status, cause, folder):
    assert result.returncode == status
    assert result.stdout == ""
    (message,) = said(result.stderr)
    assert cause in message
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("model", "data", "more", "cause"),
    [
        ("missing.onnx", DEMO_DATA, [], "does not exist"),
        ("truncated.onnx", DEMO_DATA, [], "cut short"),
        ("text.onnx", DEMO_DATA, [], "not an ONNX file"),
        (DEMO_MODEL, DEMO_DATA, ["--layer", "relu9"], "no layer 'relu9'. Did you mean"),
        (DEMO_MODEL, "empty", [], "holds no images"),
        (DEMO_MODEL, DEMO_DATA, ["--holdout", "1.5"], "from 0 to below 1"),
        (DEMO_MODEL, DEMO_DATA, ["--preprocess", "imagenet"], "takes 1 channel"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(tmp_path, model, data, more, cause):
    (tmp_path / "truncated.onnx").write_bytes(DEMO_MODEL.read_bytes()[:50_000])
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty").mkdir()
    result = run("audit", model, data, "-o", "out", *more, cwd=tmp_path)
    assert_one_line_and_nothing_left(result, 2, cause, tmp_path)


@pytest.mark.parametrize(
    ("model", "more", "status", "cause"),
    [
        ("truncated.onnx", [], 2, "cut short"),
        (DEMO_MODEL, ["--server"], 3, "Cannot reach"),
        (DEMO_MODEL, ["--device", "cuda"], 3, "CUDA cannot be used"),
    ],
)
def test_a_real_process_that_fails_says_no_more_and_leaves_no_process(
    tmp_path, closed_port, model, more, status, cause
):
    """Only a real process shows what the worker, gRPC and ONNX Runtime write to standard error."""
    (tmp_path / "truncated.onnx").write_bytes(DEMO_MODEL.read_bytes()[:50_000])
    family = Family(CUDA_VISIBLE_DEVICES="")
    more = [*more, closed_port] if more == ["--server"] else more
    result = family.run("audit", model, DEMO_DATA, "-o", "out", *more, cwd=tmp_path)
    assert_one_line_and_nothing_left(result, status, cause, tmp_path)
    assert family.members() == []


def test_the_private_service_is_its_owners_alone_and_ends_with_them():
    family = Family()
    script = "import weaklink; client = weaklink.connect(); print(flush=True); input()"
    owner = family.start("-c", script, command=[sys.executable], stdin=subprocess.PIPE)
    owner.stdout.readline()
    (server,) = family.members("weaklink_service")
    folder = Path(server.cmdline()[-1])
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert server.net_connections("inet") == []
    owner.kill()
    owner.communicate()
    wait_for(lambda: not family.members())
    assert not folder.exists()


def test_importing_weaklink_does_not_load_onnx_runtime():
    script = "import sys, weaklink.cli; print('onnxruntime' in sys.modules)"
    assert run("-c", script, command=[sys.executable]).stdout == "False\n"
