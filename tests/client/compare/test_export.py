"""The causes and the mended file as the command joins them in: the proof, the guards and the words."""

import json
import shlex
import shutil

import numpy as np
import pytest

from marks import plain_answers
from support import run
from weaklink import InputError, ServiceError
from weaklink.compare import proof, steps
from weaklink.compare.mending import Mending

UNIT = {"preprocess": "unit", "images": False}


def suggested(said):
    lines = [line.strip() for line in said.splitlines()]
    return [shlex.split(line)[1:] for line in lines if line.startswith("weaklink ")]


def test_the_suggested_commands_lead_from_a_broken_file_to_a_gate_that_passes(demo, tmp_path):
    shutil.copy(demo.broken, tmp_path / "it's broken.onnx")
    arguments = [demo.reference, "it's broken.onnx", demo.data, "--preprocess", "unit"]
    first = run("compare", *arguments, "-o", "my $folder", cwd=tmp_path)
    assert first.returncode == 1
    assert first.stdout.startswith("it's broken.onnx is clearly worse than fashion.onnx.")
    assert "1. /7/Relu_output_0" in first.stdout
    assert "nodes_to_exclude=[" in first.stdout

    mending = run(*suggested(first.stdout)[0], cwd=tmp_path)
    assert mending.returncode == 1
    assert len(mending.stdout.splitlines()) < 30
    again = run(*suggested(mending.stdout)[0], cwd=tmp_path)
    assert again.returncode == 0
    assert run(*suggested(again.stdout)[0], cwd=tmp_path).returncode == 0

    record = json.loads((tmp_path / "my $folder/compare.json").read_text())
    assert record["causes"][0]["tensor"] == "/7/Relu_output_0"
    assert record["mended"]["bytes"] == (tmp_path / "it's broken-mended.onnx").stat().st_size


def test_the_proof_is_of_the_written_file_on_images_that_no_choice_saw(
    client, demo, tmp_path, monkeypatch
):
    seen = []
    proved = []
    find_causes = steps.find_causes
    prove = proof.Proof.of

    def finding(model, inputs, *more):
        seen.extend(inputs.read(range(inputs.count)))
        return find_causes(model, inputs, *more)

    def proving(self, name, content, cures, rows, deadline):
        proved.extend(rows)
        return prove(self, name, content, cures, rows, deadline)

    monkeypatch.setattr(steps, "find_causes", finding)
    monkeypatch.setattr(proof.Proof, "of", proving)
    # Every image has a copy, which must not cross to the proof.
    pixels, labels = (np.concatenate([x[:150]] * 2) for x in (demo.pixels, demo.labels))
    np.savez(tmp_path / "twice.npz", x=pixels, y=labels)
    export = tmp_path / "mended.onnx"
    result = client.compare(
        demo.reference, demo.broken, tmp_path / "twice.npz", export=export, **UNIT
    )

    chosen = {(255 * image).round().astype(np.uint8).tobytes() for image in seen}
    assert chosen <= {image.tobytes() for image in pixels}
    assert not chosen & {image.tobytes() for image in pixels[proved]}
    assert result.mended.images == len(proved) >= 100
    is_right = plain_answers(export, pixels[proved]) == labels[proved]
    assert result.mended.accuracy == pytest.approx(is_right.mean())
    assert result.mended.accuracy > result.reference.accuracy - 0.03
    assert result.exported == export


def test_a_patch_that_does_not_hold_is_not_written(client, demo, tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "mend", lambda *_: Mending(demo.broken.read_bytes()))
    export = tmp_path / "mended.onnx"
    result = client.compare(demo.reference, demo.broken, demo.data, export=export, **UNIT)
    assert "does not hold" in result.summary.not_mended
    assert result.mended is None
    assert not export.exists()
    assert result.summary.diagnosis.nodes_to_exclude


def test_a_failure_of_the_search_keeps_the_verdict(client, demo, monkeypatch):
    def failing(*_):
        raise ServiceError("The worker ran out of memory.")

    monkeypatch.setattr(steps, "find_causes", failing)
    result = client.compare(demo.reference, demo.broken, demo.data, **UNIT)
    assert result.verdict == "worse"
    assert "ran out of memory" in result.summary.diagnosis.note


def test_nothing_is_written_for_a_sound_twin_or_from_too_few_images(client, demo, tmp_path):
    export = tmp_path / "mended.onnx"
    sound = client.compare(demo.reference, demo.sound, demo.data, export=export, **UNIT)
    assert "nothing to mend" in sound.summary.not_mended
    np.savez(tmp_path / "few.npz", x=demo.pixels[:21])
    few = client.compare(demo.reference, demo.broken, tmp_path / "few.npz", export=export, **UNIT)
    assert "Give more images" in few.summary.not_mended
    assert not export.exists()


def test_an_export_replaces_no_file_of_the_users(client, demo, tmp_path):
    reference = shutil.copy(demo.reference, tmp_path / "reference.onnx")
    (tmp_path / "notes.onnx").write_text("mine")
    for export, refusal in [
        (reference, "is your own model"),
        (demo.broken, "is your own model"),
        (tmp_path / "notes.onnx", "is not an earlier export"),
        (tmp_path / "out/compare.json", "is part of the comparison"),
    ]:
        with pytest.raises(InputError, match=refusal):
            client.compare(
                reference, demo.broken, demo.data, tmp_path / "out", export=export, **UNIT
            )
