"""Read more images in a way that is settled already, by an audit or for other data."""

from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.reader import ImageReader
from weaklink.data.images.scan import scan
from weaklink.data.labels.class_names import wordnet_classes
from weaklink.data.labels.lookup import class_index
from weaklink.data.labels.mappings import names_from_labels
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.subject.input_size import matched
from weaklink.subject.prepare import NO_LABEL, Prepared


def labels_like(data: Prepared, other: Dataset) -> Array:
    """The classes of other images, whose labels are written as the data's are, or name the model's."""
    assert other.labels is not None
    if isinstance(other.labels, np.ndarray):
        class_index(data.names, int(other.labels.max()))
        return other.labels
    own = data.dataset.labels
    known = wordnet_classes(len(data.names))
    if own is not None:
        indices = dict(zip(map(folded, map(str, own)), data.labels.tolist(), strict=True))
        # If the data's labels count from 1, so does a number that it lacks.
        names = names_from_labels(indices, len(data.names))
        known |= {name: index for index, name in enumerate(names) if name.isdecimal()} | indices
    classes = {
        label: known[folded(label)] if folded(label) in known else class_index(data.names, label)
        for label in dict.fromkeys(other.labels)
    }
    return np.array([classes[label] for label in other.labels])


def read_as(
    model: Model,
    dataset: Dataset,
    preprocessing: Preprocessing | None,
    names: list[str],
    reporter: Reporter,
) -> Prepared:
    """At the shape that the model has now. The images get no labels."""
    dataset, input_format = matched(model, dataset)
    if not input_format.flat:
        input_format = replace(input_format, shape=model.info.image_shape)
    found = scan(dataset, input_format, reporter)
    is_ready = dataset.holds_floats and {np.prod(x) for x in found.sizes} == {
        np.prod(input_format.shape)
    }
    if preprocessing is None and not is_ready:
        raise InputError(
            "The model was given ready arrays before, so nothing shows how these images must be "
            "prepared. Give them as arrays of the same shape, or give --preprocess."
        )
    if preprocessing and dataset.holds_floats:
        if found.float_white is None and is_ready:
            preprocessing = None
        elif preprocessing.white is None:
            preprocessing = preprocessing.model_copy(update={"white": found.float_white})
    reader = ImageReader(dataset, input_format, found.hashes)
    labels = np.full(len(dataset), NO_LABEL)
    return Prepared(model, reader, preprocessing, labels, names, value_hashes=found.value_hashes)
