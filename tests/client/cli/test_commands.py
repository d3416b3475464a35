"""The commands, run as a user runs them."""

import json
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import weaklink
from support import DEMO_DATA, DEMO_MODEL, Family, run, said, wait_for


def test_the_demo_gives_graphs_and_a_summary(demo_run):
    assert (demo_run.returncode, said(demo_run.stderr)) == (0, [])
    assert "Violation graph" in demo_run.stdout
    assert "unit: pixel / 255 (your options)" in demo_run.stdout
    audit = weaklink.load(demo_run.folder)
    assert audit.accuracy >= 0.9
    assert weaklink.load_concepts(demo_run.folder / "concepts").trails
    assert all(graph.channels for graph in audit.graphs.by_name().values())


def test_help_offers_only_what_a_command_takes():
    top, layers, repair = (run(*x, "--help").stdout for x in ([], ["layers"], ["repair"]))
    assert ("--version" in top, "--json" in layers, "bool" in top + layers) == (True, True, False)
    assert ("--objectness" in layers, "--objectness" in repair) == (True, False)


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


@pytest.mark.parametrize(
    ("model", "data", "more", "status", "cause"),
    [
        ("missing.onnx", DEMO_DATA, [], 2, "does not exist"),
        ("truncated.onnx", DEMO_DATA, [], 2, "cut short"),
        ("text.onnx", DEMO_DATA, [], 2, "not an ONNX file"),
        (DEMO_MODEL, DEMO_DATA, ["--layer", "relu9"], 2, "no layer 'relu9'. Did you mean"),
        (DEMO_MODEL, "empty", [], 2, "holds no images"),
        (DEMO_MODEL, DEMO_DATA, ["--holdout", "1.5"], 2, "from 0 to below 1"),
        (DEMO_MODEL, DEMO_DATA, ["--preprocess", "imagenet"], 2, "takes 1 channel"),
        (DEMO_MODEL, DEMO_DATA, ["--server"], 3, "Cannot reach"),
        (DEMO_MODEL, DEMO_DATA, ["--device", "cuda"], 3, "CUDA cannot be used"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(
    tmp_path, closed_port, model, data, more, status, cause
):
    (tmp_path / "truncated.onnx").write_bytes(DEMO_MODEL.read_bytes()[:50_000])
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty").mkdir()
    family = Family(CUDA_VISIBLE_DEVICES="")
    more = [*more, closed_port] if more == ["--server"] else more
    result = family.run("audit", model, data, "-o", "out", *more, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (status, "")
    (message,) = said(result.stderr)
    assert cause in message
    assert family.members() == []
    assert not (tmp_path / "out").exists()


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
