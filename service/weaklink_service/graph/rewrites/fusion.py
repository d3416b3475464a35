"""Run consecutive segments as one: g(f(x)) needs no cut where nothing is suppressed.

A cut costs a call, and a trip to the plain layout and back. It also parts a convolution from the
activation and the pool that ONNX Runtime would have run with it.
"""

from collections.abc import Sequence

from weaklink_service.graph.cut import Segment


def fusion(segments: Sequence[Segment]) -> Segment:
    nodes = tuple(node for segment in segments for node in segment.nodes)
    return Segment(segments[0].flow, nodes, segments[0].inputs, segments[-1].outputs)
