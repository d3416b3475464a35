"""Is it worse? The verdict and its figures, for every task, with labels and without."""

import json

import numpy as np
import onnx
import pytest

import weaklink
from colour_models import TASKS, Weights
from conversions import half_precision
from marks import plain_answers
from scenes import Scenes
from support import demo_with, flat_images, run, write_model
from weaklink import InputError, progress, remote
from weaklink.outline import as_html

VERDICT_ONLY = {"causes": False, "images": False}
UNIT = {"preprocess": "unit"}


def words(comparison):
    return " ".join(getattr(block, "text", str(block)) for block in comparison.outline)


@pytest.mark.parametrize("labels", ["labelled", "unlabelled"])
@pytest.mark.parametrize("task", TASKS)
def test_a_lost_class_is_worse_and_the_same_file_is_not(client, tasks, task, labels):
    files = tasks[task]
    options = getattr(files, labels) | VERDICT_ONLY
    same = client.compare(files.reference, files.reference, **options)
    assert same
    assert same.agreement == 1
    assert same.summary.changed_images == []

    worse = client.compare(files.reference, files.blind, **options)
    assert not worse
    assert worse.summary.labelled == (labels == "labelled")
    assert (worse.candidate.accuracy is None) == (labels == "unlabelled")
    recalls = {worse.summary.classes[x.class_index]: x.candidate for x in worse.summary.per_class}
    assert recalls["green"] == 0
    assert recalls["red"] == 1
    for measure in worse.candidate.measures:
        assert measure.interval[0] < measure.value - measure.reference < measure.interval[1] < 0
    shown = [squares[:1] if task == "classify" else squares for squares in files.scenes.squares]
    with_green = sum(any(square[0] == 1 for square in squares) for squares in shown)
    assert worse.candidate.changed == len(worse.summary.changed_images) == with_green


def test_the_record_has_the_figures_of_plain_runs(client, demo, tmp_path):
    client.compare(demo.reference, demo.broken, demo.data, tmp_path, **UNIT, **VERDICT_ONLY)
    record = json.loads((tmp_path / "compare.json").read_text())
    was, now = (plain_answers(path, demo.pixels) for path in (demo.reference, demo.broken))
    assert record["verdict"] == "worse"
    assert record["agreement"] == pytest.approx(np.mean(was == now))
    assert record["reference"]["accuracy"] == pytest.approx(np.mean(was == demo.labels))
    assert record["candidate"]["accuracy"] == pytest.approx(np.mean(now == demo.labels))
    assert record["candidate"]["bytes"] == demo.broken.stat().st_size
    assert record["candidate"]["milliseconds"] > 0
    assert record["mended"] is None
    assert record["causes"] == []
    gains = (now == demo.labels) * 1.0 - (was == demo.labels)
    low, high = record["candidate"]["measures"][0]["interval"]
    assert high - low == pytest.approx(2 * 1.96 * gains.std() / np.sqrt(len(gains)), rel=0.05)


@pytest.mark.parametrize("data", ["data", "unlabelled"])
def test_sound_twins_are_no_worse_and_have_no_cause(client, demo, tmp_path, data):
    onnx.save(half_precision(onnx.load(demo.reference)), tmp_path / "half.onnx")
    for twin in (demo.sound, tmp_path / "half.onnx"):
        result = client.compare(demo.reference, twin, getattr(demo, data), images=False, **UNIT)
        assert result.verdict == "no worse"
        assert result.summary.diagnosis is None


@pytest.mark.parametrize(
    ("lost", "gained", "verdict"), [(32, 13, "worse"), (28, 15, "undecided"), (4, 3, "no worse")]
)
def test_the_interval_that_is_shown_decides(client, tmp_path, lost, gained, verdict):
    """An image's first two channels hold the reference's answer, and the other two the candidate's."""
    labels = np.arange(200) % 2
    was = np.where(np.arange(200) >= 200 - gained, 1 - labels, labels)
    now = np.where(np.arange(200) < lost, 1 - labels, labels)
    colours = np.hstack([np.eye(2)[was], np.eye(2)[now]]) + np.linspace(0, 0.1, 200)[:, None]
    np.savez(tmp_path / "data.npz", x=flat_images(*colours), y=labels)
    text = """g (float[N, 4, 2, 2] x) => (float[N, 2] y) {
        c = Conv(x, pick)\n a = Relu(c)\n p = GlobalAveragePool(a)\n f = Flatten(p)\n y = MatMul(f, same)
    }"""
    files = [
        write_model(
            tmp_path / f"{at}.onnx",
            text,
            pick=np.eye(4)[at : at + 2, :, None, None],
            same=np.eye(2),
        )
        for at in (0, 2)
    ]
    result = client.compare(*files, tmp_path / "data.npz", **VERDICT_ONLY)
    low, high = result.candidate.measures[0].interval
    assert result.verdict == verdict
    assert verdict == ("worse" if high < -0.02 else "no worse" if low > -0.05 else "undecided")


@pytest.mark.filterwarnings("ignore::weaklink.WeaklinkWarning")
def test_swapped_files_are_noticed(client, demo):
    result = client.compare(demo.sound, demo.reference, demo.data, **UNIT, **VERDICT_ONLY)
    assert "better" not in words(result)
    result = client.compare(
        demo.broken, demo.reference, demo.data, trust_labels=True, **UNIT, **VERDICT_ONLY
    )
    assert "Check that the reference is the first file." in words(result)


def test_close_calls_do_not_count_without_labels(client, demo, tmp_path):
    """This candidate takes the runner-up wherever the reference is unsure."""
    swap = """p = Softmax(scores)\n top = ReduceMax<axes = [1]>(p)\n is_top = Equal(p, top)
        is_unsure = Less(top, sure)\n is_swapped = And(is_top, is_unsure)
        other = Where(is_swapped, lowest, scores)"""
    options = {"gives": "float[N, 10] other", "sure": 0.75, "lowest": -50.0}
    candidate = demo_with(tmp_path / "unsure.onnx", after=swap, **options)
    result = client.compare(demo.reference, candidate, demo.unlabelled, **UNIT, **VERDICT_ONLY)
    assert result.agreement < 0.93
    assert result.verdict == "no worse"


def test_each_file_runs_once_on_each_image(client, demo, monkeypatch):
    sent = []
    call = remote.batches.call_on_rows

    def counting(model, inputs, rows, *more):
        sent.extend(rows)
        return call(model, inputs, rows, *more)

    monkeypatch.setattr(remote.batches, "call_on_rows", counting)
    client.compare(demo.reference, demo.sound, demo.data, **UNIT)
    labels_checked = 64
    assert 400 <= len(sent) <= 400 + labels_checked + 40


@pytest.mark.parametrize("task", TASKS)
def test_nan_is_a_finding(client, tasks, task, tmp_path):
    weights = Weights()
    weights.bias[:] = np.nan
    files = tasks[task]
    broken = weights.save(tmp_path / "nan.onnx", task)
    result = client.compare(files.reference, broken, output=tmp_path / "out", **files.labelled)
    assert result.verdict == "worse"
    assert result.candidate.accuracy == 0
    assert "It gives NaN or infinity on 60 of 60 images." in words(result)
    assert weaklink.load_comparison(tmp_path / "out").summary == result.summary


@pytest.mark.parametrize(
    ("task", "said"), [("detect", "it finds no object in any image"), ("classify", "gives is red")]
)
def test_collapsed_scores_are_a_finding(client, tasks, task, said, tmp_path):
    collapsed = Weights(head=np.zeros((3, 6))).save(tmp_path / "flat.onnx", task)
    result = client.compare(
        tasks[task].reference, collapsed, **tasks[task].labelled, **VERDICT_ONLY
    )
    assert not result
    assert "Its scores have collapsed" in words(result)
    assert said in words(result)


def test_a_few_images_can_show_a_wreck_but_not_a_reference_that_finds_nothing(
    client, tasks, tmp_path
):
    files = tasks["detect"]
    options = files.unlabelled | VERDICT_ONLY | {"data": Scenes(6).write_images(tmp_path / "few")}
    collapsed = Weights(head=np.zeros((3, 6))).save(tmp_path / "flat.onnx", "detect")
    shifted = Weights(box_error=(6, 6, 0, 0)).save(tmp_path / "shifted.onnx", "detect")
    assert not client.compare(files.reference, collapsed, **options)
    assert not client.compare(files.reference, shifted, **options)
    with (
        pytest.warns(weaklink.WeaklinkWarning),
        pytest.raises(InputError, match="finds no object in 6"),
    ):
        client.compare(collapsed, files.reference, trust_labels=True, **options)


@pytest.mark.parametrize("labels", ["labelled", "unlabelled"])
def test_scores_that_sink_below_the_threshold_are_lost(client, tasks, labels, tmp_path):
    files = tasks["detect"]
    model = onnx.load(files.reference)
    model.graph.node[-2].input[1] = "sunk"
    model.graph.node.insert(
        len(model.graph.node) - 2, onnx.helper.make_node("Mul", ["s", "factor"], ["sunk"])
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.45), "factor"))
    onnx.save(model, tmp_path / "sunk.onnx")
    result = client.compare(
        files.reference, tmp_path / "sunk.onnx", **getattr(files, labels), **VERDICT_ONLY
    )
    assert result.verdict == "worse"
    assert result.agreement == 0
    assert "is the same" not in words(result)


def test_an_overflow_that_the_cpu_hides_is_worse(client, tasks, tmp_path):
    weights = Weights()
    weights.head = weights.head / 1e5
    weights.leads = weights.leads * 6e4
    reference = weights.save(tmp_path / "large.onnx", "classify")
    model = onnx.load(reference)
    model.graph.node[1].input[0] = "doubled"
    model.graph.node.insert(1, onnx.helper.make_node("Add", ["c", "c"], ["doubled"]))
    for node in model.graph.node:
        node.name = f"make {node.output[0]}"
    onnx.save(model, reference)
    onnx.save(half_precision(model), tmp_path / "half.onnx")
    result = client.compare(reference, tmp_path / "half.onnx", **tasks["classify"].labelled)
    assert result.candidate.accuracy == 1
    assert result.candidate.rounded.not_finite > 0
    assert result.agreement == result.candidate.rounded.agreement < 1
    assert result.verdict == "worse"
    assert "A CPU works in float32 between the nodes, which hides it" in words(result)
    assert result.causes[0].kind == "float16_overflow"
    assert "node_block_list=[" in words(result)
    assert "nncf" not in words(result)


def test_a_slower_candidate_is_named(client, demo):
    result = client.compare(demo.reference, demo.sound, demo.data, **UNIT, **VERDICT_ONLY)

    def said_at(factor):
        candidate = result.candidate.model_copy(
            update={"milliseconds": factor * result.reference.milliseconds}
        )
        result.summary = result.summary.model_copy(update={"candidate": candidate})
        return as_html(result.outline)

    assert "slower: it takes 2.0 times as long" in said_at(2)
    assert "slower" not in said_at(0.5)


def test_a_time_budget_leaves_a_sound_twin_undecided(client, demo, monkeypatch):
    monkeypatch.setattr(remote.batches, "BATCH_ROWS", 50)
    monkeypatch.setattr(progress.Deadline, "is_past", True)
    result = client.compare(demo.reference, demo.sound, demo.data, time_budget=1, **UNIT)
    assert result.verdict == "undecided"
    assert "On 100 of 400 images" in words(result)


def test_files_for_another_job_are_refused(client, tasks, demo, tmp_path):
    files = tasks["classify"]
    with pytest.raises(InputError):
        client.compare(files.reference, demo.reference, output=tmp_path / "out", **files.labelled)
    reordered = Weights(names=["green", "red", "blue"]).save(tmp_path / "other.onnx", "classify")
    with pytest.raises(InputError, match="class 0 is 'red' in the reference, and 'green' in the"):
        client.compare(files.reference, reordered, output=tmp_path / "out", **files.labelled)
    assert not (tmp_path / "out").exists()


def test_a_folder_holds_one_comparison(demo, tmp_path):
    def compare(candidate):
        return run(
            "compare", demo.reference, candidate, demo.data, "--preprocess=unit", "-o", tmp_path
        )

    assert compare(demo.sound).returncode == 0
    assert compare(demo.sound).returncode == 0
    refused = compare(demo.broken)
    assert refused.returncode == 2
    assert "holds another comparison (not the same candidate)" in refused.stderr
