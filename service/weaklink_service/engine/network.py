"""One uploaded model at one input shape: its structure, and its plain path."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.engine.device import cpu
from weaklink_service.engine.probe import Shape, probe
from weaklink_service.engine.runtime import Device, Session, compile_on_cpu
from weaklink_service.engine.whole_model import Fills, WholeModel
from weaklink_service.errors import InputError, ServiceError, not_finite
from weaklink_service.graph.axes import channel_axes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.head import Head, find_head
from weaklink_service.graph.layers import Layer, find_layers, resolve
from weaklink_service.graph.load import load
from weaklink_service.graph.pixel_head import find_pixel_head
from weaklink_service.graph.program import Spec, export
from weaklink_service.graph.training_mode import require_evaluation_mode
from weaklink_service.graph.winner import find_winner
from weaklink_service.limits import Limits
from weaklink_service.profiles import Tolerances, tolerances_for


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
        size_hint: Shape = (),
    ) -> None:
        self.source, probed = probe(load(parts, limits), shape, limits, device.cores, size_hint)
        self.flow = Flow(self.source.graph, probed)
        # CUDA has no kernels for most integer operators, and would round the others otherwise.
        self._left_the_gpu = device.kind == "cuda" and self.flow.quantized
        self.device = cpu(device.cores) if self._left_the_gpu else device
        require_evaluation_mode(self.flow)
        self.axes = channel_axes(self.flow)
        self.cost = self.flow.cost(self.flow.nodes)
        self.head: Head | None = None
        # Why it has no head.
        self.refusal = InputError()
        try:
            self.head = find_head(self.flow, probed, output, compile_on_cpu)
        except InputError as error:
            if output:
                raise
            self.refusal = InputError(str(error), error.reason, **error.fields)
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
        self._whole_models: dict[tuple[object, ...], WholeModel] = {}

    @property
    def image_shape(self) -> Shape:
        return self._noise.shape

    @property
    def half_precision(self) -> bool:
        return any(spec.dtype == np.float16 for spec in self.flow.specs.values())

    @cached_property
    def tolerances(self) -> Tolerances:
        return tolerances_for(self.half_precision, self.flow.quantized)

    @property
    def classifier(self) -> Head:
        if self.head is None:
            raise copy.copy(self.refusal)
        return self.head

    @cached_property
    def shipped(self) -> Session:
        """The file as a default session runs it, with every optimisation and no mask."""
        return Session(self.source.exposing([self.classifier.scores]), Device("cpu", lanes=1))

    @cached_property
    def device_note(self) -> str:
        """Empty unless all or a part of the model cannot use the GPU that it was given."""
        if self._left_the_gpu:
            return (
                "This model is quantized, so it runs on the CPU: CUDA lacks its integer operators."
            )
        if self.device.kind == "cpu" or not (operators := self.whole_model(()).cpu_operators):
            return ""
        return (
            f"ONNX Runtime has no CUDA kernel for this model's {', '.join(operators)}, so that runs "
            "on the CPU, and slows the rest."
        )

    def session(self, graph: gs.Graph) -> Session:
        """For a part of the model. Optimising a quantized one would change its results."""
        return Session(export(graph), self.device, optimise=not self.flow.quantized)

    @cached_property
    def _winner(self) -> Session:
        head = self.classifier
        logits = Spec((1, head.width), self.flow.specs[head.logits].dtype)
        return Session(export(find_winner(logits, head)), Device("cpu", 1))

    def log_probabilities(self, logits: Sequence[Array], classes: Array) -> Array:
        """Of one class for each image, from its logits, just as the chain works it out."""
        rows = np.stack([own.ravel()[: self.classifier.width] for own in logits])
        return np.asarray(self._winner.run(rows, np.zeros(1, np.float32), classes)[2])

    def choose(self, names: Iterable[str]) -> tuple[Layer, ...]:
        return resolve(self.layers, names)

    def defaults(self) -> tuple[Layer, ...]:
        if not (layers := tuple(layer for layer in self.layers if layer.is_default)):
            raise InputError(
                "The model has no hidden layer that every path crosses. Name the layers to use.",
                pb.ERROR_REASON_NEEDS_LAYERS,
            )
        return layers

    def whole_model(self, layers: Sequence[Layer], exposed: Sequence[str] = ()) -> WholeModel:
        """Its outputs are the scores, the logits and the exposed tensors."""
        key = (*layers, None, *exposed)
        if key not in self._whole_models:
            # Each holds its own copy of the weights, so only the latest other one stays.
            self._whole_models = dict(list(self._whole_models.items())[-1:])
            # Optimising a quantized model changes its results.
            outputs = [*self.outputs, *exposed]
            optimise = not self.flow.quantized
            whole = WholeModel(self.source, self.device, layers, outputs, optimise)
            self._check(whole)
            self._whole_models[key] = whole
        self._whole_models[key] = self._whole_models.pop(key)
        return self._whole_models[key]

    def _check(self, whole: WholeModel) -> None:
        got = whole.run(self._noise).outputs[1]
        reference = self._expected
        if self.device.kind == "cuda" and self.half_precision:
            # The CPU works in float32 between float16 tensors, so it is no standard for a GPU.
            untouched = Session(self.source.exposing(self.outputs[1:]), self.device)
            (reference,) = untouched.run(np.repeat(self._noise[None], self.source.batch, axis=0))
        expected = reference[0] if got.size < reference.size else reference
        if (error := relative_error(got, expected, floor=1)) > self.tolerances.masks:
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
            raise not_finite("a score", row)
        if head.probabilities:
            return scores
        raised = np.exp(scores - scores.max(axis=0))
        return np.asarray(raised / raised.sum(axis=0))

    def class_scores(self, scores: Array, row: int, suppressed: str = "") -> Array:
        """[classes], refusing any that is not finite."""
        scores = self.classifier.class_scores(scores)
        if not np.isfinite(scores).all():
            raise not_finite("a score", row, suppressed)
        return scores

    def decide(
        self, whole: WholeModel, images: Array, row: int, keep: Mapping[str, Array], fills: Fills
    ) -> tuple[int, Array]:
        """The predicted class on the plain path, which is the first of the highest scores; and the logits."""
        off = [f"{name}[{c}]" for name, kept in keep.items() for c in np.flatnonzero(kept == 0)]
        scores, logits, *_ = whole.run(images[row], keep, fills).outputs
        return int(self.class_scores(scores, row, ", ".join(off[:3])).argmax()), logits
