"""Time a default `weaklink stress`, beside its forward passes in plain ONNX Runtime.

python benchmarks/stress.py resnet18 photographs/ --preprocess imagenet

Any further arguments go to the command. The time includes starting Python and the service.
"""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np
import onnxruntime as ort

import weaklink
from common import hardware, model_path, peak_memory

TIMED_IMAGES = 200


def seconds_for_image(model: str, shape: list[int]) -> float:
    """Times a default session, which has every core, on one image at a time."""
    session = ort.InferenceSession(model_path(model), providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: np.random.default_rng(0).random((1, *shape), np.float32)}
    session.run(None, feed)
    started = time.perf_counter()
    for _ in range(TIMED_IMAGES):
        session.run(None, feed)
    return (time.perf_counter() - started) / TIMED_IMAGES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="An .onnx file that takes floats, or a name from common.py.")
    parser.add_argument("data")
    given, options = parser.parse_known_args()
    command = [sys.executable, "-m", "weaklink", "stress", model_path(given.model), given.data]
    with tempfile.TemporaryDirectory() as folder, peak_memory(itself=False) as peak:
        started = time.perf_counter()
        subprocess.run([*command, "-o", folder, *options], check=True)
        seconds = time.perf_counter() - started
        summary = weaklink.load_stress(folder).summary

    for_image = seconds_for_image(given.model, list(summary.spec.input_shape.value))
    in_full = (1 + len(summary.conditions)) * summary.images
    in_screens = len(summary.screened) * summary.screened_images
    in_carriers = summary.carriers.passes if summary.carriers else 0
    print(f"\n{hardware()}: {seconds:.0f} s, and {peak[0] / 1e9:.1f} GB at most")
    print(f"A plain pass over {summary.images} images takes {for_image * summary.images:.1f} s.")
    for name, runs in (
        ("its full passes", in_full),
        ("those and its screens", in_full + in_screens),
        ("those and the search for carriers", in_full + in_screens + in_carriers),
    ):
        ratio = seconds / (runs * for_image)
        print(f"{ratio:.2f} times {name} ({runs / summary.images:.1f} passes)")


if __name__ == "__main__":
    main()
