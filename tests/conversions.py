"""Sound ways to convert a float model, by the tools that users have. None of them uses weaklink."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime as ort
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

# Quantizing each channel by itself needs this opset.
LOWEST_OPSET = 13


def session(model, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL, save_to=""):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(save_to)
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def exported(graph):
    return gs.export_onnx(graph.cleanup().toposort(), ir_version=9)


def upgraded(model, opset=LOWEST_OPSET):
    return onnx.version_converter.convert_version(model, max(opset, gs.import_onnx(model).opset))


def simplified(model):
    """Folds constants, and each BatchNormalization into its convolution."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "simplified.onnx")
        session(model, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, save_to=path)
        return onnx.load(path)


def half_precision(model):
    converted = convert_float_to_float16(
        onnx.ModelProto.FromString(model.SerializeToString()), keep_io_types=True
    )
    return exported(gs.import_onnx(converted))


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, name, inputs):
        self.feeds = ({name: image[None]} for image in inputs)

    def get_next(self):
        return next(self.feeds, None)


def quantized_by(quantize, model, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(upgraded(model), Path(folder, "float.onnx"))
        quantize(Path(folder, "float.onnx"), Path(folder, "int8.onnx"), **options)
        return onnx.load(Path(folder, "int8.onnx"))


def statically_quantized(model, inputs, form, ranges=None):
    """Quantizes as "QDQ" or "QOperator". `ranges` sets the least and greatest value of some tensors."""
    overrides = {
        tensor: [{"rmin": np.float32(low), "rmax": np.float32(high)}]
        for tensor, (low, high) in (ranges or {}).items()
    }
    return quantized_by(
        quantization.quantize_static,
        model,
        calibration_data_reader=Calibration(model.graph.input[0].name, inputs),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        # Weights of 8 bits saturate on a CPU without VNNI, which would be a fault of its own.
        reduce_range=True,
        extra_options={"TensorQuantOverrides": overrides},
    )


def dynamically_quantized(model):
    return quantized_by(
        quantization.quantize_dynamic, model, weight_type=quantization.QuantType.QUInt8
    )


def renamed(model, seed=0):
    """Takes the names from the nodes, and numbers every tensor at random, inputs and outputs too."""
    graph = gs.import_onnx(model)
    tensors = list(graph.tensors().values())
    numbers = np.random.default_rng(seed).permutation(len(tensors))
    for tensor, number in zip(tensors, numbers, strict=True):
        tensor.name = f"value_{number}"
    for node in graph.nodes:
        node.name = ""
    return exported(graph)


def exported_again(model):
    """Writes the same function as another exporter might, with other operators, names and opset."""
    graph = gs.import_onnx(upgraded(model, 18))
    for node in list(graph.nodes):
        if node.op == "BatchNormalization":
            scale, shift, mean, variance = (tensor.values for tensor in node.inputs[1:])
            factor = scale / np.sqrt(variance + np.float32(node.attrs.get("epsilon", 1e-5)))
            split(graph, node, "Mul", factor[:, None, None], (shift - mean * factor)[:, None, None])
        elif node.op == "Gemm":
            weights, bias = (tensor.values for tensor in node.inputs[1:])
            split(graph, node, "MatMul", weights.T if node.attrs.get("transB") else weights, bias)
    return renamed(exported(graph))


def split(graph, node, operator, factor, term):
    """Puts a product with `factor`, and then a sum with `term`, in the place of a node."""
    output = node.outputs.pop()
    product = graph.layer(op=operator, inputs=[node.inputs[0], factor.copy()], outputs=["product"])
    graph.layer(op="Add", inputs=[*product, term], outputs=[output])


# Each takes a float model and the inputs on which to calibrate it. The static ones also take ranges.
STATIC_FORMS = {
    "qdq": lambda model, inputs, ranges=None: statically_quantized(model, inputs, "QDQ", ranges),
    "qoperator": lambda model, inputs, ranges=None: statically_quantized(simplified(model), inputs, "QOperator", ranges),
}  # fmt: skip
FORMS = STATIC_FORMS | {
    "dynamic": lambda model, _: dynamically_quantized(model),
    "float": lambda model, _: model,
    "float16": lambda model, _: half_precision(model),
    "simplified": lambda model, _: simplified(model),
    "re-exported": lambda model, _: exported_again(model),
}
