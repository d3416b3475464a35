"""Seeded faults in real networks, and sound twins of those networks, to examine `compare` with.

Plain ONNX Runtime says whether a fault costs accuracy, and whether a twin is sound. A fault's place
is its layer: the nodes that a converter may fuse into one, such as Conv, BatchNormalization and Relu.
"""

import functools
import itertools
import zlib
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime as ort
from PIL import Image

from conversions import FORMS, STATIC_FORMS, exported, renamed, session

# The CIFAR-10 classifiers among the real data, each with its preset.
NETWORKS = {
    "resnet": ("exports/tf2onnx111_cifar10_nhwc_esp.onnx", "raw"),
    "mobilenet": ("exports/pytorch16_cifar10_alibaba.onnx", "imagenet"),
    "vgg": ("repair/corner_square.onnx", "unit"),
}
PRESETS = {
    "raw": lambda pixels: pixels,
    "unit": lambda pixels: pixels / 255,
    "imagenet": lambda pixels: (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
}
# A fault must cost this much accuracy, and a sound twin must cost less than this.
LEAST_FAULT_COST = 0.10
MOST_TWIN_COST = 0.02
ATTEMPTS = 30
TWIN_FORMS = tuple(form for form in FORMS if form != "float")
FLOAT16_MAX = float(np.finfo(np.float16).max)

ACTIVATIONS = ("Relu", "Clip", "Elu")
# A quantizer after one of these has the same range as the quantizer before it.
RANGE_KEEPERS = ("MaxPool", "AveragePool", "Reshape", "Flatten", "Squeeze", "Transpose")
OTHER_OPERATORS = {
    "Relu": ("Elu", "Tanh", "Abs", "Identity"),
    "Clip": ("Elu", "Tanh", "Abs", "Identity"),
    "Elu": ("Relu", "Tanh", "Identity"),
    "Add": ("Sub", "Max"),
    "MaxPool": ("AveragePool",),
    "AveragePool": ("MaxPool",),
    "GlobalAveragePool": ("GlobalMaxPool",),
}


@dataclass
class Pair:
    """Two models to compare. `places` names the reference's tensors at the fault, if there is one."""

    reference: onnx.ModelProto
    candidate: onnx.ModelProto
    places: frozenset = frozenset()
    story: str = "nothing is wrong"
    # A CPU hides some faults. This model then does what the candidate would do on a GPU.
    on_gpu: onnx.ModelProto | None = None

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.reference, folder / "reference.onnx")
        onnx.save(self.candidate, folder / "candidate.onnx")
        return folder / "reference.onnx", folder / "candidate.onnx"


class Network:
    """A classifier, the images on which it is compared, and others on which it is calibrated."""

    def __init__(self, model, preset, pixels, labels):
        self.model = model
        self.preset = preset
        inputs = PRESETS[preset](pixels).astype(np.float32)
        if model.graph.input[0].type.tensor_type.shape.dim[1].dim_value == 3:
            inputs = inputs.transpose(0, 3, 1, 2)
        self.calibration = inputs[1::15]
        self.inputs = inputs[::3]
        self.pixels = pixels[::3]
        self.labels = labels[::3]
        self.accuracy = self.accuracy_of(session(model))

    def accuracy_of(self, opened):
        (scores,) = opened.run(None, {opened.get_inputs()[0].name: self.inputs})
        is_right = (scores.argmax(axis=1) == self.labels) & np.isfinite(scores).all(axis=1)
        return is_right.mean()

    def cost(self, pair):
        """Measures the accuracy that the candidate loses."""
        if pair.on_gpu is None:
            opened = session(pair.candidate)
        else:
            opened = session(pair.on_gpu, ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
        return self.accuracy - self.accuracy_of(opened)

    def values(self, tensor):
        """Computes a tensor on the calibration images."""
        graph = gs.import_onnx(self.model)
        graph.outputs = [graph.tensors()[tensor].to_variable(np.float32)]
        return session(exported(graph)).run(None, {graph.inputs[0].name: self.calibration})[0]

    def converted(self, graph, form):
        return FORMS[form](exported(graph), self.calibration)


@functools.cache
def real_network(real_data, name):
    files = sorted(real_data.glob("cifar10/*/*"))
    pixels = np.stack([Image.open(file).convert("RGB") for file in files])
    _, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    path, preset = NETWORKS[name]
    return Network(onnx.load(real_data / path), preset, pixels, labels)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def pick_node(rng, graph, operators):
    return pick(rng, [node for node in graph.nodes if node.op in operators])


def has_bias(node):
    return node.op in ("Conv", "Gemm") and len(node.inputs) == 3


def is_bias(node):
    return node.op == "Add" and isinstance(node.inputs[1], gs.Constant)


def joins_its_input(node):
    """Says whether a converter may fuse a node into the one before it."""
    is_fusable = node.op in (*ACTIVATIONS, "BatchNormalization") or is_bias(node)
    return is_fusable and len(node.inputs[0].outputs) == 1


def layer_of(node):
    """Lists the nodes that converters fuse with this one, such as Conv, BatchNormalization and Relu."""
    while joins_its_input(node):
        node = node.i()
    layer = [node]
    while layer[-1].outputs[0].outputs and joins_its_input(layer[-1].o()):
        layer.append(layer[-1].o())
    return layer


def outputs_of(nodes):
    return frozenset(node.outputs[0].name for node in nodes)


def with_range(network, form, rng, factor):
    """Has the quantizer take one activation's range, times `factor`, as a bad calibration would."""
    node = pick_node(rng, gs.import_onnx(network.model), ACTIVATIONS)
    tensor = node.outputs[0].name
    values = network.values(tensor)
    limits = factor * min(values.min(), 0), factor * values.max()
    ranges = {tensor: limits}
    if node.op != "Elu":
        # The quantizer drops this activation, and quantizes its input in its place.
        ranges[node.inputs[0].name] = limits
    nodes = layer_of(node)
    while nodes[-1].o().op in RANGE_KEEPERS:
        nodes.append(nodes[-1].o())
    candidate = STATIC_FORMS[form](network.model, network.calibration, ranges)
    story = f"the range of {tensor} is multiplied by {factor:.3g}"
    return Pair(network.model, candidate, outputs_of(nodes), story)


def wide_range(network, form, rng):
    return with_range(network, form, rng, rng.uniform(30, 150))


def clipping(network, form, rng):
    return with_range(network, form, rng, rng.uniform(0.03, 0.2))


def rounded_weights(network, form, rng):
    graph = gs.import_onnx(network.model)
    node = pick_node(rng, graph, ("Conv", "Gemm", "MatMul"))
    weights = node.inputs[1]
    levels = pick(rng, (1, 2, 3))
    step = np.abs(weights.values).max() / levels
    weights.values = np.round(weights.values / step) * step
    story = f"the weights of {node.outputs[0].name} are rounded to {2 * levels + 1} values"
    return Pair(network.model, network.converted(graph, form), outputs_of(layer_of(node)), story)


def other_operator(network, form, rng):
    graph = gs.import_onnx(network.model)
    node = pick_node(rng, graph, OTHER_OPERATORS)
    places = outputs_of(layer_of(node))
    operator = pick(rng, OTHER_OPERATORS[node.op])
    story = f"{node.outputs[0].name} comes from {operator}, and not from {node.op}"
    if node.op in ACTIVATIONS:
        node.inputs = node.inputs[:1]
        node.attrs = {}
    node.attrs.pop("dilations", None)
    node.op = operator
    return Pair(network.model, network.converted(graph, form), places, story)


def other_constant(network, form, rng):
    graph = gs.import_onnx(network.model)
    nodes = [x for x in graph.nodes if x.op in ("BatchNormalization", "Clip") or has_bias(x)]
    node = pick(rng, nodes)
    tensor = node.outputs[0].name
    if node.op == "Clip":
        node.inputs[2] = gs.Constant("ceiling", np.array(rng.uniform(0.1, 1), np.float32))
        story = f"{tensor} is clipped at {node.inputs[2].values:.2f}"
    elif node.op == "BatchNormalization" and rng.random() < 0.5:
        node.attrs["epsilon"] = float(np.median(node.inputs[4].values) * rng.uniform(1, 10))
        story = f"the epsilon of {tensor} is {node.attrs['epsilon']:.3g}"
    else:
        bias = node.inputs[2]
        noise = rng.normal(0, network.values(tensor).std(), bias.values.shape)
        bias.values = bias.values + noise.astype(np.float32)
        story = f"the bias of {tensor} has noise added"
    return Pair(network.model, network.converted(graph, form), outputs_of(layer_of(node)), story)


def insert_after(graph, node, operator, *constants, **attributes):
    """Adds a node that takes over the name and the readers of a node's output, and returns it."""
    output = node.outputs[0]
    node.outputs = [gs.Variable(f"{output.name}_before_{operator}_{len(graph.nodes)}")]
    inputs = [node.outputs[0], *constants]
    graph.layer(op=operator, inputs=inputs, outputs=[output], attrs=attributes)
    return graph.nodes[-1]


def overflow(network, form, rng):
    """Scales a convolution past float16's range, and back after it. In float32, nothing changes."""
    graph = gs.import_onnx(network.model)
    node = pick_node(rng, graph, ("Conv",))
    places = outputs_of(layer_of(node))
    peak = np.abs(network.values(node.outputs[0].name)).max()
    largest_weight = max(np.abs(constant.values).max() for constant in node.inputs[1:])
    # The weights themselves must still fit.
    most = FLOAT16_MAX / max(peak / rng.uniform(2, 8), largest_weight)
    factor = np.float32(2 ** np.floor(np.log2(most)))
    for constant in node.inputs[1:]:
        constant.values = constant.values * factor
    insert_after(graph, node, "Mul", np.array(1 / factor))
    places |= outputs_of([node])
    story = f"{node.outputs[0].name} reaches {peak * factor:.0f}"
    reference = exported(graph)
    candidate = network.converted(graph, form)
    rounding = insert_after(graph, node, "Cast", to=onnx.TensorProto.FLOAT16)
    insert_after(graph, rounding, "Cast", to=onnx.TensorProto.FLOAT)
    return Pair(reference, candidate, places, story, on_gpu=exported(graph))


# Each kind of fault, with the forms of file in which it is planted.
KINDS = {
    wide_range: tuple(STATIC_FORMS),
    clipping: tuple(STATIC_FORMS),
    rounded_weights: ("qdq", "dynamic", "float", "qoperator", "float16", "simplified"),
    other_operator: ("float", "qoperator", "re-exported", "qdq", "simplified", "dynamic"),
    other_constant: ("simplified", "qdq", "dynamic", "re-exported", "qoperator", "float"),
    overflow: ("float16",),
}


@dataclass(frozen=True)
class Fault:
    """A recipe for a fault. The seed chooses its place and its strength."""

    network: str
    kind: object
    form: str
    is_renamed: bool
    seed: int = 0

    def __str__(self):
        names = "renamed" if self.is_renamed else "named"
        return f"{self.network}-{self.kind.__name__}-{self.form}-{names}-{self.seed}"

    def planted(self, network):
        """Tries places until the fault costs enough accuracy."""
        rng = np.random.default_rng(zlib.crc32(str(self).encode()))
        for _ in range(ATTEMPTS):
            pair = self.kind(network, self.form, rng)
            if self.is_renamed:
                pair.candidate = renamed(pair.candidate, self.seed)
            if network.cost(pair) >= LEAST_FAULT_COST:
                return pair
        raise AssertionError(f"{self} costs too little wherever it is planted")


def faults(seed=0):
    """Lists two faults of each kind in each network. Half of the files have every tensor renamed."""
    recipes = []
    for kind, forms in KINDS.items():
        for turn, (round_, network) in enumerate(itertools.product(range(2), NETWORKS)):
            form = forms[(turn + seed) % len(forms)]
            recipes.append(Fault(network, kind, form, is_renamed=round_ == 1, seed=seed))
    return recipes


def twin(network, form):
    """Converts a network, or returns None if that costs it accuracy."""
    pair = Pair(network.model, FORMS[form](network.model, network.calibration))
    return pair if network.cost(pair) < MOST_TWIN_COST else None


def compared(client, network, pair, folder):
    """Saves a pair's files in a folder, and has weaklink compare them."""
    data = network.pixels, network.labels
    return client.compare(*pair.save(folder), data, preprocess=network.preset, images=False)
