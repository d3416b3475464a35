"""Find the candidate's tensor that stands for one of the reference's.

An output is always taken where it will do, since exposing a tensor inside a file can keep ONNX
Runtime from fusing the nodes around it, and so change what the file computes.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.engine.network import relative_error
from weaklink_service.errors import InputError
from weaklink_service.graph import operators, tail
from weaklink_service.graph.edit import reached_from
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.quantizers import DEQUANTIZE, QUANTIZE

# Given the name of one of the reference's outputs, it says whether a shape could be that output's.
Fits = Callable[[str, tuple[int, ...]], bool]
# What ONNX Runtime's quantizer adds to the name of a tensor.
QUANTIZED_SUFFIXES = ("", "_quantized")


class OtherLayoutError(InputError):
    """The candidate has no tensor that is laid out as the reference's is."""


def sides(shape: Sequence[int], batch: int) -> tuple[int, ...]:
    """Give one image's shape, without its axes of length 1."""
    of_one_image = shape[1:] if shape and shape[0] == batch else shape
    return tuple(side for side in of_one_image if side != 1)


def output_holding(flow: Flow, tensor: str, through: frozenset[str]) -> str | None:
    """Find an output that is made from the tensor by these operators alone, and is as large."""
    outputs = [flow.origin(name, {"ZipMap"}) for name in flow.outputs]
    if tensor in outputs:
        return tensor
    for output in outputs:
        name = output
        while name != tensor and (node := flow.producers.get(name)) and node.op in through:
            name = flow.data_inputs(node)[0]
        if name == tensor and tail.is_float(flow, output):
            return output
    return None


def match_outputs(
    wanted: Sequence[str],
    reference: Mapping[str, Array],
    candidate: Mapping[str, Array],
    fits: Fits,
) -> dict[str, str]:
    """Pair the wanted outputs of the reference with the candidate's, from a run of each on one image.

    Among outputs that fit, the same name counts first, then the nearest values, and then the
    nearest place in the file's order.
    """

    def distance(pair: tuple[str, str]) -> tuple[bool, bool, float, int]:
        name, other = pair
        return (
            name != other,
            (reference[name].dtype.kind == "f") != (candidate[other].dtype.kind == "f"),
            _value_distance(candidate[other], reference[name]),
            abs(list(reference).index(name) - list(candidate).index(other)),
        )

    pairs = [(name, x) for name in reference for x in candidate if fits(name, candidate[x].shape)]
    # An output that is not read may claim its namesake, and no other.
    pairs = [(name, other) for name, other in pairs if name in wanted or name == other]
    matches: dict[str, str] = {}
    for name, other in sorted(pairs, key=distance):
        if name not in matches and other not in matches.values():
            matches[name] = other
    for name in wanted:
        if name not in matches:
            listing = ", ".join(f"{x} {list(values.shape)}" for x, values in candidate.items())
            raise OtherLayoutError(
                f"The reference gives {name} {list(reference[name].shape)}, and the candidate has "
                f"no such output (outputs: {listing})."
            )
    return {name: matches[name] for name in wanted}


def _value_distance(values: Array, expected: Array) -> float:
    """Compare two tensors by the spread of their values, since lists differ in length and order."""
    if not (values.size and expected.size and np.isfinite(values).all()):
        return np.inf
    if values.size == expected.size:
        return relative_error(values, expected)
    shares = np.linspace(0, 1, 5)
    values, expected = (np.quantile(x.astype(np.float64), shares) for x in (values, expected))
    return relative_error(values, expected)


def match_inner(reference: Flow, tensor: str, candidate: Flow) -> str:
    """Find the candidate's tensor for one from which the reference's outputs cannot be undone.

    Among tensors of its shape, the same name counts first, then the same operators from there to
    the outputs, and then the latest place.
    """
    shape = sides(reference.specs[tensor].shape, reference.batch)
    following = _operators_after(reference, tensor)
    names = [tensor + suffix for suffix in QUANTIZED_SUFFIXES]
    alike = [
        name
        for name in candidate.producers
        if name in candidate.specs
        and sides(candidate.specs[name].shape, candidate.batch) == shape
        and (tail.is_float(candidate, name) or candidate.specs[name].dtype.name[-4:] == "int8")
    ]
    if not alike:
        raise OtherLayoutError(
            f"The reference's decisions are made from {tensor} "
            f"{list(reference.specs[tensor].shape)}, and the candidate has no tensor of that shape."
        )

    def distance(name: str) -> tuple[bool, int]:
        others = _operators_after(candidate, name)
        difference = (others - following) + (following - others)
        # Exporters number their tensors, so a name alone could be another layer's.
        is_namesake = name in names and not operators.LINEAR.intersection(difference)
        return not is_namesake, difference.total()

    return _as_stored(candidate, min(reversed(alike), key=distance))


def _operators_after(flow: Flow, tensor: str) -> Counter[str]:
    """Count the operators that compute anything from the tensor, in their unquantized names."""
    later = reached_from(flow.nodes, [tensor])
    used = (node.op for node in flow.nodes if later.intersection(flow.data_inputs(node)))
    plain = (op.removeprefix("QLinear").replace("QGemm", "Gemm") for op in used)
    return Counter(op for op in plain if op not in tail.PLAIN)


def _as_stored(flow: Flow, tensor: str) -> str:
    """Step past a tensor's quantizer. Exposing its input would split an integer kernel in two."""
    for op in (QUANTIZE, DEQUANTIZE):
        readers = flow.consumers[tensor]
        if readers and all(node.op == op for node in readers):
            tensor = readers[0].outputs[0].name
    return tensor
