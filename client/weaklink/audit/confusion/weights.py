"""Samples are balanced by class. Weights turn their figures into estimates for all the data."""

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.record import AuditRecord
from weaklink.statistics import sample_weights


def all_sizes(record: AuditRecord) -> Array | None:
    """By class, all the images of the data. None if the record is too old to say."""
    return _by_class(record, [x.images for x in record.summary.per_class])


def sweepable_sizes(record: AuditRecord) -> Array | None:
    """As `all_sizes`, for the images that were not held out."""
    return _by_class(record, [x.sweepable for x in record.summary.per_class])


def _by_class(record: AuditRecord, counts: list[int]) -> Array | None:
    if not counts:
        return None
    sizes = np.zeros(len(record.summary.classes), int)
    sizes[[x.class_index for x in record.summary.per_class]] = counts
    return sizes


def swept_weights(record: AuditRecord) -> Array:
    return sample_weights(swept_images(record)["label"].to_numpy(), sweepable_sizes(record))
