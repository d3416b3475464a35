"""The manual's commands and examples run, and its tables keep up with the code."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from PIL import Image

from in_process import run_here
from marks import plain_answers
from support import DEMO_CLASSES, DEMO_MODEL, ROOT, Family, quantized, write_folders
from weaklink import remote
from weaklink.audit.shortcuts import findings, search
from weaklink.gate.rules import Rules
from weaklink.repair import fit
from weaklink.steering import steps as steering
from weaklink_service.settings import Settings


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def project(fashion, tmp_path, monkeypatch):
    shutil.copy(DEMO_MODEL, tmp_path / "model.onnx")
    write_folders(tmp_path / "val", fashion[0][:200], fashion[1][:200], DEMO_CLASSES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def short_optimisations(monkeypatch):
    """For tests that ask whether a command runs, and not how good its result is."""
    visualize = remote.visualize

    def briefly(model, targets, settings, *more):
        return visualize(model, targets, replace(settings, steps=min(settings.steps, 8)), *more)

    monkeypatch.setattr(remote, "visualize", briefly)
    monkeypatch.setattr(fit, "STEP_BUDGET", 0)
    monkeypatch.setattr(fit, "STEPS", 8)
    monkeypatch.setattr(fit, "REFIT_STEPS", 2)
    monkeypatch.setattr(steering, "MOST_PASSES", 5000)


@pytest.mark.usefixtures("quick_analyses", "short_optimisations")
def test_the_readmes_commands(client, project, fashion):
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    # Steering needs enough held-out images to show that it achieves something.
    write_folders(project / "val", fashion[0][:700], fashion[1][:700], DEMO_CLASSES)
    Image.open(next(project.glob("val/*/*"))).save(project / "cat.jpg")
    x, y = fashion[0][700:1100], fashion[1][700:1100]
    is_wrong = plain_answers(DEMO_MODEL, x) != y
    write_folders(project / "wrong", x[is_wrong][:12], y[is_wrong][:12], DEMO_CLASSES)
    few = project / "few"
    write_folders(few / "val", fashion[0][:40], fashion[1][:40], DEMO_CLASSES)
    shutil.copy(DEMO_MODEL, few / "model.onnx")
    for _, *arguments in (shlex.split(x, comments=True) for x in lines if x.startswith("weaklink")):
        needs_no_audit = arguments[0] in ("concepts", "uncertainty")
        result = run_here(client, *arguments, cwd=few if needs_no_audit else project)
        # These failures have no cause in common, so their repair may fall short.
        assert result.returncode in (0, arguments[0] == "repair"), result.stderr
    for made in ("out/report.html", "out/images.npz", "steered.onnx", "pair/contrast.json"):
        assert (project / made).exists()


@pytest.mark.usefixtures("quick_analyses")
def test_the_walk_through_ends_in_a_gate_that_passes(client, tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(ROOT / "models")
    lines = [line for block in blocks("docs/walk-through.md", "sh") for line in block.splitlines()]
    said = {}
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        # Only the audit that is to find the shortcut searches for one.
        can_search = search.can_search if "val/" in arguments else lambda data: False
        monkeypatch.setattr(findings, "can_search", can_search)
        if program == "python":
            result = Family().run(*arguments, command=[sys.executable], cwd=tmp_path)
        else:
            assert program == "weaklink"
            result = run_here(client, *arguments, cwd=tmp_path)
        assert result.returncode == ("# fails" in line), line + result.stdout + result.stderr
        said[arguments[0]] = said.get(arguments[0], "") + result.stdout
    assert "These failures are synthetic" in said["repair"]
    assert "a mark that moves from image to image makes the model say shirt" in said["audit"]
    assert "says shirt" in said["explain"]
    assert (lines[-1].startswith("weaklink check"), "Wrote repaired.onnx" in said["repair"]) == (
        True,
        True,
    )


@pytest.mark.usefixtures("quick_analyses", "short_optimisations")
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


@pytest.mark.usefixtures("quick_analyses")
def test_the_workflows_commands_pass_a_sound_int8_export(
    client, fashion, ready, tmp_path, monkeypatch
):
    (tmp_path / "base").mkdir()
    shutil.copy(DEMO_MODEL, tmp_path / "base/model.onnx")
    quantized(tmp_path / "model.onnx", ready[0][1500:])
    write_folders(tmp_path / "val", fashion[0][:1200], fashion[1][:1200], DEMO_CLASSES)
    steps = yaml.safe_load(blocks("docs/gate.md", "yaml")[0])["jobs"]["audit"]["steps"]
    commands = [step["run"] for step in steps if step.get("run", "").startswith("weaklink")]
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    for command in commands:
        _, *arguments = map(os.path.expandvars, shlex.split(command))
        result = run_here(client, *arguments, cwd=tmp_path)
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
