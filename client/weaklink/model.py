"""An uploaded model: the parts that an audit is made of, for people who build their own."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

import numpy as np
import numpy.typing as npt
from PIL import Image

from weaklink import remote
from weaklink.arrays import Array
from weaklink.data.labels import lookup
from weaklink.decisions import Decisions, TaskChoice, TaskName
from weaklink.errors import NeedsLayersError
from weaklink.inputs import Inputs, ModelReady, as_inputs
from weaklink.layers import AnyChannel, Layer, find_channel, find_layer
from weaklink.outline import Heading, as_html, first_rows
from weaklink.remote.gradient_calls import Target
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink.statistics import log_probabilities


@dataclass(frozen=True)
class Flip:
    """Suppressing one channel changed one decision about an image. A class of -1 is nothing."""

    image: int
    layer: str
    channel: int
    before: int
    after: int
    cosine: float
    value_ratio: float
    decision: int = 0


class ImageReading(Protocol):
    """Turns files and PIL images into inputs, and names the classes. The `subject` package has one."""

    @property
    def keywords(self) -> Mapping[str, Any]: ...

    def inputs(self, model: "Model", images: Any) -> Inputs: ...

    def class_names(self, model: "Model") -> list[str]: ...


# An array is model-ready, with one image per row. Files and PIL images, one or a list, are preprocessed.
Images = ModelReady | os.PathLike[str] | Image.Image | Sequence[os.PathLike[str] | Image.Image]


@dataclass(frozen=True)
class Model(remote.UploadedModel):
    """`Client.upload` makes this. Its methods take a class by name or index, and a channel as "layer[index]"."""

    # Whether `using` chose the layers. If not, they are the defaults at the input's size.
    has_own_layers: bool = False
    reading: ImageReading | None = field(default=None, repr=False)

    def _inputs(self, x: Images) -> Inputs:
        return self.reading.inputs(self, x) if self.reading else as_inputs(cast(ModelReady, x))

    def _class(self, wanted: str | int) -> int:
        is_name = isinstance(wanted, str)
        return lookup.class_index(self.class_names, wanted) if is_name else int(wanted)

    def _channels(self, channels: Iterable[AnyChannel | str]) -> list[AnyChannel]:
        return [find_channel(self.info.layers, x) if isinstance(x, str) else x for x in channels]

    @property
    def class_names(self) -> list[str]:
        return self.reading.class_names(self) if self.reading else [*map(str, range(self.classes))]

    @property
    def classes(self) -> int:
        """Counts the classes. It raises InputError, with the reason, if the model's task is not known."""
        return self.info.classes if self.info.known_task else 0

    @property
    def task(self) -> TaskName:
        """Names the model's task. It raises InputError, with the reason, if that is not known."""
        return self.info.known_task

    @property
    def all_layers(self) -> list[Layer]:
        """Lists every layer that can be suppressed, in graph order."""
        return list(self.info.layers)

    def _repr_html_(self) -> str:
        shape = "x".join(map(str, self.info.image_shape))
        layers = first_rows(
            ["Layer", "Operator", ">Channels", "Size"],
            self.layers,
            lambda x: (x.name, x.operator, x.channels, "x".join(map(str, x.size))),
        )
        return as_html([Heading(f"{self.files.path.name}, for inputs of {shape}"), *layers])

    def layer(self, name: str | Layer) -> Layer:
        """Finds a layer by its tensor's name or its short name."""
        return find_layer(self.info.layers, name)

    def using(self, layers: Iterable[str | Layer] | str) -> "Model":
        """Returns the same model with other layers chosen. Choosing none keeps the present ones."""
        names = [layers] if isinstance(layers, str) else layers
        tensors = {self.layer(name).tensor for name in names}
        chosen = tuple(layer.tensor for layer in self.info.layers if layer.tensor in tensors)
        return replace(self, chosen=chosen, has_own_layers=True) if chosen else self

    def filled(self, fills: Mapping[str, npt.ArrayLike]) -> "Model":
        """Returns the same model, in which suppressed channels take these values: [channels] by layer."""
        values = {self.layer(name).tensor: np.asarray(x, np.float32) for name, x in fills.items()}
        return replace(self, fills=values)

    def predict(self, x: Images, off: Iterable[AnyChannel | str] = ()) -> Array:
        """Gives the model's own scores, [images, classes], with some channels suppressed."""
        return np.concatenate(list(remote.predict(self, self._inputs(x), self._channels(off))))

    def log_probabilities(self, x: Images, off: Iterable[AnyChannel | str] = ()) -> Array:
        """Gives a classifier's log-probabilities, [images, classes], whether or not it ends in a softmax."""
        return log_probabilities(self.predict(x, off), self.info.probabilities)

    def decide(self, x: Images, off: Iterable[AnyChannel | str] = ()) -> list[Decisions]:
        """Gives each image's decisions, with some channels suppressed. Boxes are in fractions of the input."""
        return [
            own
            for batch in remote.decide(self, self._inputs(x), self._channels(off))
            for own in batch
        ]

    def activations(self, x: Images, layer: str | Layer) -> Array:
        """Gives a layer's values, [images, ...], laid out as in the model."""
        return np.stack(list(remote.get_activations(self, self._inputs(x), self.layer(layer))))

    def means(self, x: Images) -> dict[str, Array]:
        """Gives each channel's mean over the images and their positions, by tensor name."""
        inputs = self._inputs(x)
        totals = {layer.tensor: np.zeros(layer.channels) for layer in self.layers}
        for summaries in remote.summarize(self, inputs):
            for tensor, total in totals.items():
                total += summaries[tensor].mean
        return {tensor: total / inputs.count for tensor, total in totals.items()}

    def classify(
        self,
        x: Images,
        sets: Sequence[Iterable[AnyChannel | str]],
        advance: Callable[[int], None] = lambda images: None,
    ) -> Array:
        """Gives a classifier's predictions, [sets, images], with each set of channels suppressed jointly."""
        batches = []
        for predictions in remote.suppress(self, self._inputs(x), list(map(self._channels, sets))):
            batches.append(predictions)
            advance(predictions.shape[1])
        return np.hstack(batches)

    def sweep(self, x: Images, layers: Iterable[str | Layer] | str = ()) -> Iterator[Flip]:
        """Suppress each channel in turn, and yield the flips as they arrive."""
        for batch in remote.sweep(self.using(layers), self._inputs(x)):
            yield from sorted(_flips_in(batch), key=lambda flip: flip.image)

    def shifts(self, x: Images, channels: Iterable[AnyChannel | str] = ()) -> dict[str, Array]:
        """Measures how far each suppression moves the decision: [images, channels] by tensor name.

        That is the change in the logarithm of the clean decisions' probability. If some channels
        are given, the others are not run, and get 0.
        """
        only = [(self.layer(layer), index) for layer, index in self._channels(channels)]
        model = self.using(layer for layer, _ in only)
        batches = [batch.shifts for batch in remote.sweep(model, self._inputs(x), only)]
        return {tensor: np.vstack([own[tensor] for own in batches]) for tensor in model.chosen}

    def gradient(self, x: Images, target: str | int | Iterable[AnyChannel | str]) -> Array:
        """Takes the gradient of a class's logit, or of channels' mean pre-activation, at each image."""
        wanted: Target
        if isinstance(target, str) or not isinstance(target, Iterable):
            wanted = self._class(target)
        else:
            wanted = self._channels(target)
        return np.stack(list(remote.get_gradients(self, self._inputs(x), wanted)))

    def class_maps(
        self, x: Images, class_index: str | int, groups: Sequence[Iterable[AnyChannel | str]]
    ) -> list[Array]:
        """Computes Grad-CAM within each group of one layer's channels: [images, *size] for each group.

        It is not rectified: negative values speak against the class.
        """
        by_image = remote.get_class_maps(
            self, self._inputs(x), self._class(class_index), list(map(self._channels, groups))
        )
        return [np.stack(of_group) for of_group in zip(*by_image, strict=True)]

    @property
    def grad_cam_layer(self) -> Layer:
        """Picks the last of the chosen layers that has positions."""
        require_layers(self.layers)
        spatial = [own for own in self.layers if own.has_positions] or self.layers
        # After a transformer's last block, only the class token is read.
        return spatial[-2] if len(spatial) > 1 and spatial[-1].has_class_token else spatial[-1]

    def grad_cam(
        self, x: Images, class_index: str | int, layer: str | Layer | None = None
    ) -> Array:
        """Maps where a whole layer speaks for a class. By default it is the last layer with positions."""
        chosen = self.layer(layer or self.grad_cam_layer)
        channels = [(chosen, index) for index in range(chosen.channels)]
        (maps,) = self.class_maps(x, class_index, [channels])
        return np.asarray(np.maximum(maps, 0))


def upload(
    transport: Transport,
    files: ModelFiles,
    output: str,
    shape: Sequence[int],
    choice: TaskChoice,
    size_hint: Sequence[int] = (),
) -> Model:
    """Uploads a model, and chooses its default layers. `size_hint` is the size of the caller's images."""
    info = remote.describe(transport, files, output, shape, size_hint, choice)
    defaults = tuple(layer.tensor for layer in info.layers if layer.default)
    return Model(transport, files, info, output, defaults, choice=choice)


def upload_again(
    model: Model, transport: Transport, output: str, shape: Sequence[int], choice: TaskChoice
) -> Model:
    """Has the service describe a model anew, and keeps the layers and fills that were chosen for it."""
    fresh = upload(transport, model.files, output, shape, choice)
    fresh = fresh.using(model.chosen if model.has_own_layers else ()).filled(model.fills)
    return replace(fresh, memory=model.memory, reading=model.reading)


def at_shape(model: Model, shape: Sequence[int]) -> Model:
    """Returns the model as it is measured for inputs of this shape."""
    if tuple(shape) == model.info.image_shape:
        return model
    return upload_again(model, model.transport, model.named_scores, shape, model.choice)


def require_layers(layers: Sequence[Layer]) -> None:
    if not layers:
        raise NeedsLayersError(
            "The model has no hidden layer that every path crosses. Name the layers to use."
        )


def _flips_in(batch: remote.SweptBatch) -> Iterator[Flip]:
    names = ["image", "channel", "before", "after", "cosine", "value_ratio", "decision"]
    for tensor, flips in batch.flips:
        for image, *rest in zip(*(flips[name].tolist() for name in names), strict=True):
            yield Flip(batch.rows[image], tensor, *rest)
