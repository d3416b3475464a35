"""The pictures of an explanation: its map, where its channels fire, and similar patches."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink.arrays import Array
from weaklink.data.split import balanced_order
from weaklink.evidence.maps import mapped_layers
from weaklink.explain.record import Explained
from weaklink.layers import Channel
from weaklink.page.overlays import enlarged, outlined
from weaklink.page.thumbnails import heat, jpeg, patch, picture, plain_jpeg
from weaklink.peaks import group_maps, top_peaks
from weaklink.subject.prepared import NO_LABEL, Prepared

SIDE = 300
SIMILAR = 5
# Similar patches are sought in as many of an audit's images as take a few seconds.
SEARCH_BUDGET = 3e11
FEWEST_SEARCHED = 50
MOST_SEARCHED = 1000


@dataclass(frozen=True)
class Pictures:
    """JPEG files, for one decision."""

    image: bytes
    evidence: bytes | None = None
    # A channel that has no positions, or is the same at all of them, has none.
    firing: dict[Channel, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class SimilarPatch:
    content: bytes
    image: str
    label: str


def pictures_of(data: Prepared, row: int, entry: Explained, evidence: Array | None) -> Pictures:
    image = picture(data, row)
    shown = plain_jpeg(outlined(image, entry.box, SIDE) if entry.box else enlarged(image, SIDE))
    if evidence is None:
        return Pictures(shown)
    model = data.model.using(mapped_layers(data.model))
    channels = [x for x in entry.channels if model.layer(x[0]) in mapped_layers(data.model)]
    maps = (
        next(group_maps(model, data.inputs.subset([row]), [[x] for x in channels]))
        if channels
        else []
    )
    firing = {
        channel: plain_jpeg(
            heat(image, (values - np.median(values)) / (values.max() - np.median(values)))
        )
        for channel, values in zip(channels, maps, strict=True)
        if values.max() > np.median(values)
    }
    return Pictures(
        shown, plain_jpeg(heat(image, evidence / max(evidence.max(), 1e-30), SIDE)), firing
    )


def similar_patches(
    data: Prepared, rows: Array, channels: Sequence[Channel]
) -> dict[Channel, list[SimilarPatch]]:
    """For each channel, the patches that excite it most among these images of an audit."""
    count = np.clip(SEARCH_BUDGET / max(data.model.info.cost, 1), FEWEST_SEARCHED, MOST_SEARCHED)
    searched = balanced_order(data.strata, rows, seed=0)[: int(count)].tolist()
    opened = functools.lru_cache(64)(functools.partial(picture, data))
    best = top_peaks(data.model, data.inputs.subset(searched), [[x] for x in channels], SIMILAR)

    def cut(channel: Channel, row: int, position: int) -> SimilarPatch:
        content = jpeg(patch(opened(row), data.model.layer(channel[0]).size, position))
        label = "" if data.labels[row] == NO_LABEL else data.names[data.labels[row]]
        return SimilarPatch(content, data.dataset.ids[row], label)

    return {
        channel: [cut(channel, searched[peak.row], peak.position) for peak in peaks]
        for channel, peaks in zip(channels, best, strict=True)
    }
