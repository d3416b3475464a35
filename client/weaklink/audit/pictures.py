"""Keep the pictures that the report shows, so that it can be drawn from the record alone."""

import functools
from collections.abc import Iterator

import numpy as np

from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.selection import (
    GALLERY,
    Selection,
    class_patch_key,
    flip_key,
    image_key,
    patch_key,
)
from weaklink.audit.task_pictures import TaskPictures
from weaklink.data.prepare import Prepared
from weaklink.data.split import balanced_order
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.thumbnails import input_pictures, jpeg, patch, picture, plain_jpeg
from weaklink.peaks import Peak, peaks

# The patches that excite a channel most are sought in at most this many swept images.
SEARCHED_IMAGES = 1000
# Of the images that the model gets wrong, this many are kept for a review against another model.
KEPT_MISTAKES = 300


def audit_pictures(record: AuditRecord, model: Model, data: Prepared) -> dict[str, bytes]:
    rows = {digest: row for row, digest in enumerate(data.hashes)}
    selection = Selection(record)
    opened = functools.lru_cache(64)(functools.partial(picture, data))
    wanted = sorted({image["hash"] for image in selection.images()} | _mistakes(record))
    if data.grading:
        drawer = TaskPictures(model, data, data.grading)
        pictures = {image_key(digest): plain_jpeg(drawer.whole(rows[digest])) for digest in wanted}
        pictures |= drawer.changes(record, selection)
    else:
        pictures = {image_key(digest): jpeg(opened(rows[digest])) for digest in wanted}
    pictures |= input_pictures(data)
    sizes = {layer.tensor: layer.size for layer in model.layers}

    swept = np.array([rows[digest] for digest in swept_images(record)["hash"].to_pylist()])
    searched = balanced_order(data.strata, swept, 0)[:SEARCHED_IMAGES].tolist()
    channels = [panel.channel for panel in selection.channels]
    # For each channel, its peak in each image, the highest first.
    found = peaks(model, data.inputs.subset(searched), [[x] for x in channels])
    ranked = {
        channel: sorted((peak for peak in own if peak.value > 0), reverse=True)
        for channel, own in zip(channels, zip(*found, strict=True), strict=True)
    }

    def patches(channel: Channel, among: list[Peak]) -> Iterator[tuple[int, bytes]]:
        for rank, peak in enumerate(among[:GALLERY]):
            yield rank, jpeg(patch(opened(searched[peak.row]), sizes[channel[0]], peak.position))

    for channel, own in ranked.items():
        pictures |= {patch_key(channel, rank): x for rank, x in patches(channel, own)}
    cases = record.cases
    for shown in (x for x in selection.classes if x.depends_on):
        index = shown.class_index
        holders = set(cases["hash"].filter(cases["label"].to_numpy() == index).to_pylist())
        channel = shown.depends_on[0].channel
        own = [peak for peak in ranked[channel] if data.hashes[searched[peak.row]] in holders]
        pictures |= {class_patch_key(index, rank): x for rank, x in patches(channel, own)}

    if causes := [(x["hash"], channel) for panel in selection.pairs for x, channel in panel.causes]:
        inputs = data.inputs.subset([rows[digest] for digest, _ in causes])
        for index, each in enumerate(peaks(model, inputs, [[channel] for _, channel in causes])):
            digest, channel = causes[index]
            cut = patch(opened(rows[digest]), sizes[channel[0]], each[index].position)
            pictures[flip_key(digest, channel)] = jpeg(cut)
    return pictures


def _mistakes(record: AuditRecord) -> set[str]:
    """Their hashes. Whatever a new model loses or gains is a mistake of one of the two."""
    table = record.predictions if record.decisions is None else record.decisions
    labels = table["label"].to_numpy()
    hashes = table["hash"].to_numpy()
    kept = set[str]()
    for column in {"prediction", "shipped"}.intersection(table.column_names):
        wrong = np.flatnonzero(table[column].to_numpy() != labels)
        # By hash, so that the commonest confusions keep their share.
        kept.update(sorted(set(hashes[wrong]))[:KEPT_MISTAKES])
    if not record.summary.labelled:
        # Any of them could change.
        kept.update(sorted(set(record.predictions["hash"].to_pylist()))[:KEPT_MISTAKES])
    return kept
