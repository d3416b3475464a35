"""The plainest path: the whole model, one image at a time, with a mask on each chosen layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.load import Source
from weaklink_service.graph.mask import masked, statistics
from weaklink_service.graph.program import export
from weaklink_service.tasks.task import Outputs


@dataclass(frozen=True)
class Fills:
    """What suppressed channels become: [channels] by tensor name, and otherwise zero."""

    values: Mapping[str, Array] = field(default_factory=dict)

    def of(self, layer: Layer) -> Array:
        if layer.tensor not in self.values:
            return np.full(layer.channels, layer.zero, np.float32)
        values = self.values[layer.tensor]
        stored = values if layer.spec.dtype.kind == "f" else values.round()
        return stored.astype(layer.spec.dtype).astype(np.float32)

    def masks(self, layer: Layer, keep: Array) -> tuple[Array, Array]:
        """The `keep` and `fill` inputs for keep [rows, channels]."""
        keep = keep.astype(np.float32)
        return keep, np.where(keep == 0, self.of(layer), np.float32(0))


@dataclass(frozen=True)
class ImageResult(Outputs):
    """One image's results."""

    exposed: list[Array]
    # Per layer, after its mask: [3, channels], as `graph.mask.statistics` lists them.
    statistics: list[Array]


class WholeModel:
    def __init__(
        self,
        source: Source,
        device: Device,
        layers: Sequence[Layer],
        scores: str,
        ends: Sequence[str],
        exposed: Sequence[str],
        optimise: bool,
    ) -> None:
        self.layers = tuple(layers)
        self._batch = source.batch
        outputs = [scores, *ends, *exposed]
        self._first_exposed = 1 + len(ends)
        self._outputs = len(outputs)
        emit = masked(source.graph, layers)
        tensors = [emit.tensors[name] for name in outputs]
        tensors += [statistics(emit, emit.tensors[layer.tensor], layer) for layer in layers]
        self._session = Session(export(emit.finish(tensors)), device, optimise=optimise)
        self.cpu_operators = self._session.cpu_operators
        self._open = [Fills().masks(layer, np.ones((1, layer.channels))) for layer in layers]

    def run(
        self, image: Array, keep: Mapping[str, Array] | None = None, fills: Fills | None = None
    ) -> ImageResult:
        """`keep` gives, by tensor name, a factor per channel: 0 suppresses it."""
        feeds = [np.repeat(image[None], self._batch, axis=0)]
        for layer, untouched in zip(self.layers, self._open, strict=True):
            if keep and layer.tensor in keep:
                feeds += (fills or Fills()).masks(layer, keep[layer.tensor][None])
            else:
                feeds += untouched
        results = self._session.run(*feeds)
        return ImageResult(
            scores=self._of_one_image(results[0]),
            ends=results[1 : self._first_exposed],
            exposed=[self._of_one_image(x) for x in results[self._first_exposed : self._outputs]],
            statistics=[x[:: self._batch] for x in results[self._outputs :]],
        )

    def _of_one_image(self, values: Array) -> Array:
        return values[0] if values.shape[:1] == (self._batch,) else values
