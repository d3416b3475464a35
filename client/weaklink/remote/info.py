"""What the service says about itself and about a model. The .proto describes each field."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import cast

from weaklink.decisions import TaskName
from weaklink.errors import InputError, WeaklinkError
from weaklink.layers import Layer
from weaklink.remote.reasons import typed_error
from weaklink_proto.v1 import weaklink_pb2 as pb


@dataclass(frozen=True)
class ServiceInfo:
    protocol: int
    # By package, with this client's own first.
    versions: dict[str, str]
    device: str
    slots: int
    call_multiply_adds: int
    call_targets: int
    call_bytes: int

    @classmethod
    def of(cls, message: pb.GetInfoResponse) -> "ServiceInfo":
        return cls(
            protocol=message.protocol,
            versions={"client": version("weaklink"), **dict(sorted(message.versions.items()))},
            device=message.device,
            slots=message.slots,
            call_multiply_adds=message.call_multiply_adds,
            call_targets=message.call_targets,
            call_bytes=message.call_bytes,
        )


@dataclass(frozen=True)
class Stem:
    """What the model does to its input before the first convolution."""

    unflattened_shape: tuple[int, ...]
    unflattened_channel_axis: int
    resize_to: tuple[int, ...]
    resize_mode: str
    resize_coordinates: str
    resize_antialias: bool
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    has_statistics: bool

    @classmethod
    def of(cls, message: pb.Stem) -> "Stem":
        return cls(
            unflattened_shape=tuple(message.unflattened_shape),
            unflattened_channel_axis=message.unflattened_channel_axis,
            resize_to=tuple(message.resize_to),
            resize_mode=message.resize_mode,
            resize_coordinates=message.resize_coordinates,
            resize_antialias=message.resize_antialias,
            gains=tuple(message.gains),
            offsets=tuple(message.offsets),
            has_statistics=message.has_statistics,
        )


@dataclass(frozen=True)
class ModelOutput:
    """An output, as a program that runs the file gets it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    squashed_by: str


@dataclass(frozen=True)
class ModelInfo:
    """Shapes leave out the batch axis."""

    # The input. A declared size of 0 is free.
    declared_shape: tuple[int, ...]
    image_shape: tuple[int, ...]
    input_dtype: str
    channel_axis: int
    input_doc: str
    stem: Stem
    # Every layer, in graph order; and by tensor name, those that read each one.
    layers: tuple[Layer, ...]
    feeds: Mapping[str, tuple[str, ...]]
    unsweepable: frozenset[str]
    # Multiply-adds for one image.
    cost: int
    # The output. If the task is None, `classes` is 0 and `refusal` says why.
    task: TaskName | None
    threshold: float
    candidate_threshold: float
    detector_family: str
    map_size: tuple[int, ...]
    assumes_logits: bool
    output: str
    output_found_by: str
    classes: int
    refusal: WeaklinkError = field(compare=False)
    pixel_classes: int
    probabilities: bool
    decision_rule: str
    labels: tuple[str, ...]
    resembles_features: bool
    # The file.
    outputs: tuple[ModelOutput, ...]
    metadata: Mapping[str, str]
    producer: str
    low_precision: str
    # Where it runs. The note is empty unless some of it cannot use the service's GPU.
    device: str
    device_note: str

    @classmethod
    def of(cls, message: pb.DescribeResponse) -> "ModelInfo":
        return cls(
            declared_shape=tuple(message.declared_shape),
            image_shape=tuple(message.image_shape),
            input_dtype=message.input_dtype,
            channel_axis=message.channel_axis,
            input_doc=message.input_doc,
            stem=Stem.of(message.stem),
            layers=tuple(map(_layer, message.layers)),
            feeds={layer.tensor: tuple(layer.feeds) for layer in message.layers},
            unsweepable=frozenset(message.unsweepable),
            cost=message.cost,
            task=cast(TaskName, message.task) or None,
            threshold=message.threshold,
            candidate_threshold=message.candidate_threshold,
            detector_family=message.detector_family,
            map_size=tuple(message.map_size),
            assumes_logits=message.assumes_logits,
            output=message.output,
            output_found_by=message.output_found_by,
            classes=message.task_classes,
            refusal=typed_error(
                InputError, message.refusal, message.refusal_reason, message.refusal_fields
            ),
            pixel_classes=message.pixel_classes,
            probabilities=message.probabilities,
            decision_rule=message.decision_rule,
            labels=tuple(message.labels),
            resembles_features=message.resembles_features,
            outputs=tuple(
                ModelOutput(x.name, x.dtype, tuple(x.shape), x.squashed_by) for x in message.outputs
            ),
            metadata=dict(message.metadata),
            producer=message.producer,
            low_precision=message.low_precision,
            device=message.device,
            device_note=message.device_note,
        )

    @property
    def is_segmentation(self) -> bool:
        return self.pixel_classes > 0

    @property
    def sees_whole_images(self) -> bool:
        """A crop would cut off objects or pixels that the model is meant to decide on."""
        return self.task == "detect" or self.is_segmentation

    @property
    def known_task(self) -> TaskName:
        """Raises InputError, with what was seen, if the model has none."""
        if self.task is None:
            raise self.refusal.detached()
        return self.task

    @property
    def any_classes(self) -> int:
        """The concept calls also take a map of classes that an audit would be unsure of."""
        if count := self.classes or self.pixel_classes:
            return count
        raise self.refusal.detached()


def _layer(message: pb.Layer) -> Layer:
    return Layer(
        tensor=message.tensor,
        name=message.name,
        axis=message.axis,
        channels=message.channels,
        shape=tuple(message.shape),
        operator=message.operator,
        default=message.is_default,
        cost=message.cost,
        dtype=message.dtype,
        zero=message.zero,
        grid=tuple(message.grid) or None,
    )
