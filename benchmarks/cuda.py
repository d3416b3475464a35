"""Check and time the CUDA path, on a VGG16 whose weights this script makes. It needs no download.

It compares a sweep with the whole model run on the CPU, and then times more images.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import weaklink
from common import ROOT

sys.path.append(str(ROOT / "tests"))

PAPER_IMAGES = 2500
BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def vgg16(path: Path, narrowing: int, side: int) -> None:
    generator = np.random.default_rng(0)
    nodes = []
    weights = []

    def add(op: str, shape: tuple[int, ...] = (), **attributes: object) -> None:
        inputs = [nodes[-1].output[0] if nodes else "x"]
        if shape:
            values = generator.standard_normal(shape, np.float32) * (2 / np.prod(shape[1:])) ** 0.5
            weights.append(numpy_helper.from_array(values.astype(np.float32), f"w{len(nodes)}"))
            inputs.append(weights[-1].name)
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))

    width = 3
    for channels, depth in BLOCKS:
        for _ in range(depth):
            add("Conv", (channels // narrowing, width, 3, 3), pads=[1] * 4)
            add("Relu")
            width = channels // narrowing
        add("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    add("Flatten")
    for inputs in (width * (side // 32) ** 2, 4096 // narrowing):
        add("Gemm", (4096 // narrowing, inputs), transB=1)
        add("Relu")
    add("Gemm", (1000, 4096 // narrowing), transB=1)
    ends = [("x", ["N", 3, side, side])], [(nodes[-1].output[0], ["N", 1000])]
    ends = [[helper.make_tensor_value_info(name, 1, shape) for name, shape in end] for end in ends]
    graph = helper.make_graph(nodes, "vgg16", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path
    )


def main() -> None:
    from oracle import Oracle

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--images", type=int, default=64, help="how many to time")
    parser.add_argument("--small", action="store_true", help="a small network, to try the script")
    options = parser.parse_args()
    narrowing, side = (8, 32) if options.small else (1, 224)
    x = np.random.default_rng(1).standard_normal((options.images, 3, side, side), np.float32)
    with tempfile.TemporaryDirectory() as folder, weaklink.connect(device=options.device) as client:
        vgg16(path := Path(folder, "vgg16.onnx"), narrowing, side)
        model = client.upload(path)
        flips = [(f.image, f.layer, f.channel, f.before, f.after) for f in model.sweep(x[:8])]
        wrong = Oracle(path, model.layers).disagreements(x[:8], flips, sample=100)
        print(f"{client.device}: {len(flips)} flips, {len(wrong)} disagreements in the sample")
        started = time.perf_counter()
        count = sum(1 for _ in model.sweep(x))
        seconds = (time.perf_counter() - started) / len(x)
    rate = sum(layer.channels for layer in model.layers) / seconds
    print(f"{count} flips, {rate:,.0f} suppressions a second")
    print(f"{PAPER_IMAGES:,} images would take {PAPER_IMAGES * seconds / 60:.1f} minutes")
    sys.exit(bool(wrong) or not flips)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    main()
