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
from weaklink.statistics import log_probabilities
from weaklink.subject.prepared import Prepared
from weaklink.tasks import task_of

# These give the number of images and the side of each, where classes are named under an image and
# where they are drawn on it.
NAMED = 8, 176
DRAWN = 3, 320
# A crowded image keeps this many of its labels, and as many of its decisions.
MOST_MARKS = 100


def previews(
    record: AuditRecord, model: Model, data: Prepared
) -> tuple[list[Preview], dict[str, bytes]]:
    """Returns what the record's summary keeps of the previews, and their JPEG files by key."""
    count, side = DRAWN if task_of(model.info).sees_whole_images else NAMED
    rows_by_hash = {digest: row for row, digest in enumerate(data.hashes)}
    rows = [rows_by_hash[digest] for digest in _chosen_hashes(record, count)]
    decided = model.decide(data.inputs.subset(rows))

    entries = []
    pictures = {}
    for place, (row, decisions) in enumerate(zip(rows, decided, strict=True)):
        labels = _labels(data, row)
        preview = Preview(
            image=data.dataset.ids[row],
            labels=None if labels is None else _marks(labels),
            decisions=_marks(decisions, _probabilities(model, decisions)),
        )
        entries.append(preview)
        seen = enlarged(seen_picture(data, row), side)
        pictures[preview_key(place)] = plain_jpeg(seen)
        colours = palette(preview.classes, is_mask=True)
        for part, drawn in (("labels", labels), ("decisions", decisions)):
            if drawn is not None and drawn.pixels.size:
                masked = with_mask(seen, drawn.pixels, colours)
                pictures[preview_key(place, part)] = plain_jpeg(masked)
    return entries, pictures


def _chosen_hashes(record: AuditRecord, count: int) -> list[str]:
    """Picks an image of each of the commonest classes in turn, however well the model does on it."""
    cases = record.cases
    labels = cases["label"].to_numpy()
    hashes, images, sizes = np.unique(
        cases["hash"].to_numpy(), return_inverse=True, return_counts=True
    )
    # Images that hold more than one thing go first, since a mask of background alone shows nothing.
    order = np.lexsort((images, sizes[images] == 1))
    classes, frequencies = np.unique(labels[labels != NOTHING], return_counts=True)
    commonest = classes[np.argsort(-frequencies, kind="stable")][:count]
    holders = [hashes[images[order[labels[order] == index]]] for index in commonest]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*holders))
    # An image with no label and no decision has no case.
    candidates = itertools.chain(in_turn, record.predictions["hash"].to_pylist())
    return list(dict.fromkeys(filter(None, candidates)))[:count]


def _labels(data: Prepared, row: int) -> Decisions | None:
    """Returns an image's labels as the audit read them, with boxes in fractions of the input."""
    if not data.truth:
        return None
    labels = data.truth.of(row, data.preprocessing)
    if labels.pixels.size:
        classes = np.unique(labels.pixels[labels.pixels != NOTHING])
        return Decisions(classes, np.ones(len(classes)), pixels=labels.pixels)
    extent = data.extent(row)
    corners = extent[:2] + labels.boxes.reshape(-1, 2, 2) * (extent[2:] - extent[:2])
    return Decisions(labels.classes, labels.scores, corners.reshape(-1, 4))


def _probabilities(model: Model, decisions: Decisions) -> Array | None:
    """Returns the probability of each decision. Regions have none, and unsure objects are left out."""
    scores = decisions.scores
    if decisions.pixels.size:
        return None
    if len(decisions.boxes):
        return np.asarray(scores[scores >= np.float32(model.info.threshold)])
    if task_of(model.info).picks_one_class:
        scores = np.exp(log_probabilities(scores[None], model.info.probabilities))[0]
    return np.asarray(scores[decisions.classes])


def _marks(decisions: Decisions, probabilities: Array | None = None) -> list[Mark]:
    """Makes a mark for each decision that has a probability or, if none is given, for all of them."""
    count = len(decisions.classes if probabilities is None else probabilities)
    return [
        Mark(
            class_index=decisions.classes[place],
            score=None if probabilities is None else round(float(probabilities[place]), 2),
            box=decisions.boxes[place].round(3).tolist() if len(decisions.boxes) else None,
        )
        for place in range(min(count, MOST_MARKS))
    ]
