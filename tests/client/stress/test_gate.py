"""The gate on a stress test: limits, a baseline, and conditions that did not run."""

import shlex
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from junitparser import JUnitXml

import scenes
import weaklink
from support import run, write_folders, write_model
from weaklink import InputError, Rules
from weaklink.stress.result import StressTest

CONDITIONS = ["blue_cast=0.1", "blue_cast=0.4", "blur=1"]
OPTIONS = {"preprocess": "unit", "carriers": False, "images": False}


def model(path, weakness):
    """Saves a classifier of dark and light. Enough blueness times `weakness` makes an image light."""
    text = """g (float[N, 3, 4, 4] image) => (float[N, 2] scores) {
        c = Conv(image, first)
        a = Relu(c)
        p = GlobalAveragePool(a)
        f = Flatten(p)
        scores = Gemm<transB = 1>(f, head, bias)
    }"""
    first = np.array([[0, 1.0, 0], [-1, 0, 1]])[:, :, None, None]
    head = np.array([[-10, 0], [10, weakness]], float)
    return write_model(path, text, first=first, head=head, bias=np.array([5.0, -5]))


@pytest.fixture(scope="module")
def world(client, tmp_path_factory):
    """The weak model loses every dark image, which is half of them, to a cast of 40%."""
    root = tmp_path_factory.mktemp("gate")
    labels = np.arange(120) % 2
    noise = np.random.default_rng(0).integers(0, 12, (120, 4, 4, 1))
    pixels = np.repeat(90 + 70 * labels[:, None, None, None] + noise, 3, axis=3).astype(np.uint8)
    data = write_folders(root / "val", pixels, labels, ["0", "1"])

    def stress(name, weakness, conditions=CONDITIONS, source=data, **options):
        path = model(root / f"{weakness}.onnx", weakness)
        return client.stress(path, source, root / name, conditions=conditions, **OPTIONS | options)

    tests = {"sound": stress("sound", 0), "weak": stress("weak", 15)}
    return SimpleNamespace(root=root, stress=stress, pixels=pixels, labels=labels, **tests)


def statuses(verdict):
    return {finding.rule: finding.status for finding in verdict.findings}


def leaving_out(test, key):
    """Gives the test as a costly default run would be, had it not taken this strength."""
    summary = test.summary
    kinds = [x.model_copy(update={"not_run": [key] * (key in x.strengths)}) for x in summary.kinds]
    conditions = [x for x in summary.conditions if x.key != key]
    summary = summary.model_copy(update={"kinds": kinds, "conditions": conditions})
    return StressTest(replace(test.record, summary=summary), test.folder)


def test_a_limit_holds_up_to_the_very_cost(world):
    assert world.weak["blue_cast=0.4"].accuracy == 0.5
    assert world.weak.check(max_condition_drop=0.5)
    (finding,) = world.weak.check(max_condition_drop=0.49).findings
    assert finding.status == "failed"
    assert finding.detail.startswith("blue_cast=0.4 costs 50.0 points of accuracy, on 120 images")


def test_a_condition_is_held_to_the_limit_that_names_it_most_exactly(world, tmp_path):
    (tmp_path / "rules.toml").write_text(
        'max-condition-drop = 0.05\n[[max_drop_under]]\ncondition = "Blue-Cast"\nmax_drop = 0.1\n'
    )
    rules = Rules.read(tmp_path / "rules.toml")
    assert statuses(world.weak.check(rules)) == {
        "max_condition_drop": "passed",
        "max_drop_under blue_cast": "failed",
    }
    assert world.weak.check(rules, max_drop_under=[{"condition": "blue_cast=.40", "max_drop": 1}])


def test_a_sample_passes_only_if_the_whole_data_would(world):
    sampled = world.stress("sampled", 0, sample=20)
    (finding,) = sampled.check(max_condition_drop=0.05).findings
    assert finding.status == "undecided"
    assert "raise --sample" in finding.detail
    assert sampled.check(max_condition_drop=0.5)


@pytest.mark.filterwarnings("ignore::weaklink.WeaklinkWarning")
def test_a_model_at_chance_has_nothing_to_lose_and_fails(world):
    shuffled = (world.pixels, np.arange(120) // 2 % 2)
    useless = world.stress("useless", 0, source=shuffled, trust_labels=True)
    assert useless.check(max_condition_drop=0.5).status == "failed"
    with pytest.raises(InputError, match="any model would pass"):
        useless.check(against=useless)


def test_only_the_model_that_is_worse_under_a_condition_fails(world):
    worse = statuses(world.weak.check(against=world.sound))
    assert worse["against: errors"] == "passed"
    assert worse["against: accuracy under conditions"] == "failed"
    assert worse["against: recall under conditions"] == "failed"
    assert world.sound.check(against=world.weak)
    assert world.weak.check(against=world.weak.folder)
    assert world.weak.check(against=world.sound, fragility_tolerance=1)


def test_a_class_that_absorbed_the_baselines_errors_may_lose_recall(world):
    """Under the cast, one model calls every image light, and the other calls every image dark."""
    opposite = world.stress("opposite", -15)
    assert opposite["blue_cast=0.4"].accuracy == world.weak["blue_cast=0.4"].accuracy
    recall = statuses(opposite.check(against=world.weak))["against: recall under conditions"]
    assert recall == "passed"


def test_the_suggested_commands_settle_conditions_that_only_one_test_ran(world):
    world.stress("partial", 0, ["blur=1", "dark=0.9"], size=(4, 4), mean=(0, 0, 0))
    result = run("check", "partial", "--against", "weak", "--junit", "gap.xml", cwd=world.root)
    assert result.returncode == 1
    assert "FAIL" not in result.stdout
    assert "--condition blue_cast=0.4" in (world.root / "gap.xml").read_text()
    lines = [line.strip() for line in result.stdout.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("weaklink ")]
    assert [run(*command, cwd=world.root).returncode for command in commands] == [0, 0]
    assert run("check", "partial-full", "--against", "weak-full", cwd=world.root).returncode == 0


@pytest.mark.parametrize("condition", ["blur=3", "noise"])
def test_a_rule_on_a_condition_that_did_not_run_is_undecided(world, condition):
    verdict = world.sound.check(max_drop_under=[{"condition": condition, "max_drop": 0.9}])
    assert verdict.status == "undecided"
    assert verdict.outline[-1].text.endswith(f"--condition {condition}")


def test_a_left_out_strength_is_settled_only_by_a_stronger_one_that_is_harmless(world):
    mild = "blue_cast=0.1"
    sound, weak = (leaving_out(test, mild) for test in (world.sound, world.weak))
    verdict = sound.check(max_condition_drop=0.05, against=world.weak)
    assert verdict.passed
    assert sum(mild in finding.detail for finding in verdict.findings) == 2
    assert sound.check(max_drop_under=[{"condition": mild, "max_drop": 0.05}]).status == "undecided"
    assert weak.check(against=world.weak).status == "undecided"
    assert world.weak.check(against=weak)
    exempt = [{"condition": "blue_cast=0.4", "max_drop": 1}]
    assert weak.check(max_condition_drop=0.05, max_drop_under=exempt).status == "undecided"


def test_the_review_and_junit_name_the_condition_and_no_folder(world):
    files = {"--junit": "a.xml", "--markdown": "a.md", "--html": "a.html"}
    flags = [word for pair in files.items() for word in pair]
    folders = world.weak.folder, "--against", world.sound.folder
    result = run("check", *folders, "--max-drop-under", "blur:0.1", *flags, cwd=world.root)
    assert result.returncode == 1
    for name in files.values():
        text = (world.root / name).read_text()
        assert "blue_cast=0.4: from 100.0% to 50.0%" in text.replace("&#95;", "_")
        assert str(world.root) not in text
    assert JUnitXml.fromfile(str(world.root / "a.xml")).failures == 2


@pytest.mark.usefixtures("quick_analyses")
def test_mixed_kinds_and_unsuitable_rules_are_errors(client, world):
    root = world.root
    audit = client.audit(root / "0.onnx", root / "val", root / "audit", preprocess="unit", sample=4)
    for arguments, message in {
        "sound": "--max-condition-drop 0.1",
        "sound --against audit": "holds an audit, and the folder to check holds a stress test",
        "audit --against sound": "holds a stress test, and the folder to check holds an audit",
        "audit --max-condition-drop 0.1": "needs a stress test",
        "sound --max-condition-drop 0.1 --min-accuracy 0.5": "is for an audit",
        "sound --max-drop-under blurr:0.1": "Did you mean blur?",
        "sound --max-drop-under blur": "blur=2:0.1",
        "sound --max-condition-drop 0.1 --html sound/report.html": "part of a stress test",
    }.items():
        result = run("check", *arguments.split(), cwd=root)
        assert result.returncode == 2
        assert message in result.stderr
    for checked, baseline in [(audit, world.sound), (world.sound, audit)]:
        with pytest.raises(InputError, match="of the same kind"):
            checked.check(against=baseline)


def test_tests_of_other_images_are_not_compared(world):
    other = world.stress("other", 0, source=(world.pixels + 1, world.labels))
    with pytest.raises(InputError, match="only 0 of 120 images in common"):
        other.check(against=world.sound)


@pytest.mark.parametrize("build", [scenes.detector, scenes.segmenter, scenes.tagger])
def test_every_task_is_gated_with_no_labels(client, tmp_path, build):
    images = scenes.Scenes(24).write_images(tmp_path / "images")
    path = build(tmp_path / "m.onnx")
    client.stress(path, images, tmp_path / "out", conditions=["bgr", "dark=0.95"], **OPTIONS)
    test = weaklink.load_stress(tmp_path / "out")
    limits = [{"condition": name, "max_drop": 0.3} for name in ("bgr", "dark")]
    assert list(statuses(test.check(max_drop_under=limits)).values()) == ["failed", "passed"]
    assert test.check(against=test)


def test_a_detector_that_lost_a_class_fails_in_recall_and_in_map(client, tmp_path):
    data = scenes.Scenes(40).write_yolo(tmp_path / "yolo")
    whole, blind = (
        client.stress(
            scenes.detector(tmp_path / name, lost), data, conditions="dark=0.9", **OPTIONS
        )
        for name, lost in [("whole.onnx", ()), ("blind.onnx", (1,))]
    )
    results = statuses(blind.check(against=whole))
    under_conditions = [status for rule, status in results.items() if "under" in rule]
    # Forty images cannot rule out a rise in false objects.
    assert under_conditions == ["failed", "undecided", "failed"]
