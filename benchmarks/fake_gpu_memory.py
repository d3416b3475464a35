"""Sweep real architectures through the CUDA provider on a card that only has memory.

It prints the most that the card held, and compares the flips with the CPU's. tests/fake_gpu says
what that can and cannot show.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

import weaklink
from common import ROOT, images, model_path
from weaklink import remote
from weaklink.inputs import as_inputs

sys.path.append(str(ROOT / "tests"))

GIB = 1 << 30


def swept(name: str, x: np.ndarray, device: str, memory: float) -> tuple[set, list[str]]:
    """The flips, and the notes on the rewrites."""
    with weaklink.connect(device=device) as client:
        model = replace(client.upload(model_path(name)), memory=int(memory * GIB))
        batch = remote.sweep_rows(model, as_inputs(x), range(len(x)))
    flips = {(tensor, *flip[:3]) for tensor, own in batch.flips for flip in own.tolist()}
    return flips, batch.notes


def main() -> None:
    import fake_gpu

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "resnet50", "vgg16"])
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=2, help="how many to sweep")
    parser.add_argument("--card", type=float, default=8, help="in GiB")
    parser.add_argument("--memory", type=float, default=0, help="in GiB; 0 is the default")
    options = parser.parse_args()
    print("| Model | Held | Rewrites | Flips | Unlike the CPU's |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        libraries = fake_gpu.build(Path(folder))
        for name in options.models:
            x = images(name, options.images, options.count)
            card, environment = fake_gpu.insert_card(
                libraries, Path(folder, name), int(options.card * GIB)
            )
            with mock.patch.dict(os.environ, environment):
                flips, notes = swept(name, x, "cuda", options.memory)
            expected, _ = swept(name, x, "cpu", 0)
            kept = sum(note.startswith("In use") for note in notes)
            cells = (
                name,
                f"{card.peak / GIB:.1f} GiB",
                f"{kept} of {len(notes)}",
                len(flips),
                len(flips ^ expected),
            )
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
