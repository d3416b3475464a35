"""NNCF's two ways to quantize a float model again, with its default settings."""

import os
import signal
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

# These turn off the telemetry of NNCF and of ONNX Runtime.
os.environ["NNCF_CI"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import nncf
import onnx
import onnxruntime as ort

from compare_cases import Classifier, Detector, plain_pass, session_of


class OneThread(ort.SessionOptions):
    """Session options with one thread. Idle threads spin, which would add to NNCF's CPU time."""

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = 1


class OutOfTime(BaseException):
    """This ends a run at its cap. NNCF would catch an ordinary exception."""


class Validation:
    """Scores models for NNCF, and keeps the best quantized one that was scored on all the images."""

    def __init__(self, task: Classifier | Detector) -> None:
        self.task = task
        self.model = None
        self.session = None
        self.best_model = None
        self.best_score = -1.0

    def __call__(self, model: onnx.ModelProto, items: Iterable[tuple]) -> tuple[float, None]:
        # NNCF also scores each image alone, which must not cost a new session each time.
        if model is not self.model:
            self.model = model
            self.session = session_of(model.SerializeToString())
        inputs, labels = zip(*items, strict=True)
        score = self.task.score(plain_pass(self.session, inputs), list(labels))
        is_quantized = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
        is_whole = len(labels) == len(self.task.given.labels)
        if is_quantized and is_whole and score > self.best_score:
            self.best_model = model
            self.best_score = score
        return score, None


def dataset_of(model: onnx.ModelProto, task: Classifier | Detector) -> nncf.Dataset:
    name = model.graph.input[0].name
    items = list(zip(task.given.inputs, task.given.labels, strict=True))
    return nncf.Dataset(items, lambda item: {name: item[0][None]})


@patch("onnxruntime.SessionOptions", OneThread)
def quantize(reference: Path, output: Path, task: Classifier | Detector) -> None:
    model = onnx.load(reference)
    onnx.save(nncf.quantize(model, dataset_of(model, task)), output)


@patch("onnxruntime.SessionOptions", OneThread)
def quantize_with_accuracy_control(
    reference: Path, output: Path, task: Classifier | Detector, cap: float
) -> bool:
    """Say whether it finished within `cap` CPU seconds. If not, write its best model until then."""

    def stop(*_: object) -> None:
        raise OutOfTime

    model = onnx.load(reference)
    dataset = dataset_of(model, task)
    validation = Validation(task)
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, cap)
    try:
        onnx.save(nncf.quantize_with_accuracy_control(model, dataset, dataset, validation), output)
    except OutOfTime:
        if validation.best_model is not None:
            onnx.save(validation.best_model, output)
        return False
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return True
