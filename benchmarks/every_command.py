"""Time each command on one classifier, from the command line and from Python, beside a plain pass.

python benchmarks/every_command.py resnet.onnx cifar10/ cat dog --preprocess imagenet

The Python methods share one client, so they leave out starting Python and the service. The model is
compared with itself, which times the verdict alone.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import weaklink
from common import hardware, model_path
from stress import seconds_for_image

# The exit status is 1 if a command finds nothing acceptable, which is timed all the same.
GOOD_STATUSES = (0, 1)
Case = tuple[list[object], Callable[[], object]]


def cases(client: weaklink.Client, given: argparse.Namespace, folder: Path) -> dict[str, Case]:
    """Gives each command's arguments, and its method. The later ones read the first one's audit."""
    model = model_path(given.model)
    data = given.data
    pair = given.classes
    reading = {"preprocess": given.preprocess}
    usual = [model, data, "--preprocess", given.preprocess]
    image = next(path for path in sorted(data.rglob("*")) if path.is_file())
    audit = folder / "audit"
    saved = folder / "python"
    return {
        "audit": (
            [*usual, "-o", audit],
            lambda: client.audit(model, data, saved / "audit", **reading),
        ),
        "layers": ([model], lambda: client.upload(model).layers),
        "report": ([audit], lambda: weaklink.load(audit).report()),
        "check --min-accuracy 0.1": ([audit], lambda: weaklink.load(audit).check(min_accuracy=0.1)),
        "explain": (
            [model, image, "--audit", audit, "-o", folder / "explain"],
            lambda: client.explain(model, image, saved / "explain", audit=audit),
        ),
        "contrast": (
            [audit, *pair, "-o", folder / "contrast"],
            lambda: client.contrast(audit, *pair, saved / "contrast"),
        ),
        "steer": ([audit, "--from", pair[0], "--to", pair[1]], lambda: client.steer(audit, *pair)),
        "visualize": ([model, "-o", audit], lambda: client.visualize(model, saved / "audit")),
        "stress --condition blur": (
            [*usual, "-o", folder / "stress"],
            lambda: client.stress(model, data, saved / "stress", conditions=["blur"], **reading),
        ),
        "repair --condition blur=2": (
            [*usual, "-o", folder / "repair"],
            lambda: client.repair(model, data, saved / "repair", conditions=["blur=2"], **reading),
        ),
        "compare": (
            [model, *usual, "-o", folder / "compare"],
            lambda: client.compare(model, model, data, saved / "compare", **reading),
        ),
        "concepts": (
            [*usual, "-o", folder / "concepts"],
            lambda: client.concepts(model, data, saved / "concepts", **reading),
        ),
        "uncertainty": (
            [*usual, "-o", folder / "uncertainty"],
            lambda: client.uncertainty(model, data, saved / "uncertainty", **reading),
        ),
    }


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def run_command(words: list[object]) -> None:
    command = [sys.executable, "-m", "weaklink", *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode not in GOOD_STATUSES:
        sys.exit(f"weaklink {' '.join(command[3:])} failed:\n{result.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="An .onnx file that takes floats, or a name from common.py.")
    parser.add_argument("data", type=Path, help="A folder of images for each class.")
    parser.add_argument("classes", nargs=2, help="Two classes to contrast, and to steer between.")
    parser.add_argument("--preprocess", required=True)
    given = parser.parse_args()
    with weaklink.connect() as client, tempfile.TemporaryDirectory() as folder:
        shape = client.upload(model_path(given.model)).info.image_shape
        images = sum(path.is_file() for path in given.data.rglob("*"))
        plain_pass = images * seconds_for_image(given.model, list(shape))
        print(f"{hardware()}. A plain pass over the {images} images takes {plain_pass:.1f} s.\n")
        print("| Command | Command line | Python |\n|---|---|---|")
        for name, (arguments, method) in cases(client, given, Path(folder)).items():
            by_command = seconds_of(run_command, [*name.split(), *arguments])
            print(f"| `{name}` | {by_command:.1f} | {seconds_of(method):.1f} |", flush=True)


if __name__ == "__main__":
    main()
