"""The passes over the images. Each gathers a summary whose size does not grow with their number."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.concepts import dependence, dissection
from weaklink.data.masks import Masks
from weaklink.data.prepare import Prepared
from weaklink.model import Inputs, Model, channel_sets
from weaklink.progress import Reporter
from weaklink.record.concepts import Concept, Detector, Link
from weaklink.record.schema import Channel, Layer
from weaklink_proto.tensors import Array, decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# Dissection compares on a grid of at most this many points a side.
GRID = 256


def channels_of(concept: Concept) -> list[Channel]:
    return [(concept.layer, index) for index in concept.channels]


def ranges(model: Model, inputs: Inputs, reporter: Reporter) -> dict[str, Array]:
    """Each channel's minimum and maximum about zero: [2, channels]."""
    found = {
        x.tensor: np.array([[np.inf], [-np.inf]]).repeat(x.channels, axis=1) for x in model.layers
    }
    with reporter.task("Measuring the channels", inputs.count) as advance:
        for summary in model.summaries(inputs):
            for name, (low, high) in found.items():
                np.minimum(low, summary[name][1], out=low)
                np.maximum(high, summary[name][2], out=high)
            advance(1)
    return {x.tensor: found[x.tensor] - x.zero for x in model.layers}


class Points:
    """Seeded positions in each layer of some images, and the untouched values there."""

    def __init__(self, model: Model, inputs: Inputs, seed: int) -> None:
        self.inputs = inputs
        generator = np.random.default_rng([seed, 5])
        self._at = {}
        for layer in model.layers:
            size = math.prod(layer.size)
            each = min(size, max(dependence.MOST_POINTS // inputs.count, 1))
            self._at[layer.tensor] = np.array(
                [generator.choice(size, each, replace=False) for _ in range(inputs.count)]
            )
        size = sum(4 * x.channels * self._at[x.tensor].shape[1] for x in model.layers)
        calls = model.calls(
            "Sample",
            inputs,
            model.description.cost,
            size,
            points=lambda rows: self.at(model.chosen, rows),
        )
        parts = [reply.values for (reply,) in calls]
        # By tensor name: [points, channels].
        self.values = {
            name: np.concatenate([decode(x[name]) for x in parts]) for name in model.chosen
        }

    def at(self, tensors: Sequence[str], rows: range) -> dict[str, pb.Tensor]:
        return {name: encode(self._at[name][rows]) for name in tensors}


def reached(model: Model, source: Layer) -> list[str]:
    """The next chosen layer, and any later one that a path reaches past those between."""
    feeds = {layer.tensor: layer.feeds for layer in model.description.layers}
    seen = set[str]()
    pending = list(feeds[source.tensor])
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += [] if name in model.chosen else feeds[name]
    return [name for name in model.chosen if name in seen]


def links(
    model: Model, points: Points, concepts: Sequence[Concept], reporter: Reporter
) -> Iterator[Link]:
    by_layer = defaultdict(list)
    for concept in concepts:
        by_layer[concept.layer].append(concept)
    edges = {name: encode(dependence.bin_edges(points.values[name])) for name in model.chosen[1:]}
    with reporter.task("Linking concepts", len(model.chosen) - 1) as advance:
        for layer in model.layers:
            sources = by_layer[layer.tensor]
            targets = [x for x in reached(model, layer) if by_layer[x]]
            if not (sources and targets):
                continue
            every = [(layer.tensor, index) for index in range(layer.channels)]
            dropped = [channels_of(concept) for concept in sources]
            sets = [every, *(sorted(set(every) - set(own)) for own in dropped), *dropped]
            totals = dict.fromkeys(targets, np.zeros((), np.int32))
            for (reply,) in model.calls(
                "Intervene", points.inputs, len(sets) * model.description.cost, sets=channel_sets(sets),
                points=functools.partial(points.at, targets), edges={name: edges[name] for name in targets},
            ):  # fmt: skip
                totals = {
                    name: total + decode(reply.counts[name]) for name, total in totals.items()
                }
            for name, counts in totals.items():
                found = np.array([dependence.scores(counts[:, x.channels]) for x in by_layer[name]])
                yield Link(
                    sources=[x.id for x in sources], targets=[x.id for x in by_layer[name]],
                    sufficiency=found[:, 0].T.tolist(), necessity=found[:, 1].T.tolist(),
                )  # fmt: skip
            advance(1)


@dataclass
class ClassTotals:
    """Of one class, over the images on which it is predicted."""

    # [1 + sets, 3], as in ScoreResponse.
    totals: Array
    images: int = 0
    # The images with most of its probability: (that sum, row).
    best: tuple[tuple[float, int], ...] = ()

    @property
    def falls(self) -> Array:
        return np.asarray(1 - self.totals[1:, 0] / self.totals[0, 0])

    @property
    def dice(self) -> Array:
        """Against the untouched prediction."""
        return np.asarray(2 * self.totals[1:, 1] / (self.totals[0, 1] + self.totals[1:, 2]))

    @property
    def recall(self) -> Array:
        return np.asarray(self.totals[1:, 1] / self.totals[0, 1])


def class_totals(
    model: Model, inputs: Inputs, sets: Sequence[Sequence[Channel]], keep: int = 0
) -> dict[int, ClassTotals]:
    found: dict[int, ClassTotals] = {}
    cost = model.description.cost + len(sets) * max(
        model.layer(x).cost for x in {x for s in sets for x, _ in s}
    )
    calls = model.calls("Score", inputs, cost, sets=channel_sets(sets))
    for row, reply in enumerate(reply for replies in calls for reply in replies):
        for index, totals in zip(
            reply.classes, np.moveaxis(decode(reply.totals), 2, 0), strict=True
        ):
            own = found.setdefault(index, ClassTotals(np.zeros_like(totals)))
            own.totals += totals
            own.images += 1
            own.best = tuple(sorted([*own.best, (totals[0, 0], row)], reverse=True)[:keep])
    return found


def dissect(
    model: Model,
    data: Prepared,
    rows: list[int],
    masks: Masks,
    limits: dict[str, Array],
    reporter: Reporter,
) -> list[Detector]:
    """The best first."""
    layers = [
        layer.tensor for layer in model.layers if len(layer.size) == 2 and math.prod(layer.size) > 1
    ]
    size = [
        max(side * min(GRID, max(data.frame.size)) // max(data.frame.size), 1)
        for side in data.frame.size
    ]

    def read(some: Sequence[int]) -> Array:
        return masks.read([rows[i] for i in some], data.frame, data.how, size)

    counted = sum(
        np.bincount(read([i]).reshape(-1), minlength=len(masks.labels) + 1)
        for i in range(len(rows))
    )
    # A label that the crop removes from every image has no detector.
    areas = np.maximum(np.asarray(counted)[1:], 1)
    pixels = len(rows) * math.prod(size)

    def gather(task: str, **more: object) -> dict[str, Array]:
        totals = dict.fromkeys(layers, np.zeros((), np.int64))
        with reporter.task(task, None):
            for (reply,) in model.calls(
                "Dissect", data.inputs.subset(rows), 4 * model.description.cost, 0, masks=lambda x: encode(read(x)),
                ranges={name: encode(limits[name]) for name in layers}, bins=dissection.BINS, **more,
            ):  # fmt: skip
                totals = {
                    name: total + decode(reply.counts[name]) for name, total in totals.items()
                }
        return totals

    cuts = {
        name: dissection.thresholds(x, areas) for name, x in gather("Dissecting (1 of 2)").items()
    }
    overlaps = gather(
        "Dissecting (2 of 2)", thresholds={name: encode(x[0]) for name, x in cuts.items()}
    )
    detectors = []
    for name, (_, on) in cuts.items():
        scores = dissection.iou(overlaps[name], on, areas)
        chance = dissection.chance(on, areas, pixels)[0]
        detectors += [
            Detector(
                layer=name, channel=channel, label=masks.labels[label], iou=scores[0, label, channel],
                iou_at_99=scores[1, label, channel], chance=chance[label, channel],
            )
            for label, channel in np.argwhere(dissection.is_detector(scores[0], chance)).tolist()
        ]  # fmt: skip
    return sorted(detectors, key=lambda x: -x.iou)
