"""The pictures of a detector's or a segmenter's audit: whole images, and decisions before and after."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image

from weaklink.audit.confusion.weights import scored_images
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.featured import Flipped
from weaklink.audit.report.keys import GALLERY, change_key, masks_key, weakest_key
from weaklink.decisions import Decisions
from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.overlays import Palette, beside, palette, whole_image, with_boxes, with_mask
from weaklink.page.thumbnails import picture, plain_jpeg
from weaklink.subject.prepared import Prepared


class TaskPictures:
    def __init__(self, model: Model, data: Prepared) -> None:
        self._model = model
        self._data = data
        self._rows = {digest: row for row, digest in enumerate(data.hashes)}
        self._clean: dict[int, Decisions] = {}

    def whole(self, row: int) -> Image.Image:
        """In the image's own proportions, so that the record's boxes can be laid over it."""
        return self._unfitted(row, picture(self._data, row))

    def _unfitted(self, row: int, fitted: Image.Image) -> Image.Image:
        data = self._data
        size = data.scan.image_sizes[row] if data.preprocessing else data.input_format.size
        return whole_image(fitted, data.extent(row), size)

    def changes(self, record: AuditRecord, masks: Sequence[Flipped]) -> dict[str, bytes]:
        """Some scored images with the weakest set off; and a segmenter's flips, which no box can show."""
        summary = record.summary
        pictures: dict[str, bytes] = {}
        if summary.task in ("detect", "segment"):
            rows = self._scored_rows(record)
            pairs = self._before_and_after(rows, summary.weakest.worst_channels)
            pictures |= {weakest_key(place): pair for place, pair in enumerate(pairs)}
        by_channel = defaultdict(list)
        for digest, channel in masks:
            by_channel[channel].append(digest)
        for channel, digests in by_channel.items():
            pairs = self._before_and_after([self._rows[digest] for digest in digests], [channel])
            pictures |= {
                change_key(x, channel): pair for x, pair in zip(digests, pairs, strict=True)
            }
        return pictures

    def masks(self, hashes: Sequence[str]) -> dict[str, bytes]:
        """A segmenter's images: each with its labels, if it has any, beside the model's decisions."""
        rows = [self._rows[digest] for digest in hashes]
        truth = self._data.truth
        pictures = {}
        for digest, row, found in zip(hashes, rows, self._untouched(rows), strict=True):
            labels = truth.of(row, self._data.preprocessing) if truth else None
            unmarked = replace(found, pixels=np.zeros_like(found.pixels))
            pictures[masks_key(digest)] = self._pair(row, labels or unmarked, found)
        return pictures

    def _scored_rows(self, record: AuditRecord) -> list[int]:
        """Those of which the untouched model gets most right."""
        scored = scored_images(record)
        right = scored["weight"].to_numpy() * scored["credit"].to_numpy()
        order = np.argsort(-right, kind="stable")[:GALLERY]
        return [self._rows[scored["hash"][int(place)].as_py()] for place in order if right[place]]

    def _untouched(self, rows: list[int]) -> list[Decisions]:
        if unknown := [row for row in rows if row not in self._clean]:
            decided = self._model.decide(self._data.inputs.subset(unknown))
            self._clean |= zip(unknown, decided, strict=True)
        return [self._clean[row] for row in rows]

    def _before_and_after(self, rows: list[int], off: Sequence[Channel]) -> list[bytes]:
        changed = self._model.decide(self._data.inputs.subset(rows), off)
        return [
            self._pair(row, before, after)
            for row, before, after in zip(rows, self._untouched(rows), changed, strict=True)
        ]

    def _pair(self, row: int, left: Decisions, right: Decisions) -> bytes:
        is_mask = bool(right.pixels.size)
        classes = (np.unique(x.pixels if is_mask else x.classes) for x in (left, right))
        colours = palette(np.concatenate(list(classes)), is_mask)
        return plain_jpeg(beside(self._drawn(row, left, colours), self._drawn(row, right, colours)))

    def _drawn(self, row: int, found: Decisions, colours: Palette) -> Image.Image:
        if found.pixels.size:
            return self._unfitted(row, with_mask(picture(self._data, row), found.pixels, colours))
        is_confident = found.scores >= self._model.info.threshold
        boxes = self._data.boxes_in_image(row, found.boxes)
        return with_boxes(self.whole(row), boxes, found.classes, is_confident, colours)
