"""Samples are balanced by class. Weights turn their figures into estimates for all the data."""

import numpy as np

from weaklink.confusion.flips import swept_images
from weaklink.record.folder import Record
from weaklink_proto.tensors import Array


def sample_weights(labels: Array, class_sizes: Array | None) -> Array:
    """How many images each one of a sample stands for, scaled to a mean of 1."""
    if class_sizes is None or not len(labels):
        return np.ones(len(labels))
    weights = class_sizes[labels] / np.bincount(labels)[labels]
    return np.asarray(weights / weights.mean())


def effective_size(weights: Array) -> float:
    """Kish's: the size of a plain random sample that would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def all_sizes(record: Record) -> Array | None:
    """By class, all the images of the data. None if the record is too old to say."""
    return _by_class(record, [x.images for x in record.summary.per_class])


def sweepable_sizes(record: Record) -> Array | None:
    """As `all_sizes`, for the images that were not held out."""
    return _by_class(record, [x.sweepable for x in record.summary.per_class])


def _by_class(record: Record, counts: list[int]) -> Array | None:
    if not counts:
        return None
    sizes = np.zeros(len(record.summary.classes), int)
    sizes[[x.class_index for x in record.summary.per_class]] = counts
    return sizes


def swept_weights(record: Record) -> Array:
    return sample_weights(swept_images(record)["label"].to_numpy(), sweepable_sizes(record))
