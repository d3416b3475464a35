"""Families of operators that the analyses of structure treat alike."""

CONVOLUTIONS = frozenset({"Conv", "FusedConv", "QLinearConv", "ConvInteger", "ConvTranspose"})
DENSE = frozenset(
    {
        "Gemm", "FusedGemm", "QGemm", "MatMul", "FusedMatMul", "QLinearMatMul", "MatMulInteger",
        "MatMulIntegerToFloat", "DynamicQuantizeMatMul",
    }
)  # fmt: skip
LINEAR = CONVOLUTIONS | DENSE
REDUCTIONS = frozenset({"ReduceMean", "ReduceMax", "ReduceSum", "QLinearReduceMean"})
POOLS = REDUCTIONS | {
    "MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool",
    "QLinearAveragePool", "QLinearGlobalAveragePool",
}  # fmt: skip
# These keep every value, in row-major order.
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
COPIES = frozenset({"Identity", "Dropout"})
CONVERSIONS = COPIES | {"Cast", "QuantizeLinear", "DequantizeLinear"}
# These move values and compute none.
MOVES = RESHAPES | {"Transpose", "Pad", "Slice", "Split", "SpaceToDepth", "DepthToSpace"}
SHAPE_READERS = frozenset({"Shape", "Size"})
# How much these give depends on the values that they are given.
FILTERS = frozenset({"NonMaxSuppression", "NonZero", "Compress", "Unique"})
ACTIVATIONS = frozenset(
    {
        "Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Celu", "Gelu", "Mish", "Swish",
        "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Softsign", "QuickGelu",
        "FastGelu",
    }
)  # fmt: skip


def is_quantized(op: str) -> bool:
    return "Quantize" in op or "Integer" in op or op.startswith(("QLinear", "QGemm"))


def weight_index(op: str) -> int:
    """Which input of a linear operator holds its weights."""
    return 3 if op.startswith(("QLinear", "QGemm")) else 1
