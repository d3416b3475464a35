"""Run two consecutive segments as one: g(f(x)) needs no cut where nothing is suppressed.

A cut costs a call, and a trip to the plain layout and back. It also parts a convolution from the
activation and the pool that ONNX Runtime would have run with it.
"""

from weaklink_service.graph.cut import Segment


def fusion(first: Segment, second: Segment) -> Segment:
    return Segment(first.flow, (*first.nodes, *second.nodes), first.inputs, second.outputs)
