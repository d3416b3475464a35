"""A classifier's samples are balanced by class. Weights turn their figures into estimates for all the data.

Any other sample is a plain random one, as if all its images were of one class.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import PerClass
from weaklink.statistics import harm_weights


def strata_of(record: AuditRecord, images: pa.Table) -> Array:
    """Gives the class that each of these images was sampled in."""
    is_stratified = record.summary.is_stratified
    return images["label"].to_numpy() if is_stratified else np.zeros(len(images), int)


def weights_of(images: pa.Table) -> Array:
    """Says what each image counts for. A detector's counts for as many as it has objects."""
    return images["weight"].to_numpy() if "weight" in images.column_names else np.ones(len(images))


def credits_of(images: pa.Table) -> Array:
    """Says how right the untouched model is about each image, from 0 to 1."""
    if "credit" in images.column_names:
        return np.asarray(images["credit"].to_numpy())
    return np.asarray(images["label"].to_numpy() == images["prediction"].to_numpy(), float)


def scored_images(record: AuditRecord) -> pa.Table:
    split = "swept" if record.summary.in_sample else "held_out"
    return record.images.filter(record.images["split"].to_numpy() == split)


def all_sizes(record: AuditRecord) -> Array | None:
    """Counts all the images of the data by class, if that was recorded."""
    return _by_class(record, lambda entry: entry.images, record.summary.counts.images)


def sweepable_sizes(record: AuditRecord) -> Array | None:
    """Counts the images that were not held out by class, if that was recorded."""
    counts = record.summary.counts
    return _by_class(record, lambda entry: entry.sweepable, counts.swept + counts.unswept)


def _by_class(record: AuditRecord, count_of: Callable[[PerClass], int], total: int) -> Array | None:
    if not record.summary.is_stratified:
        return np.array([total])
    if not record.summary.per_class:
        return None
    sizes = np.zeros(len(record.summary.classes), int)
    for entry in record.summary.per_class:
        sizes[entry.class_index] = count_of(entry)
    return sizes


def swept_weights(record: AuditRecord) -> Array:
    """Gives each swept image the factor by which its harms count in a channel's drop."""
    swept = swept_images(record)
    return harm_weights(strata_of(record, swept), sweepable_sizes(record), weights_of(swept))
