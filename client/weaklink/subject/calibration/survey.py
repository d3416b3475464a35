"""All that is known about the images and the model's input before any label is used."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from weaklink import remote
from weaklink.data.images.geometry import FIT_FIELDS
from weaklink.data.images.pixels import InputFormat, decode
from weaklink.data.images.reader import ImageReader
from weaklink.data.images.scan import Scan, scan
from weaklink.data.sources.dataset import Dataset
from weaklink.model import Model, at_shape
from weaklink.progress import Reporter
from weaklink.subject.calibration.candidates import Candidate, Choice, Choices, Trust
from weaklink.subject.input_size import at_stated_size, matched, ready_input_format, settle_size
from weaklink.subject.precedence import Stated
from weaklink.subject.prepared import Scanned, scanned_at, unfitting_floats
from weaklink.subject.spec import MODELS_INPUT, Origin, by_evidence
from weaklink.tasks import task_of
from weaklink.tasks.grader import Grader

STATISTICS_IMAGES = 64
# Distances from a BatchNorm's statistics: the most for a fit, and how much worse rules one out.
GOOD_FIT = 0.1
WORSE_FACTOR = 3
WORSE_GAP = 0.02


@dataclass(frozen=True)
class Survey(Scanned):
    # It has the input's size.
    model: Model
    size_origin: Origin
    choices: Choices
    # The choices of scaling with channel order, and of geometry, the most trusted first.
    colours: list[tuple[Choice, Choice]]
    geometries: list[Choice]
    scaling_is_given: bool

    @property
    def grader(self) -> Grader:
        return task_of(self.model.info).grader(self.model.info)

    def undecided(self, candidates: Sequence[Candidate] | None) -> AbstractContextManager[None]:
        """Has each image fitted for all these candidates at once, so that a race decodes it only once.

        None stands for every geometry.
        """
        if candidates is None:
            candidates = [Candidate(*self.colours[-1], geometry) for geometry in self.geometries]
        return self.reader.undecided_between(
            [x.preprocessing for x in candidates if x.preprocessing]
        )

    def fitting_statistics(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Keeps the candidates that the model's first BatchNorm does not rule out.

        The list is empty if that layer cannot tell.
        """
        if not self.model.info.stem.has_statistics:
            return []
        count = len(self.reader.dataset)
        rows = np.unique(np.linspace(0, count - 1, STATISTICS_IMAGES).astype(int)).tolist()
        distances = {
            x: remote.compare_statistics(
                self.model, self.reader.inputs(x.preprocessing).subset(rows)
            )
            for x in candidates
        }
        # Standardising any images by their own statistics fits, and so shows nothing.
        fixed = [distances[x] for x in candidates if x.scaling.trust <= Trust.USUAL]
        if not fixed or (least := min(fixed)) > GOOD_FIT:
            return []
        return [x for x in candidates if distances[x] <= max(WORSE_FACTOR * least, WORSE_GAP)]


def survey(model: Model, dataset: Dataset, stated: Stated, reporter: Reporter) -> Survey:
    """Reads every image once, settles the input's size, and lists the preprocessings that are open."""
    if stated.uses_earlier_preprocessing:
        return _as_earlier(model, dataset, stated, reporter)
    given = stated.preprocessing
    dataset, input_format = matched(model, dataset)
    found = scan(dataset, input_format, reporter)
    ready = ready_input_format(input_format, found.sizes) if dataset.holds_floats else None
    if ready:
        input_format = ready
        found = replace(found, image_sizes=[ready.size] * len(dataset))
        size_origin = by_evidence("the arrays") if 0 in model.info.declared_shape else MODELS_INPUT
        _warn_if_not_applied(found, stated, reporter)
        given = {key: value for key, value in given.items() if key not in ("fit", *FIT_FIELDS)}
    else:
        if dataset.holds_floats:
            pixel_sizes = _pixel_sizes(found, input_format, "name" in given)
            found = replace(found, image_sizes=[pixel_sizes[shape] for shape in found.image_sizes])
        input_format, size_origin = settle_size(model, input_format, stated, found.sizes)
    model = at_shape(model, input_format.model_shape)
    if model.info.device_note:
        reporter.note(model.info.device_note)
    choices = Choices(model, input_format, found, given)
    return Survey(
        model=model,
        reader=ImageReader(dataset, input_format, found.hashes),
        scan=found,
        size_origin=size_origin,
        choices=choices,
        colours=choices.colours(untouched=ready is not None),
        geometries=choices.geometries(size_origin, list(found.sizes)),
        scaling_is_given="name" in given,
    )


def _as_earlier(model: Model, dataset: Dataset, stated: Stated, reporter: Reporter) -> Survey:
    """Only one preprocessing is open: the earlier run's, with the parts that options replace."""
    model, _, size_origin = at_stated_size(model, stated)
    images = scanned_at(model, dataset, reporter)
    choices = Choices(model, images.reader.input_format, images.scan, stated.preprocessing)
    preprocessing = images.suited(stated.over_earlier(choices.first().preprocessing))
    if preprocessing is None:
        _warn_if_not_applied(images.scan, stated, reporter)
    only = Candidate.stated(preprocessing, stated)
    return Survey(
        model=model,
        reader=images.reader,
        scan=images.scan,
        size_origin=size_origin,
        choices=choices,
        colours=[(only.scaling, only.order)],
        geometries=[only.geometry],
        scaling_is_given=False,
    )


def _warn_if_not_applied(arrays: Scan, stated: Stated, reporter: Reporter) -> None:
    if arrays.float_white is None and stated.preprocessing.keys() - {"size"}:
        reporter.warn(
            f"The arrays run from {arrays.low:.3g} to {arrays.high:.3g}, so they are not pixel "
            "values. They pass to the model untouched, and your preprocessing is not applied."
        )


def _pixel_sizes(
    found: Scan, input_format: InputFormat, has_scaling: bool
) -> dict[tuple[int, ...], tuple[int, ...]]:
    """Maps the shape of each float array that does not fit the model to the size of its picture."""
    if found.float_white == 255 or (found.float_white and has_scaling):
        try:
            return {x: decode(np.zeros(x, np.uint8), input_format).shape[:-1] for x in found.sizes}
        except ValueError:
            pass
    raise unfitting_floats(found, input_format)
