"""How an audit's time and memory grow with the images, and how long a million flips take to graph."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import DEMO, ROOT, hardware, model_path, peak_memory
from weaklink.audit.confusion.flips import Flips
from weaklink.audit.confusion.graphs import build_graphs
from weaklink.layers import Layer


def audit(count: int, folder: Path) -> tuple[float, int]:
    with np.load(ROOT / "models/fashion.npz") as demo:
        x = np.resize(demo["x"], (count, 28, 28))
        y = np.resize(demo["y"], count)
    # Noise in the lowest bit keeps the repeats from being known as copies.
    x ^= np.random.default_rng(0).integers(2, size=x.shape, dtype=x.dtype)
    np.savez(data := folder / f"{count}.npz", x=x, y=y)
    del x
    command = ["audit", model_path(DEMO), data, "-o", folder / str(count), "--preprocess", "unit"]
    started = time.perf_counter()
    with peak_memory(itself=False) as peak:
        subprocess.run(
            [sys.executable, "-m", "weaklink", *command], check=True, capture_output=True
        )
    return time.perf_counter() - started, peak[0]


def graph_seconds(count: int = 1_000_000) -> dict[str, float]:
    """VGG16's layers with the paper's 25 classes, where nearly every pair is common to all layers."""
    widths = np.array([64, 128, 256, 512, 512, 4096, 4096])
    generator = np.random.default_rng(0)
    layers = [
        Layer(
            tensor=str(i),
            name=str(i),
            axis=1,
            channels=n,
            shape=(n,),
            operator="",
            default=True,
            cost=0,
        )
        for i, n in enumerate(widths.tolist())
    ]
    layer, image, before = (generator.integers(n, size=count) for n in (len(widths), 2500, 25))
    after = (before + generator.integers(1, 25, count)) % 25
    label = np.where(generator.random(count) < 0.7, before, after)
    channel = generator.integers(widths[layer])
    flips = Flips(layer, image, channel, label, before, after, *np.zeros((4, count)))
    seconds = {}
    for weight in ("flips", "pairs"):
        started = time.perf_counter()
        build_graphs(flips, layers, weight)
        seconds[weight] = time.perf_counter() - started
    return seconds


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        for images in (2_000, 20_000):
            seconds, memory = audit(images, Path(scratch))
            print(f"Demo model, {images:,} images: {seconds:.1f} s, {memory / 1e6:.0f} MB")
    for name, seconds in graph_seconds().items():
        print(f"Graphs from a million flips, edge weight {name}: {seconds:.1f} s")
