"""Work out what a part gives, with a cure or without, when it is fed the baseline's values."""

from dataclasses import dataclass, replace

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.baseline import Site
from weaklink_service.diagnosis.cures import Cure, Place, UnfitCureError, patch_of
from weaklink_service.diagnosis.parts import Part, rounding_at
from weaklink_service.diagnosis.patching import with_integer_biases, with_patch
from weaklink_service.diagnosis.runner import Piece, Runner, Steps, Values
from weaklink_service.diagnosis.weights import weighted_node
from weaklink_service.diagnosis.wiring import Wiring


@dataclass(frozen=True)
class Saturation:
    """What ONNX Runtime's integer kernel adds to a layer's result on this CPU.

    On x86 without VNNI, it sums pairs of products of int8 weights in 16 bits, which can overflow.
    The same weights as uint8 go to a kernel that cannot. So the layer runs both ways, between its
    two quantizers, and the difference is the overflow's.
    """

    signed: Piece
    unsigned: Piece

    @classmethod
    def of(cls, reference: Wiring, candidate: Wiring, part: Part) -> "Saturation | None":
        layer = weighted_node(candidate, part.nodes)
        readers = candidate.consumers.get(part.output, [])
        if layer is None or layer.is_depthwise or len(part.nodes) > 1 or len(readers) != 1:
            return None
        decoder = candidate.producers.get(layer.node.input[0])
        encoder = candidate.producers.get(decoder.input[0]) if decoder else None
        after = rounding_at(candidate, readers[0])
        if not (encoder and rounding_at(candidate, encoder) and after):
            return None
        try:
            patch = patch_of(reference, candidate, [Cure("unsigned", [Place.of(part)])])
        except UnfitCureError:
            return None
        outputs = after.outputs[:1]
        given = {encoder.input[0]}
        signed = replace(candidate, nodes=candidate.leading_to(outputs, given))
        pieces = (
            Piece(wiring, wiring.constants, wiring.leading_to(outputs), outputs)
            for wiring in map(with_integer_biases, (signed, with_patch(signed, patch)))
        )
        return cls(*pieces)

    def run(self, layer_input: Array) -> Array:
        given = {self.signed.inputs[0]: layer_input}
        (name,) = self.signed.outputs
        return np.asarray(self.signed.run(given)[name] - self.unsigned.run(given)[name])


@dataclass(frozen=True)
class Trial:
    """One part of the candidate, ready to run in the baseline."""

    candidate: Runner
    part: Part
    site: Site
    steps: Steps
    saturation: Saturation | None

    @classmethod
    def of(cls, reference: Wiring, candidate: Runner, part: Part, site: Site) -> "Trial":
        saturation = Saturation.of(reference, candidate.wiring, part)
        return cls(candidate, part, site, candidate.steps(part.nodes), saturation)

    def cured(self, reference: Wiring, cure: Cure) -> "Trial":
        wiring = self.candidate.wiring
        patch = patch_of(reference, wiring, [replace(cure, places=cure.places[:1])])
        alone = with_patch(replace(wiring, nodes=self.part.nodes, constants={}), patch)
        steps = self.candidate.new_steps(alone.leading_to([self.part.output]), alone.constants)
        # Any new weights are stored so that they cannot saturate.
        saturation = self.saturation if cure.kind in ("level", "settings") else None
        return replace(self, steps=steps, saturation=saturation)

    def run(self, clean: Values) -> tuple[Array, Array | None]:
        """Give the part's result, and how much of it comes from saturation, if any can."""
        given = {name: clean[match] for name, match in self.site.inputs.items()}
        if (image := self.candidate.wiring.input) in given:
            given[image] = self.candidate.as_input(given[image])
        result = (given | self.steps.run(given))[self.part.output]
        if self.saturation is None:
            return result, None
        overflow = self.saturation.run(*given.values())
        return result + overflow, overflow
