"""Choose a segment's batch size from the sizes of its activations and its weights."""

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_graphsurgeon as gs

from weaklink_service.engine.runtime import Device
from weaklink_service.graph.program import Spec

MOST_ROWS = 1024
# How many tensors of the largest size a lane holds at its peak, the buffers between steps included.
TENSORS_ALIVE = 8
# Of the memory: for the lanes, and for the clean tensors. The rest is the allocator's slack.
BATCH_SHARE = 0.6
STORED_SHARE = 0.1


def power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most), 1).bit_length() - 1


def weight_bytes(graph: gs.Graph) -> int:
    return sum(x.values.nbytes for x in graph.tensors().values() if isinstance(x, gs.Constant))


@dataclass(frozen=True)
class Batching:
    device: Device
    memory: int
    most_rows: int = MOST_ROWS

    def rows(self, tensors: Iterable[Spec], weights: int = 0) -> int:
        """Enough rows that reading the weights costs no more than reading the activations."""
        largest = max(1, *(spec.row_bytes for spec in tensors))
        wanted = max(self.device.profile.batch_bytes, weights) / largest
        affordable = self.memory * BATCH_SHARE / self.device.lanes / (TENSORS_ALIVE * largest)
        return power_of_two(min(wanted, affordable, self.most_rows))

    def images(self, stored: Iterable[Spec]) -> int:
        """How many images' clean tensors are kept at once."""
        per_image = sum(spec.row_bytes for spec in stored)
        return int(max(1, min(self.memory * STORED_SHARE / per_image, 256)))
