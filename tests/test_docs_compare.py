"""The second part of the tutorial runs as it is written, and says what the page shows."""

import json
import re
import shlex
import sys

import pytest

from support import ROOT, Family, run


@pytest.mark.slow
def test_a_broken_int8_file_leads_to_a_gate_that_passes(tmp_path):
    (tmp_path / "models").symlink_to(ROOT / "models")
    part = (ROOT / "docs/walk-through.md").read_text().partition("## Part 2")[2]
    lines = "".join(re.findall(r"```sh\n(.*?)```", part, re.DOTALL)).splitlines()
    said = ""
    for line in lines:
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            result = Family().run(*arguments, command=[sys.executable], cwd=tmp_path)
        else:
            result = run(*arguments, cwd=tmp_path)
        assert result.returncode == ("# fails" in line), line + result.stdout + result.stderr
        said += result.stdout
    assert lines[-1].startswith("weaklink check")
    assert "int8.onnx is clearly worse than fashion.onnx." in said
    assert "it stores from 0 to 255, and the values only run from 0 to 1." in said
    assert "mended.onnx is no worse than fashion.onnx." in said
    record = json.loads((tmp_path / "int8/compare.json").read_text())
    assert record["mended"]["bytes"] <= record["candidate"]["bytes"]
