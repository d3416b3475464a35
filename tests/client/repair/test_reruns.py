"""A repair beside earlier runs: the audit that it reads, and the repair whose folder it is given."""

import json

import numpy as np
import pytest

from marks import stickers
from support import DEMO_MODEL, run, write_folders


@pytest.fixture
def repair(fashion, tmp_path):
    """Run the command on a folder of images, with one channel off."""
    write_folders(tmp_path / "data", fashion[0][:60], fashion[1][:60], stickers.CLASSES)
    arguments = ["data", "--preprocess", "unit", "--off", "relu2[3]", "-o", "repair", "--no-images"]
    return lambda *more: run("repair", DEMO_MODEL, *arguments, *more, cwd=tmp_path)


def record(tmp_path):
    return json.loads((tmp_path / "repair/repair.json").read_text())


@pytest.mark.usefixtures("quick_analyses")
def test_an_audits_class_names_hold_when_the_preprocessing_is_given(repair, ready, tmp_path):
    # The model's file names its classes too, so these must differ from them, and be out of order.
    names = [f"kind {letter}" for letter in "jihgfedcba"]
    for old, new in zip(stickers.CLASSES, names, strict=True):
        (tmp_path / "data" / old).rename(tmp_path / "data" / new)
    np.savez(tmp_path / "ready.npz", x=ready[0][:30], y=ready[1][:30])
    (tmp_path / "classes.txt").write_text("\n".join(names))
    options = ["--classes", "classes.txt", "--layer", "relu4", "--no-images", "-o", "audit"]
    assert run("audit", DEMO_MODEL, "ready.npz", *options, cwd=tmp_path).returncode == 0

    assert repair("--audit", "audit", "--max-accuracy-loss", "1").returncode == 0
    assert record(tmp_path)["classes"] == names
    assert record(tmp_path)["before"]["accuracy"] > 0.7


@pytest.mark.parametrize(
    "other",
    [
        "--max-accuracy-loss 1 --suppress mean",
        "--max-accuracy-loss 1 --seed 3",
        "--max-accuracy-loss 0",
    ],
)
def test_another_repair_does_not_replace_the_record_of_an_export(repair, tmp_path, other):
    assert repair("--export", "fixed.onnx", "--max-accuracy-loss", "1").returncode == 0
    first = record(tmp_path)
    exported = (tmp_path / "fixed.onnx").read_bytes()

    refused = repair("--export", "fixed.onnx", *other.split())
    assert refused.returncode == 2
    assert "holds another repair" in refused.stderr
    assert record(tmp_path) == first
    assert (tmp_path / "fixed.onnx").read_bytes() == exported


def test_the_same_repair_may_be_run_again_to_export_it(repair, tmp_path):
    assert "Give --export" in repair("--max-accuracy-loss", "1").stdout
    assert repair("--max-accuracy-loss", "1", "--export", "fixed.onnx").returncode == 0
    assert record(tmp_path)["exported"] == "fixed.onnx"


def test_a_run_without_export_keeps_the_record_of_the_earlier_export(repair, tmp_path):
    assert repair("--max-accuracy-loss", "1", "--export", "fixed.onnx").returncode == 0
    assert repair("--max-accuracy-loss", "1").returncode == 0
    assert record(tmp_path)["exported"] == "fixed.onnx"
    assert repair("--max-accuracy-loss", "0").returncode == 2
