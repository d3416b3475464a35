"""The fast path: the model cut at each layer, so that a suppression runs only what follows it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.batching import Batching, weight_bytes
from weaklink_service.engine.device import across_lanes
from weaklink_service.engine.network import Network
from weaklink_service.engine.route import Route, Scratch, Step, Stop
from weaklink_service.engine.runtime import Session, View, on_host
from weaklink_service.engine.work import Sets, Singles, Work
from weaklink_service.graph.cut import Segment, cut, gate
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.program import Spec, export
from weaklink_service.graph.rewrites.correction import first_consumers
from weaklink_service.graph.verdict import verdict

# The clean tensors of a group of images: the outputs of each segment in turn.
Clean = list[list[View]]


class Chain:
    def __init__(self, network: Network, layers: Sequence[Layer], batching: Batching) -> None:
        self.network = network
        self.batching = batching
        self._scratch = Scratch(network.device)
        self._kept = Scratch(network.device)
        head = network.classifier
        groups = []
        # Which segment starts at each layer.
        self.starts: dict[Layer, int] = {}
        self.consumers = {x: first_consumers(network.flow, x, layers, head.logits) for x in layers}
        for layer in layers:
            groups.append([layer.tensor])
            self.starts[layer] = len(groups)
            if consumers := self.consumers[layer]:
                groups.append([consumer.node.outputs[0].name for consumer in consumers])
        self.segments = cut(network.flow, head.logits, groups)
        if not self.segments[-1].nodes:
            self.segments.pop()
        self.plain = [self.step(segment, segment.graph()) for segment in self.segments]
        if network.source.unbatched:
            # Its first nodes take one image. No suppression runs them.
            self.plain[0] = dataclasses.replace(self.plain[0], rows=1)
        self.gates = {layer: self._gate(layer) for layer in layers}
        # What tuning may replace: any segment, and a gate together with the segment after it.
        self.fast = list(self.plain)
        self.corrections: dict[Layer, Step] = {}
        # By the first of the two segments that each one runs.
        self.fused: dict[int, Step] = {}

        graph = verdict(network.flow.specs[head.logits], head)
        outputs = (Spec((1,), np.dtype(np.int64)), Spec((1,), np.dtype(np.float32)))
        rows = batching.rows([network.flow.specs[head.logits]])
        self._verdict = Step(Session(export(graph), network.device), outputs, rows)
        self.group_size = batching.images(spec for step in self.plain for spec in step.outputs)

    def session(self, graph: gs.Graph) -> Session:
        return Session(export(graph), self.network.device, optimise=not self.network.flow.quantized)

    def specs(self, tensors: Sequence[str]) -> tuple[Spec, ...]:
        return tuple(self.network.flow.specs[name] for name in tensors)

    def step(self, segment: Segment, graph: gs.Graph) -> Step:
        rows = self.batching.rows(segment.tensors, weight_bytes(graph))
        cost = segment.flow.cost(segment.nodes)
        return Step(self.session(graph), self.specs(segment.outputs), rows, cost)

    def _gate(self, layer: Layer) -> Step:
        segment = self.segments[self.starts[layer]]
        specs = self.specs(segment.inputs)
        return Step(self.session(gate(segment, layer)), specs, self.batching.rows(specs))

    def untune(self) -> None:
        self.fast = list(self.plain)
        self.corrections = {}
        self.fused = {}

    def halve(self) -> bool:
        """Halve every batch and let go of the buffers. False if they cannot shrink."""
        steps = [
            *self.plain,
            *self.fast,
            *self.gates.values(),
            *self.corrections.values(),
            *self.fused.values(),
            self._verdict,
        ]
        if max(self.group_size, *(step.rows for step in steps)) == 1:
            return False

        def halved(step: Step) -> Step:
            return dataclasses.replace(step, rows=max(step.rows // 2, 1))

        self.plain = list(map(halved, self.plain))
        self.fast = list(map(halved, self.fast))
        self.gates = {layer: halved(step) for layer, step in self.gates.items()}
        self.corrections = {layer: halved(step) for layer, step in self.corrections.items()}
        self.fused = {index: halved(step) for index, step in self.fused.items()}
        self._verdict = halved(self._verdict)
        self.group_size = max(self.group_size // 2, 1)
        self._scratch = Scratch(self.network.device)
        self._kept = Scratch(self.network.device)
        return True

    def prefix(self, images: Array, base: Sets | None = None) -> Clean:
        """Run each image once, with only `base`'s one set off. The result lasts until the next call.

        What is kept at a layer has the earlier layers' channels off, and not its own.
        """
        gated = {self.starts[layer]: layer for layer in base.layers} if base else {}
        count = len(images)
        clean = [self._kept.take(slot, step.outputs, count) for slot, step in enumerate(self.plain)]
        size = min(step.rows for step in self.plain)

        def run(start: int) -> None:
            inputs = [on_host(images[start : start + size])]
            rows = np.arange(min(size, count - start))
            for index, (step, stored) in enumerate(zip(self.plain, clean, strict=True)):
                if base and (layer := gated.get(index)):
                    masks = base.fills.masks(layer, base.keep(layer, rows * 0))
                    masked = self._scratch.take(0, self.gates[layer].outputs, len(rows))
                    self.gates[layer].session.run_into(
                        [*inputs, *map(on_host, (rows, *masks))], masked
                    )
                    inputs = masked
                outputs = [view.rows(start, len(rows)) for view in stored]
                step.session.run_into(inputs, outputs)
                inputs = outputs

        list(across_lanes(self.network.device, run, range(0, count, size)))
        return clean

    def stops(self, clean: Clean, work: Work) -> list[Stop]:
        """From the first suppressed layer to the logits."""
        first, *later = work.ahead
        start = self.starts[first]
        if isinstance(work, Singles) and first in self.corrections:
            stops = [self.corrected(clean, work, self.corrections[first])]
        else:
            stops = self.gated(clean, work)
        gated = {self.starts[layer]: layer for layer in later}
        index = start + 1
        while index < len(self.fast):
            if layer := gated.get(index):
                feed = functools.partial(_masks, work, layer, lambda rows: np.arange(len(rows)))
                stops.append(Stop(self.gates[layer], feed=feed))
            fused = None if index + 1 in gated else self.fused.get(index)
            stops.append(Stop(fused or self.fast[index]))
            index += 2 if fused else 1
        return stops

    def gated(self, clean: Clean, work: Work) -> list[Stop]:
        layer = work.ahead[0]
        start = self.starts[layer]
        feed = functools.partial(_masks, work, layer, lambda rows: work.images[rows])
        return [Stop(self.gates[layer], clean[start - 1], feed), Stop(self.fast[start])]

    def corrected(self, clean: Clean, work: Singles, step: Step) -> Stop:
        start = self.starts[work.layer]
        values = work.fills.of(work.layer)

        def feed(rows: Array) -> list[Array]:
            return [work.images[rows], work.channels[rows], values[work.channels[rows]]]

        return Stop(step, [*clean[start - 1], *clean[start]], feed)

    def route(self, stops: Sequence[Stop]) -> Route:
        return Route(stops, self.network.device, self._scratch)

    def judged(self, clean: Clean, work: Work, tolerance: float) -> Route:
        """A route whose outputs are each row's winner, and how many classes are close to it."""
        bar = [np.array([tolerance], np.float32)]
        return self.route([*self.stops(clean, work), Stop(self._verdict, feed=lambda _: bar)])


def _masks(work: Work, layer: Layer, pick: Callable[[Array], Array], rows: Array) -> list[Array]:
    return [pick(rows), *work.fills.masks(layer, work.keep(layer, rows))]
