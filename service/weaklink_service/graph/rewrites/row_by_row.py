"""Batch a quantized model without changing a bit of its results.

A quantizer can turn the last bit of a sum into a whole step, so a row must be summed in the same
order in a batch as alone. Convolutions, pools and integer products already are. A float product of
matrices takes another kernel for one row than for several, so it is given one row at a time:

    Gemm(x, W) = Scan(lambda row: Gemm(row, W), x)
"""

import onnx_graphsurgeon as gs

from weaklink_service.graph.cut import copy_for_any_batch
from weaklink_service.graph.edit import Emitter
from weaklink_service.graph.flow import Flow


def can_batch_exactly(flow: Flow) -> bool:
    """Dynamic quantization takes its scale from the whole batch."""
    return not any(node.op.startswith("DynamicQuantize") for node in flow.nodes)


def copy_row_by_row(emit: Emitter, flow: Flow, node: gs.Node) -> None:
    x = node.inputs[0] if node.inputs else None
    is_dense = node.op in ("Gemm", "MatMul") and not node.attrs.get("transA")
    if not (x and is_dense and flow.data_inputs(node) == [x.name] and len(flow.shape(x)) == 2):
        return copy_for_any_batch(emit, flow, node)
    width = flow.shape(x)[1]
    outputs = flow.shape(node.outputs[0])[1]
    dtype = flow.specs[x.name].dtype

    body = Emitter(flow.graph)
    row = body.input(dtype, [1, width])
    weights = [body.constant(tensor.values) for tensor in node.inputs[1:] if tensor.name]
    product = body(node.op, row, *weights, **node.attrs)
    product.dtype = dtype
    product.shape = [1, outputs]

    rows = emit.reshape(emit.own(x), -1, 1, width)
    products = emit("Scan", rows, body=body.finish([product]), num_scan_inputs=1)
    emit.tensors[node.outputs[0].name] = emit.reshape(products, -1, outputs)
