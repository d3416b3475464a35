"""The verdict on a model's contract."""

from weaklink.gate.comparison import Comparison
from weaklink.gate.contract.inputs import input_departures
from weaklink.gate.contract.outputs import output_departures
from weaklink.gate.findings import Finding
from weaklink.gate.rules import ContractPart

RULE = "against: contract"
TITLE = "The model is fed and read as before"


def contract_finding(comparison: Comparison, allowed: list[ContractPart]) -> Finding:
    departures = [*input_departures(comparison), *output_departures(comparison)]
    open_ones = [x for x in departures if x.certainty != "harmless" and x.part not in allowed]
    if not open_ones:
        notes = [
            x.sentence + " A rule allows that." * (x.certainty != "harmless") for x in departures
        ]
        is_the_same = all(x.certainty == "harmless" for x in departures)
        detail = " ".join(
            [*["No change was found that would mislead a program."] * is_the_same, *notes]
        )
        return Finding(RULE, True, detail, title=TITLE)

    options = " ".join(dict.fromkeys(f"--allow-change {x.part}" for x in open_ones))
    is_changed = any(x.certainty == "changed" for x in open_ones)
    if (
        is_changed
        and comparison.old.summary.identity.model != comparison.new.summary.identity.model
    ):
        advice = (
            "A program that was written for the baseline would misuse this model. "
            "Export it as before, or audit it with the baseline's options"
        )
    else:
        advice = "Audit both models with the same options"
    sentences = " ".join(x.sentence for x in open_ones)
    detail = f"{sentences} {advice}. If the program changes too, pass {options}."
    return Finding(RULE, False, detail, undecided=not is_changed, title=TITLE)
