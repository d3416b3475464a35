"""Keep the pictures that the report shows, so that it can be drawn from the record alone."""

import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from weaklink.audit.confusion.flips import swept_images
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.featured import Featured, Flipped
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.keys import GALLERY, class_patch_key, flip_key, image_key, patch_key
from weaklink.audit.task_pictures import TaskPictures
from weaklink.data.split import balanced_order
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.thumbnails import input_pictures, is_black, jpeg, patch, picture, thumbnail
from weaklink.peaks import Peak, peaks
from weaklink.subject.prepared import Prepared

# The patches that excite a channel most are sought in at most this many swept images. Of the best
# so many, those that are not black are kept.
SEARCHED_IMAGES = 1000
TRIED_PATCHES = 30
# Of the images that the model gets wrong, this many are kept for a review against another model.
KEPT_MISTAKES = 300
# Images that are neither those nor featured get a picture for as long as there is room.
ROOM_BYTES = 4_500_000
MOST_OTHERS = 3000
OTHERS_IN_A_HURRY = 100
# A picture's side; and the side where there are over so many images.
SIDE = 176
SMALL_SIDE = 128
MANY_IMAGES = 500


def audit_pictures(
    record: AuditRecord, model: Model, data: Prepared, is_hurried: bool
) -> dict[str, bytes]:
    figures = Figures(record)
    featured = Featured(figures)
    maker = PictureMaker(record, model, data)
    pictures = dict(maker.images([*featured.image_hashes(), *sorted(_mistakes(record))]))
    room = ROOM_BYTES - sum(map(len, pictures.values()))
    others = [x for x in _most_flipped_first(figures) if image_key(x) not in pictures]
    for key, content in maker.images(others[: OTHERS_IN_A_HURRY if is_hurried else MOST_OTHERS]):
        if (room := room - len(content)) < 0:
            break
        pictures[key] = content
    pictures |= input_pictures(data)
    pictures.update(maker.patches(featured))
    pictures.update(maker.lost_patches(featured.lost_patches()))
    if maker.task_pictures:
        pictures |= maker.task_pictures.changes(record, featured.changed_masks())
        pictures |= maker.task_pictures.masks(featured.masked_images())
    return pictures


class PictureMaker:
    """Each method gives keys with their JPEG files."""

    def __init__(self, record: AuditRecord, model: Model, data: Prepared) -> None:
        self._record = record
        self._model = model
        self._data = data
        self._rows = {digest: row for row, digest in enumerate(data.hashes)}
        self._opened = functools.lru_cache(64)(functools.partial(picture, data))
        self.task_pictures = TaskPictures(model, data) if data.grading else None

    def images(self, hashes: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        whole = self.task_pictures.whole if self.task_pictures else self._opened
        is_small = len(self._rows) > MANY_IMAGES and not self.task_pictures
        for digest in dict.fromkeys(hashes):
            yield (
                image_key(digest),
                thumbnail(whole(self._rows[digest]), SMALL_SIDE if is_small else SIDE),
            )

    def patches(self, featured: Featured) -> Iterator[tuple[str, bytes]]:
        """Those that excite each featured channel most; and each class's channel, within the class."""
        data = self._data
        swept = np.array([self._rows[x] for x in swept_images(self._record)["hash"].to_pylist()])
        searched = balanced_order(data.strata, swept, 0)[:SEARCHED_IMAGES].tolist()
        found = peaks(self._model, data.inputs.subset(searched), [[x] for x in featured.channels])
        # For each channel, its peak in each image, the highest first.
        ranked = {
            channel: sorted(
                (Peak(x.value, searched[x.row], x.position) for x in own if x.value > 0),
                reverse=True,
            )
            for channel, own in zip(featured.channels, zip(*found, strict=True), strict=True)
        }
        for channel, own in ranked.items():
            yield from ((patch_key(channel, rank), x) for rank, x in self._best(channel, own))
        cases = self._record.cases
        for shown in (x for x in featured.classes if x.depends_on):
            index = shown.class_index
            holders = set(cases["hash"].filter(cases["label"].to_numpy() == index).to_pylist())
            channel = shown.depends_on[0].channel
            own = [peak for peak in ranked[channel] if data.hashes[peak.row] in holders]
            yield from ((class_patch_key(index, rank), x) for rank, x in self._best(channel, own))

    def lost_patches(self, flipped: list[Flipped]) -> Iterator[tuple[str, bytes]]:
        if not flipped:
            return
        rows = [self._rows[digest] for digest, _ in flipped]
        found = peaks(self._model, self._data.inputs.subset(rows), [[x] for _, x in flipped])
        for place, ((digest, channel), each) in enumerate(zip(flipped, found, strict=True)):
            if each[place].value > 0:
                yield (
                    flip_key(digest, channel),
                    self._cut(channel, rows[place], each[place].position),
                )

    def _best(self, channel: Channel, ranked: list[Peak]) -> Iterator[tuple[int, bytes]]:
        cuts = (self._cut(channel, peak.row, peak.position) for peak in ranked[:TRIED_PATCHES])
        return enumerate(itertools.islice(itertools.filterfalse(is_black, cuts), GALLERY))

    def _cut(self, channel: Channel, row: int, position: int) -> bytes:
        return jpeg(patch(self._opened(row), self._model.layer(channel[0]).size, position))


def _most_flipped_first(figures: Figures) -> list[str]:
    """The hashes of all the images that were predicted."""
    swept = swept_images(figures.record)["hash"]
    order = np.argsort(-np.bincount(figures.flips.image, minlength=len(swept)), kind="stable")
    return list(
        dict.fromkeys(
            [*swept.take(order).to_pylist(), *figures.record.predictions["hash"].to_pylist()]
        )
    )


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
