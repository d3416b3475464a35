"""Seeded small classifiers that mix what exporters really write."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class RandomGraph:
    OPSETS = (7, 9, 11, 13, 18)
    RANKS = (1, 2, 2, 2, 3)
    BATCHES = (None, None, 1, 2)
    SIZE = 8

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.nodes = []
        self.weights = []
        self.functions = []
        self.features = set()
        self.output_types = {}
        self.opset = int(rng.choice(self.OPSETS))
        self.rank = int(rng.choice(self.RANKS))
        self.batch = self.BATCHES[rng.integers(len(self.BATCHES))]
        self.size = self.SIZE if self.rank < 3 else 4
        self.channels = 3
        self.float = np.float16 if self.maybe("float16", 0.12) else np.float32
        self.shape = (3, *[self.size] * self.rank)
        x = "x"
        self.dtype = self.float
        if self.maybe("uint8", 0.15):
            self.dtype = np.uint8
            x = self.op("Mul", self.op("Cast", x, to=self.kind(self.float)), 1 / 128)
            x = self.op("Sub", x, 1.0)
        if self.maybe("channels last", 0.3):
            self.shape = (*self.shape[1:], 3)
            x = self.first(x)
        x = self.activation(self.conv(x, 8))
        blocks = [
            self.plain, self.residual, self.excitation, self.dense, self.shuffled, self.pooled,
            self.mixed_layout, self.bottleneck, self.function, self.row_mixing, self.strided,
        ]  # fmt: skip
        for index in rng.choice(len(blocks), 4):
            self.features.add(blocks[index].__name__)
            x = blocks[index](x)
        self.outputs = self.head(x)

    def maybe(self, feature, chance=0.5):
        if chosen := self.rng.random() < chance:
            self.features.add(feature)
        return chosen

    def kind(self, dtype):
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def op(self, kind, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                value = np.asarray(value)
                value = value.astype(self.float) if value.dtype.kind == "f" else value
                self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
                value = self.weights[-1].name
            names.append(value)
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def normal(self, *shape, scale=1.0):
        return self.rng.normal(size=shape) * scale

    def reshape(self, x, *shape):
        if self.batch is None and self.maybe("computed shape"):
            rows = self.op("Gather", self.op("Shape", x), [0])
            return self.op("Reshape", x, self.op("Concat", rows, shape, axis=0))
        return self.op("Reshape", x, [self.batch or -1, *shape])

    def first(self, x):
        return self.op("Transpose", x, perm=[0, self.rank + 1, *range(1, self.rank + 1)])

    def last(self, x):
        return self.op("Transpose", x, perm=[0, *range(2, self.rank + 2), 1])

    def conv(self, x, outputs, kernel=3, group=1, stride=1, inputs=None):
        inputs = (inputs or self.channels) // group
        scale = (2 / inputs / kernel**self.rank) ** 0.5
        x = self.op(
            "Conv", x, self.normal(outputs, inputs, *[kernel] * self.rank, scale=scale),
            self.normal(outputs, scale=0.1), group=group, strides=[stride] * self.rank,
            pads=[kernel // 2] * 2 * self.rank,
        )  # fmt: skip
        self.channels = outputs
        if self.maybe("batch norm", 0.25):
            ones = self.rng.uniform(0.5, 1.5, outputs)
            shift = self.normal(outputs, scale=0.2)
            x = self.op("BatchNormalization", x, ones, shift, -shift, ones)
        return x

    def activation(self, x):
        kind = self.rng.choice(["Relu", "Relu", "LeakyRelu", "Tanh", "SiLU"])
        return self.op("Mul", x, self.op("Sigmoid", x)) if kind == "SiLU" else self.op(kind, x)

    def plain(self, x):
        return self.activation(self.conv(x, 8))

    def residual(self, x):
        channels = self.channels
        return self.activation(self.op("Add", x, self.conv(self.plain(x), channels)))

    def excitation(self, x):
        channels = self.channels
        squeezed = self.op("Relu", self.conv(self.op("GlobalAveragePool", x), 4, kernel=1))
        return self.op("Mul", x, self.op("Sigmoid", self.conv(squeezed, channels, kernel=1)))

    def dense(self, x):
        channels = self.channels
        grown = self.activation(self.conv(x, 4))
        self.channels += channels
        return self.op("Concat", x, grown, axis=1)

    def shuffled(self, x):
        x = self.activation(self.conv(x, 8, group=2))
        size = [self.size] * self.rank
        order = [0, 2, 1, *range(3, self.rank + 3)]
        return self.reshape(
            self.op("Transpose", self.reshape(x, 2, 4, *size), perm=order), 8, *size
        )

    def pooled(self, x):
        if self.size > 2:
            self.size //= 2
            window = {"kernel_shape": [3] * self.rank, "pads": [1] * 2 * self.rank}
            kind = self.rng.choice(["MaxPool", "AveragePool"])
            counted = {"count_include_pad": 1} if kind == "AveragePool" else {}
            x = self.op(kind, x, strides=[2] * self.rank, **window, **counted)
        return self.plain(x)

    def strided(self, x):
        channels = self.channels
        stride = 2 if self.size > 2 else 1
        self.size //= stride
        main = self.conv(x, 8, stride=stride)
        return self.activation(
            self.op("Add", main, self.conv(x, 8, 1, stride=stride, inputs=channels))
        )

    def mixed_layout(self, x):
        x = self.op("MatMul", self.last(x), self.normal(self.channels, 8, scale=0.5))
        self.channels = 8
        return self.first(self.activation(x))

    def bottleneck(self, x):
        x = self.activation(self.conv(x, 16, kernel=1))
        return self.conv(self.activation(self.conv(x, 16, group=16)), 8, kernel=1)

    def function(self, x):
        if self.opset < 13:
            return x
        body = [
            helper.make_node("Sigmoid", ["a"], ["s"]),
            helper.make_node("Mul", ["a", "s"], ["b"]),
        ]
        imports = [helper.make_opsetid("", self.opset)]
        self.functions = [helper.make_function("local", "Swish", ["a"], ["b"], body, imports)]
        return self.op("Swish", self.conv(x, 8), domain="local")

    def row_mixing(self, x):
        pooled = self.op("GlobalAveragePool", x)
        if self.opset >= 18:
            return self.op("Add", x, self.op("ReduceMean", pooled, [0]))
        return self.op("Add", x, self.op("ReduceMean", pooled, axes=[0]))

    def head(self, x):
        classes = 1 if self.maybe("one score", 0.15) else 5
        if classes > 1 and self.maybe("convolutional head", 0.2):
            return [self.op("GlobalAveragePool", self.conv(x, classes, kernel=1))]
        width = self.channels * self.size**self.rank
        x = self.reshape(self.last(x) if self.maybe("flattened last") else x, width)
        if self.maybe("hidden dense"):
            x = self.activation(self.op("MatMul", x, self.normal(width, 12, scale=width**-0.5)))
            width = 12
        weights = self.normal(classes, width, scale=width**-0.5)
        scores = self.op("Gemm", x, weights, self.normal(classes, scale=0.01), transB=1, alpha=0.5)
        if self.maybe("probabilities"):
            scores = self.op("Softmax" if classes > 1 else "Sigmoid", scores)
        return [x, scores] if self.maybe("several outputs", 0.3) else [scores]

    def images(self, count):
        if self.dtype == np.uint8:
            return self.rng.integers(0, 256, (count, *self.shape)).astype(np.float32)
        return self.normal(count, *self.shape).astype(self.dtype)

    def save(self, path):
        shape = [self.batch or "N", *self.shape]
        if self.rank == 2 and self.shape[0] == 3 and self.maybe("free size", 0.3):
            shape[2:] = ["H", "W"]
        inputs = [helper.make_tensor_value_info("x", self.kind(self.dtype), shape)]
        if old := self.opset < 9:
            self.features.add("IR 3")
            inputs += [
                helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in self.weights
            ]
        outputs = [
            helper.make_tensor_value_info(x, self.kind(self.output_types.get(x, self.float)), None)
            for x in self.outputs
        ]
        imports = [helper.make_opsetid("", self.opset)]
        imports += [helper.make_opsetid("local", 1)] * bool(self.functions)
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        model = helper.make_model(
            graph, opset_imports=imports, ir_version=3 if old else 8, functions=self.functions
        )
        onnx.save(model, path)
        return path
