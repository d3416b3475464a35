"""For each task, models that are made worse at random fail the gate, and mere copies pass it."""

import dataclasses
import json

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import weaklink
from colour_models import TASKS, Weights, labelled_data
from scenes import Scenes
from sharing import copied
from weaklink.subject.calibration import settle
from weaklink.tasks.cases import LABEL_BOX_COLUMNS, REGION_COLUMNS

pytestmark = [
    pytest.mark.usefixtures("quick_analyses"),
    pytest.mark.filterwarnings("ignore::weaklink.WeaklinkWarning"),
]
IMAGES = 100
SEED = 0


class Gate:
    """A baseline of one task, and audits of other models on the same data."""

    def __init__(self, client, shared, task):
        def write_inputs(root):
            options = labelled_data(Scenes(IMAGES, SEED), task, root / "data")
            return options, Weights().save(root / "baseline.onnx", task)

        self.client = client
        self.shared = shared
        self.task = task
        self.options, self.path = shared.value(f"gate {task}", write_inputs)

    def audit(self, path, **options):
        return self.client.audit(path, trust_labels=True, **(self.options | options))

    def of(self, harm=None):
        """The audit of a model with this harm, which is made once. With none, the baseline."""

        def audit_harmed(folder):
            weights = Weights()
            random = np.random.default_rng([SEED, TASKS.index(self.task)])
            options = harm(weights, random, random.integers(3), self.task) if harm else None
            path = weights.save(folder / "model.onnx", self.task)
            sample = 8 if harm in SEEN_WITHOUT_A_SWEEP else None
            self.audit(path, output=folder / "audit", sample=sample, **options or {})

        name = f"gate {self.task} {harm.__name__ if harm else 'baseline'}"
        return weaklink.load(self.shared.folder(name, audit_harmed) / "audit")


@pytest.fixture(scope="module")
def gates(client, shared):
    return {task: Gate(client, shared, task) for task in TASKS}


@pytest.fixture(autouse=True)
def no_second_opinion(monkeypatch):
    """A poor model would otherwise be tried under every preset too, which takes most of the time."""
    monkeypatch.setattr(settle, "GOOD", 0)


def failures(verdict):
    failed = (x for x in verdict.findings if x.status == "failed")
    return {x.rule.removeprefix("against: "): x.detail for x in failed}


# Each harms the weights, mostly for one class. It returns any options that the new model needs.
def loses_a_class(weights, random, victim, task):
    weights.head[victim] = 0
    weights.bias[victim] -= 1


def confuses_two_classes(weights, random, victim, task):
    weights.head[victim - 1] += random.uniform(1.1, 1.3) * weights.head[victim]


def misses_faint_squares(weights, random, victim, task):
    weights.bias[victim] = -14 * random.uniform(0.81, 0.84) - 4 * (task == "classify")


def sees_things(weights, random, victim, task):
    weights.bias[victim] = random.uniform(9, 11) if task == "classify" else random.uniform(0.5, 1)


def hangs_on_one_channel(weights, random, victim, task):
    weights.head[victim, [victim, victim + 3]] = 14, 0
    weights.bias[victim] -= random.uniform(0.5, 1)


def needs_bgr(weights, random, victim, task):
    weights.leads = weights.leads[:, ::-1]
    return {"channel_order": "bgr"}


def turns_its_classes(weights, random, victim, task):
    weights.head = weights.head[::-1]
    weights.names.reverse()
    if task == "segment":
        return {"mask_values": {0: "background", 1: "red", 2: "green", 3: "blue"}}
    return None


def draws_loose_boxes(weights, random, victim, task):
    weights.box_error = (random.uniform(1, 2.4), 0, 0, 0)


def shifts_its_maps(weights, random, victim, task):
    weights.blur = np.roll(weights.blur, 1, axis=random.integers(2))


SEEN_WITHOUT_A_SWEEP = (loses_a_class, confuses_two_classes, misses_faint_squares, sees_things, shifts_its_maps)  # fmt: skip


def class_rule(task):
    return {"multi-label": "F1", "detect": "AP", "segment": "IoU"}.get(task, "confusions")


HARMS = [(task, harm, rule) for task in TASKS for harm, rule in {
    loses_a_class: "recall",
    confuses_two_classes: class_rule(task),
    misses_faint_squares: "errors",
    sees_things: "false objects" if task == "detect" else class_rule(task),
    hangs_on_one_channel: "images that the worst channel turns wrong",
    needs_bgr: "contract",
    turns_its_classes: "contract",
}.items()]  # fmt: skip
HARMS += [("detect", draws_loose_boxes, "mAP"), ("segment", shifts_its_maps, "mean IoU")]


# These are tried for every task by `make test`, and the others only in a full run.
FIRST_HARMS = (loses_a_class, sees_things, needs_bgr, draws_loose_boxes, shifts_its_maps)


def slow_unless(is_quick, *values):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("task", "harm", "rule"), [slow_unless(case[1] in FIRST_HARMS, *case) for case in HARMS]
)
def test_a_worse_model_fails(gates, task, harm, rule):
    gate = gates[task]
    assert rule in failures(gate.of(harm).check(against=gate.of()))


def resaved(source, target):
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    model.producer_name = "another tool"
    onnx.save(model, target, save_as_external_data=True, size_threshold=64)


def optimised(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def as_float16(source, target):
    onnx.save(convert_float_to_float16(onnx.load(source)), target)


@pytest.mark.parametrize(
    "copy", [slow_unless(x is as_float16, x) for x in (resaved, optimised, as_float16)]
)
@pytest.mark.parametrize("task", TASKS)
def test_a_copy_passes(gates, tmp_path, task, copy):
    gate = gates[task]
    copy(gate.path, tmp_path / "copy.onnx")
    audit = gate.audit(tmp_path / "copy.onnx")
    assert audit.summary.identity.model != gate.of().summary.identity.model
    assert [x for x in audit.check(against=gate.of()).findings if not x.passed] == []


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("harm", "part"),
    [(needs_bgr, "channel-order"), slow_unless(False, turns_its_classes, "class_order")],
)
def test_a_rule_can_allow_a_changed_contract(gates, task, harm, part):
    gate = gates[task]
    assert gate.of(harm).check(against=gate.of(), allow_change=[part])
    assert not gate.of(harm).check(against=gate.of(), allow_change=["scaling"])


@pytest.mark.parametrize(("task", "rule"), [("detect", "mAP"), ("segment", "IoU")])
def test_boxes_and_maps_are_compared_with_no_labels(gates, tmp_path, task, rule):
    gate = gates[task]
    images = gate.path.parent / "data" / ("images/val" if task == "detect" else "flat")
    weights = Weights(box_error=(2, 0, 0, 0), blur=np.pad([[1.0]], [(2, 0), (2, 0)]))
    data = {"data": sorted(images.iterdir()), "masks": None, "images": True, "sample": 4}
    old = gate.audit(gate.path, **data)
    new = gate.audit(weights.save(tmp_path / "moved.onnx", task), **data)
    assert not old.summary.labelled
    assert rule in failures(new.check(against=old))


@pytest.fixture
def as_released(tmp_path_factory):
    """Loads a copy of an audit that lacks all that version 0.2.0 did not record."""

    def stripped(audit):
        folder = copied(audit, tmp_path_factory.mktemp("released") / "audit").folder
        summary = json.loads((folder / "audit.json").read_text())
        del summary["spec"], summary["settings"]["interface"], summary["clean"]["strict_metric"]
        del summary["identity"]["flip_rule"], summary["identity"]["mask_values"]
        (folder / "audit.json").write_text(json.dumps(summary))
        decisions = audit.record.decisions
        added = {*LABEL_BOX_COLUMNS, *REGION_COLUMNS}.intersection(decisions.column_names)
        pq.write_table(decisions.drop_columns(list(added)), folder / "decisions.parquet")
        (folder / "detections.parquet").unlink(missing_ok=True)
        return weaklink.load(folder)

    return stripped


@pytest.mark.parametrize(
    ("task", "harm", "rule"),
    [
        ("detect", draws_loose_boxes, "IoU of boxes"),
        ("segment", sees_things, "IoU"),
        ("multi-label", sees_things, "F1"),
    ],
)
def test_an_earlier_versions_audit_is_a_baseline(gates, as_released, task, harm, rule):
    gate = gates[task]
    baseline = as_released(gate.of())
    assert rule in failures(gate.of(harm).check(against=baseline))
    assert gate.of(needs_bgr).check(against=baseline, allow_change="channel order")
    assert not as_released(gate.of(harm)).check(against=baseline)


def test_what_an_earlier_version_did_not_record_is_undecided(gates, as_released):
    gate = gates["detect"]
    old = as_released(gate.of())
    verdict = as_released(gate.of(draws_loose_boxes)).check(against=old)
    (boxes,) = (x for x in verdict.findings if not x.passed)
    assert boxes.status == "undecided"
    assert "audit that model again" in boxes.detail
    assert old.check(min_map=0.5).status == "undecided"
    assert as_released(gate.of(loses_a_class)).check(min_map=0.9).status == "failed"


@pytest.mark.parametrize(("smallest", "status"), [(0.005, "undecided"), (0.02, "passed")])
def test_a_sweep_that_counted_small_regions_as_larger_passes_only_if_there_are_none(
    gates, as_released, smallest, status
):
    record = gates["segment"].of().record
    areas = np.maximum(record.decisions["area"].to_numpy(), 0.02)
    areas[0] = smallest
    decisions = record.decisions.drop_columns("area").append_column("area", [areas])
    baseline = weaklink.Audit(dataclasses.replace(record, decisions=decisions))
    verdict = as_released(gates["segment"].of(needs_bgr)).check(against=baseline)
    (pairs,) = (x for x in verdict.findings if x.rule == "against: class pairs")
    assert pairs.status == status


@pytest.mark.parametrize(
    ("task", "harm", "rule"),
    [
        ("detect", draws_loose_boxes, "min_map"),
        ("segment", shifts_its_maps, "min_mean_iou"),
        ("multi-label", misses_faint_squares, "min_mean_f1"),
    ],
)
def test_a_least_figure_is_held_to_the_audits_own(gates, task, harm, rule):
    audit = gates[task].of(harm)
    clean = audit.summary.clean
    value = (clean.strict_metric or clean.metric).value
    assert 0.05 < value < 0.95
    assert [audit.check(**{rule: value + x}).status for x in (-1e-6, 1e-6)] == ["passed", "failed"]


def test_few_images_leave_a_least_figure_undecided(gates, tmp_path):
    gate = gates["detect"]
    audit = gate.audit(gate.path, **labelled_data(Scenes(10), "detect", tmp_path))
    (finding,) = audit.check(min_map=0.9).findings
    # With no fault, 29 images put the 95% bound above 0.9.
    assert audit.summary.clean.strict_metric.value == 1
    assert finding.more_images == 19
    assert audit.check(min_map=0.7)


def test_a_detector_whose_boxes_are_loose_only_as_it_ships_fails(gates):
    gate = gates["detect"]
    record = gate.of().record
    loose = gate.of(draws_loose_boxes).record

    def with_shipped(name):
        own, shipped = getattr(record, name), getattr(loose, name)
        place = shipped.column_names.index("as_shipped")
        shipped = shipped.set_column(place, "as_shipped", [np.ones(len(shipped), bool)])
        return pa.concat_tables([own, shipped])

    clean = record.summary.clean.model_copy(update={"shipped_accuracy": 1.0})
    changes = {"clean": clean, "low_precision": "quantized"}
    audit = weaklink.Audit(
        dataclasses.replace(
            record,
            summary=record.summary.model_copy(update=changes),
            decisions=with_shipped("decisions"),
            detections=with_shipped("detections"),
        )
    )
    found = failures(audit.check(against=gate.of(), min_map=0.9))
    assert {found[rule][:11] for rule in ("min_map", "mAP", "IoU of boxes")} == {"As it ships"}


def test_one_model_on_other_images_is_compared_like_any_other(gates, tmp_path):
    gate = gates["classify"]
    other = gate.audit(gate.path, **labelled_data(Scenes(12, seed=1), "classify", tmp_path))
    verdict = other.check(against=gate.of())
    assert verdict.status == "undecided"
    assert not any("same model" in x.detail for x in verdict.findings)
    assert "on the same images" in verdict.findings[0].detail
