"""One uploaded model at one input shape: its structure, and its plain path."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.probe import Shape, probe
from weaklink_service.engine.runtime import Device, Session, compile_on_cpu
from weaklink_service.engine.whole import Fills, Whole
from weaklink_service.errors import InputError, ServiceError
from weaklink_service.graph.axes import channel_axes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.head import Head, find_head
from weaklink_service.graph.layers import Layer, find_layers, resolve
from weaklink_service.graph.load import load
from weaklink_service.graph.pixel_head import find_pixel_head
from weaklink_service.graph.training_mode import require_evaluation_mode
from weaklink_service.limits import Limits


def relative_error(got: Array, expected: Array, floor: float = 1e-30) -> float:
    """The largest difference over the largest expected size; infinite if it cannot be taken."""
    got, expected = (np.asarray(x, np.float64).reshape(-1) for x in (got, expected))
    finite = np.isfinite(expected)
    if got.shape != expected.shape or not np.array_equal(finite, np.isfinite(got)):
        return np.inf
    got = got[finite]
    expected = expected[finite]
    return float(np.abs(got - expected).max(initial=0) / np.abs(expected).max(initial=floor))


class Network:
    def __init__(
        self,
        parts: Mapping[str, Path],
        device: Device,
        limits: Limits,
        shape: Shape | None = None,
        output: str = "",
    ) -> None:
        self.device = device
        cores = device.lanes + device.threads - 1
        self.source, probed = probe(load(parts, limits), shape, limits, cores)
        self.flow = Flow(self.source.graph, probed)
        require_evaluation_mode(self.flow)
        self.axes = channel_axes(self.flow)
        self.cost = self.flow.cost(self.flow.nodes)
        self.head: Head | None = None
        self.refusal = ""
        try:
            self.head = find_head(self.flow, probed, output, compile_on_cpu)
        except InputError as error:
            if output:
                raise
            self.refusal = str(error)
        self.layers = find_layers(self.flow, self.axes, self.head, self.source.top_level)
        unzipped = (self.flow.origin(name, {"ZipMap"}) for name in self.flow.outputs)
        tensors = [name for name in unzipped if name in probed]
        if not (self.head or tensors):
            raise InputError("No output of the model is a tensor that depends on its input.")
        self.pixels = None if self.head else find_pixel_head(self.flow, self.axes)
        tensors = [self.pixels.scores] if self.pixels else tensors
        self.outputs = [self.head.scores, self.head.logits] if self.head else [tensors[0]] * 2
        self._noise: Array = probed[self.source.input][0]
        self._expected = probed[self.outputs[1]]
        self._wholes: dict[tuple[object, ...], Whole] = {}

    @property
    def image_shape(self) -> Shape:
        return self._noise.shape

    @property
    def half_precision(self) -> bool:
        return any(spec.dtype == np.float16 for spec in self.flow.specs.values())

    @property
    def classifier(self) -> Head:
        if self.head is None:
            raise InputError(self.refusal)
        return self.head

    @cached_property
    def shipped(self) -> Session:
        """The file as a default session runs it, with every optimisation and no mask."""
        return Session(self.source.exposing([self.classifier.scores]), Device("cpu", lanes=1))

    def choose(self, names: Iterable[str]) -> tuple[Layer, ...]:
        return resolve(self.layers, names)

    def defaults(self) -> tuple[Layer, ...]:
        if not (layers := tuple(layer for layer in self.layers if layer.is_default)):
            raise InputError(
                "The model has no hidden layer that every path crosses. "
                "Pick some from `weaklink layers MODEL --all` and pass them with --layer."
            )
        return layers

    def whole(self, layers: Sequence[Layer], exposed: Sequence[str] = ()) -> Whole:
        """Its outputs are the scores, the logits and the exposed tensors."""
        key = (*layers, None, *exposed)
        if key not in self._wholes:
            # Each holds its own copy of the weights, so only the latest other one stays.
            self._wholes = dict(list(self._wholes.items())[-1:])
            # Optimising a quantized model changes its results.
            outputs = [*self.outputs, *exposed]
            optimise = not self.flow.quantized
            whole = Whole(self.source, self.device, layers, outputs, optimise)
            self._check(whole)
            self._wholes[key] = whole
        self._wholes[key] = self._wholes.pop(key)
        return self._wholes[key]

    def _check(self, whole: Whole) -> None:
        got = whole.run(self._noise).outputs[1]
        expected = self._expected[0] if got.size < self._expected.size else self._expected
        # On CUDA a quantized value can round to the next step.
        limit = 0.1 if self.flow.quantized else 2e-2 if self.half_precision else 1e-3
        if (error := relative_error(got, expected, floor=1)) > limit:
            raise ServiceError(
                f"Adding masks changed the model's output by {error:.2g} of its size, so no result "
                "could be trusted. Please report this model."
            )

    def probabilities(self, output: Array, row: int) -> Array:
        """From one image's first output: [classes, height, width], where a classifier has one pixel."""
        if not (head := self.head or self.pixels):
            raise InputError("The model is neither a classifier nor a 2-D segmentation network.")
        scores = (
            self.pixels.class_scores(output)
            if self.pixels
            else self.class_scores(output, row)[:, None, None]
        )
        if not np.isfinite(scores).all():
            raise InputError(f"The model gave a score that is not finite for image #{row}.")
        if head.probabilities:
            return scores
        raised = np.exp(scores - scores.max(axis=0))
        return np.asarray(raised / raised.sum(axis=0))

    def class_scores(self, scores: Array, row: int, suppressed: str = "") -> Array:
        """[classes], refusing any that is not finite."""
        scores = self.classifier.class_scores(scores)
        if not np.isfinite(scores).all():
            raise InputError(
                f"The model gave a score that is not finite (NaN or infinity) for image #{row}"
                f"{suppressed}. Check the inputs and the model's divisions and logarithms."
            )
        return scores

    def decide(
        self, whole: Whole, images: Array, row: int, keep: Mapping[str, Array], fills: Fills
    ) -> int:
        """The predicted class on the plain path: the first of the highest scores."""
        off = [f"{name}[{c}]" for name, kept in keep.items() for c in np.flatnonzero(kept == 0)]
        scores = whole.run(images[row], keep, fills).outputs[0]
        return int(self.class_scores(scores, row, f" with {', '.join(off[:3])} off").argmax())
