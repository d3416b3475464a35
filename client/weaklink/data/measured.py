"""All that is known about the images and the model's input before any label is used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weaklink.data.candidates import Candidate, Choice, Options, Standing
from weaklink.data.dataset import Dataset
from weaklink.data.input_size import matched, ready_frame, settle_size
from weaklink.data.inputs import ImageReader
from weaklink.data.pixels import Frame, by, decode
from weaklink.data.scan import Scan, scan
from weaklink.errors import InputError, listed
from weaklink.model import Model
from weaklink.progress import Reporter

STATISTICS_IMAGES = 64
# Distances from a BatchNorm's statistics: the most for a fit, and how much worse rules one out.
GOOD_FIT = 0.1
WORSE_FACTOR = 3
WORSE_GAP = 0.02


@dataclass(frozen=True)
class Measured:
    # At the size of the input.
    model: Model
    reader: ImageReader
    scan: Scan
    size_source: str
    options: Options
    # The choices of scaling with channel order, and of geometry, the most trusted first.
    colours: list[tuple[Choice, Choice]]
    geometries: list[Choice]
    scaling_is_given: bool

    def fitting_statistics(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that the model's first BatchNorm does not rule out. Empty if it cannot say."""
        if not self.model.description.stem.has_statistics:
            return []
        count = len(self.reader.dataset)
        rows = np.unique(np.linspace(0, count - 1, STATISTICS_IMAGES).astype(int)).tolist()
        distances = {
            x: self.model.distance_from_training(self.reader.inputs(x.how).subset(rows))
            for x in candidates
        }
        # Standardising any images by their own statistics fits, and so shows nothing.
        fixed = [distances[x] for x in candidates if x.scaling.standing <= Standing.USUAL]
        if not fixed or (least := min(fixed)) > GOOD_FIT:
            return []
        return [x for x in candidates if distances[x] <= max(WORSE_FACTOR * least, WORSE_GAP)]


def measure(model: Model, dataset: Dataset, given: dict[str, Any], reporter: Reporter) -> Measured:
    """`given` is what the user's options settle."""
    dataset, frame = matched(model, dataset)
    found = scan(dataset, frame, reporter)
    sizes = found.sizes
    ready = ready_frame(frame, sizes) if dataset.holds_floats else None
    if ready:
        frame = ready
        sizes = Counter([ready.size])
        size_source = (
            "the model's input" if 0 not in model.description.declared_shape else "the arrays"
        )
        if found.float_white is None and given.keys() - {"size"}:
            reporter.warn(
                f"The arrays run from {found.low:.3g} to {found.high:.3g}, so they are not pixel "
                "values. They pass to the model untouched, and your preprocessing is not applied."
            )
        given = {key: value for key, value in given.items() if key not in ("resize", "fit")}
    else:
        if dataset.holds_floats:
            sizes = _pixel_sizes(found, frame, "name" in given)
        wanted = tuple(given["size"]) if given.get("size") else None
        frame, size_source = settle_size(model, frame, wanted, sizes)
    model = model.at_shape(frame.model_shape)
    options = Options(model, frame, found, given)
    return Measured(
        model=model,
        reader=ImageReader(dataset, frame, found.hashes),
        scan=found,
        size_source=size_source,
        options=options,
        colours=options.colours(untouched=ready is not None),
        geometries=options.geometries(size_source, list(sizes)),
        scaling_is_given="name" in given,
    )


def _pixel_sizes(found: Scan, frame: Frame, has_scaling: bool) -> Counter[tuple[int, ...]]:
    """For float arrays that do not fit the model as they are."""
    if found.float_white == 255 or (found.float_white and has_scaling):
        try:
            return Counter(decode(np.zeros(x, np.uint8), frame).shape[:-1] for x in found.sizes)
        except ValueError:
            pass
    raise InputError(
        f"The model takes images of shape {by(frame.shape)}, and these are "
        f"{listed(map(by, found.sizes), 3)}. Float arrays pass to the model untouched: put their "
        "axes in its order. Pixels from 0 to 1 are resized and scaled if you give --preprocess."
    )
