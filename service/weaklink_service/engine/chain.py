"""The fast path: the model cut at each layer, so that a suppression runs only what follows it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import Batching, weight_bytes
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.engine.pipeline import Pipeline, Scratch, Stage, Step
from weaklink_service.engine.runtime import Device, Session, View, on_host
from weaklink_service.engine.suppressions import ChannelSets, SingleChannels, Suppressions
from weaklink_service.graph.cut import Segment, cut, pick_and_mask
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec, export
from weaklink_service.graph.rewrites.correction import Consumer, first_consumers
from weaklink_service.graph.winner import find_winner

# For a group of images: the outputs of each segment in turn.
CleanTensors = list[list[View]]


@dataclass(frozen=True)
class StepBuilder:
    """Turns graphs into steps for one network."""

    network: Network
    batching: Batching

    def session(self, graph: gs.Graph) -> Session:
        return Session(export(graph), self.network.device, optimise=not self.network.flow.quantized)

    def specs(self, tensors: Sequence[str]) -> tuple[Spec, ...]:
        return tuple(self.network.flow.specs[name] for name in tensors)

    def segment_step(self, segment: Segment, graph: gs.Graph) -> Step:
        rows = self.batching.rows(segment.tensors, weight_bytes(graph))
        cost = segment.flow.cost(segment.nodes)
        return Step(self.session(graph), self.specs(segment.outputs), rows, cost)

    def mask_step(self, segment: Segment, layer: Layer) -> Step:
        specs = self.specs(segment.inputs)
        return Step(self.session(pick_and_mask(segment, layer)), specs, self.batching.rows(specs))

    def winner_step(self) -> Step:
        head = self.network.classifier
        logits = self.network.flow.specs[head.logits]
        session = Session(export(find_winner(logits, head)), self.network.device)
        outputs = (Spec((1,), np.dtype(np.int64)), Spec((1,), np.dtype(np.float32)))
        return Step(session, outputs, self.batching.rows([logits]))


@dataclass(frozen=True)
class Rewrites:
    """The steps that tuning found to be faster than the plain ones."""

    # In the place of one segment, by its index.
    replaced: Mapping[int, Step] = field(default_factory=dict)
    # In the place of two segments, by the index of the first.
    fused: Mapping[int, Step] = field(default_factory=dict)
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
    # A step for each segment, one that masks each layer, and one that reduces the logits.
    plain: Sequence[Step]
    masks: Mapping[Layer, Step]
    winner: Step
    # How many images' clean tensors are kept at once.
    group_size: int
    # Memory for what passes between steps, and for the clean tensors.
    scratch: Scratch
    kept: Scratch
    rewrites: Rewrites = Rewrites()

    @classmethod
    def build(cls, network: Network, layers: Sequence[Layer], batching: Batching) -> "Chain":
        builder = StepBuilder(network, batching)
        logits = network.classifier.logits
        consumers = {x: first_consumers(network.flow, x, layers, logits) for x in layers}
        cuts = []
        starts = {}
        for layer in layers:
            cuts.append([layer.tensor])
            starts[layer] = len(cuts)
            if consumers[layer]:
                cuts.append([consumer.node.outputs[0].name for consumer in consumers[layer]])
        segments = cut(network.flow, logits, cuts)
        if not segments[-1].nodes:
            segments.pop()
        plain = [builder.segment_step(segment, segment.graph()) for segment in segments]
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
            winner=builder.winner_step(),
            group_size=batching.images(spec for step in plain for spec in step.outputs),
            scratch=Scratch(network.device),
            kept=Scratch(network.device),
        )

    @property
    def device(self) -> Device:
        return self.builder.network.device

    @property
    def steps(self) -> list[Step]:
        return [*self.plain, *self.masks.values(), self.winner, *self.rewrites.steps]

    def fastest(self, index: int) -> Step:
        """The step to run for one segment."""
        return self.rewrites.replaced.get(index, self.plain[index])

    def with_rewrites(self, rewrites: Rewrites) -> "Chain":
        return replace(self, rewrites=rewrites)

    @property
    def can_halve(self) -> bool:
        return max(self.group_size, *(step.rows for step in self.steps)) > 1

    def halved(self) -> "Chain":
        """With every batch half as large, and with new buffers."""
        return replace(
            self,
            plain=[step.halved() for step in self.plain],
            masks={layer: step.halved() for layer, step in self.masks.items()},
            winner=self.winner.halved(),
            group_size=max(self.group_size // 2, 1),
            scratch=Scratch(self.device),
            kept=Scratch(self.device),
            rewrites=self.rewrites.halved(),
        )

    def prefix(self, images: Array, base: ChannelSets | None = None) -> CleanTensors:
        """Run each image once, with only `base`'s one set off. The result lasts until the next call.

        What is kept at a layer has the earlier layers' channels off, and not its own.
        """
        masked_at = {self.starts[layer]: layer for layer in base.layers} if base else {}
        count = len(images)
        clean = [self.kept.take(slot, step.outputs, count) for slot, step in enumerate(self.plain)]
        size = min(step.rows for step in self.plain)

        def run(start: int) -> None:
            inputs = [on_host(images[start : start + size])]
            rows = np.arange(min(size, count - start))
            for index, (step, stored) in enumerate(zip(self.plain, clean, strict=True)):
                if base and (layer := masked_at.get(index)):
                    keep, fill = base.fills.masks(layer, base.keep(layer, np.zeros_like(rows)))
                    masked = self.scratch.take(0, self.masks[layer].outputs, len(rows))
                    feeds = [on_host(rows), on_host(keep), on_host(fill)]
                    self.masks[layer].session.run_into([*inputs, *feeds], masked)
                    inputs = masked
                outputs = [view.rows(start, len(rows)) for view in stored]
                step.session.run_into(inputs, outputs)
                inputs = outputs

        list(across_lanes(self.device, run, range(0, count, size)))
        return clean

    def stages(self, clean: CleanTensors, suppressions: Suppressions) -> list[Stage]:
        """From the first suppressed layer to the logits."""
        first, *later = suppressions.ahead
        correction = self.rewrites.corrections.get(first)
        if correction and isinstance(suppressions, SingleChannels):
            stages = [self.corrected_stage(clean, suppressions, correction)]
        else:
            stages = self.masked_stages(clean, suppressions)
        masked_at = {self.starts[layer]: layer for layer in later}
        index = self.starts[first] + 1
        while index < len(self.segments):
            if layer := masked_at.get(index):
                feed = functools.partial(_mask_feeds, suppressions, layer, _in_their_order)
                stages.append(Stage(self.masks[layer], feed=feed))
            fused = None if index + 1 in masked_at else self.rewrites.fused.get(index)
            stages.append(Stage(fused or self.fastest(index)))
            index += 2 if fused else 1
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
        self, clean: CleanTensors, suppressions: Suppressions, near_tie: float
    ) -> Pipeline:
        """A pipeline whose outputs are each row's winner, and how many classes are close to it."""
        tolerance = [np.array([near_tie], np.float32)]
        last = Stage(self.winner, feed=lambda _: tolerance)
        return self.pipeline([*self.stages(clean, suppressions), last])


def _in_their_order(rows: Array) -> Array:
    return np.arange(len(rows))


def _mask_feeds(
    suppressions: Suppressions, layer: Layer, pick: Callable[[Array], Array], rows: Array
) -> list[Array]:
    """For each row: which row of the step's inputs to take, and its `keep` and `fill`."""
    return [pick(rows), *suppressions.fills.masks(layer, suppressions.keep(layer, rows))]
