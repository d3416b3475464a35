"""What a diagnosis gives its caller, and how one suspect's entry is put together."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weaklink_service.diagnosis.cures import Cure, UnfitCureError, patch_of
from weaklink_service.diagnosis.evidence import Evidence, Examiner
from weaklink_service.diagnosis.lowering import name_in_file
from weaklink_service.diagnosis.parts import Part, nodes_to_exclude
from weaklink_service.diagnosis.proposals import undoing
from weaklink_service.diagnosis.ranking import Measured
from weaklink_service.diagnosis.wiring import Wiring, reads
from weaklink_service.graph import operators

# A file holds about this much for a node, with the names of its tensors.
NODE_BYTES = 200


@dataclass(frozen=True)
class TriedCure:
    cure: Cure
    # This share of the part's harm is left with the cure.
    share_left: float
    added_bytes: int


@dataclass(frozen=True)
class Suspect:
    """A part that does harm. The .proto describes each field."""

    tensor: str
    harm: float
    evidence: Evidence
    nodes: Sequence[str]
    has_weights: bool
    cures: Sequence[TriedCure]


@dataclass(frozen=True)
class Findings:
    suspects: Sequence[Suspect]
    # Each matched tensor has its error from the image on, and its local error.
    errors: dict[str, tuple[float, float]]
    layers: int


def suspect_of(
    measured: Measured, cured: Sequence[tuple[Cure, Measured]], examiner: Examiner
) -> Suspect:
    part = measured.trial.part
    tried = [(cure, trial) for cure, trial in cured if trial.harms]
    is_saturated = any(
        cure.kind == "unsigned" and _harm_left(measured, trial) < 0.5 for cure, trial in tried
    )
    # A few images may all happen to bear an error, so a cure must also take the error itself away.
    shares = [
        (cure, max(_harm_left(measured, trial), _error_left(measured, trial)))
        for cure, trial in tried
    ]
    cures = []
    for cure, share_left in [*shares, (undoing(part), 0)]:
        with contextlib.suppress(UnfitCureError):
            added = _added_bytes(examiner.reference, examiner.candidate, part, cure)
            cures.append(TriedCure(cure, share_left, added))
    return Suspect(
        tensor=name_in_file(examiner.reference, part.tensor),
        harm=measured.harm,
        evidence=examiner.examine(part, measured.seen, is_saturated),
        nodes=nodes_to_exclude(examiner.reference, part),
        has_weights=any(node.op_type in operators.LINEAR for node in part.reference_nodes),
        cures=cures,
    )


def roots_first(suspects: Mapping[Part, Suspect]) -> list[Suspect]:
    """Sort the suspects by their harm, with each quantizer ahead of the biases that it has spoilt.

    A QOperator file stores a bias in steps of the scale of the layer's input. So a wrong scale there
    makes the bias wrong by the same factor, and that harm is the quantizer's too.
    """
    rounded = {
        output: part
        for part in suspects
        for each in (part, *part.repeats)
        if each.rounding and suspects[part].evidence.kind in ("clipping", "wide_range")
        for output in each.rounding.outputs
    }
    harms = {part: suspect.harm for part, suspect in suspects.items()}
    roots = set[Part]()
    for part, suspect in suspects.items():
        for root in (rounded[name] for name in part.inputs if name in rounded):
            if suspect.evidence.bias_ratio:
                harms[root] = max(harms[root], suspect.harm)
                roots.add(root)
    order = sorted(suspects, key=lambda part: (-harms[part], part not in roots))
    return [replace(suspects[part], harm=harms[part]) for part in order]


def _harm_left(uncured: Measured, cured: Measured) -> float:
    return _ratio(cured.harms, uncured.harms)


def _error_left(uncured: Measured, cured: Measured) -> float:
    """Harm grows with the square of an error, so this compares the squares."""
    return _ratio(np.square(cured.seen.errors).tolist(), np.square(uncured.seen.errors).tolist())


def _ratio(after: Sequence[float], before: Sequence[float]) -> float:
    """Divide two sums over the same first images. The result is at most 1."""
    return min(1.0, sum(after) / max(sum(before[: len(after)]), 1e-30))


def _added_bytes(reference: Wiring, candidate: Wiring, part: Part, cure: Cure) -> int:
    """Estimate how much larger a cure makes the file."""
    patch = patch_of(reference, candidate, [cure])
    added = sum(values.nbytes for values in patch.constants.values())
    added += NODE_BYTES * len(patch.nodes)
    if part.rounding or cure.kind == "level":
        return added
    read = {
        name for node in candidate.leading_to([part.output], part.inputs) for name in reads(node)
    }
    return added - sum(
        candidate.constants[name].nbytes for name in read & candidate.constants.keys()
    )
