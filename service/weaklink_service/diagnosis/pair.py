"""A reference and its candidate, both lowered, with the runs that the calls of a diagnosis share."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

from weaklink_proto.tensors import Array
from weaklink_service.analyses.candidate import Candidate, Reading
from weaklink_service.diagnosis.cures import Cure
from weaklink_service.diagnosis.lowering import Lowered, lower
from weaklink_service.diagnosis.patching import patched
from weaklink_service.diagnosis.ranking import divergence
from weaklink_service.engine.device import cpu, in_shares
from weaklink_service.graph.float16 import with_roundings
from weaklink_service.graph.load import Source
from weaklink_service.limits import Limits
from weaklink_service.tasks.task import Outputs

# The reference's outputs on the images of earlier calls are kept, up to this many bytes.
KEPT_BYTES = 256 << 20


class LoweredPair:
    def __init__(self, candidate: Candidate, limits: Limits, rounds_float16: bool) -> None:
        self.network = candidate.reference
        self.source = candidate.source
        # This reads the reference as the candidate is read.
        self.reading = Reading(self.network, self.network.shipped, limits)
        self._running = candidate
        self._rounds_float16 = rounds_float16
        self._expected: dict[bytes, Outputs] = {}

    @cached_property
    def reference(self) -> Lowered:
        return lower(self.network.source)

    @cached_property
    def candidate(self) -> Lowered:
        return lower(self.source)

    @property
    def batch_sizes(self) -> list[int]:
        """List the numbers of rows at which both models may run. Either may fix its own."""
        return sorted(
            {self.network.source.declared_shape[0], self.source.declared_shape[0]} - {0}
        ) or [1]

    @property
    def candidate_reading(self) -> Reading:
        return self._running.reading

    @property
    def has_same_layout(self) -> bool:
        """Tell whether the two files' outputs can be compared value by value."""
        return self._running.reader is self.network

    def cured(self, cures: Sequence[Cure]) -> Source:
        return patched(self.source, self.candidate, self.reference.wiring, cures)

    def divergences(self, cure_sets: Sequence[Sequence[Cure]], images: Array) -> list[list[float]]:
        """Run the candidate as it ships with each set of cures, and give each image's divergence."""
        device = cpu(self.network.device.cores)
        expected = in_shares(device, self._expected_of, list(images))
        rows = list(zip(images, expected, strict=True))

        def measure(reading: Reading) -> list[float]:
            def of_image(row: tuple[Array, Outputs]) -> float:
                return divergence(self.reading.task, row[1], reading.run(row[0]))

            return in_shares(device, of_image, rows)

        return [measure(self._reading_with(cures)) for cures in cure_sets]

    def _reading_with(self, cures: Sequence[Cure]) -> Reading:
        if not cures:
            return self._running.reading
        source = self.cured(cures)
        return self._running.reading.of_changed(
            with_roundings(source) if self._rounds_float16 else source
        )

    def _expected_of(self, image: Array) -> Outputs:
        key = hashlib.blake2b(image.tobytes()).digest()
        if (outputs := self._expected.get(key)) is None:
            outputs = self.reading.run(image)
            if (len(self._expected) + 1) * sum(end.nbytes for end in outputs.ends) <= KEPT_BYTES:
                self._expected[key] = outputs
        return outputs
