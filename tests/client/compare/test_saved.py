"""What `check` and `report` make of a comparison's folder, and its page."""

import json
import shutil
import warnings

import junitparser
import pytest

import weaklink
from colour_models import TASKS
from pages import assert_usable
from support import run
from weaklink.compare import sentences
from weaklink.outline import Command


@pytest.fixture(scope="module")
def saved(client, demo, tmp_path_factory):
    root = tmp_path_factory.mktemp("saved")
    client.compare(demo.reference, demo.sound, demo.data, root / "sound", preprocess="unit")
    options = {"preprocess": "unit", "export": root / "mended.onnx"}
    client.compare(demo.reference, demo.broken, demo.data, root / "broken", **options)
    return root


def test_check_gives_the_comparisons_own_verdict(saved):
    for name, status in [("sound", 0), ("broken", 1)]:
        assert run("check", saved / name).returncode == status
        comparison = weaklink.load_comparison(saved / name)
        assert set(comparison.check().findings) == set(comparison.summary.findings)


def test_limits_are_of_the_candidate(saved):
    sound = weaklink.load_comparison(saved / "sound")
    accuracy = sound.candidate.accuracy
    assert sound.check(min_accuracy=accuracy, min_recall=0.3)
    assert not sound.check(min_accuracy=accuracy + 0.001)
    broken = weaklink.load_comparison(saved / "broken")
    assert broken.check(tolerance=0.99)
    assert not broken.check(tolerance=0.99, min_accuracy=0.85)


@pytest.mark.parametrize(
    ("rule", "answer"),
    [
        ("--max-channel-drop=0.1", "max_channel_drop needs a sweep"),
        ("--min-collapse-channels=2", "min_collapse_channels needs a sweep"),
        ("--protect=bag:shirt:0.1", "protect needs a sweep"),
        ("--against=elsewhere", "always checked against its own reference"),
        ("--min-map=0.5", "this comparison is of a classifier"),
    ],
)
def test_a_rule_that_a_comparison_cannot_settle_is_refused(saved, rule, answer):
    result = run("check", saved / "sound", rule)
    assert result.returncode == 2
    assert answer in result.stderr


def test_check_writes_its_three_outputs(saved, tmp_path):
    outputs = ["--junit=j.xml", "--markdown=m.md", "--html=r.html"]
    assert run("check", saved / "broken", *outputs, cwd=tmp_path).returncode == 1
    assert junitparser.JUnitXml.fromfile(str(tmp_path / "j.xml")).failures > 0
    review = (tmp_path / "m.md").read_text()
    assert "Do not merge this model as it is" in review
    assert "The loss has one cause." in review
    assert "Images that are now wrong" in (tmp_path / "r.html").read_text()
    refused = run("check", saved / "broken", "--html", saved / "broken/report.html")
    assert "is part of a comparison" in refused.stderr


def test_a_list_of_nodes_that_would_fill_a_screen_is_read_from_the_record(saved):
    summary = weaklink.load_comparison(saved / "broken").summary
    diagnosis = summary.diagnosis.model_copy(update={"nodes_to_exclude": ["/a/long/name"] * 50})
    blocks = sentences.outline(
        summary.model_copy(update={"diagnosis": diagnosis}), saved / "broken"
    )
    first, second = (block.text for block in blocks if isinstance(block, Command))
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        nodes = eval(first.removeprefix("nodes_to_exclude="), {"json": json})
    assert nodes == summary.diagnosis.nodes_to_exclude
    assert second.endswith("(names=nodes_to_exclude)")


def test_report_draws_the_same_page_again(saved, tmp_path):
    folder = shutil.copytree(saved / "broken", tmp_path / "moved")
    (folder / "report.html").unlink()
    assert run("report", folder).returncode == 0
    assert (folder / "report.html").read_text() == (saved / "broken/report.html").read_text()
    (folder / "images.parquet").write_text("cut short")
    assert "is damaged" in run("report", folder).stderr


@pytest.mark.parametrize(
    "task", [*TASKS[:2], *(pytest.param(x, marks=pytest.mark.slow) for x in TASKS[2:])]
)
def test_no_images_leaves_every_picture_out(client, tasks, task, tmp_path):
    files = tasks[task]
    options = files.labelled | {"causes": False, "output": tmp_path}
    client.compare(files.reference, files.blind, **options)
    assert "data:image/jpeg" in (tmp_path / "report.html").read_text()
    result = client.compare(files.reference, files.blind, images=False, **options)
    assert "data:image/jpeg" not in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "thumbnails.zip").exists()
    assert set(weaklink.load_comparison(tmp_path).check().findings) == set(result.summary.findings)


@pytest.mark.slow
def test_the_page_marks_the_cause_and_is_usable(saved, open_page):
    page = open_page(saved / "broken/report.html")
    assert page.locator("svg .cause title").text_content().startswith("/7/Relu_output_0")
    assert "that no choice saw" in page.inner_text("main")
    assert_usable(page)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detect", "segment"])
def test_the_page_sets_boxes_and_maps_side_by_side(client, tasks, task, open_page, tmp_path):
    client.compare(
        tasks[task].reference, tasks[task].blind, output=tmp_path, **tasks[task].unlabelled
    )
    page = open_page(tmp_path / "report.html")
    assert page.locator("figure.pair img").count() == 12
    assert_usable(page)
