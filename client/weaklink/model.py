"""An uploaded model: the parts that an audit is made of, for people who build their own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from weaklink import remote
from weaklink.arrays import Array
from weaklink.decisions import AS_FOUND, Decisions, TaskChoice, TaskName
from weaklink.errors import NeedsLayersError
from weaklink.layers import AnyChannel, Layer, find_layer
from weaklink.remote.gradient_calls import Target
from weaklink.remote.inputs import ModelReady, as_inputs
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport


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


@dataclass(frozen=True)
class Model(remote.UploadedModel):
    """Made by `Client.upload`. Images are model-ready: an array with one per row, or `Inputs`."""

    # Whether `using` chose the layers. If not, they are the defaults at the input's size.
    has_own_layers: bool = False

    @property
    def classes(self) -> int:
        """Raises InputError, with the reason, if the model's task is not known."""
        return self.info.classes if self.info.known_task else 0

    @property
    def task(self) -> TaskName:
        """Raises InputError, with the reason, if it is not known."""
        return self.info.known_task

    @property
    def all_layers(self) -> list[Layer]:
        """Every layer that can be suppressed, in graph order."""
        return list(self.info.layers)

    def layer(self, name: str | Layer) -> Layer:
        """By tensor name or short name."""
        return find_layer(self.info.layers, name)

    def using(self, layers: Iterable[str | Layer] | str) -> "Model":
        """The same model with other layers chosen. Choosing none keeps the present ones."""
        names = [layers] if isinstance(layers, str) else layers
        tensors = {self.layer(name).tensor for name in names}
        chosen = tuple(layer.tensor for layer in self.info.layers if layer.tensor in tensors)
        return replace(self, chosen=chosen, has_own_layers=True) if chosen else self

    def filled(self, fills: Mapping[str, npt.ArrayLike]) -> "Model":
        """The same model, with suppressed channels taking these values: [channels] by layer."""
        values = {self.layer(name).tensor: np.asarray(x, np.float32) for name, x in fills.items()}
        return replace(self, fills=values)

    def predict(self, x: ModelReady, off: Iterable[AnyChannel] = ()) -> Array:
        """The model's own scores, [images, classes], with some channels suppressed."""
        return np.concatenate(list(remote.predict(self, as_inputs(x), off)))

    def decide(self, x: ModelReady, off: Iterable[AnyChannel] = ()) -> list[Decisions]:
        """Each image's decisions, with some channels suppressed. Boxes are in fractions of the input."""
        return [own for batch in remote.decide(self, as_inputs(x), off) for own in batch]

    def activations(self, x: ModelReady, layer: str | Layer) -> Array:
        """The layer's values, [images, ...], laid out as in the model."""
        return np.stack(list(remote.get_activations(self, as_inputs(x), self.layer(layer))))

    def means(self, x: ModelReady) -> dict[str, Array]:
        """Each channel's mean over the images and their positions, by tensor name."""
        inputs = as_inputs(x)
        totals = {layer.tensor: np.zeros(layer.channels) for layer in self.layers}
        for summaries in remote.summarize(self, inputs):
            for tensor, total in totals.items():
                total += summaries[tensor].mean
        return {tensor: total / inputs.count for tensor, total in totals.items()}

    def classify(
        self,
        x: ModelReady,
        sets: Sequence[Iterable[AnyChannel]],
        advance: Callable[[int], None] = lambda images: None,
    ) -> Array:
        """A classifier's predictions, [sets, images], with each set of channels suppressed jointly."""
        batches = []
        for predictions in remote.suppress(self, as_inputs(x), sets):
            batches.append(predictions)
            advance(predictions.shape[1])
        return np.hstack(batches)

    def sweep(self, x: ModelReady, layers: Iterable[str | Layer] | str = ()) -> Iterator[Flip]:
        """Suppress each channel in turn, and yield the flips as they arrive."""
        for batch in remote.sweep(self.using(layers), as_inputs(x)):
            yield from sorted(_flips_in(batch), key=lambda flip: flip.image)

    def shifts(self, x: ModelReady, channels: Iterable[AnyChannel] = ()) -> dict[str, Array]:
        """How far each suppression moves the decision: [images, channels] by tensor name.

        That is the change in the logarithm of the clean decisions' probability. If some channels
        are given, the others are not run, and get 0.
        """
        only = [(self.layer(layer), index) for layer, index in channels]
        model = self.using(layer for layer, _ in only)
        batches = [batch.shifts for batch in remote.sweep(model, as_inputs(x), only)]
        return {tensor: np.vstack([own[tensor] for own in batches]) for tensor in model.chosen}

    def gradient(self, x: ModelReady, target: Target) -> Array:
        """The gradient at each image of a class's logit, or of channels' mean pre-activation."""
        return np.stack(list(remote.get_gradients(self, as_inputs(x), target)))

    def class_maps(
        self, x: ModelReady, class_index: int, groups: Sequence[Iterable[AnyChannel]]
    ) -> list[Array]:
        """Grad-CAM within each group of one layer's channels: [images, *size] for each.

        It is not rectified: negative values speak against the class.
        """
        by_image = remote.get_class_maps(self, as_inputs(x), class_index, groups)
        return [np.stack(of_group) for of_group in zip(*by_image, strict=True)]

    def grad_cam(self, x: ModelReady, class_index: int, layer: str | Layer | None = None) -> Array:
        """Where a whole layer, by default the last that has positions, speaks for a class."""
        spatial = [own for own in self.layers if own.has_positions] or self.layers
        # After a transformer's last block, only the class token is read.
        spatial = spatial[:-1] if len(spatial) > 1 and spatial[-1].has_class_token else spatial
        chosen = self.layer(layer or spatial[-1])
        channels = [(chosen, index) for index in range(chosen.channels)]
        (maps,) = self.class_maps(x, class_index, [channels])
        return np.asarray(np.maximum(maps, 0))


def upload(
    transport: Transport,
    files: ModelFiles,
    output: str = "",
    shape: Sequence[int] = (),
    size_hint: Sequence[int] = (),
    choice: TaskChoice = AS_FOUND,
) -> Model:
    """With its default layers chosen. `size_hint` is the size of the caller's images."""
    info = remote.describe(transport, files, output, shape, size_hint, choice)
    defaults = tuple(layer.tensor for layer in info.layers if layer.default)
    return Model(transport, files, info, output, defaults, choice=choice)


def upload_again(
    model: Model, transport: Transport, output: str, shape: Sequence[int], choice: TaskChoice
) -> Model:
    """It keeps the layers and the fills that were chosen for it."""
    fresh = upload(transport, model.files, output, shape, choice=choice)
    fresh = fresh.using(model.chosen if model.has_own_layers else ()).filled(model.fills)
    return replace(fresh, memory=model.memory)


def at_shape(model: Model, shape: Sequence[int]) -> Model:
    """The model as measured for inputs of this shape."""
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
