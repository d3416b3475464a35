"""The plainest path: the whole model, one image at a time, with any chosen layer changed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.runtime import Session
from weaklink_service.graph.edit import Emitter, writes
from weaklink_service.graph.intervention import (
    Intervention,
    Kind,
    add_sites,
    insert_sites,
)
from weaklink_service.graph.layers import Layer
from weaklink_service.graph.load import Source
from weaklink_service.graph.statistics import statistics
from weaklink_service.tasks.task import Outputs


@dataclass(frozen=True)
class ImageResult(Outputs):
    """One image's results."""

    exposed: list[Array]
    # Each layer's `statistics`, [3, channels], after any change to it.
    statistics: list[Array]

    @property
    def size(self) -> int:
        return sum(x.nbytes for x in (self.scores, *self.ends, *self.exposed, *self.statistics))

    def frozen(self) -> "ImageResult":
        """Copy the arrays out of the runtime's memory, as read-only ones that callers can share."""
        return ImageResult(
            scores=_frozen(self.scores),
            ends=[_frozen(end) for end in self.ends],
            exposed=[_frozen(values) for values in self.exposed],
            statistics=[_frozen(values) for values in self.statistics],
        )


def _frozen(values: Array) -> Array:
    copied = np.array(values)
    copied.flags.writeable = False
    return copied


class WholeModel:
    def __init__(
        self,
        source: Source,
        session: Callable[[gs.Graph], Session],
        layers: Sequence[Layer],
        scores: str,
        ends: Sequence[str],
        exposed: Sequence[str],
        kind: Kind,
    ) -> None:
        self.layers = tuple(layers)
        self._kind = kind
        self._batch = source.batch
        outputs = [scores, *ends, *exposed]
        self._first_exposed = 1 + len(ends)
        self._outputs = len(outputs)
        emit = _with_sites(source.graph, layers, kind)
        tensors = [emit.tensors[name] for name in outputs]
        tensors += [statistics(emit, emit.tensors[layer.tensor], layer) for layer in layers]
        self._session = session(emit.finish(tensors))
        self.cpu_operators = self._session.cpu_operators
        self._untouched = {
            layer.tensor: Intervention.untouched(layer).feeds(kind) for layer in layers
        }

    def run(self, image: Array, interventions: Iterable[Intervention] = ()) -> ImageResult:
        """Run one image, with at most one intervention on each of the layers that were chosen."""
        changed = {change.layer.tensor: change.feeds(self._kind) for change in interventions}
        feeds = chain.from_iterable((self._untouched | changed).values())
        results = self._session.run(np.repeat(image[None], self._batch, axis=0), *feeds)
        return ImageResult(
            scores=self._of_one_image(results[0]),
            ends=results[1 : self._first_exposed],
            exposed=[self._of_one_image(x) for x in results[self._first_exposed : self._outputs]],
            statistics=[x[:: self._batch] for x in results[self._outputs :]],
        )

    def _of_one_image(self, values: Array) -> Array:
        return values[0] if values.shape[:1] == (self._batch,) else values


def _with_sites(graph: gs.Graph, layers: Sequence[Layer], kind: Kind) -> Emitter:
    """Copy the whole graph. After the image, its inputs are each layer's `keep` and `fill`."""
    emit = Emitter(graph)
    image = graph.inputs[0]
    emit.input(image.dtype, [], image.name).shape = image.shape
    sites = add_sites(emit, layers, kind)
    for node in graph.nodes:
        emit.copy(node)
        insert_sites(emit, sites, writes(node))
    return emit
