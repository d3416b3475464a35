"""Give the verdict on a model's contract."""

from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.contract.inputs import input_departures
from weaklink.gate.contract.outputs import output_departures
from weaklink.gate.findings import Check, Finding
from weaklink.gate.rules import ContractPart

CONTRACT = Check("against: contract", "The model is fed and read as before")


def contract_finding(comparison: AuditPair, allowed: list[ContractPart]) -> Finding:
    departures = [*input_departures(comparison), *output_departures(comparison)]
    harmful = [each for each in departures if each.certainty != "harmless"]
    forbidden = [each for each in harmful if each.part not in allowed]
    if not forbidden:
        notes = [] if harmful else ["No change was found that would mislead a program."]
        notes += [each.sentence + " A rule allows that." * (each in harmful) for each in departures]
        return CONTRACT.finding("passed", " ".join(notes))

    is_changed = any(each.certainty == "changed" for each in forbidden)
    is_same_model = comparison.old.summary.identity.model == comparison.new.summary.identity.model
    advice = "Audit both models with the same options"
    if is_changed and not is_same_model:
        advice = (
            "A program that was written for the baseline would misuse this model. "
            "Export it as before, or audit it with the baseline's options"
        )
    sentences = " ".join(each.sentence for each in forbidden)
    options = " ".join(dict.fromkeys(f"--allow-change {each.part}" for each in forbidden))
    detail = f"{sentences} {advice}. If the program changes too, pass {options}."
    return CONTRACT.finding("failed" if is_changed else "undecided", detail)
