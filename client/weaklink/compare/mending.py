"""Patch a candidate with the cheapest cures that work together, or say that no small patch will do."""

from dataclasses import dataclass, field
from typing import cast

from weaklink import remote
from weaklink.compare.causes import Investigation, reachable
from weaklink.compare.causes_record import AppliedCure, CureKind
from weaklink.compare.causes_words import described
from weaklink.progress import Deadline, Reporter
from weaklink.remote.diagnosis_calls import Cure, Suspect
from weaklink.search.shortening import shortest_prefix

# A small patch adds at most this share to the file's size. A tiny file may grow by this many bytes.
MOST_GROWTH = 0.15
LEAST_ROOM = 4096
# It also gives the reference's weights to at most this share of the layers, or to this many.
MOST_RESTORED_SHARE = 0.5
MOST_RESTORED_OF_FEW = 2
RESTORING = ("reference", "half_reference", "channel_ranges")
# The sizes of the cures are estimates, so they may take only this share of that.
PLANNED_SHARE = 0.9
# Curing the causes alone will do if it leaves a divergence of at most this, as a sound int8 file
# has. Otherwise further suspects are cured too. They cost little, and the search flatters a patch,
# since it chose the cures on its own images. So it then aims well below that.
SOUND = 0.035
AIM = 0.012
# A cure is good enough if the harm that it leaves is at most this share of the goal.
SMALL_REMAINDER = 0.05
# A patch is of no use if it leaves more than this many times the divergence of restored scores.
MOST_LEFT = 3

Plan = list[tuple[Suspect, Cure]]


@dataclass(frozen=True)
class Mending:
    """A patched file with its cures, or a sentence that says why there is none."""

    content: bytes | None = None
    cures: list[AppliedCure] = field(default_factory=list)
    refusal: str = ""


def mend(investigation: Investigation, reporter: Reporter, deadline: Deadline) -> Mending:
    """Choose cures on the investigation's images, and fetch the file. It is still to be proved."""
    meter = investigation.meter
    assert meter.model.candidate
    if not investigation.diagnosis.causes:
        return Mending(refusal="No small patch will do, since no cause was found.")
    size = meter.model.candidate.files.size
    room = max(MOST_GROWTH * size, LEAST_ROOM)
    with reporter.task("Choosing the cures", None) as meter.advance:
        plan = _shortest_plan(investigation, PLANNED_SHARE * room, deadline)
        left = meter(_cures(plan))
        content = remote.export_cures(meter.model, _cures(plan))
    if left > MOST_LEFT * meter.restored or len(content) > size + room:
        return Mending(
            refusal=(
                f"No small patch will do. One that adds at most {MOST_GROWTH:.0%} to the file, and "
                "replaces the weights of at most half the layers, leaves too much of the loss. "
                "Convert the reference again."
            )
        )
    cures = [
        AppliedCure(
            tensor=suspect.tensor,
            kind=cast(CureKind, cure.kind),
            description=described(cure, suspect.evidence),
        )
        for suspect, cure in plan
    ]
    return Mending(content, cures)


def _cures(plan: Plan) -> list[Cure]:
    return [cure for _, cure in plan]


def _shortest_plan(investigation: Investigation, room: float, deadline: Deadline) -> Plan:
    """Find how few of the suspects must be cured. Dearer cures are used only if cheap ones fail."""
    meter = investigation.meter
    goal = min(AIM, meter.restored)

    def left(plan: Plan) -> float:
        return meter(_cures(plan))

    best = _full_plan(investigation, room, SMALL_REMAINDER * goal)
    sound = min(SOUND, meter.uncured / 4)
    causes = investigation.suspects[: len(investigation.diagnosis.causes)]
    for plan in (_full_plan(investigation, room, sound / 4), best):
        of_causes = [(suspect, cure) for suspect, cure in plan if suspect in causes]
        if left(of_causes) <= sound:
            return of_causes
    if left(best) > goal and not deadline.is_past:
        best = min(best, _full_plan(investigation, room, SMALL_REMAINDER**2 * goal), key=left)
    goal = reachable(goal, left(best))
    return shortest_prefix(best, lambda plan: not deadline.is_past and left(plan) <= goal)


def _full_plan(investigation: Investigation, room: float, remainder: float) -> Plan:
    """Give each suspect in turn its cheapest cure that leaves no more harm than the remainder.

    If none that still fits does so, it gets the one that leaves least.
    """
    restorable = max(MOST_RESTORED_SHARE * investigation.layers, MOST_RESTORED_OF_FEW)
    plan = []
    for suspect in investigation.suspects:
        fitting = [
            cure
            for cure in suspect.cures
            if cure.added_bytes <= room and cure.share_left < 1
            if restorable >= 1 or not _restores_weights(suspect, cure)
        ]
        if not fitting:
            continue
        enough = (cure for cure in fitting if cure.share_left * suspect.harm <= remainder)
        cure = next(enough, min(fitting, key=lambda cure: cure.share_left))
        plan.append((suspect, cure))
        room -= cure.added_bytes
        restorable -= _restores_weights(suspect, cure)
    return plan


def _restores_weights(suspect: Suspect, cure: Cure) -> bool:
    return suspect.has_weights and cure.kind in RESTORING
