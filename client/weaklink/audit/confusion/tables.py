"""What the flips say by channel, by layer and by image. No model is run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weaklink.arrays import Array
from weaklink.audit.confusion.flips import (
    KINDS,
    Flips,
    channel_starts,
    pair_number,
    split_pair,
    swept_images,
)
from weaklink.audit.record import AuditRecord
from weaklink.audit.schema import AuditSummary, LayerFlips
from weaklink.layers import Channel, Layer
from weaklink.tasks import TASKS


def channel_table(flips: Flips, layers: Sequence[Layer], weights: Array) -> pa.Table:
    """A row per channel, the most harmful first. `weights` are from `swept_weights`.

    `drop` is the channel's cost in accuracy: exact after a full sweep, and otherwise an estimate.
    """
    starts = channel_starts(layers)
    number = starts[flips.layer] + flips.channel
    kind = flips.kind
    counts = {
        f"{x}s": np.bincount(number[kind == i], minlength=starts[-1]) for i, x in enumerate(KINDS)
    }
    harm = weights[flips.image] * flips.harm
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

    def of_layer(layer: Layer, own: Flips) -> LayerFlips:
        return LayerFlips(
            tensor=layer.tensor,
            flips=len(own),
            channels=len(np.unique(own.channel)),
            cosine=mean(own.cosine),
            value_ratio=mean(own.value_ratio),
        )

    return [of_layer(layer, flips[flips.layer == index]) for index, layer in enumerate(layers)]


@dataclass(frozen=True)
class Side:
    """The swept images that are predicted as one class of a pair."""

    # Those that some channel turns to the other class, the most easily turned first.
    flipping: list[str]
    # Those labelled as either class that no channel turns to the other, the most confident first.
    steady: list[str]


def swept_cases(record: AuditRecord) -> tuple[pa.Table, Array]:
    """Those of `record.cases` that are of swept images, and each one's place among those images."""
    cases = record.cases.filter(record.cases["split"].to_numpy() == "swept")
    places = pc.index_in(cases["image"], swept_images(record)["image"])
    return cases, places.to_numpy().astype(int)


def pair_side(flips: Flips, record: AuditRecord, own: int, other: int) -> Side:
    """One half of the paper's Figures 4 and 5."""
    swept = swept_images(record)
    turned = np.bincount(
        flips.image[(flips.before == own) & (flips.after == other)], minlength=len(swept)
    )
    cases, places = swept_cases(record)
    labels, predictions, own_margins = (
        cases[x].to_numpy() for x in ("label", "prediction", "margin")
    )
    margins = np.zeros(len(swept))
    np.fmax.at(margins, places[predictions == own], own_margins[predictions == own])
    order = np.lexsort((-margins, -turned))
    holds_it = np.isin(
        np.arange(len(swept)), places[(predictions == own) & np.isin(labels, (own, other))]
    )
    steady = (turned == 0) & holds_it
    return Side(
        *(swept["image"].take(order[mask[order]]).to_pylist() for mask in (turned > 0, steady))
    )


def case_table(record: AuditRecord, flips: Flips) -> pa.Table:
    """The cases of the swept and the scored images, with the sweep's evidence beside each decision.

    That is null for held-out images.
    """
    table = record.cases.filter(np.isin(record.cases["split"].to_numpy(), ("swept", "held_out")))
    cases, places = swept_cases(record)
    numbers = cases["decision"].to_numpy() if "decision" in cases.column_names else 0 * places
    # Each swept case's place in the table, and each flip's case. A detector's new objects have none.
    rows = np.flatnonzero(table["split"].to_numpy() == "swept")[numbers >= 0]
    own = pc.index_in(
        pair_number(flips.image, flips.decision),
        pa.array(pair_number(places, numbers)[numbers >= 0]),
    )
    flips = flips[own.is_valid().to_numpy(zero_copy_only=False)]
    flip_rows = rows[own.drop_null().to_numpy()]

    pairs, times = np.unique(pair_number(flip_rows, flips.after), return_counts=True)
    rivals = np.zeros(len(table), int)
    # The last assignment stands: the most frequent class, and of those the first.
    for row, after in map(split_pair, pairs[np.lexsort((-pairs, times))].tolist()):
        rivals[row] = after
    flipping = np.bincount(flip_rows, minlength=len(table))
    correcting = np.bincount(
        flip_rows[flips.kind == KINDS.index("correction")], minlength=len(table)
    )
    is_unknown = ~np.isin(np.arange(len(table)), rows)
    table = table.append_column("flipping_channels", pa.array(flipping, mask=is_unknown))
    table = table.append_column("correcting_channels", pa.array(correcting, mask=is_unknown))
    return table.append_column("flips_to", pa.array(rivals, mask=flipping == 0))


def fragile_images(table: pa.Table) -> pa.Table:
    """From `case_table`: the decisions that are right, the narrowest margin first."""
    return table.filter(table["label"].to_numpy() == table["prediction"].to_numpy()).sort_by(
        "margin"
    )


def suspect_labels(table: pa.Table, summary: AuditSummary) -> pa.Table:
    """From `case_table`: the labels that the model confidently contradicts, the least likely first.

    It names another class, or finds something that has no label. An object or a region that it
    merely misses says nothing against its label. Last come those that a shortcut, or a class that
    the model hardly knows, would explain.
    """
    is_contradicted = TASKS[summary.task].contradicts_labels(table)
    wrong = table.filter(is_contradicted).sort_by("label_probability")
    marked = [shortcut.class_index for shortcut in summary.shortcuts]
    doubted = marked + [own.class_index for own in summary.failing_classes]
    is_explained = np.isin(wrong["label"], doubted) | np.isin(wrong["prediction"], marked)
    return wrong.take(np.argsort(is_explained, kind="stable"))
