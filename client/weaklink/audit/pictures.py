"""Make the pictures that the record keeps, so that the report can be drawn from it alone."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.decision_pictures import decision_pictures
from weaklink.audit.misses.pictures import miss_pictures
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.featured import Featured, Flipped
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.keys import GALLERY, class_patch_key, flip_key, image_key, patch_key
from weaklink.data.split import balanced_order
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.galleries import cached_pictures, patches_at
from weaklink.page.overlays import whole_picture
from weaklink.page.thumbnails import input_pictures, is_black, thumbnail
from weaklink.peaks import Peak, peaks, top_peaks
from weaklink.subject.prepared import Prepared
from weaklink.tasks import task_of

# The patches that excite a channel most are sought in at most this many swept images.
SEARCHED_IMAGES = 1000
# This many of the best patches are tried, since black ones are left out.
TRIED_PATCHES = 30
# This many of the images that the model gets wrong are kept, for a review against another model.
KEPT_MISTAKES = 300
# Images that are neither mistakes nor featured get a picture for as long as there is room.
ROOM_BYTES = 4_500_000
MOST_OTHERS = 3000
OTHERS_IN_A_HURRY = 100
# A classifier's pictures have the smaller side if there are many images.
SIDE = 176
SMALL_SIDE = 128
MANY_IMAGES = 500


def audit_pictures(
    record: AuditRecord, model: Model, data: Prepared, is_hurried: bool
) -> dict[str, bytes]:
    """Returns JPEG files of images, patches and decisions, by the keys that `report.keys` makes."""
    figures = Figures(record)
    featured = Featured(figures)
    maker = PictureMaker(model, data)
    needed = dict.fromkeys([*featured.image_hashes(), *sorted(_mistakes(record))])
    pictures = {image_key(digest): maker.thumbnail(digest) for digest in needed}

    room = ROOM_BYTES - sum(map(len, pictures.values()))
    others = [digest for digest in _most_flipped_first(figures) if digest not in needed]
    for digest in others[: OTHERS_IN_A_HURRY if is_hurried else MOST_OTHERS]:
        content = maker.thumbnail(digest)
        if (room := room - len(content)) < 0:
            break
        pictures[image_key(digest)] = content

    pictures |= input_pictures(data)
    pictures |= miss_pictures(featured.misses, data, maker.rows)
    pictures.update(maker.exciting_patches(record, featured))
    if flipped := featured.lost_patches():
        pictures.update(maker.lost_patches(flipped))
    if task_of(model.info).sees_whole_images:
        pictures |= decision_pictures(featured, model, data, maker.rows)
    return pictures


class PictureMaker:
    """Encodes whole images and patches of them, and keeps the last few images open."""

    def __init__(self, model: Model, data: Prepared) -> None:
        self._model = model
        self._data = data
        self._opened = cached_pictures(data)
        self.rows = {digest: row for row, digest in enumerate(data.hashes)}

    def thumbnail(self, digest: str) -> bytes:
        row = self.rows[digest]
        if task_of(self._model.info).picks_one_class:
            side = SMALL_SIDE if len(self.rows) > MANY_IMAGES else SIDE
            return thumbnail(self._opened(row), side)
        # The record's boxes are in fractions of the whole image, and are laid over this.
        return thumbnail(whole_picture(self._data, row, self._opened(row)), SIDE)

    def exciting_patches(
        self, record: AuditRecord, featured: Featured
    ) -> Iterator[tuple[str, bytes]]:
        """Yields the patches that excite each featured channel most, with their keys.

        A class that depends on a channel also gets the best patches among its own images.
        """
        data = self._data
        swept = [self.rows[digest] for digest in swept_images(record)["hash"].to_pylist()]
        searched = sorted(balanced_order(data.strata, np.array(swept), 0)[:SEARCHED_IMAGES])
        groups = [[channel] for channel in featured.channels]
        best = top_peaks(self._model, data.inputs, groups, len(searched), rows=searched)
        ranked = dict(zip(featured.channels, best, strict=True))

        def gallery(channel: Channel, candidates: list[Peak]) -> Iterator[tuple[int, bytes]]:
            cuts = (self._cut(channel, peak) for peak in candidates[:TRIED_PATCHES])
            return enumerate(itertools.islice(itertools.filterfalse(is_black, cuts), GALLERY))

        for channel, candidates in ranked.items():
            for rank, content in gallery(channel, candidates):
                yield patch_key(channel, rank), content
        cases = record.cases
        for shown in (each for each in featured.classes if each.depends_on):
            is_of_class = cases["label"].to_numpy() == shown.class_index
            holders = {self.rows[digest] for digest in cases["hash"].to_numpy()[is_of_class]}
            channel = shown.depends_on[0].channel
            candidates = [peak for peak in ranked[channel] if peak.row in holders]
            for rank, content in gallery(channel, candidates):
                yield class_patch_key(shown.class_index, rank), content

    def lost_patches(self, flipped: list[Flipped]) -> Iterator[tuple[str, bytes]]:
        """Yields the patch of each image in which its flipping channel responds most."""
        rows = [self.rows[digest] for digest, _ in flipped]
        groups = [[channel] for _, channel in flipped]
        for place, image_peaks in enumerate(
            peaks(self._model, self._data.inputs.subset(rows), groups)
        ):
            digest, channel = flipped[place]
            if (peak := image_peaks[place]).value > 0:
                yield flip_key(digest, channel), self._cut(channel, replace(peak, row=rows[place]))

    def _cut(self, channel: Channel, peak: Peak) -> bytes:
        return patches_at(self._model.layer(channel[0]), [peak], self._opened)[0]


def _most_flipped_first(figures: Figures) -> list[str]:
    """Returns the hash of every image that was predicted. Those that were not swept come last."""
    swept = swept_images(figures.record)["hash"]
    order = np.argsort(-np.bincount(figures.flips.image, minlength=len(swept)), kind="stable")
    hashes = swept.take(order).to_pylist() + figures.record.predictions["hash"].to_pylist()
    return list(dict.fromkeys(hashes))


def _mistakes(record: AuditRecord) -> set[str]:
    """Returns the hashes of images that the model gets wrong.

    Whatever a new model loses or gains against this one is a mistake of one of the two.
    """
    table = record.predictions if record.decisions is None else record.decisions
    labels = table["label"].to_numpy()
    hashes = table["hash"].to_numpy()
    kept = set[str]()
    for column in {"prediction", "shipped"}.intersection(table.column_names):
        is_wrong = table[column].to_numpy() != labels
        # The order of hashes is random, so the commonest confusions keep their share.
        kept.update(sorted(set(hashes[is_wrong]))[:KEPT_MISTAKES])
    if not record.summary.labelled:
        # With no labels, any image could be the one that changes.
        kept.update(sorted(set(record.predictions["hash"].to_pylist()))[:KEPT_MISTAKES])
    return kept
