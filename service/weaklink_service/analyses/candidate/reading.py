"""Read a file's results as a network's task reads the network's own."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.analyses.candidate import scales
from weaklink_service.analyses.candidate.counterparts import (
    list_columns,
    match_inner,
    match_outputs,
    output_holding,
    sides,
)
from weaklink_service.engine.network import Network
from weaklink_service.engine.probe import noise, probe
from weaklink_service.engine.shipped import ShippedFile
from weaklink_service.errors import InputError
from weaklink_service.graph import tail
from weaklink_service.graph.boxes.heads import ListedHead
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.load import Source
from weaklink_service.limits import Limits
from weaklink_service.tasks.candidates import ListedReader
from weaklink_service.tasks.detect import Detect
from weaklink_service.tasks.multi_label import MultiLabel
from weaklink_service.tasks.task import Outputs, Task

# An output that these make from a task's end gives that end back.
UNDONE = tail.PLAIN | {"Softmax", "Sigmoid"}


@dataclass(frozen=True)
class Counterpart:
    """A tensor of the file, and the conversions, in order, that give one of the task's ends."""

    tensor: str
    conversions: Sequence[scales.Conversion]


class Reading:
    """A file's session, and the way from its results to the decisions of the network's task."""

    def __init__(self, network: Network, file: ShippedFile, limits: Limits) -> None:
        self._network = network
        self.file = file
        # A sentence for each difference between the files that is allowed for.
        self.notes: list[str] = []
        self._list = _own_list(network.task)
        # This task decides from what `run` gives.
        self.task = _reading_its_list(network) if self._list else network.task
        self._ends = self._list.outputs if self._list else network.shipped_ends
        self._noise = noise(network.source, network.image_shape)
        tensors = self._find_tensors(limits)
        on_noise = self.file.run(self._noise)
        self._counterparts = [
            Counterpart(tensor, self._conversions(end, tensor, on_noise[tensor]))
            for end, tensor in zip(self._ends, tensors, strict=True)
        ]

    @property
    def tensors(self) -> list[str]:
        """The file's tensors that are read."""
        return [counterpart.tensor for counterpart in self._counterparts]

    def of_changed(self, source: Source) -> "Reading":
        """Read a changed copy of the file in the same way. It must still have the `tensors`."""
        reading = copy.copy(self)
        reading.file = ShippedFile(source, self.tensors)
        return reading

    def run(self, image: Array) -> Outputs:
        return self.outputs(self.file.run(image))

    def outputs(self, results: Mapping[str, Any]) -> Outputs:
        """Turn one run's results into the task's ends, each in the reference's shape and type.

        For a detector that lists its own objects, they are the outputs that hold the list. An end
        with any value that is not finite is all NaN.
        """
        ends = {}
        for end, counterpart in zip(self._ends, self._counterparts, strict=True):
            values = results[counterpart.tensor]
            if not self._list:
                values = values.reshape(self.file.source.batch, -1)[0]
            if not np.isfinite(values).all():
                values = np.full(values.shape, np.nan, np.float32)
            for convert in counterpart.conversions:
                values = convert(values)
            ends[end] = values if self._list else self._as_end(end, values)
        if self._list:
            return Outputs(np.empty(0), self._in_the_lists_order(self._list, ends))
        return Outputs(ends[self._ends[0]].ravel(), list(ends.values()))

    def _as_end(self, end: str, values: Array) -> Array:
        """Give one image's values the end's shape, with a batch of one."""
        flow = self._network.flow
        spec = flow.specs[end]
        shape = (1, *spec.shape[1:]) if flow.batch > 1 else spec.shape
        # A classifier's scores are only ranked, so they need not be rounded to the reference's type.
        dtype = np.float32 if self._network.head else spec.dtype
        with np.errstate(over="ignore"):
            return values.reshape(shape).astype(dtype)

    def _in_the_lists_order(self, head: ListedHead, lists: Mapping[str, Array]) -> list[Array]:
        """Put each list at its place among the reference's outputs, where the head looks for it."""
        flow = self._network.flow
        outputs = [lists.get(name, np.empty(0)) for name in flow.outputs if name in flow.specs]
        if head.labels:
            # A quantizer can round a label to a class that does not exist. Such a row is no object.
            labels = head.labels.of(outputs)[:, 0]
            is_class = ~((labels <= -1) | (labels >= head.classes))
            for field in {x.output: x for x in (head.boxes, head.scores, head.labels)}.values():
                outputs[field.output] = outputs[field.output].reshape(-1, field.width)[is_class]
        return outputs

    def _find_tensors(self, limits: Limits) -> list[str]:
        """Find the file's tensor for each end. Any that is not an output is exposed."""
        network = self._network
        source = self.file.source
        # A sigmoid makes ties of a classifier's highest logits, so they are not taken from one.
        through = tail.PLAIN if network.head else UNDONE
        holders = {end: output_holding(network.flow, end, through) for end in self._ends}
        outputs = match_outputs(
            [name for name in holders.values() if name],
            self._on_noise(network.shipped),
            self._on_noise(self.file),
            (network.source.batch, source.batch),
            list_columns if self._list else sides,
        )
        for name, other in outputs.items():
            if name != other:
                self.notes.append(f"Its output {other!r} is read as the reference's {name!r}.")

        @functools.cache
        def flow() -> Flow:
            probed_source, probed = probe(source, network.image_shape, limits, network.device.cores)
            return Flow(probed_source.graph, probed)

        tensors = [
            outputs[holder] if holder else match_inner(network.flow, end, flow())
            for end, holder in holders.items()
        ]
        if not self.file.gives(tensors):
            self.file = ShippedFile(source, tensors)
        return tensors

    def _on_noise(self, file: ShippedFile) -> dict[str, Array]:
        """Give a file's outputs that are numbers, for one image of noise."""
        results = file.run(self._noise)
        arrays = {name: np.asarray(results[name]) for name in file.outputs}
        return {name: values for name, values in arrays.items() if values.dtype.kind in "fiu"}

    def _conversions(self, end: str, tensor: str, on_noise: Array) -> list[scales.Conversion]:
        """Work out how the file's tensor becomes the end."""
        conversions = []
        source = self.file.source
        if on_noise.dtype.kind != "f" and tail.is_float(self._network.flow, end):
            if dequantize := scales.dequantizer(source.graph.tensors()[tensor]):
                conversions.append(dequantize)
                on_noise = dequantize(on_noise)
            elif not self._list:
                raise InputError(
                    f"The reference's {end!r} holds floats, and the candidate's {tensor!r} holds "
                    f"{on_noise.dtype} with no scale. Export it with its outputs dequantized."
                )
        if not isinstance(self.task, Detect):
            conversions += self._rescaling(end, source, tensor, on_noise)
        return conversions

    def _rescaling(
        self, end: str, source: Source, tensor: str, on_noise: Array
    ) -> list[scales.Conversion]:
        """Convert between logits and probabilities, if the tensor holds one and the end the other."""
        network = self._network
        holder = (None if network.head else output_holding(network.flow, end, UNDONE)) or end
        reference_squash = scales.squash_of(network.source.graph.tensors()[holder])
        squash = scales.squash_of(source.graph.tensors()[tensor])
        if squash and reference_squash and squash != reference_squash:
            raise InputError(
                f"The reference's scores come from a {reference_squash}, and the candidate's from "
                f"a {squash}. Give two models of one task."
            )
        wants_probabilities = holds_probabilities(network)
        reference_gives_them = wants_probabilities or bool(reference_squash)
        # An exporter may write a softmax or a sigmoid out in other operators.
        is_bounded = scales.could_be_probabilities(on_noise / _full_scale(network))
        gives_probabilities = bool(squash) or (reference_gives_them and is_bounded)
        if gives_probabilities != reference_gives_them:
            kinds = ("logits", "probabilities")
            self.notes.append(
                f"It gives {kinds[gives_probabilities]}, where the reference gives "
                f"{kinds[reference_gives_them]}. They were converted, and a program that reads "
                "them must do so too."
            )
        if gives_probabilities == wants_probabilities:
            return []
        convert = scales.to_logits if gives_probabilities else scales.to_probabilities
        return [convert(_squash_for(network))]


def holds_probabilities(network: Network) -> bool:
    """Say whether the end of a classifier, a multi-label model or a segmenter holds probabilities."""
    if isinstance(task := network.task, MultiLabel):
        return task.head.probabilities
    if pixels := network.pixels:
        return pixels.probabilities and pixels.logits == pixels.scores
    return bool(network.head and network.head.probabilities)


def _full_scale(network: Network) -> float:
    return network.pixels.full_scale if network.pixels else 1


def _squash_for(network: Network) -> str:
    """Say what turns the task's logits into its probabilities."""
    has_rivals = (network.head and network.head.width > 1) or (
        network.pixels and network.pixels.planes > 1
    )
    return scales.SOFTMAX if has_rivals else scales.SIGMOID


def _own_list(task: Task) -> ListedHead | None:
    """Give the head of a detector that ends in its own suppression or top-k."""
    head = task.reader.head if isinstance(task, Detect) else None
    return head if isinstance(head, ListedHead) else None


def _reading_its_list(network: Network) -> Task:
    """Make a detector's task start from the list that a file gives, and not from its last maps."""
    task = network.task
    assert isinstance(task, Detect)

    def skip_selection(_: object) -> Callable[..., list[Array]]:
        return lambda *lists: list(lists)

    return Detect(ListedReader(task.reader.head, network.flow, skip_selection), task.thresholds)
