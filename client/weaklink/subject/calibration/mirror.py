"""With no labels, tell a detector's scaling and geometry by the objects that it finds again in a mirror.

A wrong scaling can give many confident boxes too, but they do not follow the picture.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weaklink.errors import NotFiniteError
from weaklink.subject.calibration.candidates import Axis, Candidate
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.spec import by_evidence
from weaklink.tasks.cases import is_found

MIRRORED_IMAGES = 24
# The candidate that wins finds at least this many objects, and this many times any other's.
FEWEST_OBJECTS = 4
# Squashing enlarges objects, which alone can double how many a small model finds.
CLEAR_FACTORS = {"scaling": 2, "geometry": 4}


def best_by_mirror(
    data: Survey, candidates: Sequence[Candidate], axis: Axis, rows: list[int]
) -> Candidate | None:
    """Picks the candidate that finds most objects twice, or gives None if no candidate clearly does.

    The candidates differ only on this `axis`.

    The habit of such models stands, unless another choice clearly beats it. That one is taken only
    if the habit finds next to nothing: values far out of range can put a box on every cell.
    """
    rows = rows[:MIRRORED_IMAGES]
    counts = {candidate: _steady_objects(data, candidate, rows) for candidate in candidates}
    best, second, *_ = sorted(candidates, key=lambda candidate: -counts[candidate])
    first = candidates[0]
    is_habit = getattr(first, axis).is_habit

    def beats(one: Candidate, other: Candidate) -> bool:
        return counts[one] >= max(FEWEST_OBJECTS, CLEAR_FACTORS[axis] * counts[other])

    if is_habit and not beats(best, first):
        return first
    if not beats(best, second) or (is_habit and counts[first] >= FEWEST_OBJECTS):
        return None
    origin = by_evidence(
        f"it finds {counts[best]} objects both in {len(rows)} images and in their mirror images; "
        f"{getattr(second, axis).label} finds {counts[second]}"
    )
    return best.with_origin(axis, origin)


def _steady_objects(data: Survey, candidate: Candidate, rows: list[int]) -> int:
    input_format = data.reader.input_format
    width_axis = 2 if input_format.channel_axis == 2 else 3
    inputs = data.reader.inputs(candidate.preprocessing).subset(rows)
    mirrored = replace(inputs, read=lambda some: np.flip(inputs.read(some), width_axis))

    try:
        pairs = zip(data.model.decide(inputs), data.model.decide(mirrored), strict=True)
    except NotFiniteError:
        return 0
    grader = data.grader
    count = 0
    for plain, turned in pairs:
        back = replace(turned, boxes=turned.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0])
        count += is_found(grader.grade(back, grader.as_labels(plain)).cases).sum()
    return int(count)
