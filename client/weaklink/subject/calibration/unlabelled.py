"""Settle the preprocessing where there are no labels, or say why not."""

from dataclasses import replace

import numpy as np

from weaklink import remote
from weaklink.data.masks.labels import LabelMasks
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError
from weaklink.subject.calibration.candidates import Candidate, Trust, as_options
from weaklink.subject.calibration.mirror import best_by_mirror
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.declared import IMAGENET_CLASSES
from weaklink.subject.precedence import Stated
from weaklink.subject.spec import Origin, by_evidence
from weaklink.tasks import task_of
from weaklink.tasks.classify.labels import features_error
from weaklink.tasks.task import KnownClasses
from weaklink.wording import listed

TRIED_IMAGES = 8
LEAST_DICE = 0.3
LEAST_CONFIDENCE = 0.15


def without_labels(
    data: Survey,
    classes: KnownClasses,
    stated: Stated,
    masks: LabelMasks | None,
    trusts_habit: bool,
) -> Candidate:
    """Settles the preprocessing by what is stated, declared, or shown by the model's decisions.

    `trusts_habit` takes a classifier's usual scaling, if the model recognises the images with it.
    """
    info = data.model.info
    dataset = data.reader.dataset
    is_vouched_for = classes.are_named or info.any_classes in IMAGENET_CLASSES
    if info.resembles_features and not is_vouched_for:
        raise features_error(info, "it ends as features do, and no labels show otherwise")
    rows = balanced_order(strata(dataset), np.arange(len(dataset)), stated.options.seed).tolist()
    return _with_borne_out_geometry(data, _scaling(data, masks, rows, trusts_habit), rows)


def _scaling(
    data: Survey, masks: LabelMasks | None, rows: list[int], trusts_habit: bool
) -> Candidate:
    """Picks the candidate with the right scaling, and says how that is known."""
    task = task_of(data.model.info)
    # Each scaling once, in its likeliest channel order.
    orders = dict(reversed(data.colours))
    scalings = dict.fromkeys(scaling for scaling, _ in data.colours)
    candidates = [Candidate(x, orders[x], data.geometries[0]) for x in scalings]
    candidates = [x for x in candidates if x.order.trust <= Trust.USUAL] or candidates
    first = candidates[0].scaling
    if len(candidates) == 1 or (first.trust <= Trust.DECLARED and not first.is_habit):
        return candidates[0]
    if masks and task.decides_pixels:
        return _best_against_masks(data, candidates, masks, rows[:TRIED_IMAGES])
    if task.decides_boxes and (best := best_by_mirror(data, candidates, "scaling", rows)):
        return best
    fixed = [x for x in candidates if x.scaling.trust <= Trust.USUAL]
    if len(fitting := data.fitting_statistics(fixed)) == 1:
        origin = by_evidence("the statistics of the model's first BatchNorm")
        return fitting[0].with_origin("scaling", origin)
    has_habit = trusts_habit and first.is_habit and task.picks_one_class
    if has_habit and first.origin and _is_confident(data, candidates[0], rows[:TRIED_IMAGES]):
        origin = Origin(source="assumed", reason=f"assumed: {first.origin.reason}")
        return candidates[0].with_origin("scaling", origin)
    stored = f" Their values run up to {data.scan.high:.5g}." if data.scan.dtypes else ""
    raise InputError(
        f"Without labels, nothing shows how this model's images must be scaled.{stored} Give "
        f"{listed((as_options(x, False) for x in candidates), 8, ', or ')}, or a config file."
    )


def _with_borne_out_geometry(data: Survey, candidate: Candidate, rows: list[int]) -> Candidate:
    """Checks a detector's geometry against the other usual one, if it is only a habit."""
    if not (task_of(data.model.info).decides_boxes and candidate.geometry.is_habit):
        return candidate
    candidates = [replace(candidate, geometry=geometry) for geometry in data.geometries]
    if best := best_by_mirror(data, candidates, "geometry", rows):
        return best
    usual, other = (x.geometry.label for x in candidates)
    raise InputError(
        f"Without labels, nothing shows how images must be fitted to this model. Such models "
        f"usually want --fit {usual}, and this one finds many more objects with --fit {other}. "
        "Give the one that it was trained with."
    )


def _is_confident(data: Survey, candidate: Candidate, rows: list[int]) -> bool:
    logs = data.model.log_probabilities(data.reader.inputs(candidate.preprocessing).subset(rows))
    return bool(np.exp(logs.max(axis=1)).mean() >= LEAST_CONFIDENCE)


def _best_against_masks(
    data: Survey, candidates: list[Candidate], masks: LabelMasks, rows: list[int]
) -> Candidate:
    """Picks the candidate under which the network's foreground overlaps that of the masks most (Dice)."""
    model = data.model
    reader = data.reader
    untouched = {x.tensor: np.ones((1, x.channels)) for x in model.layers[-1:]}

    def dice(candidate: Candidate) -> float:
        inputs = reader.inputs(candidate.preprocessing).subset(rows)
        found = np.stack([x.prediction for x in remote.perturb(model, inputs, untouched)]) > 0
        wanted = masks.read(rows, reader.input_format, candidate.preprocessing, found.shape[1:]) > 0
        return float(2 * np.sum(found & wanted) / max(found.sum() + wanted.sum(), 1))

    scores = {candidate: dice(candidate) for candidate in candidates}
    best, second, *_ = sorted(candidates, key=lambda candidate: -scores[candidate])
    if scores[best] < LEAST_DICE:
        raise InputError(
            f"No preset makes the model agree with the masks (Dice {scores[best]:.2f} at best). "
            "Give --preprocess."
        )
    origin = by_evidence(
        f"it fits {len(rows)} masks best, with a Dice of {scores[best]:.2f}; "
        f"{second.scaling.label} has {scores[second]:.2f}"
    )
    return best.with_origin("scaling", origin)
