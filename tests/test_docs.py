"""The manual's commands and examples run, and its tables keep up with the code."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from PIL import Image

from marks import plain_answers
from support import DEMO_CLASSES, DEMO_MODEL, ROOT, Family, quantized, run, write_folders
from weaklink.gate.rules import Rules
from weaklink_service.settings import Settings


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def project(fashion, tmp_path, monkeypatch):
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    write_folders(tmp_path / "val", fashion[0][:200], fashion[1][:200], DEMO_CLASSES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_commands(project, fashion):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    # Steering needs enough held-out images to show that it achieves something.
    write_folders(project / "val", fashion[0][:700], fashion[1][:700], DEMO_CLASSES)
    Image.open(next(project.glob("val/*/*"))).save(project / "cat.jpg")
    x, y = fashion[0][700:1100], fashion[1][700:1100]
    is_wrong = plain_answers(DEMO_MODEL, x) != y
    write_folders(project / "wrong", x[is_wrong][:12], y[is_wrong][:12], DEMO_CLASSES)
    for _, *arguments in (shlex.split(x, comments=True) for x in lines if x.startswith("weaklink")):
        result = run(*arguments)
        # These failures have no cause in common, so their repair may fall short.
        assert result.returncode in (0, arguments[0] == "repair"), result.stderr
    for made in ("out/report.html", "out/images.npz", "steered.onnx", "pair/contrast.json"):
        assert (project / made).exists()


def test_the_walk_through_ends_in_a_gate_that_passes(tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    family = Family(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    lines = [line for block in blocks("docs/walk-through.md", "sh") for line in block.splitlines()]
    said = {}
    for line in lines:
        result = family.run("-ec", line, command=["bash"], cwd=tmp_path)
        assert result.returncode == ("# fails" in line), line + result.stdout + result.stderr
        said.setdefault(line.split()[1], result.stdout)
    assert "a mark that moves from image to image makes the model say shirt" in said["audit"]
    assert "says shirt" in said["explain"]
    assert (lines[-1].startswith("weaklink check"), "Wrote repaired.onnx" in said["repair"]) == (
        True,
        True,
    )


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_examples(project, page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["audit"].accuracy > 0.8


def test_the_rules_file(tmp_path):
    (tmp_path / "rules.toml").write_text(blocks("docs/gate.md", "toml")[0])
    rules = Rules.read(tmp_path / "rules.toml")
    assert (rules.against, rules.protect[0].target) == (tmp_path / "audits/released", "T-shirt")


def test_the_workflow_passes_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    (tmp_path / "model.yml").write_text(blocks("docs/gate.md", "yaml")[0])
    result = subprocess.run(
        ["actionlint", "model.yml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, "")


def test_the_workflows_commands_pass_a_sound_int8_export(fashion, ready, tmp_path):
    (tmp_path / "base").mkdir()
    shutil.copy(DEMO_MODEL, tmp_path / "base/model.onnx")
    quantized(tmp_path / "model.onnx", ready[0][1500:])
    write_folders(tmp_path / "val", fashion[0][:1200], fashion[1][:1200], DEMO_CLASSES)
    steps = yaml.safe_load(blocks("docs/gate.md", "yaml")[0])["jobs"]["audit"]["steps"]
    commands = [step["run"] for step in steps if step.get("run", "").startswith("weaklink")]
    family = Family(
        GITHUB_STEP_SUMMARY=str(tmp_path / "summary"),
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    for command in commands:
        result = family.run("-ec", command, command=["bash"], cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
    assert (len(commands), (tmp_path / "audits/review.html").exists()) == (3, True)
    assert (tmp_path / "summary").read_text().startswith("### weaklink check passed")


def test_every_setting_is_documented():
    page = (ROOT / "docs/service.md").read_text()
    assert [name for name in Settings.model_fields if f"`{name.upper()}`" not in page] == []


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
