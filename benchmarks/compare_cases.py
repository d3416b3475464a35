"""The models, images and scoring of benchmarks/compare.py.

Nothing here uses weaklink: every file is fed and scored by plain ONNX Runtime.
"""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from PIL import Image, ImageOps
from timm.data import ImageNetInfo

from common import ROOT

sys.path.append(str(ROOT / "tests"))
from coco_tools import coco_map

CALIBRATION_IMAGES = 40
# Ultralytics validates with these three.
LOWEST_SCORE = 0.001
MOST_OVERLAP = 0.7
MOST_BOXES = 300


@dataclass
class Images:
    """A folder that weaklink can read, with the same images as model inputs, and their labels."""

    path: Path
    files: list[Path]
    inputs: np.ndarray
    labels: list


class Classifier:
    """An ImageNet classifier, with a folder of photographs for each WordNet id."""

    measures = ("Accuracy",)
    options = MappingProxyType(
        {"preprocess": "imagenet", "resize": 256, "interpolation": "bicubic"}
    )

    def __init__(self, photos: Path, work: Path) -> None:
        self.index_of = {name: index for index, name in enumerate(ImageNetInfo().label_names())}
        files = sorted(file for file in photos.glob("*/*.*") if file.parent.name in self.index_of)
        if not files:
            sys.exit(
                f"{photos} needs a folder of photographs for each WordNet id, as ImageNet has."
            )
        given = [file for number, file in enumerate(files) if number % 5 < 2]
        unseen = [file for number, file in enumerate(files) if number % 5 >= 2]
        self.given = self.copied(given, work / "photos-given")
        self.unseen = self.copied(unseen, work / "photos-unseen")

    def copied(self, files: list[Path], folder: Path) -> Images:
        for file in files:
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.parent.name / file.name)
        return Images(folder, files, *self.read(files))

    def read(self, files: list[Path]) -> tuple[np.ndarray, list]:
        inputs = np.stack([self.model_input(file) for file in files])
        return inputs, [self.index_of[file.parent.name] for file in files]

    @staticmethod
    def model_input(file: Path) -> np.ndarray:
        image = ImageOps.cover(Image.open(file).convert("RGB"), (256, 256))
        left = round((image.width - 224) / 2)
        top = round((image.height - 224) / 2)
        pixels = np.asarray(image.crop((left, top, left + 224, top + 224))) / 255
        scaled = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return scaled.transpose(2, 0, 1).astype(np.float32, order="C")

    @staticmethod
    def score(outputs: list[np.ndarray], labels: list) -> float:
        return float(np.mean(np.argmax(outputs, axis=1) == labels))

    def scores(self, outputs: list[np.ndarray], labels: list) -> list[float]:
        return [self.score(outputs, labels)]


class Detector:
    """A YOLOv8 detector, with a data set in YOLO's layout."""

    measures = ("mAP at 0.5", "mAP from 0.5 to 0.95")
    options = MappingProxyType({})

    def __init__(self, model: Path, data_set: Path, work: Path) -> None:
        self.side = onnx.load(model).graph.input[0].type.tensor_type.shape.dim[3].dim_value
        self.data_set = data_set
        files = sorted(data_set.glob("images/val/*.*"))
        self.given = self.copied(files[::2], work / "boxes-given")
        self.unseen = self.copied(files[1::2], work / "boxes-unseen")

    def copied(self, files: list[Path], folder: Path) -> Images:
        label_files = map(self.label_file, files)
        for file in [self.data_set / "data.yaml", *files, *filter(Path.exists, label_files)]:
            copy = folder / file.relative_to(self.data_set)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return Images(folder / "data.yaml", files, *self.read(files))

    def label_file(self, file: Path) -> Path:
        return self.data_set / f"labels/val/{file.stem}.txt"

    def read(self, files: list[Path]) -> tuple[np.ndarray, list]:
        inputs, labels = zip(*map(self.letterboxed, files), strict=True)
        return np.stack(inputs), list(labels)

    def letterboxed(self, file: Path) -> tuple[np.ndarray, list]:
        """Make an image's model input, and its labels with their corners in the input's pixels."""
        square = (self.side, self.side)
        image = ImageOps.contain(Image.open(file).convert("RGB"), square, Image.Resampling.BILINEAR)
        size = np.array(image.size)
        offset = (self.side - size) // 2
        canvas = Image.new("RGB", square, (114, 114, 114))
        canvas.paste(image, tuple(offset))
        label_file = self.label_file(file)
        labels = []
        for line in label_file.read_text().splitlines() if label_file.exists() else []:
            label, *box = map(float, line.split())
            centre = np.array(box[:2]) * size + offset
            half = np.array(box[2:]) * size / 2
            labels.append((False, label, [*(centre - half), *(centre + half)]))
        return (np.asarray(canvas) / 255).transpose(2, 0, 1).astype(np.float32, order="C"), labels

    @staticmethod
    def score(outputs: list[np.ndarray], labels: list, strict: bool = False) -> float:
        detections = [detected(output) for output in outputs]
        if not any(detections) or not any(labels):
            return 0.0
        with contextlib.redirect_stdout(io.StringIO()):
            return float(coco_map(detections, labels, strict))

    def scores(self, outputs: list[np.ndarray], labels: list) -> list[float]:
        return [self.score(outputs, labels), self.score(outputs, labels, strict=True)]


def detected(output: np.ndarray) -> list[tuple]:
    """Turn YOLOv8's [4 + classes, anchors] into (score, class, corners), without duplicates."""
    centres = output[:2].T
    halves = output[2:4].T / 2
    corners = np.hstack([centres - halves, centres + halves])
    areas = 4 * halves.prod(axis=1)
    scores = output[4:].max(axis=0)
    classes = output[4:].argmax(axis=0)
    waiting = np.argsort(-scores, kind="stable")[: (scores > LOWEST_SCORE).sum()]
    kept = []
    while len(waiting) and len(kept) < MOST_BOXES:
        best, rest = waiting[0], waiting[1:]
        kept.append((scores[best], classes[best], corners[best].tolist()))
        top_left = np.maximum(corners[best, :2], corners[rest, :2])
        bottom_right = np.minimum(corners[best, 2:], corners[rest, 2:])
        shared = (bottom_right - top_left).clip(0).prod(axis=1)
        overlaps = shared > MOST_OVERLAP * (areas[best] + areas[rest] - shared)
        waiting = rest[~(overlaps & (classes[rest] == classes[best]))]
    return kept


def session_of(model: Path | bytes, threads: int = 1) -> ort.InferenceSession:
    """Open a session with the default optimisations. With 0 threads, it takes every core."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def plain_pass(session: ort.InferenceSession, inputs: Iterable[np.ndarray]) -> list[np.ndarray]:
    name = session.get_inputs()[0].name
    return [session.run(None, {name: image[None]})[0][0] for image in inputs]


class Calibration(CalibrationDataReader):
    def __init__(self, name: str, inputs: np.ndarray) -> None:
        step = max(len(inputs) // CALIBRATION_IMAGES, 1)
        self.feeds = ({name: image[None]} for image in inputs[::step][:CALIBRATION_IMAGES])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantize_by_default(model: Path, output: Path, inputs: np.ndarray, per_channel: bool) -> None:
    name = onnx.load(model).graph.input[0].name
    quantize_static(model, output, Calibration(name, inputs), per_channel=per_channel)
