"""The sweep where it is hardest to keep fast, and how well `weaklink layers` foretells its time.

    python benchmarks/awkward_sweeps.py [MODEL ...] [--images photographs/]

The awkward cases are static int8, and a deep network of small layers with all of them chosen. The
models that are named add rows to the comparison of the estimate with the real time.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import peers
import weaklink
from common import DEMO, ROOT, hardware, images, model_path
from weaklink import remote
from weaklink.inputs import as_inputs

sys.path.append(str(ROOT / "tests"))

DEPTH = 80
WIDTH = 16
SIDE = 16
# A sweep is timed on as many images as its estimate says will fill this.
SECONDS = 10


def deep_network(path: Path) -> Path:
    """DEPTH convolutions of 3x3 with random weights, each followed by a ReLU."""
    generator = np.random.default_rng(0)
    nodes = []
    weights = {"head": generator.normal(size=(WIDTH, 10))}
    tensor = "image"
    for index in range(DEPTH):
        weights[f"w{index}"] = generator.normal(0, np.sqrt(2 / (9 * WIDTH)), (WIDTH, WIDTH, 3, 3))
        nodes.append(helper.make_node("Conv", [tensor, f"w{index}"], [f"c{index}"], pads=[1] * 4))
        tensor = f"relu{index}"
        nodes.append(helper.make_node("Relu", [f"c{index}"], [tensor]))
    nodes.append(helper.make_node("ReduceMean", [tensor], ["pooled"], axes=[2, 3], keepdims=0))
    nodes.append(helper.make_node("MatMul", ["pooled", "head"], ["scores"]))
    graph = helper.make_graph(
        nodes,
        "deep",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", WIDTH, SIDE, SIDE])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["n", 10])],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def measure(name: str, path: Path, x: np.ndarray, layers: tuple[str, ...] = ()) -> None:
    """Prints a row. Start-up is all that the first image takes beyond a later one."""
    with weaklink.connect(device="cpu") as client:
        started = time.perf_counter()
        model = client.upload(path).using(layers)
        list(model.sweep(x[:1]))
        first = time.perf_counter() - started
    with weaklink.connect(device="cpu") as client:
        model = client.upload(path).using(layers)
        # As `weaklink layers` does: on noise, before any sweep.
        noise = np.random.default_rng(0).random(x[:1].shape, np.float32)
        estimate = remote.estimate_sweep(model, as_inputs(noise)).sweep
        list(model.sweep(x[:1]))
        count = max(round(SECONDS / estimate), 1)
        started = time.perf_counter()
        list(model.sweep(np.resize(x, (count, *x.shape[1:]))))
        seconds = (time.perf_counter() - started) / count
    start_up = first - seconds
    rate = sum(layer.channels for layer in model.layers) / seconds
    print(f"| {name} | {rate:,.0f} | {start_up:.1f} s | {estimate / seconds:.2f} |", flush=True)


def main() -> None:
    from support import quantized

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a name, or an ONNX file")
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    print("| Model | Suppressions a second | Start-up | Estimate over real time |")
    print("|---" * 4 + "|")
    for name in options.models:
        measure(Path(name).name, model_path(name), images(name, options.images, 50))

    x = images(DEMO, None, 2000)
    measure("The demo model", model_path(DEMO), x)
    with tempfile.TemporaryDirectory() as folder:
        for form in ("QDQ", "QOperator"):
            path = quantized(Path(folder, f"{form}.onnx"), x[:500], form=form)
            measure(f"The demo model in int8, {form}", path, x)

        path = deep_network(Path(folder, "deep.onnx"))
        x = np.random.default_rng(1).random((32, WIDTH, SIDE, SIDE), np.float32)
        every_layer = tuple(f"relu{index}" for index in range(DEPTH))
        measure(f"All {DEPTH} layers of a deep network", path, x, every_layer)
        one_run = peers.whole_model(str(path), [{"channels": 1}], x)
    print(f"\nThe deep network as a whole model, in batches: {1 / one_run:,.0f} a second")


if __name__ == "__main__":
    main()
