"""Name the form in which a file was converted."""

from weaklink_service.graph import operators
from weaklink_service.graph.float16 import has_float16
from weaklink_service.graph.load import Source


def form_of(source: Source) -> str:
    """Give "QOperator", "dynamic", "QDQ", "float16" or "float": the first that any node shows."""
    used = {node.op for node in source.graph.nodes}
    if any(op.startswith(("QLinear", "QGemm")) for op in used):
        return "QOperator"
    if any(op.startswith("DynamicQuantize") for op in used):
        return "dynamic"
    if any("Integer" in op for op in used):
        return "QOperator"
    if any(map(operators.is_quantized, used)) or "DequantizeLinear" in used:
        return "QDQ"
    return "float16" if has_float16(source) else "float"
