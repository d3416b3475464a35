"""A few images as the model saw them, with their labels and its decisions. A misreading shows in them."""

import itertools

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.preview_schema import Mark, Preview
from weaklink.audit.record import AuditRecord
from weaklink.audit.report.keys import preview_key
from weaklink.decisions import NOTHING, Decisions
from weaklink.model import Model
from weaklink.page.overlays import enlarged, palette, with_mask
from weaklink.page.thumbnails import plain_jpeg, seen_picture
from weaklink.schema import Box
from weaklink.statistics import log_probabilities
from weaklink.subject.prepared import Prepared

# How many images are shown, and the side of each: where classes are named, and where they are drawn.
NAMED = 8, 176
DRAWN = 3, 320
# Of a crowded image's labels, and of its decisions.
MOST_MARKS = 100


def previews(
    record: AuditRecord, model: Model, data: Prepared
) -> tuple[list[Preview], dict[str, bytes]]:
    """What the record keeps of them, and their JPEG files by key."""
    count, side = DRAWN if record.summary.task in ("detect", "segment") else NAMED
    rows_by_hash = {digest: row for row, digest in enumerate(data.hashes)}
    rows = [rows_by_hash[digest] for digest in _chosen_hashes(record, count)]
    decided = model.decide(data.inputs.subset(rows))

    entries = []
    pictures = {}
    for place, (row, found) in enumerate(zip(rows, decided, strict=True)):
        labels = _labels(data, row)
        entries.append(
            Preview(
                image=data.dataset.ids[row],
                labels=None if labels is None else _marks(labels),
                decisions=_marks(found, _scores(model, found)),
            )
        )
        seen = enlarged(seen_picture(data, row), side)
        pictures[preview_key(place)] = plain_jpeg(seen)
        colours = palette(entries[-1].classes, is_mask=True)
        for part, own in (("labels", labels), ("decisions", found)):
            if own is not None and own.pixels.size:
                pictures[preview_key(place, part)] = plain_jpeg(
                    with_mask(seen, own.pixels, colours)
                )
    return entries, pictures


def _chosen_hashes(record: AuditRecord, count: int) -> list[str]:
    """An image of each of the commonest classes in turn, however well the model does on it."""
    cases = record.cases
    labels = cases["label"].to_numpy()
    hashes, images, sizes = np.unique(
        cases["hash"].to_numpy(), return_inverse=True, return_counts=True
    )
    # Those that hold more than one thing go first, since a mask of background alone shows nothing.
    order = np.lexsort((images, sizes[images] == 1))
    classes, frequencies = np.unique(labels[labels != NOTHING], return_counts=True)
    commonest = classes[np.argsort(-frequencies, kind="stable")][:count]
    holders = [hashes[images[order[labels[order] == index]]] for index in commonest]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*holders))
    # An image with no label and no decision has no case.
    candidates = itertools.chain(in_turn, record.predictions["hash"].to_pylist())
    return list(dict.fromkeys(filter(None, candidates)))[:count]


def _labels(data: Prepared, row: int) -> Decisions | None:
    """As the audit read them, with boxes in fractions of the input."""
    if not data.truth:
        return None
    labels = data.truth.of(row, data.preprocessing)
    if labels.pixels.size:
        classes = np.unique(labels.pixels[labels.pixels != NOTHING])
        return Decisions(classes, np.ones(len(classes)), pixels=labels.pixels)
    extent = data.extent(row)
    corners = extent[:2] + labels.boxes.reshape(-1, 2, 2) * (extent[2:] - extent[:2])
    return Decisions(labels.classes, labels.scores, corners.reshape(-1, 4))


def _scores(model: Model, found: Decisions) -> Array | None:
    """The probability of each of the decisions, which come first. A segmenter's have none."""
    if model.task == "segment":
        return None
    if model.task == "detect":
        return np.asarray(found.scores[found.scores >= np.float32(model.info.threshold)])
    probabilities = found.scores
    if model.task == "classify":
        probabilities = np.exp(log_probabilities(found.scores[None], model.info.probabilities))[0]
    return np.asarray(probabilities[found.classes])


def _marks(own: Decisions, scores: Array | None = None) -> list[Mark]:
    """One for each score, or with no scores, for each class."""
    count = len(own.classes if scores is None else scores)
    return [
        Mark(
            class_index=own.classes[place],
            score=None if scores is None else round(float(scores[place]), 2),
            box=_rounded(own.boxes[place]) if len(own.boxes) else None,
        )
        for place in range(min(count, MOST_MARKS))
    ]


def _rounded(box: Array) -> Box:
    left, top, right, bottom = box.round(3).tolist()
    return left, top, right, bottom
