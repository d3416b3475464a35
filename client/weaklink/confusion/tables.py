"""What the flips say by channel, by layer, by class pair and by image. No model is run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from weaklink.confusion.flips import (
    KINDS,
    Flips,
    distinct_images,
    pair_number,
    split_pair,
    swept_images,
)
from weaklink.record.folder import Record
from weaklink.record.schema import Channel, Confusion, Confusions, Layer, LayerFlips
from weaklink_proto.tensors import Array

LISTED_PAIRS = 20


def channel_table(flips: Flips, layers: Sequence[Layer], weights: Array) -> pa.Table:
    """A row per channel, the most harmful first. `weights` has one for each swept image.

    `drop` is the channel's cost in accuracy: exact after a full sweep, and otherwise an estimate.
    """
    starts = np.cumsum([0, *(layer.channels for layer in layers)])
    number = starts[flips.layer] + flips.channel
    kind = flips.kind
    counts = {
        f"{x}s": np.bincount(number[kind == i], minlength=starts[-1]) for i, x in enumerate(KINDS)
    }
    harm = weights[flips.image] * np.array([1, -1, 0])[kind]
    table = pa.table(
        {
            "layer": np.repeat([layer.tensor for layer in layers], np.diff(starts)),
            "channel": np.concatenate([np.arange(layer.channels) for layer in layers]),
            **counts,
            "drop": np.bincount(number, harm, starts[-1]).round(9) / len(weights),
        }
    )
    return table.sort_by([(name, "descending") for name in ("drop", "violations", "drifts")])


def drops(table: pa.Table) -> dict[Channel, float]:
    """From `channel_table`, in its order."""
    layers, channels, values = (table[x].to_pylist() for x in ("layer", "channel", "drop"))
    return dict(zip(zip(layers, channels, strict=True), values, strict=True))


def layer_flips(flips: Flips, layers: Sequence[Layer]) -> list[LayerFlips]:
    def mean(values: Array) -> float | None:
        return float(np.nanmean(values)) if np.isfinite(values).any() else None

    return [
        LayerFlips(
            tensor=layer.tensor,
            flips=len(own),
            channels=len(np.unique(own.channel)),
            cosine=mean(own.cosine),
            value_ratio=mean(own.value_ratio),
        )
        for index, layer in enumerate(layers)
        for own in [flips[flips.layer == index]]
    ]


def confusions(
    flips: Flips, labels: Array, predictions: Array, weights: Array | None = None
) -> Confusions:
    """`labels`, `predictions` and `weights` are those of the swept images."""
    errors = Counter(pair_number(labels, predictions)[labels != predictions].tolist())
    images = []
    counts = Counter[int]()
    # Both kinds are turned to read (true class, other class), as an error does.
    for kind, other in ((KINDS[0], "after"), (KINDS[1], "before")):
        some = flips.of_kind(kind)
        found = distinct_images(pair_number(some.label, getattr(some, other)), some.image)
        pairs, total, distinct = (column.tolist() for column in found)
        images.append(Counter(dict(zip(pairs, distinct, strict=True))))
        counts.update(dict(zip(pairs, total, strict=True)))
    violated, corrected = images
    ranked = sorted(
        counts, key=lambda pair: (-violated[pair] - corrected[pair], -counts[pair], pair)
    )
    hidden = [pair for pair in ranked if pair not in errors]

    def listed(pairs: list[int]) -> list[Confusion]:
        return [
            Confusion(
                label=split_pair(x)[0], other=split_pair(x)[1], errors=errors[x],
                violated=violated[x], corrected=corrected[x], flips=counts[x],
            )
            for x in pairs[:LISTED_PAIRS]
        ]  # fmt: skip

    # A pair's images all have one label, and so one weight.
    by_label = {} if weights is None else dict(zip(labels.tolist(), weights.tolist(), strict=True))
    weighed = {pair: count * by_label.get(split_pair(pair)[0], 1) for pair, count in counts.items()}
    share = sum(weighed[pair] for pair in hidden) / sum(weighed.values()) if counts else None
    return Confusions(
        image_level=listed(sorted(errors, key=lambda pair: (-errors[pair], pair))),
        feature_level=listed(ranked),
        hidden=listed(hidden),
        hidden_pairs=len(hidden),
        seen_share=None if share is None else 1 - share,
        hidden_share=share,
    )


@dataclass(frozen=True)
class Side:
    """The swept images that are predicted as one class of a pair."""

    # Those that some channel turns to the other class, the most easily turned first.
    flipping: list[str]
    # Those labelled as either class that no channel turns to the other, the most confident first.
    steady: list[str]


def pair_side(flips: Flips, swept: pa.Table, own: int, other: int) -> Side:
    """One half of the paper's Figures 4 and 5."""
    turned = np.bincount(
        flips.image[(flips.before == own) & (flips.after == other)], minlength=len(swept)
    )
    labels, predictions, margins = (swept[x].to_numpy() for x in ("label", "prediction", "margin"))
    order = np.lexsort((-margins, -turned))
    steady = (turned == 0) & (predictions == own) & np.isin(labels, (own, other))
    return Side(
        *(swept["image"].take(order[mask[order]]).to_pylist() for mask in (turned > 0, steady))
    )


def image_table(record: Record, flips: Flips) -> pa.Table:
    """images.parquet, with the sweep's evidence beside it. That is null for held-out images."""
    count = len(swept_images(record))
    swept = record.images["split"].to_numpy() == "swept"
    pairs, times = np.unique(pair_number(flips.image, flips.after), return_counts=True)
    rival = np.full(count, -1)
    # The last assignment stands: the most frequent class, and of those the first.
    for pair in pairs[np.lexsort((-pairs, times))].tolist():
        rival[split_pair(pair)[0]] = split_pair(pair)[1]
    columns = {
        "flipping_channels": np.bincount(flips.image, minlength=count),
        "correcting_channels": np.bincount(flips.of_kind("correction").image, minlength=count),
        "flips_to": rival,
    }
    table = record.images
    for name, values in columns.items():
        full = np.full(len(swept), -1)
        full[swept] = values
        table = table.append_column(name, pa.array(full, mask=full < 0))
    return table


def fragile_images(table: pa.Table) -> pa.Table:
    """From `image_table`: the images that are right, the narrowest margin first."""
    return table.filter(table["label"].to_numpy() == table["prediction"].to_numpy()).sort_by(
        "margin"
    )


def suspect_labels(table: pa.Table) -> pa.Table:
    """From `image_table`: the images that are wrong, the least likely label first."""
    wrong = table.filter(table["label"].to_numpy() != table["prediction"].to_numpy())
    return wrong.sort_by("label_probability")
