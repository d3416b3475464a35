"""Rules for convolutions and matrix products."""

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.autodiff.builder import Builder, NoRuleError
from weaklink_service.autodiff.windows import convolution_window
from weaklink_service.graph.edit import ints


def _weights(b: Builder, node: gs.Node, wrt: int) -> Array:
    if wrt:
        raise NoRuleError("its weights depend on the image")
    return np.asarray(b.fixed(node, 1))


def conv(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """dx is dy convolved with the mirrored filters, their inputs and outputs exchanged."""
    weights = _weights(b, node, wrt)
    groups = node.attrs.get("group", 1)
    sizes, outputs = (np.array(b.shape(x)[2:]) for x in (node.inputs[0], node.outputs[0]))
    window = convolution_window(b, node, weights.shape[2:])
    common = {"group": groups, "dilations": window.dilations.tolist()}
    margins = np.array([window.span - 1 - window.before, window.span - 1 - window.after])
    if (window.strides == 1).all() and margins.min() >= 0:
        # A plain convolution is much faster than a transposed one.
        split = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
        mirrored = np.flip(split.reshape(-1, *split.shape[2:]), tuple(range(2, weights.ndim)))
        return b("Conv", grad, mirrored, pads=margins.reshape(-1).tolist(), **common)
    unread = sizes + window.before + window.after - (outputs - 1) * window.strides - window.span
    spread = b(
        "ConvTranspose",
        grad,
        weights,
        strides=window.strides.tolist(),
        pads=window.pads,
        output_padding=unread.tolist(),
        **common,
    )
    # Values that negative padding left out have no gradient.
    return _padded(b, spread, np.maximum(-window.before, 0), np.maximum(-window.after, 0))


def _padded(b: Builder, x: gs.Tensor, before: Array, after: Array) -> gs.Tensor:
    """With zeros along the spatial axes. A negative amount crops."""
    return b("Pad", x, ints(0, 0, *before, 0, 0, *after)) if before.any() or after.any() else x


def conv_transpose(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """Its gradient is the convolution that it is the transpose of."""
    weights = _weights(b, node, wrt)
    window = convolution_window(b, node, weights.shape[2:])
    sizes, outputs = (np.array(b.shape(x)[2:]) for x in (node.inputs[0], node.outputs[0]))
    # No input reaches what lies outside the windows, such as a long `output_padding`.
    end = (sizes - 1) * window.strides + window.span - window.before
    return b(
        "Conv",
        _padded(b, grad, np.minimum(window.before, 0), np.minimum(end - outputs, 0)),
        weights,
        strides=window.strides.tolist(),
        dilations=window.dilations.tolist(),
        pads=window.pads,
        group=node.attrs.get("group", 1),
    )


def gemm(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    if node.attrs.get("transA"):
        raise NoRuleError("it works across the batch")
    turned = 1 - node.attrs.get("transB", 0)
    alpha = node.attrs.get("alpha", 1.0)
    return b("Gemm", grad, _weights(b, node, wrt), transB=turned, alpha=alpha)


def einsum(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """For y = einsum("a,b->c"): da = einsum("c,b->a"), if no letter of a is summed by itself."""
    given, arrow, result = node.attrs["equation"].replace(" ", "").partition("->")
    operands = given.split(",")
    own = operands.pop(wrt)
    letters = own.replace("...", ".")
    is_plain = len(set(letters)) == len(letters) and set(letters) <= set(result).union(*operands)
    if not (arrow and is_plain):
        raise NoRuleError("it leaves out its result, or sums one operand by itself")
    others = [b.value(x) for place, x in enumerate(node.inputs) if place != wrt]
    return b("Einsum", grad, *others, equation=f"{','.join([result, *operands])}->{own}")


def attention(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """For y = p v with p = softmax(s) and s = c q k' + mask: dv = p' dy, dq = c ds k, dk = c ds' q."""
    shapes = [b.shape(x) for x in node.inputs[:3]]
    has_extras = node.attrs.get("is_causal") or node.attrs.get("softcap") or len(node.inputs) > 4
    if has_extras or wrt > 2 or len(shapes[0]) != 4 or shapes[0][1] != shapes[1][1]:
        raise NoRuleError("it is causal, capped or cached, or its heads are packed or shared")

    def turned(x: gs.Tensor) -> gs.Tensor:
        return b("Transpose", x, perm=[0, 1, 3, 2])

    queries, keys, values = (b.value(x) for x in node.inputs[:3])
    scale = node.attrs.get("scale", shapes[0][3] ** -0.5)
    scores = b("Mul", b("MatMul", queries, turned(keys)), scale)
    if (mask := b.fixed(node, 3)) is not None:
        scores = b("Add", scores, np.where(mask, 0.0, -np.inf) if mask.dtype == bool else mask)
    weights = b("Softmax", scores, axis=3)
    if wrt == 2:
        return b("MatMul", turned(weights), grad)
    through = b("MatMul", grad, turned(values))
    mean = b.reduce("ReduceSum", b("Mul", weights, through), [3], keep=True)
    slopes = b("Mul", b("Mul", weights, b("Sub", through, mean)), scale)
    return b("MatMul", turned(slopes), queries) if wrt else b("MatMul", slopes, keys)


def matmul(b: Builder, node: gs.Node, grad: gs.Tensor, wrt: int) -> gs.Tensor:
    """For y = a b: da = dy b', and db = a' dy."""
    rank = len(b.shape(node.inputs[1 - wrt]))
    if min(len(b.shape(x)) for x in node.inputs) < 2:
        raise NoRuleError("it multiplies by a vector")
    other = b(
        "Transpose", b.value(node.inputs[1 - wrt]), perm=[*range(rank - 2), rank - 1, rank - 2]
    )
    return b("MatMul", other, grad) if wrt else b("MatMul", grad, other)
