"""Set the files that `weaklink compare` mends beside NNCF's, and time its verdict alone.

python benchmarks/compare.py photographs/ --detector yolov8n.onnx --boxes coco/

The photographs are ImageNet's, in a folder for each WordNet id. Every method is given the same
images, and is scored on others. What was measured is kept in the work folder, and not run again.
"""

import argparse
import contextlib
import functools
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import compare_nncf
import weaklink
from common import CACHE, hardware, model_path
from compare_cases import Classifier, Detector, plain_pass, quantize_by_default, session_of

CLASSIFIERS = ("mobilenetv3_small_100", "efficientnet_b0")
# Each is a method of `Case`. A mended file comes after the file that it mends.
METHODS = {
    "unchanged": "Float",
    "int8": "`quantize_static`",
    "mended": "The same, mended",
    "int8_per_channel": "`quantize_static`, per channel",
    "mended_per_channel": "The same, mended",
    "nncf": "`nncf.quantize`",
    "nncf_accuracy_control": "NNCF's accuracy control",
}


def cpu_seconds() -> float:
    """Sum the CPU time of this process and of all its descendants, running or ended."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


@contextlib.contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Give a dict that holds, once the block has ended, its seconds by the clock and of CPU."""
    times = {}
    start = time.perf_counter()
    cpu_start = cpu_seconds()
    yield times
    times["seconds"] = time.perf_counter() - start
    times["cpu_seconds"] = cpu_seconds() - cpu_start


@dataclass
class Case:
    """A float model, and the methods that make other files from it. Each writes to `output`."""

    reference: Path
    task: Classifier | Detector
    folder: Path
    cap: float

    def unchanged(self, output: Path) -> None:
        output.write_bytes(self.reference.read_bytes())

    def int8(self, output: Path) -> None:
        quantize_by_default(self.reference, output, self.task.given.inputs, per_channel=False)

    def int8_per_channel(self, output: Path) -> None:
        quantize_by_default(self.reference, output, self.task.given.inputs, per_channel=True)

    def mended(self, output: Path) -> dict:
        return self.mend("int8", output)

    def mended_per_channel(self, output: Path) -> dict:
        return self.mend("int8_per_channel", output)

    def mend(self, method: str, output: Path) -> dict:
        """Run the whole command, with its start-up and its report, on another method's file."""
        record = output.with_suffix("")
        command = [sys.executable, "-m", "weaklink", "compare"]
        command += [self.reference, self.folder / f"{method}.onnx", self.task.given.path]
        command += ["-o", record, "--export", output]
        for name, value in self.task.options.items():
            command += [f"--{name}", str(value)]
        with output.with_suffix(".log").open("w") as log:
            # It exits with 1, since the candidate is worse.
            subprocess.run(command, stdout=log, stderr=log, check=False)
        summary = weaklink.load_comparison(record).summary
        return {"note": summary.not_mended or ""}

    def nncf(self, output: Path) -> None:
        compare_nncf.quantize(self.reference, output, self.task)

    def nncf_accuracy_control(self, output: Path) -> dict:
        has_finished = compare_nncf.quantize_with_accuracy_control(
            self.reference, output, self.task, self.cap
        )
        return {"note": "" if has_finished else "capped"}

    def measured(self, method: str) -> dict:
        """Make a method's file and score it, unless an earlier run has."""
        saved = self.folder / f"{method}.json"
        if not saved.exists():
            output = saved.with_suffix(".onnx")
            output.unlink(missing_ok=True)
            with stopwatch() as times:
                notes = getattr(self, method)(output)
            result = times | (notes or {})
            if output.exists():
                result |= self.scored(output)
            saved.write_text(json.dumps(result))
        return json.loads(saved.read_text())

    def scored(self, model: Path) -> dict:
        unseen = self.task.unseen
        session = session_of(model)
        plain_pass(session, unseen.inputs[:2])
        start = time.thread_time()
        outputs = plain_pass(session, unseen.inputs)
        milliseconds = 1000 * (time.thread_time() - start) / len(outputs)
        scores = self.task.scores(outputs, unseen.labels)
        return {"scores": scores, "bytes": model.stat().st_size, "milliseconds": milliseconds}

    def row(self, method: str) -> list[str]:
        result = self.measured(method)
        figures = [""] * (len(self.task.measures) + 2)
        if "scores" in result:
            megabytes = result["bytes"] / 1e6
            figures = [
                *(f"{score:.1%}" for score in result["scores"]),
                f"{megabytes:.2f}",
                f"{result['milliseconds']:.1f}",
            ]
        return [METHODS[method], *figures, both_times(result), result.get("note", "")]

    def verdict_row(self) -> list[str]:
        """Time the verdict alone on the per-channel file, and plain passes of both files."""
        self.measured("int8_per_channel")
        files = self.reference, self.folder / "int8_per_channel.onnx"
        unseen = self.task.unseen
        with weaklink.connect(device="cpu") as client:
            compare = functools.partial(client.compare, *files, causes=False, **self.task.options)
            # This starts the service and loads both files, on other images.
            compare(self.task.given.path, time_budget=1)
            with stopwatch() as verdict:
                compare(unseen.path, self.folder / "verdict")
        with stopwatch() as reading:
            self.task.read(unseen.files)
        # Idle threads spin, so the CPU time is that of one thread, and the clock's that of all.
        passes = {
            "cpu_seconds": plain_passes(files, unseen.inputs, threads=1)["cpu_seconds"],
            "seconds": plain_passes(files, unseen.inputs, threads=0)["seconds"],
        }
        return [
            self.reference.stem,
            str(len(unseen.files)),
            *map(both_times, (verdict, passes, reading)),
        ]


def plain_passes(files: tuple[Path, Path], inputs: np.ndarray, threads: int) -> dict[str, float]:
    sessions = [session_of(file, threads) for file in files]
    with stopwatch() as times:
        for session in sessions:
            plain_pass(session, inputs)
    return times


def both_times(times: dict) -> str:
    return f"{times['seconds']:.1f} ({times['cpu_seconds']:.1f})"


def print_table(headers: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def cases(options: argparse.Namespace) -> Iterator[Case]:
    models = []
    if options.classifiers:
        task = Classifier(options.photographs, options.work)
        models += [(model_path(name), task) for name in options.classifiers]
    if options.detector:
        models.append((options.detector, Detector(options.detector, options.boxes, options.work)))
    for model, task in models:
        folder = options.work / model.stem
        folder.mkdir(exist_ok=True)
        yield Case(model, task, folder, options.cap)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--classifiers", nargs="*", default=CLASSIFIERS)
    parser.add_argument("--detector", type=Path, help="a YOLOv8 model with a fixed input size")
    parser.add_argument("--boxes", type=Path, help="its data set, with data.yaml and images/val")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--no-verdict", action="store_true", help="do not time the verdict alone")
    parser.add_argument("--cap", type=float, default=300, help="CPU seconds for accuracy control")
    parser.add_argument("--work", type=Path, default=CACHE / "compare")
    options = parser.parse_args()
    if bool(options.detector) != bool(options.boxes):
        parser.error("Give --detector and --boxes together.")

    print(f"{hardware()}. Times are seconds by the clock, with CPU seconds in brackets.")
    verdicts = []
    for case in cases(options):
        headers = [case.reference.stem, *case.task.measures, "MB", "ms to run", "To make", "Note"]
        print_table(headers, [case.row(method) for method in options.methods])
        if not options.no_verdict:
            verdicts.append(case.verdict_row())
    if verdicts:
        print_table(["Model", "Images", "Verdict", "Plain passes", "Reading the images"], verdicts)


if __name__ == "__main__":
    main()
