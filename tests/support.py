"""Small models, files and processes for the tests."""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil
import pytest
from PIL import Image

from in_process import service_in_process
from weaklink import cli
from weaklink.audit.confusion.flips import Flips
from weaklink.tasks.classify.grader import class_harms

ROOT = Path(__file__).parents[1]
DEMO_MODEL = ROOT / "models/fashion.onnx"
DEMO_DATA = ROOT / "models/fashion.npz"
DEMO_CLASSES = [
    "T-shirt", "trouser", "pullover", "dress", "coat",
    "sandal", "shirt", "sneaker", "bag", "ankle boot",
]  # fmt: skip
COMMAND = [sys.executable, "-m", "weaklink"]


def write_model(path, text, opset=13, **weights):
    """Save a graph that is given in ONNX's text syntax. Floats among the weights become float32."""
    header = (
        "" if text.lstrip().startswith("<") else f'<ir_version: 8, opset_import: ["" : {opset}]>'
    )
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path


def two_layers(path, first, second, head):
    """Save x [N, 3, 2, 2] -> a [N, ., 2, 2] -> b [N, .] -> scores, from [outputs, inputs] matrices."""
    text = """g (float[N, 3, 2, 2] x) => (float[N, K] scores) {
        c = Conv(x, first)
        a = Relu(c)
        p = GlobalAveragePool(a)
        f = Flatten(p)
        d = Gemm<transB = 1>(f, second)
        b = Relu(d)
        scores = Gemm<transB = 1>(b, head)
    }"""
    first, second, head = (np.array(x, float) for x in (first, second, head))
    return write_model(path, text, first=first[:, :, None, None], second=second, head=head)


def flat_images(*colours):
    return np.array(colours, np.float32)[:, :, None, None] * np.ones((2, 2), np.float32)


def demo_without_names(path):
    model = onnx.load(DEMO_MODEL)
    del model.metadata_props[:]
    onnx.save(model, path)
    return path


def demo_with(
    path, before="", after="", takes=None, gives=None, metadata=None, producer="", **weights
):
    """Save the demo model with more nodes, in ONNX's text syntax, that make `image` or that read `scores`."""
    model = onnx.load(DEMO_MODEL)
    takes = takes or "float[N, 1, 28, 28] image"
    gives = gives or "float[N, 10] scores"
    first, last = (
        onnx.parser.parse_graph(f"g ({takes}) => ({gives}) {{ {x} }}") for x in (before, after)
    )
    graph = model.graph
    nodes = [*first.node, *model.graph.node, *last.node]
    del graph.node[:], graph.input[:], graph.output[:], model.metadata_props[:]
    graph.node.extend(nodes)
    graph.input.extend(first.input)
    graph.output.extend(first.output)
    for name, values in weights.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype == np.float64 else values
        graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    model.producer_name = producer
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def quantized(path, calibration, source=DEMO_MODEL, form="QDQ", **options):
    """Quantize a model to unsigned weights and activations, whose products overflow on no CPU."""
    from onnxruntime import quantization

    feeds = iter([{"image": calibration}])
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    types = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    quantization.quantize_static(
        source, path, reader, quant_format=quantization.QuantFormat[form],
        calibration_providers=["CPUExecutionProvider"], **(types | options),
    )  # fmt: skip
    return path


def self_labelled(client, model, x, folder):
    """Audit the images, labelled by the model but for a few, which can then be corrected."""
    order = np.argsort(-client.upload(model, shape=x.shape[1:]).predict(x), axis=1, kind="stable")
    np.savez(
        folder / "x.npz", x=x, y=np.where(np.arange(len(x)) % 5 == 4, order[:, 1], order[:, 0])
    )
    return client.audit(model, folder / "x.npz", folder / "out", holdout=0)


def by_row(audit):
    """Return the flips with each image as its row of the demo's data, in which its name must end."""
    return {(int(Path(image).stem[-4:]), *rest) for image, *rest in flip_set(audit)}


def said(stderr):
    """Return the lines that a command printed, without the lines of progress that a slow machine adds."""
    return [
        x
        for x in stderr.splitlines()
        if not re.search(r": (still working|\d+%(, about .* left)?)$", x)
    ]


def write_folders(root, pixels, labels, names):
    for row, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{row:04}.png")
    return root


def flip_set(audit):
    columns = (audit.flips[x].to_pylist() for x in ("image", "layer", "channel", "before", "after"))
    return set(zip(*columns, strict=True))


def class_flips(layer, image, channel, label, before, after):
    """Make a classifier's flips from one array for each column."""
    zeros = np.zeros(len(layer), int)
    harms = class_harms(label, before, after)
    return Flips(
        layer, image, channel, label, before, after, zeros + 1.0, zeros * 1.0, zeros, harms
    )


def wait_for(condition, seconds=900, unless_ended=None):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if unless_ended and unless_ended.poll() is not None and not condition():
            raise AssertionError(
                f"it ended with {unless_ended.returncode}: {unless_ended.communicate()}"
            )
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


class Family:
    """Starts commands, and finds every process that descends from them, orphans included.

    Never pass `preexec_fn`. It makes Python fork, and a fork beside a live gRPC channel aborts
    about one time in fifty.
    """

    def __init__(self, **environment):
        self.mark = uuid.uuid4().hex
        # Tests run side by side, so more threads would only contend. `socket_client` has them all.
        variables = {"TEST_FAMILY": self.mark, "WEAKLINK_THREADS": "1"}
        self.environment = os.environ | variables | environment

    def start(self, *arguments, command=COMMAND, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = [*command, *map(str, arguments)]
        return subprocess.Popen(line, env=self.environment, **(pipes | options))

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=1800)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def members(self, named=""):
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("TEST_FAMILY") == self.mark
                if ours and any(part.endswith(named) for part in process.cmdline()):
                    members.append(process)
        return members

    def kill_all(self):
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                process.kill()


def run(*arguments, cwd=".", **process_options):
    """Run a command line through the real error boundary, with the service, in the test's own process.

    Patches apply to the command. An option that only a process has, such as `stdout` or `command`,
    starts one, as `Family().run` always does.
    """
    if process_options or arguments[:1] == ("serve",):
        return Family().run(*arguments, cwd=cwd, **process_options)
    out = io.StringIO()
    err = io.StringIO()
    on_termination = signal.getsignal(signal.SIGTERM)
    with (
        service_in_process(),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        cli.execute(list(map(str, arguments)))
    signal.signal(signal.SIGTERM, on_termination)
    status = stopped.value.code
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())
