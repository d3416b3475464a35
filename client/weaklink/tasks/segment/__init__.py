"""A segmenter gives each pixel a class."""

import math

import numpy as np

from weaklink.decisions import Decisions
from weaklink.tasks.outputs import OutputSample
from weaklink.tasks.segment.grader import RegionGrader
from weaklink.tasks.task import Task

# Whole maps of scores are large, so they are fetched for few images.
MAPPED_IMAGES = 4
# The share of the pixels at which a segmenter may have no class on.
MOST_UNCLAIMED = 0.1
# From this correlation with the input on, an output is a picture.
PICTURE_CORRELATION = 0.9


class Segmentation(Task):
    name = "segment"
    grader_type = RegionGrader
    label_kind = "masks"
    sees_whole_images = True
    usual_fit = "squash"

    def unnamed_classes(self, count: int) -> list[str]:
        return ["background", "foreground"] if count == 2 else super().unnamed_classes(count)

    def misreading(self, sample: OutputSample) -> str:
        if not sample.is_vouched_for and _is_picture(sample):
            return (
                f"The model's output {sample.info.output!r} looks just like its input. It is a "
                "picture, which no task fits. If it holds class scores, pass --task segment."
            )
        if (unclaimed := _unclaimed_share(sample)) > MOST_UNCLAIMED:
            return (
                f"The model has a sigmoid for each class, and at {unclaimed:.0%} of the pixels none "
                "of them is on. Those are its background, and taking each pixel's highest class "
                "would misread them. Export it with one more plane in front, of 0.5 throughout, for "
                "the background."
            )
        return ""

    def only_decision(
        self, found: Decisions, names: list[str], threshold: float
    ) -> tuple[str, bool]:
        if len(found.classes) == 1:
            return f"gives nothing but {names[found.classes[0]]!r} to the pixels of", True
        return "makes no change to its map for", False


def _is_picture(sample: OutputSample) -> bool:
    info = sample.info
    is_like_input = any(x.name == info.output and x.shape == info.image_shape for x in info.outputs)
    if not is_like_input or info.classes < 3:
        return False
    outputs = sample.predict(sample.inputs).astype(np.float64).ravel()
    inputs = sample.inputs.read(range(sample.inputs.count)).ravel()
    if not (outputs.std() and inputs.std()):
        return False
    return bool(np.corrcoef(outputs, inputs)[0, 1] >= PICTURE_CORRELATION)


def _unclaimed_share(sample: OutputSample) -> float:
    """The share of the pixels at which no class is on, if the model has a sigmoid for each class."""
    info = sample.info
    output = next((x for x in info.outputs if x.name == info.output), None)
    if not (output and output.squashed_by == "sigmoid"):
        return 0
    if math.prod(output.shape) == math.prod(info.map_size):
        return 0
    class_axis = 1 if output.shape[1:] == info.map_size else 3
    few = sample.inputs.subset(range(min(sample.inputs.count, MAPPED_IMAGES)))
    return float(np.mean(sample.predict(few).max(axis=class_axis) < 0.5))
