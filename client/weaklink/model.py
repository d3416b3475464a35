"""An uploaded model: the parts that an audit is made of, for people who build their own."""

import math
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt
from scipy import special

from weaklink.errors import InputError, ServiceError
from weaklink.record.schema import Layer, find_layer
from weaklink.transport.base import Transport, overlapped
from weaklink.transport.files import ModelFiles
from weaklink_proto.tensors import DTYPES, Array, decode, encode
from weaklink_proto.v1 import weaklink_pb2 as pb

# Bounds on one call: its size on the wire, and roughly its work.
BATCH_BYTES = 8 << 20
BATCH_ROWS = 512
BATCH_COST = {"cpu": 4e12, "cuda": 1e14}


@dataclass(frozen=True)
class Flip:
    """Suppressing one channel changed one image's prediction."""

    image: int
    layer: str
    channel: int
    before: int
    after: int
    cosine: float
    value_ratio: float


@dataclass(frozen=True)
class Swept:
    """One sweep call's results."""

    # [images, classes]
    scores: Array
    flips: list[pb.Flips]
    method: pb.Method


@dataclass(frozen=True)
class Inputs:
    """Model-ready images that are read only when a call needs them."""

    count: int
    shape: tuple[int, ...]
    read: Callable[[Sequence[int]], Array]
    # For messages.
    name: Callable[[int], str] = str

    def subset(self, rows: Sequence[int] | Array) -> "Inputs":
        def read(some: Sequence[int]) -> Array:
            return self.read([rows[row] for row in some])

        return Inputs(len(rows), self.shape, read, lambda row: self.name(rows[row]))


Images = npt.ArrayLike | Inputs
# A class index, or channels of one layer.
Target = int | Sequence[tuple[str | Layer, int]]


@dataclass(frozen=True)
class Model:
    """Made by `Client.upload`. Images are model-ready arrays, one per row."""

    transport: Transport = field(repr=False)
    files: ModelFiles = field(repr=False)
    description: pb.DescribeResponse = field(repr=False)
    output: str = ""
    # The tensors of the layers that calls work on, what they become, and the batches' memory.
    chosen: tuple[str, ...] = ()
    fills: Mapping[str, Array] = field(default_factory=dict, repr=False)
    memory: int = 0
    # Whether `using` chose the layers. If not, they are the defaults at the input's size.
    has_own_layers: bool = False

    @classmethod
    def describe(
        cls, transport: Transport, files: ModelFiles, output: str = "", shape: Sequence[int] = ()
    ) -> "Model":
        request = pb.DescribeRequest(
            model=pb.ModelRef(id=files.id, output=output), image_shape=shape
        )
        (description,) = transport.call("Describe", request, files)
        defaults = tuple(layer.tensor for layer in description.layers if layer.is_default)
        return cls(transport, files, description, output, defaults)

    @property
    def classes(self) -> int:
        """Raises InputError, with the reason, if the model is not a classifier."""
        if not self.description.classes:
            raise InputError(self.description.refusal)
        return self.description.classes

    @property
    def any_classes(self) -> int:
        """Of a classifier or a 2-D segmentation network."""
        if not (count := self.description.classes or self.description.pixel_classes):
            raise InputError(f"{self.description.refusal} Nor is it a 2-D segmentation network.")
        return count

    @property
    def all_layers(self) -> list[Layer]:
        """Every layer that can be suppressed, in graph order."""
        return [
            Layer(
                tensor=x.tensor, name=x.name, axis=x.axis, channels=x.channels,
                shape=tuple(x.shape), operator=x.operator, default=x.is_default, cost=x.cost,
                dtype=x.dtype, zero=x.zero,
            )
            for x in self.description.layers
        ]  # fmt: skip

    @property
    def layers(self) -> list[Layer]:
        """The layers that a sweep covers: the defaults, unless `using` chose others."""
        return [layer for layer in self.all_layers if layer.tensor in self.chosen]

    def layer(self, name: str | Layer) -> Layer:
        """By tensor name or short name."""
        return find_layer(self.all_layers, name)

    def at_shape(self, shape: Sequence[int]) -> "Model":
        """The model as measured for images of this shape."""
        if list(shape) == self.description.image_shape:
            return self
        return Model.describe(self.transport, self.files, self.output, shape).set_up_as(self)

    def set_up_as(self, other: "Model") -> "Model":
        """This model, with the layers and fills that were chosen for another upload of it."""
        model = self.using(other.chosen if other.has_own_layers else ())
        return replace(model.filled(other.fills), memory=other.memory)

    def using(self, layers: Iterable[str | Layer] | str) -> "Model":
        """The same model with other layers chosen. Choosing none keeps the present ones."""
        named = {self.layer(x).tensor for x in ([layers] if isinstance(layers, str) else layers)}
        chosen = tuple(layer.tensor for layer in self.all_layers if layer.tensor in named)
        return replace(self, chosen=chosen, has_own_layers=True) if chosen else self

    def filled(self, fills: Mapping[str, npt.ArrayLike]) -> "Model":
        """The same model, with suppressed channels taking these values: [channels] by layer."""
        values = {self.layer(name).tensor: np.asarray(x, np.float32) for name, x in fills.items()}
        return replace(self, fills=values)

    def predict(self, x: Images, off: Iterable[tuple[str | Layer, int]] = ()) -> Array:
        """The model's own scores, [images, classes], with some channels suppressed."""
        return np.concatenate(list(self.predict_in_batches(x, off)))

    def predict_in_batches(
        self, x: Images, off: Iterable[tuple[str | Layer, int]] = ()
    ) -> Generator[Array, None, None]:
        (channels,) = channel_sets([off])
        for replies in self.calls("Predict", x, self.description.cost, off=channels):
            yield np.stack([decode(reply.scores) for reply in replies])

    def classify_as_shipped(self, x: Images) -> Array:
        """The predicted classes in a default ONNX Runtime session on the CPU."""
        calls = self.calls("Predict", x, self.description.cost, as_shipped=True)
        return np.array([decode(reply.scores).argmax() for replies in calls for reply in replies])

    def activations(self, x: Images, layer: str | Layer) -> Array:
        """The layer's values, [images, ...], laid out as in the model."""
        found = self.layer(layer)
        size = 4 * math.prod(found.shape)
        calls = self.using([found]).calls("GetActivations", x, self.description.cost, size)
        return np.stack([decode(reply.values) for replies in calls for reply in replies])

    def summaries(self, x: Images) -> Iterator[dict[str, Array]]:
        """For each image, by tensor name: each channel's mean, minimum and maximum, [3, channels]."""
        for (reply,) in self.calls("Summarize", x, self.description.cost):
            for rows in zip(*(decode(reply.summaries[name]) for name in self.chosen), strict=True):
                yield dict(zip(self.chosen, rows, strict=True))

    def means(self, x: Images) -> dict[str, Array]:
        """Each channel's mean over the images and their positions, by tensor name."""
        totals = {layer.tensor: np.zeros(layer.channels) for layer in self.layers}
        for summary in self.summaries(x):
            for name, total in totals.items():
                total += summary[name][0]
        return {name: total / as_inputs(x).count for name, total in totals.items()}

    def distance_from_training(self, x: Images) -> float:
        """How unlike the training images these are, by the model's first BatchNorm."""
        calls = self.calls("CompareStatistics", x, self.description.cost)
        return float(np.mean([reply.distance for (reply,) in calls]))

    def classify(
        self,
        x: Images,
        sets: Sequence[Iterable[tuple[str | Layer, int]]],
        advance: Callable[[int], None] = lambda images: None,
    ) -> Array:
        """The predicted classes, [sets, images], with each set of channels suppressed jointly."""
        batches = []
        cost = len(sets) * self.description.cost
        for (reply,) in self.calls("Suppress", x, cost, sets=channel_sets(sets)):
            batches.append(decode(reply.predictions))
            advance(batches[-1].shape[1])
        return np.hstack(batches)

    def gradient(self, x: Images, target: Target) -> Array:
        """The gradient at each image of a class's logit, or of channels' mean pre-activation."""
        calls = self.calls(
            "GetGradients", x, 3 * self.description.cost, target=target_message(target)
        )
        return np.stack([decode(reply.gradient) for replies in calls for reply in replies])

    def class_maps(
        self, x: Images, class_index: int, groups: Sequence[Iterable[tuple[str | Layer, int]]]
    ) -> list[Array]:
        """Grad-CAM within each group of one layer's channels: [images, *size] for each.

        It is not rectified: negative values speak against the class.
        """
        calls = self.calls(
            "GetClassMaps",
            x,
            3 * self.description.cost,
            groups=channel_sets(groups),
            class_index=class_index,
        )
        maps = [[decode(tensor) for tensor in reply.maps] for replies in calls for reply in replies]
        return [np.stack(column) for column in zip(*maps, strict=True)]

    def grad_cam(self, x: Images, class_index: int, layer: str | Layer | None = None) -> Array:
        """Where a whole layer, by default the last that has positions, speaks for a class."""
        spatial = [own for own in self.layers if math.prod(own.size) > 1] or self.layers
        found = self.layer(layer or spatial[-1])
        (maps,) = self.class_maps(
            x, class_index, [[(found, index) for index in range(found.channels)]]
        )
        return np.asarray(np.maximum(maps, 0))

    def sweep(self, x: Images, layers: Iterable[str | Layer] | str = ()) -> Iterator[Flip]:
        """Suppress each channel in turn, and yield the flips as they arrive."""
        model = self.using(layers)
        inputs = as_inputs(x)

        def work(rows: range) -> list[Flip]:
            swept = model.sweep_batch(inputs, rows)
            before = swept.scores.argmax(axis=1).tolist()
            return [
                Flip(rows[image], found.layer, channel, before[image], after, cosine, ratio)
                for found in swept.flips
                for image, channel, after, cosine, ratio in zip(
                    found.images, found.channels, found.after, found.cosines, found.value_ratios,
                    strict=True,
                )
            ]  # fmt: skip

        for flips in overlapped(self.transport, work, model.sweep_batches(inputs)):
            yield from sorted(flips, key=lambda flip: flip.image)

    def sweep_batches(self, inputs: Inputs) -> list[range]:
        return self.batches(inputs, sum(layer.channels * layer.cost for layer in self.layers))

    def sweep_batch(
        self,
        inputs: Inputs,
        rows: Sequence[int],
        watch: Callable[[list[pb.Flips]], None] = lambda flips: None,
    ) -> Swept:
        """One call. `watch` is given the flips so far, whenever more arrive."""

        def flips(replies: list[pb.SweepResponse]) -> list[pb.Flips]:
            return [reply.flips for reply in replies if reply.HasField("flips")]

        replies = self.call("Sweep", inputs, rows, lambda replies: watch(flips(replies)))
        scores = [decode(reply.clean.scores) for reply in replies if reply.HasField("clean")]
        if sum(map(len, scores)) != len(rows) or not replies[-1].HasField("method"):
            raise ServiceError("The server ended a sweep early. Run the same command again.")
        return Swept(np.concatenate(scores), flips(replies), replies[-1].method)

    def batch_size(self, inputs: Inputs, cost: float = 0, reply_bytes: int = 0) -> int:
        """How many images go in one call, given each one's multiply-adds and reply."""
        by_size = BATCH_BYTES / max(4 * math.prod(inputs.shape), reply_bytes / 4, 1)
        by_work = BATCH_COST[self.transport.info.device] / max(cost, 1)
        return max(1, int(min(by_size, by_work, BATCH_ROWS)))

    def batches(self, inputs: Inputs, cost: float, reply_bytes: int = 0) -> list[range]:
        size = self.batch_size(inputs, cost, reply_bytes)
        rows = range(inputs.count)
        return [rows[start : start + size] for start in rows[::size]]

    def calls(
        self, method: str, x: Images, cost: float, reply_bytes: int = 0, **fields: Any
    ) -> Iterator[list[Any]]:
        """Each batch's responses, in order. A field may be a function of the batch's rows."""
        inputs = as_inputs(x)

        def work(rows: range) -> list[Any]:
            own = {
                name: value(rows) if callable(value) else value for name, value in fields.items()
            }
            return self.call(method, inputs, rows, **own)

        return overlapped(self.transport, work, self.batches(inputs, cost, reply_bytes))

    def call(
        self,
        method: str,
        inputs: Inputs,
        rows: Sequence[int],
        watch: Callable[[list[Any]], None] | None = None,
        **fields: Any,
    ) -> list[Any]:
        batch = pb.Batch(
            model=pb.ModelRef(id=self.files.id, output=self.output),
            images=encode(inputs.read(rows)),
            layers=self.chosen,
            fills={name: encode(values) for name, values in self.fills.items()},
            memory_bytes=self.memory,
        )
        request = getattr(pb, f"{method}Request")(batch=batch, **fields)
        try:
            return self.transport.call(method, request, self.files, watch)
        except InputError as error:
            # The server knows an image only by its row in the call.
            named = re.sub(
                r"image #(\d+)", lambda m: f"image {inputs.name(rows[int(m[1])])}", str(error)
            )
            raise InputError(named) from None


def target_message(target: Target) -> pb.Target:
    if isinstance(target, int | np.integer):
        return pb.Target(class_index=int(target))
    return pb.Target(channels=channel_sets([target])[0])


def channel_sets(sets: Iterable[Iterable[tuple[str | Layer, int]]]) -> list[pb.ChannelSet]:
    def channel(layer: str | Layer, index: int) -> pb.Channel:
        return pb.Channel(layer=layer if isinstance(layer, str) else layer.tensor, index=index)

    return [pb.ChannelSet(channels=[channel(*pair) for pair in pairs]) for pairs in sets]


def as_inputs(x: Images) -> Inputs:
    if isinstance(x, Inputs):
        return x
    array = np.asarray(x)
    if array.ndim < 2 or not array.size or array.dtype.name not in DTYPES:
        raise InputError(
            f"The images are a {array.dtype} array of shape {list(array.shape)}. "
            "Pass model-ready numbers, one image per row."
        )
    return Inputs(len(array), array.shape[1:], lambda rows: array[list(rows)])


def log_probabilities(scores: Array, are_probabilities: bool) -> Array:
    """From a model's scores, [images, classes], applying a softmax only if it has none."""
    scores = scores.astype(np.float64)
    logs: Array = np.log(np.maximum(scores, 1e-30)) if are_probabilities else scores
    return np.asarray(special.log_softmax(logs, axis=1))
