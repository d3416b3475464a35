"""Time whole audits through the command line, for this tree and another checkout side by side.

It also says whether the two find the same. CPU seconds are those of the client, the server and its
workers together.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from common import ROOT, hardware, model_path

PACKAGES = ("protos", "service", "client")
SMALL_IMAGES = 1000
LEADING = 5
# This layer of YOLOv8 leaves next to nothing to sweep.
FOUR_CHANNELS = "/model.22/dfl/Reshape_1_output_0"
CASES = ("help", "cifar", "yolo", "yolo_int8", "efficientnet_b0", "resnet18")


@dataclass(frozen=True)
class Timing:
    clock: float
    cpu: float

    def __str__(self) -> str:
        digits = 1 if self.clock > 5 else 2
        return f"{self.clock:.{digits}f} ({self.cpu:.{digits}f})"


def timed(tree: Path, *arguments: object) -> Timing:
    """Runs the `weaklink` command of a checkout."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(tree / x) for x in PACKAGES)}
    command = [sys.executable, "-P", "-m", "weaklink", *map(str, arguments)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.perf_counter()
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    clock = time.perf_counter() - started
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode:
        sys.exit(f"{tree}: weaklink {' '.join(command[4:])} failed:\n{result.stderr}")
    return Timing(clock, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def findings(folder: Path) -> dict[str, object]:
    """Reads what an audit found, from its files alone."""
    summary = json.loads((folder / "audit.json").read_text())
    flips = pq.read_table(folder / "flips.parquet", columns=["image", "layer", "channel", "after"])
    weakest = summary["weakest"]
    return {
        "reading": summary["identity"]["preprocessing"],
        "accuracy": round(summary["clean"]["accuracy"], 6),
        "flips": sorted(tuple(flip.values()) for flip in flips.to_pylist()),
        "leading channels": [ranked["channel"] for ranked in weakest["ranking"][:LEADING]],
        "weakest set": weakest["channels"],
    }


def differences(ours: dict[str, object], theirs: dict[str, object]) -> list[str]:
    """Names the findings that differ. A reading may have keys that the other checkout lacks."""
    shared = ours["reading"].keys() & theirs["reading"].keys()
    for found in (ours, theirs):
        found["reading"] = {key: found["reading"][key] for key in shared}
    return [name for name in ours if ours[name] != theirs[name]]


def audit_arguments(case: str, options: argparse.Namespace, scratch: Path) -> list[object]:
    if case == "cifar":
        arrays = np.load(options.cifar_images)
        np.savez(scratch / "cifar.npz", **{key: arrays[key][:SMALL_IMAGES] for key in "xy"})
        return [options.cifar_model, scratch / "cifar.npz", "--sample", 200]
    if case.startswith("yolo"):
        name = "yolov8n_320_int8.onnx" if case == "yolo_int8" else "yolov8n_320.onnx"
        model = options.data / "detection" / name
        data = options.data / "detection/coco/data.yaml"
        return [model, data, "--layer", FOUR_CHANNELS, "--sample", 4]
    return [model_path(case), options.data / "photos", "--sample", 4 if case == "resnet18" else 20]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout")
    parser.add_argument("data", type=Path, help="the tests' folder of real data")
    parser.add_argument("--cifar-model", type=Path, help="a ResNet for CIFAR-10")
    parser.add_argument("--cifar-images", type=Path, help="an .npz with x and y")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=1, help="the quickest round counts")
    parser.add_argument("--keep", type=Path, help="a new folder to keep the audits in")
    options = parser.parse_args()
    if "cifar" in options.cases and not (options.cifar_model and options.cifar_images):
        parser.error("The case cifar needs --cifar-model and --cifar-images.")
    trees = {"other": options.other.resolve(), "this": ROOT}
    for tree in trees.values():
        # An installed package is compiled already.
        compile_all = [sys.executable, "-m", "compileall", "-q", *PACKAGES]
        subprocess.run(compile_all, cwd=tree, check=True)

    print(f"{hardware()}. Seconds by the clock, and CPU seconds in brackets.\n")
    print("| Case | The other | This tree | Share of the other's | Findings |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            row = compare_trees(case, trees, options, Path(scratch))
            print("| " + " | ".join([case, *row]) + " |", flush=True)


def compare_trees(
    case: str, trees: dict[str, Path], options: argparse.Namespace, scratch: Path
) -> list[str]:
    is_audit = case != "help"
    arguments = audit_arguments(case, options, scratch) if is_audit else []
    timings = {name: [] for name in trees}
    found = {}
    for number in range(options.rounds):
        for name, tree in trees.items():
            if is_audit:
                folder = (options.keep or scratch) / f"{case}-{name}-{number}"
                timings[name].append(timed(tree, "audit", *arguments, "-o", folder))
                found[name] = findings(folder)
            else:
                timings[name].append(timed(tree, "--help"))
    other, this = (min(timings[name], key=lambda timing: timing.clock) for name in trees)
    share = f"{this.clock / other.clock:.0%} ({this.cpu / other.cpu:.0%})"
    verdict = ""
    if is_audit:
        differing = differences(found["this"], found["other"])
        verdict = f"Differ: {', '.join(differing)}" if differing else "The same"
    return [str(other), str(this), share, verdict]


if __name__ == "__main__":
    main()
