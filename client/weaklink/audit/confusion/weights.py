"""A classifier's samples are balanced by class. Weights turn their figures into estimates for all the data.

Any other sample is a plain random one, as if all its images were of one class.
"""

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.record import AuditRecord
from weaklink.statistics import harm_weights


def strata_of(record: AuditRecord, images: pa.Table) -> Array:
    """The class that each of these images was sampled in."""
    return (
        images["label"].to_numpy() if record.summary.is_stratified else np.zeros(len(images), int)
    )


def weights_of(images: pa.Table) -> Array:
    """What each counts for: a detector's image, for as many as it has objects."""
    return images["weight"].to_numpy() if "weight" in images.column_names else np.ones(len(images))


def credits_of(images: pa.Table) -> Array:
    """How right the untouched model is about each, from 0 to 1."""
    if "credit" in images.column_names:
        return np.asarray(images["credit"].to_numpy())
    return np.asarray(images["label"].to_numpy() == images["prediction"].to_numpy(), float)


def scored_images(record: AuditRecord) -> pa.Table:
    split = "swept" if record.summary.in_sample else "held_out"
    return record.images.filter(record.images["split"].to_numpy() == split)


def all_sizes(record: AuditRecord) -> Array | None:
    """By class, all the images of the data. None if the record is too old to say."""
    summary = record.summary
    return _by_class(record, [x.images for x in summary.per_class], summary.counts.images)


def sweepable_sizes(record: AuditRecord) -> Array | None:
    """As `all_sizes`, for the images that were not held out."""
    counts = record.summary.counts
    return _by_class(
        record, [x.sweepable for x in record.summary.per_class], counts.swept + counts.unswept
    )


def _by_class(record: AuditRecord, counts: list[int], total: int) -> Array | None:
    if not record.summary.is_stratified:
        return np.array([total])
    if not counts:
        return None
    sizes = np.zeros(len(record.summary.classes), int)
    sizes[[x.class_index for x in record.summary.per_class]] = counts
    return sizes


def swept_weights(record: AuditRecord) -> Array:
    """For each swept image, as `statistics.harm_weights` gives them."""
    swept = swept_images(record)
    return harm_weights(strata_of(record, swept), sweepable_sizes(record), weights_of(swept))
