"""Read images as an audit did, but for what the user's options change.

The scaling, the bit depth, the channel order, the fit and the interpolation are each replaced on their own.
"""

from dataclasses import replace
from typing import Any

from weaklink.data.images.geometry import FIT_FIELDS
from weaklink.data.images.pixels import by
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.calibration.candidates import GEOMETRY, YOURS
from weaklink.subject.calibration.reading import describe_reading
from weaklink.subject.calibration.survey import Survey, survey
from weaklink.subject.known_reading import read_as
from weaklink.subject.prepare import Prepared

AUDITS = "as in the audit"
# Fields of `Preprocessing` that are replaced together.
SCALING = ("name", "scale", "mean", "std", "per_image")


def read_adjusted(
    model: Model,
    dataset: Dataset,
    known: Preprocessing,
    given: dict[str, Any],
    names: list[str],
    reporter: Reporter,
) -> Prepared:
    """`known` is the audit's preprocessing, and `given` is what the options settle."""
    if tuple(given.get("size", known.size)) != known.size:
        raise InputError(
            f"The audit read the model at {by(known.size)}, and your options say "
            f"{by(given['size'])}. Leave out the size, or --audit."
        )
    data = survey(model, dataset, given | {"size": known.size}, reporter)
    prepared = read_as(model, dataset, _adjusted(known, given, data), names, reporter)
    sources = [
        YOURS if given.keys() & set(options) else AUDITS
        for options in (("name", "bits"), ("channel_order",), GEOMETRY)
    ]
    reading = describe_reading(
        replace(data, size_source=AUDITS), prepared.preprocessing, sources, names, AUDITS
    )
    output = reading.output.model_copy(update={"source": AUDITS})
    return replace(prepared, reading=reading.model_copy(update={"output": output}))


def _adjusted(known: Preprocessing, given: dict[str, Any], data: Survey) -> Preprocessing:
    fields = known.model_dump()

    def take(keys: tuple[str, ...], new: dict[str, Any] | None) -> None:
        """A key that `new` lacks goes back to its default."""
        for key in keys:
            fields.pop(key, None)
            if new and key in new:
                fields[key] = new[key]

    scaling = data.choices.scalings()[0].fields
    if "name" in given:
        take(SCALING, scaling)
    if given.keys() & {"bits", "own_scale"}:
        take(("white",), scaling)
    if "channel_order" in given:
        take(("channel_order",), given)
    if "interpolation" in given:
        take(("interpolation", "sampling"), given)
    if given.keys() & {"fit", "resize"}:
        take(FIT_FIELDS, data.geometries[0].fields)
    return Preprocessing.model_validate(fields)
