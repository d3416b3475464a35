"""Give each channel one cost: the ranking's if it is ranked, or else the sweep's. No model is run."""

import functools

import numpy as np

from weaklink.audit.confusion import tables
from weaklink.audit.confusion.flips import Flips, swept_images
from weaklink.audit.confusion.weakest_schema import RankedChannel
from weaklink.audit.confusion.weights import (
    strata_of,
    sweepable_sizes,
    swept_weights,
    weights_of,
)
from weaklink.audit.record import AuditRecord
from weaklink.layers import Channel, channel_numbers
from weaklink.statistics import difference_interval, effective_size, image_weights


def channel_costs(record: AuditRecord, flips: Flips) -> dict[Channel, RankedChannel]:
    """List the ranked channels in their order, and then every other channel, the worst first."""
    layers = record.summary.layers
    swept = swept_images(record)
    weights = swept_weights(record)
    size = effective_size(
        image_weights(strata_of(record, swept), sweepable_sizes(record), weights_of(swept))
    )
    numbers = channel_numbers(layers)
    starts = np.array([numbers[layer.tensor, 0] for layer in layers])
    harms = weights[flips.image] * flips.harm / len(swept)
    lost, gained = (
        np.bincount(starts[flips.layer] + flips.channel, part, len(numbers)).clip(0, 1).round(9)
        for part in (np.maximum(harms, 0), np.maximum(-harms, 0))
    )
    # The interval is wider than it need be for an image that can lose a part of its weight.
    interval = functools.cache(functools.partial(difference_interval, count=size))

    costs = {ranked.channel: ranked for ranked in record.summary.weakest.ranking}
    for channel, drop in tables.drops(tables.channel_table(flips, layers, weights)).items():
        if channel not in costs:
            number = numbers[channel]
            bounds = interval(lost[number], gained[number])
            costs[channel] = RankedChannel(
                channel=channel, drop=drop, images=len(swept), interval=bounds
            )
    return costs
