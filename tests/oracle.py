"""The plainest sweep: the whole model, unoptimised, with one mask, one image at a time.

It shares no code with weaklink, and covers quantized layers, single scores and mean fills.
"""

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from onnx import helper

ort.set_default_logger_severity(4)


class MaskedModel:
    def __init__(self, path, layers, outputs=()):
        model = onnx.inliner.inline_local_functions(onnx.load(path))
        graph = model.graph
        outputs = outputs or [x.name for x in graph.output]
        weights = {x.name: x for x in graph.initializer}
        self.input = next(x for x in graph.input if x.name not in weights)
        self.dtype = helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type)
        self.batch = max(self.input.type.tensor_type.shape.dim[0].dim_value, 1)
        self.layers = layers
        self.zeros = {}
        self.half = any(x.data_type == onnx.TensorProto.FLOAT16 for x in weights.values())
        self.squashed = any(node.op_type == "Sigmoid" for node in graph.node[-2:])
        for layer in layers:
            name = layer.tensor
            index, node = next((i, n) for i, n in enumerate(graph.node) if name in n.output)
            quantized = node.op_type == "QuantizeLinear" or node.op_type.startswith("QLinear")
            point = node.input[7 if node.op_type == "QLinearConv" else -1]
            self.zeros[name] = onnx.numpy_helper.to_array(weights[point]) if quantized else 0
            self._mask(graph, index, node, name, weights[point].data_type if quantized else None)
        del graph.output[:], graph.value_info[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        self.session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def _mask(self, graph, index, node, name, stored):
        node.output[list(node.output).index(name)] = f"{name}/0"
        nodes = [
            helper.make_node("Cast", [f"{name}/0"], [f"{name}/1"], to=1),
            helper.make_node("Mul", [f"{name}/1", f"{name}/keep"], [f"{name}/2"]),
            helper.make_node("Add", [f"{name}/2", f"{name}/fill"], [f"{name}/3"]),
            helper.make_node("Cast", [f"{name}/3"], [name], to=stored or (10 if self.half else 1)),
        ]
        for offset, made in enumerate(nodes, 1):
            graph.node.insert(index + offset, made)
        for mask in ("keep", "fill"):
            graph.input.append(helper.make_tensor_value_info(f"{name}/{mask}", 1, None))

    def outputs(self, image, off=(), fills=None):
        feeds = {self.input.name: np.repeat(image[None], self.batch, 0).astype(self.dtype)}
        for layer in self.layers:
            keep = np.ones(layer.channels, "f")
            fill = np.zeros(layer.channels, "f")
            for channel in (index for tensor, index in off if tensor == layer.tensor):
                keep[channel] = 0
                fill[channel] = fills[layer.tensor][channel] if fills else self.zeros[layer.tensor]
            shape = [-1 if axis == layer.axis else 1 for axis in range(len(layer.shape) + 1)]
            feeds[f"{layer.tensor}/keep"] = keep.reshape(shape)
            feeds[f"{layer.tensor}/fill"] = fill.reshape(shape)
        return self.session.run(None, feeds)


class Oracle(MaskedModel):
    """For a classifier."""

    def __init__(self, path, layers, scores=None):
        super().__init__(path, layers, [scores or onnx.load(path).graph.output[0].name])

    def scores(self, image, off=(), fills=None):
        row = self.outputs(image, off, fills)[0].reshape(self.batch, -1)[0].astype(float)
        return np.array([1 - row[0] if self.squashed else 0, row[0]]) if row.size == 1 else row

    def winners(self, image, off=(), fills=None):
        """The top class, and any that rounding could put on top."""
        scores = self.scores(image, off, fills)
        slack = (2e-2 if self.half else 1e-5) * np.abs(scores).max()
        return set(np.flatnonzero(scores >= scores.max() - slack).tolist())

    def disagreements(self, x, flips, fills=None, sample=None):
        """`flips` holds (image, tensor, channel, before, after)."""
        found = {(int(i), tensor, c): (before, after) for i, tensor, c, before, after in flips}
        keys = [
            (row, layer.tensor, channel)
            for row in range(len(x))
            for layer in self.layers
            for channel in range(layer.channels)
        ]
        if sample:
            order = np.random.default_rng(0).permutation(len(keys))
            keys = [keys[i] for i in order[:sample]] + [keys[i] for i in order if keys[i] in found][
                :sample
            ]
        clean = [self.winners(image) for image in x]
        wrong = []
        for key in keys:
            before = clean[key[0]]
            after = self.winners(x[key[0]], [key[1:]], fills)
            if key in found:
                agrees = found[key][0] in before and found[key][1] in after - {found[key][0]}
            else:
                agrees = bool(before & after)
            if not agrees:
                wrong.append((key, found.get(key), before, after))
        return wrong
