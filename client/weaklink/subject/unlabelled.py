"""Open images whose labels are optional, and settle their preprocessing."""

from dataclasses import replace

import numpy as np

from weaklink import remote
from weaklink.data.masks.labels import LabelMasks
from weaklink.data.sources.dataset import Dataset
from weaklink.data.split import balanced_order, strata
from weaklink.errors import InputError, NeedsScoresError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.statistics import log_probabilities
from weaklink.subject import prepare
from weaklink.subject.calibration.candidates import Candidate, Trust, as_options
from weaklink.subject.calibration.mirror import CLEAR_GEOMETRY, CLEAR_SCALING, best_by_mirror
from weaklink.subject.calibration.reading import describe_reading
from weaklink.subject.calibration.survey import Survey, survey
from weaklink.subject.declared import IMAGENET_CLASSES
from weaklink.subject.label_checks import features_error
from weaklink.subject.options import DataOptions
from weaklink.subject.prepare import Prepared
from weaklink.tasks.words import WORDS
from weaklink.wording import listed

TRIED_IMAGES = 8
MIRRORED_IMAGES = 24
LEAST_DICE = 0.3
LEAST_CONFIDENCE = 0.15


def prepare_any(
    model: Model,
    dataset: Dataset,
    options: DataOptions,
    reporter: Reporter,
    masks: LabelMasks | None = None,
) -> Prepared:
    """For the commands that need no labels. A classifier's are used, if there are any."""
    given = options.given_preprocessing()
    if model.fills:
        raise InputError("Only an audit uses fills. Pass the model as it was before `filled`.")
    prepare.index_names(model, options)  # A wrong file of names costs no work.
    objection = dataset.annotations.objection if dataset.annotations else ""
    if model.info.task == "classify" and (dataset.labels is not None or objection):
        try:
            if objection:
                raise InputError(objection)
            prepare.class_orders(model, dataset, options)
        except InputError as error:
            if "name" not in given and not dataset.holds_floats:
                raise
            reporter.warn(f"The labels are not used. {error}")
        else:
            return prepare.prepare(model, dataset, options, reporter)
    return prepare_unlabelled(survey(model, dataset, given, reporter), options, reporter, masks)


def require_class_scores(model: Model, command: str) -> None:
    """For the commands that follow a class's probability, of an image or of a pixel."""
    task = model.info.task
    refusal = f"`{command}` works on classifiers and segmenters, and this model is a {task and WORDS[task].model}."
    if task == "multi-label":
        raise NeedsScoresError(
            f"{refusal} If each image has just one class, name its logits as the scores."
        )
    if task == "detect":
        raise InputError(f"{refusal} `audit` finds its weak channels, and `visualize` draws them.")


def prepare_unlabelled(
    data: Survey,
    options: DataOptions,
    reporter: Reporter,
    masks: LabelMasks | None = None,
    trusts_habit: bool = False,
) -> Prepared:
    """`trusts_habit` takes a classifier's usual scaling, if the model recognises the images with it."""
    model = data.model
    dataset = data.reader.dataset
    names = prepare.shown_names(model, options)
    is_named = names == prepare.index_names(model, options)
    if model.info.resembles_features and not is_named and len(names) not in IMAGENET_CLASSES:
        raise features_error(model, "it ends as features do, and no labels show otherwise")
    rows = balanced_order(strata(dataset), np.arange(len(dataset)), options.seed).tolist()
    candidate, source = _without_labels(data, masks, rows, trusts_habit)
    candidate = _with_borne_out_geometry(data, candidate, rows)
    sources = [source, *(x.source or "assumed, as the most usual" for x in candidate.choices[1:])]
    names_source = "named by --classes or by the model" if is_named else "by their indices"
    reading = describe_reading(data, candidate.preprocessing, sources, names, names_source)
    reporter.show(reading.rows())
    labels = np.full(len(dataset), prepare.NO_LABEL)
    hashes = data.scan.value_hashes
    return Prepared(model, data.reader, candidate.preprocessing, labels, names, reading, hashes)


def _without_labels(
    data: Survey, masks: LabelMasks | None, rows: list[int], trusts_habit: bool
) -> tuple[Candidate, str]:
    """The candidate that the options, the model's file or the masks settle, and how it is known."""
    # Each scaling once, in its likeliest channel order.
    orders = dict(reversed(data.colours))
    scalings = dict.fromkeys(scaling for scaling, _ in data.colours)
    candidates = [Candidate(x, orders[x], data.geometries[0]) for x in scalings]
    candidates = [x for x in candidates if x.order.trust <= Trust.USUAL] or candidates
    first = candidates[0].scaling
    if len(candidates) == 1 or (first.trust <= Trust.DECLARED and not first.is_habit):
        return candidates[0], first.source
    if masks and data.model.info.is_segmentation:
        return _best_against_masks(data, candidates, masks, rows[:TRIED_IMAGES])
    if data.model.info.task == "detect" and (
        best := best_by_mirror(
            data, candidates, lambda x: x.scaling, CLEAR_SCALING, rows[:MIRRORED_IMAGES]
        )
    ):
        return best
    fixed = [x for x in candidates if x.scaling.trust <= Trust.USUAL]
    if len(fitting := data.fitting_statistics(fixed)) == 1:
        return fitting[0], "the statistics of the model's first BatchNorm"
    if trusts_habit and first.is_habit and _is_confident(data, candidates[0], rows[:TRIED_IMAGES]):
        return candidates[0], f"assumed: {first.source}"
    stored = f" Their values run up to {data.scan.high:.5g}." if data.scan.dtypes else ""
    raise InputError(
        f"Without labels, nothing shows how this model's images must be scaled.{stored} Give "
        f"{listed((as_options(x, False) for x in candidates), 8, ', or ')}, or a config file."
    )


def _with_borne_out_geometry(data: Survey, candidate: Candidate, rows: list[int]) -> Candidate:
    """A detector's geometry that is only a habit must hold against the other one."""
    if data.model.info.task != "detect" or not candidate.geometry.is_habit:
        return candidate
    candidates = [replace(candidate, geometry=geometry) for geometry in data.geometries]
    found = best_by_mirror(
        data, candidates, lambda x: x.geometry, CLEAR_GEOMETRY, rows[:MIRRORED_IMAGES]
    )
    if found is None:
        usual, other = (x.geometry.label for x in candidates)
        raise InputError(
            f"Without labels, nothing shows how images must be fitted to this model. Such models "
            f"usually want --fit {usual}, and this one finds many more objects with --fit {other}. "
            "Give the one that it was trained with."
        )
    best, source = found
    return replace(best, geometry=replace(best.geometry, source=source))


def _is_confident(data: Survey, candidate: Candidate, rows: list[int]) -> bool:
    model = data.model
    if model.info.task != "classify":
        return False
    scores = model.predict(data.reader.inputs(candidate.preprocessing).subset(rows))
    logs = log_probabilities(scores, model.info.probabilities)
    return bool(np.exp(logs.max(axis=1)).mean() >= LEAST_CONFIDENCE)


def _best_against_masks(
    data: Survey, candidates: list[Candidate], masks: LabelMasks, rows: list[int]
) -> tuple[Candidate, str]:
    """By Dice between what the network and the masks call foreground."""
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
    return best, (
        f"it fits {len(rows)} masks best, with a Dice of {scores[best]:.2f}; "
        f"{second.scaling.label} has {scores[second]:.2f}"
    )
