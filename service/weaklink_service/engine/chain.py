"""The fast path: the model cut at each layer, so that a suppression runs only what follows it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import STORED_SHARE, Batching, weight_bytes
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.memo import Memo, digest, is_worth_remembering
from weaklink_service.engine.network import Network
from weaklink_service.engine.pipeline import Pipeline, Scratch, Stage, Step
from weaklink_service.engine.runtime import Device, Session, View, on_host
from weaklink_service.engine.suppressions import ChannelSets, SingleChannels, Suppressions
from weaklink_service.graph.cut import Segment, copy_for_any_batch, cut, pick_and_mask
from weaklink_service.graph.intervention import (
    Kind,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec, export
from weaklink_service.graph.rewrites.correction import Consumer, first_consumers
from weaklink_service.graph.rewrites.row_by_row import copy_row_by_row
from weaklink_service.tasks.task import Comparison

# For a group of images: the outputs of each segment in turn.
CleanTensors = list[list[View]]
# With more layers than this, cuts cost enough that a correction must save this share to get one.
MANY_LAYERS = 12
LEAST_CORRECTED_SHARE = 0.1


@dataclass(frozen=True)
class StepBuilder:
    """Turns graphs into steps for one network."""

    network: Network
    batching: Batching

    def session(self, graph: gs.Graph) -> Session:
        return self.network.session(graph)

    def specs(self, tensors: Sequence[str]) -> tuple[Spec, ...]:
        return tuple(self.network.flow.specs[name] for name in tensors)

    def segment_step(self, segment: Segment, graph: gs.Graph) -> Step:
        rows = self.batching.rows(segment.tensors, weight_bytes(graph))
        cost = segment.flow.cost(segment.nodes)
        return Step(self.session(graph), self.specs(segment.outputs), rows, cost)

    def plain_step(self, segment: Segment) -> Step:
        is_batched = self.batching.most_rows > 1
        copy = copy_row_by_row if self.network.flow.quantized and is_batched else copy_for_any_batch
        return self.segment_step(segment, segment.graph(copy))

    def mask_step(self, segment: Segment, layer: Layer) -> Step:
        specs = self.specs(segment.inputs)
        return Step(self.session(pick_and_mask(segment, layer)), specs, self.batching.rows(specs))

    def reduction_step(self) -> Step:
        """Its outputs are left open, since they can depend on the clean decisions."""
        task = self.network.task
        session = Session(export(task.reduction()), self.network.device)
        return Step(session, (), self.batching.rows(self.specs(task.ends)))


@dataclass(frozen=True)
class Rewrites:
    """The steps that tuning found to be faster than the plain ones."""

    # In the place of one segment, by its index.
    replaced: Mapping[int, Step] = field(default_factory=dict)
    # In the place of several consecutive segments, by their indices.
    fused: Mapping[range, Step] = field(default_factory=dict)
    # In the place of a layer's mask and the segment after it.
    corrections: Mapping[Layer, Step] = field(default_factory=dict)

    def __or__(self, other: "Rewrites") -> "Rewrites":
        return Rewrites(
            {**self.replaced, **other.replaced},
            {**self.fused, **other.fused},
            {**self.corrections, **other.corrections},
        )

    @property
    def steps(self) -> list[Step]:
        return [*self.replaced.values(), *self.fused.values(), *self.corrections.values()]

    def halved(self) -> "Rewrites":
        return Rewrites(
            {index: step.halved() for index, step in self.replaced.items()},
            {index: step.halved() for index, step in self.fused.items()},
            {layer: step.halved() for layer, step in self.corrections.items()},
        )


@dataclass(frozen=True)
class Chain:
    """It never changes. Tuning it, or halving its batches, gives a new one."""

    builder: StepBuilder
    segments: Sequence[Segment]
    # For each layer: the index of the segment that starts at it, and its first linear consumers.
    starts: Mapping[Layer, int]
    consumers: Mapping[Layer, Sequence[Consumer]]
    # A step for each segment, one that masks each layer, and one that reduces the ends.
    plain: Sequence[Step]
    masks: Mapping[Layer, Step]
    reduction: Step
    # How many images' clean tensors are kept at once.
    group_size: int
    # Memory for what passes between steps, and for the clean tensors.
    scratch: Scratch
    kept: Scratch
    # Each image's outputs of the first segment, which no suppression changes. None if it is cheap.
    first_outputs: Memo[list[Array]] | None
    rewrites: Rewrites = Rewrites()

    @classmethod
    def build(cls, network: Network, layers: Sequence[Layer], batching: Batching) -> "Chain":
        builder = StepBuilder(network, batching)
        task = network.task
        consumers = {layer: _consumers_to_correct(network, layer, layers) for layer in layers}
        cuts = []
        starts = {}
        for layer in layers:
            cuts.append([layer.tensor])
            starts[layer] = len(cuts)
            if consumers[layer]:
                cuts.append([consumer.node.outputs[0].name for consumer in consumers[layer]])
        segments = cut(network.flow, task.ends, cuts, task.branches)
        if segments[-1].inputs == segments[-1].outputs:
            segments.pop()
        plain = [builder.plain_step(segment) for segment in segments]
        if network.source.unbatched:
            # Its first nodes take one image. No suppression runs them.
            plain[0] = replace(plain[0], rows=1)
        return cls(
            builder=builder,
            segments=segments,
            starts=starts,
            consumers=consumers,
            plain=plain,
            masks={layer: builder.mask_step(segments[starts[layer]], layer) for layer in layers},
            reduction=builder.reduction_step(),
            group_size=batching.images(spec for step in plain for spec in step.outputs),
            scratch=Scratch(network.device),
            kept=Scratch(network.device),
            first_outputs=_memo_for(plain[0], network, batching),
        )

    @property
    def device(self) -> Device:
        return self.builder.network.device

    @property
    def steps(self) -> list[Step]:
        return [*self.plain, *self.masks.values(), self.reduction, *self.rewrites.steps]

    def fastest(self, index: int) -> Step:
        """The step to run for one segment."""
        return self.rewrites.replaced.get(index, self.plain[index])

    def with_rewrites(self, rewrites: Rewrites) -> "Chain":
        return replace(self, rewrites=rewrites)

    @property
    def can_halve(self) -> bool:
        return max(self.group_size, *(step.rows for step in self.steps)) > 1

    def halved(self) -> "Chain":
        """With every batch half as large."""
        return replace(
            self,
            plain=[step.halved() for step in self.plain],
            masks={layer: step.halved() for layer, step in self.masks.items()},
            reduction=self.reduction.halved(),
            group_size=max(self.group_size // 2, 1),
            rewrites=self.rewrites.halved(),
        )

    def with_new_buffers(self) -> "Chain":
        """Buffers only ever grow, so this is how to let go of large ones."""
        return replace(self, scratch=Scratch(self.device), kept=Scratch(self.device))

    def prefix(
        self, images: Array, base: ChannelSets | None = None, last: Layer | None = None
    ) -> CleanTensors:
        """Run each image once, with only `base`'s one set off. The result lasts until the next call.

        What is kept at a layer has the earlier layers' channels off, and not its own. With `last`,
        it stops once it has all that a suppression at that layer starts from.
        """
        masked_at = {self.starts[layer]: layer for layer in base.layers} if base else {}
        count = len(images)
        needed = self.plain[: self.starts[last] + 1] if last else self.plain
        clean = [self.kept.take(slot, step.outputs, count) for slot, step in enumerate(needed)]
        tensors = [[on_host(images)], *clean]

        def run_batch(index: int, start: int, rows: int) -> None:
            inputs = [view.rows(start, rows) for view in tensors[index]]
            if base and (layer := masked_at.get(index)):
                feeds = _mask_feeds(base, layer, _in_their_order, np.zeros(rows, int))
                masked = self.scratch.take(0, self.masks[layer].outputs, rows)
                self.masks[layer].session.run_into([*inputs, *map(on_host, feeds)], masked)
                inputs = masked
            outputs = [view.rows(start, rows) for view in clean[index]]
            if index == 0 and self.first_outputs:
                _run_or_recall(self.plain[0], images[start:][:rows], outputs, self.first_outputs)
            else:
                self.fastest(index).session.run_into(inputs, outputs)

        def run_share(share: range) -> None:
            for index in range(len(needed)):
                size = self.fastest(index).rows
                for start in share[::size]:
                    run_batch(index, start, min(size, share.stop - start))

        each = math.ceil(count / self.device.lanes)
        shares = [range(start, min(start + each, count)) for start in range(0, count, each)]
        list(across_lanes(self.device, run_share, shares))
        return clean

    def stages(self, clean: CleanTensors, suppressions: Suppressions) -> list[Stage]:
        """From the first suppressed layer to the ends."""
        first, *later = suppressions.ahead
        correction = self.rewrites.corrections.get(first)
        if correction and isinstance(suppressions, SingleChannels):
            stages = [self.corrected_stage(clean, suppressions, correction)]
        else:
            stages = self.masked_stages(clean, suppressions)
        index = self.starts[first] + 1
        for layer in later:
            feed = functools.partial(_mask_feeds, suppressions, layer, _in_their_order)
            stages += self.unmasked_stages(range(index, self.starts[layer]))
            stages.append(Stage(self.masks[layer], feed=feed))
            index = self.starts[layer]
        return stages + self.unmasked_stages(range(index, len(self.segments)))

    def unmasked_stages(self, indices: range) -> list[Stage]:
        """For consecutive segments, with as many of them fused as can be."""
        stages = []
        index = indices.start
        while index < indices.stop:
            spans = [x for x in self.rewrites.fused if x.start == index and x.stop <= indices.stop]
            span = max(spans, key=len, default=None)
            stages.append(Stage(self.rewrites.fused[span] if span else self.fastest(index)))
            index += len(span) if span else 1
        return stages

    def masked_stages(self, clean: CleanTensors, suppressions: Suppressions) -> list[Stage]:
        """The mask of the first suppressed layer, and the segment after it."""
        layer = suppressions.ahead[0]
        start = self.starts[layer]
        feed = functools.partial(_mask_feeds, suppressions, layer, suppressions.images.take)
        return [Stage(self.masks[layer], clean[start - 1], feed), Stage(self.fastest(start))]

    def corrected_stage(self, clean: CleanTensors, singles: SingleChannels, step: Step) -> Stage:
        """What `masked_stages` gives, by way of a correction."""
        start = self.starts[singles.layer]
        fills = singles.fills.of(singles.layer)

        def feed(rows: Array) -> list[Array]:
            return [singles.images[rows], singles.channels[rows], fills[singles.channels[rows]]]

        return Stage(step, [*clean[start - 1], *clean[start]], feed)

    def pipeline(self, stages: Sequence[Stage]) -> Pipeline:
        return Pipeline(stages, self.device, self.scratch)

    def deciding(
        self,
        clean: CleanTensors,
        suppressions: Suppressions,
        comparison: Comparison,
        near_tie: float,
    ) -> Pipeline:
        """A pipeline that ends in the task's reduction."""
        last = self.reduction_stage(comparison, suppressions.images, near_tie)
        return self.pipeline([*self.stages(clean, suppressions), last])

    def reduction_stage(self, comparison: Comparison, images: Array, near_tie: float) -> Stage:
        """`images` has the image of each row."""
        step = replace(self.reduction, outputs=comparison.reduced)
        return Stage(step, feed=lambda rows: comparison.feeds(images[rows], near_tie))


def _memo_for(first: Step, network: Network, batching: Batching) -> Memo[list[Array]] | None:
    size = sum(spec.row_bytes for spec in (network.flow.specs[network.flow.input], *first.outputs))
    room = min(network.device.profile.remembered_bytes, int(STORED_SHARE * batching.memory))
    return Memo(room) if room and is_worth_remembering(first.cost, size) else None


def _run_or_recall(step: Step, images: Array, outputs: list[View], memo: Memo[list[Array]]) -> None:
    """Fill the outputs from the memo if it has every image, and otherwise by running the step."""
    keys = [digest(image) for image in images]
    by_row = [[view.rows(row, 1).host_bytes() for view in outputs] for row in range(len(images))]
    recalled = [*filter(None, map(memo.get, keys))]
    if len(recalled) == len(keys):
        for targets, values in zip(by_row, recalled, strict=True):
            for target, value in zip(targets, values, strict=True):
                target[:] = value
        return
    step.session.run_into([on_host(images)], outputs)
    for key, made in zip(keys, by_row, strict=True):
        memo.keep(key, [values.copy() for values in made], sum(map(len, made)))


def _consumers_to_correct(
    network: Network, layer: Layer, layers: Sequence[Layer]
) -> list[Consumer]:
    consumers = first_consumers(network.flow, layer, layers, network.task.ends)
    saved = network.flow.cost([consumer.node for consumer in consumers])
    is_worth_a_cut = len(layers) <= MANY_LAYERS or saved >= LEAST_CORRECTED_SHARE * layer.cost
    return consumers if is_worth_a_cut else []


def _in_their_order(rows: Array) -> Array:
    return np.arange(len(rows))


def _mask_feeds(
    suppressions: Suppressions, layer: Layer, pick: Callable[[Array], Array], rows: Array
) -> list[Array]:
    """Feed a mask step: which row of its inputs each row takes, then `keep` and `fill`."""
    return [pick(rows), *suppressions.intervention(layer, rows).feeds(Kind.CONSTANT)]
