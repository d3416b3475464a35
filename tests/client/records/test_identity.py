"""A run's identity comes from its options, and one folder never holds two runs."""

import json
from pathlib import Path
from typing import Annotated

import pytest

import weaklink
from support import DEMO_MODEL
from weaklink.audit.steps import AuditCommand
from weaklink.concepts.steps import ConceptsCommand
from weaklink.contrast import steps as contrast
from weaklink.explain.steps import ExplainCommand
from weaklink.options.base import Options
from weaklink.records.identity import Exempt, counted_options, option_values
from weaklink.repair.steps import RepairCommand
from weaklink.uncertainty.steps import UncertaintyCommand

pytestmark = pytest.mark.usefixtures("quick_analyses")

READING = {"preprocess": "unit", "layers": ["relu4"]}
OFF = {"off": "relu2[3]", "preprocess": "unit"}
COMMANDS = {
    "audit": AuditCommand,
    "concepts": ConceptsCommand,
    "contrast": contrast.ContrastCommand,
    "explain": ExplainCommand,
    "repair": RepairCommand,
    "uncertainty": UncertaintyCommand,
}


@pytest.fixture(scope="module")
def data(fashion):
    return fashion[0][:40], fashion[1][:40]


@pytest.fixture
def run_command(client, data, pair_audit, tmp_path):
    """Runs a command cheaply, always into the same folder."""

    def run(command, **options):
        if command == "contrast":
            options = {"images": False} | options
            return client.contrast(pair_audit, "T-shirt", "shirt", tmp_path / "out", **options)
        usual = {
            "audit": READING | {"images": False, "sample": 4},
            "concepts": READING | {"images": False, "layers": ["relu3", "relu4"], "sample": 8},
            "explain": READING,
            "repair": OFF | {"images": False, "max_accuracy_loss": 1},
            "uncertainty": READING | {"passes": 2},
        }
        images = data[0][:1] if command == "explain" else data
        return getattr(client, command)(
            DEMO_MODEL, images, tmp_path / "out", **usual[command] | options
        )

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_a_new_option_joins_a_commands_identity_by_itself(
    run_command, tmp_path, monkeypatch, command
):
    class WithNewOptions(COMMANDS[command].options_type):
        strength: tuple[int, int] = (1, 2)
        colour: Annotated[str, Exempt.SAME_RESULT] = "red"

    monkeypatch.setattr(COMMANDS[command], "options_type", WithNewOptions)
    monkeypatch.setattr("weaklink.contrast.options.ContrastOptions", WithNewOptions)
    run_command(command)
    record = json.loads((tmp_path / f"out/{command}.json").read_text())
    identity = record.get("identity") or record.get("settings") or record
    assert identity["strength"] == [1, 2]
    assert set(counted_options(WithNewOptions)) <= identity.keys()
    assert "colour" not in identity

    with pytest.raises(weaklink.InputError, match=r"\(not the same strength\)"):
        run_command(command, strength=(1, 3))
    run_command(command, colour="blue")


def test_a_path_never_enters_an_identity():
    class WithFile(Options):
        table: Path = Path("private/table.csv")

    with pytest.raises(TypeError, match="'table' cannot be stored"):
        option_values(WithFile(), resolved={})
    assert option_values(WithFile(), resolved={"table": "a hash"}) == {}


def test_an_explanation_is_not_replaced_by_one_with_another_seed_or_other_fills(
    client, data, run_command, tmp_path
):
    run_command("explain")
    with pytest.raises(weaklink.InputError, match="not the same seed"):
        run_command("explain", seed=1)
    filled = client.upload(DEMO_MODEL).using(["relu4"])
    filled = filled.filled({"relu4": [1.0] * filled.layers[0].channels})
    with pytest.raises(weaklink.InputError, match="not the same fills"):
        client.explain(filled, data[0][:1], tmp_path / "out", preprocess="unit")


@pytest.mark.parametrize("change", [{"suppress": "mean"}, {"seed": 3}, {"max_accuracy_loss": 0}])
def test_an_exported_repair_keeps_its_record(run_command, tmp_path, change):
    export = tmp_path / "fixed.onnx"
    assert run_command("repair", export=export)
    record = (tmp_path / "out/repair.json").read_bytes()
    with pytest.raises(weaklink.InputError, match=f"another repair .not the same {min(change)}"):
        run_command("repair", export=export, **change)
    assert (tmp_path / "out/repair.json").read_bytes() == record


def test_a_refused_repair_runs_again_with_the_budget_that_it_names(run_command, tmp_path):
    export = tmp_path / "fixed.onnx"
    harmful = {"off": [f"relu2[{index}]" for index in range(24)], "export": export}
    refused = run_command("repair", max_accuracy_loss=0, **harmful).summary
    assert refused.verdict == "over budget"
    assert run_command("repair", max_accuracy_loss=refused.needed_budget, **harmful).exported


@pytest.mark.parametrize(
    ("advice", "taken", "not_taken"),
    [
        ({"needed_budget": 0.9}, {"max_accuracy_loss": 0.9}, {"max_accuracy_loss": 0.1}),
        ({"was_cut_short": True}, {"time_budget": 600}, {"max_accuracy_loss": 0.9}),
    ],
)
def test_an_exported_repair_gives_way_only_to_the_run_that_it_advises(
    run_command, tmp_path, advice, taken, not_taken
):
    first = {"export": tmp_path / "fixed.onnx", "max_accuracy_loss": 0.8}
    run_command("repair", **first)
    path = tmp_path / "out/repair.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | advice))
    with pytest.raises(weaklink.InputError, match="another repair"):
        run_command("repair", **first | not_taken)
    assert run_command("repair", **first | taken).exported
