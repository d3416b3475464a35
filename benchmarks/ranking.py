"""How soon `--sample` finds a model's worst channels, and how many of them it misses.

Both audits are whole commands, with start-up and the search for the preprocessing. The suffix loop
is timed on a sample before and after the quick one, and scaled to all the images.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import peers
import weaklink
from common import hardware, images, model_path

MODELS = ["resnet18", "mobilenetv3_small_100", "efficientnet_b0"]
WORST = 6
LEADING = 8


def audit(model: Path, data: Path, folder: Path, *options: str) -> tuple[weaklink.Audit, float]:
    command = [sys.executable, "-m", "weaklink", "audit", model, data, "-o", folder, *options]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    return weaklink.load(folder), seconds


def recall(quick: weaklink.Audit, full: weaklink.Audit) -> int:
    """Of the full sweep's worst channels. One that ties with the last of them counts as it."""
    bar = full.weakest.ranking[WORST - 1].drop
    exact = {ranked.channel: ranked.drop for ranked in full.weakest.ranking}
    found = [exact.get(ranked.channel, -1) for ranked in quick.weakest.ranking[:LEADING]]
    places_for_ties = WORST - sum(drop > bar for drop in exact.values())
    return sum(drop > bar for drop in found) + min(found.count(bar), places_for_ties)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of photographs for each class")
    parser.add_argument("models", nargs="*", default=MODELS, help="names, or ONNX files")
    parser.add_argument("--sample", default="4")
    parser.add_argument("--options", default="", help="for both audits")
    options = parser.parse_args()
    print(f"{hardware()}\n")
    print(
        "| Model | Found | Quick audit | Full audit | Suffix loop | Sooner |\n" + "|---" * 6 + "|"
    )
    for name in options.models:
        is_file = name.endswith(".onnx")
        model = Path(name) if is_file else model_path(name)
        with tempfile.TemporaryDirectory() as folder:
            shared = options.options.split()
            full, full_seconds = audit(model, options.data, Path(folder, "full"), *shared)

            def suffix_loop(name: str = name, full: weaklink.Audit = full) -> float:
                layers = [layer.model_dump() for layer in full.layers]
                each = peers.suffix_loop(name, layers, images(name, options.data, 1))
                return each * full.summary.counts.images

            loops = [] if is_file else [suffix_loop()]
            quick, seconds = audit(
                model, options.data, Path(folder, "quick"), "--sample", options.sample, *shared
            )
            loops += [] if is_file else [suffix_loop()]
        cells = [Path(name).stem, f"{recall(quick, full)} of {WORST}"]
        cells += [f"{seconds:.0f} s", f"{full_seconds:.0f} s"]
        cells += (
            [f"{np.mean(loops):.0f} s", f"{np.mean(loops) / seconds:.1f}x"] if loops else ["", ""]
        )
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
