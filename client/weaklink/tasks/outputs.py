"""What a model gives for a few real images, and the signs that those are no class scores."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.decisions import Decisions
from weaklink.inputs import Inputs
from weaklink.remote.info import ModelInfo

# Fewer images than this can get alike outputs by chance.
FEWEST_ALIKE = 10
COORDINATE_NAMES = re.compile(r"landmark|keypoint|kps|coord|^points|^b?box", re.IGNORECASE)
# Points keep their places if they lie this many times farther apart than each of them moves.
KEPT_PLACES = 3


@dataclass(frozen=True)
class OutputSample:
    """A few real images, with what the model makes of them."""

    info: ModelInfo
    inputs: Inputs
    input_size: tuple[int, ...]
    decisions: list[Decisions]
    # This runs the model, and gives its output as it is.
    predict: Callable[[Inputs], Array]
    # Labels, a named task, named scores and class names all vouch that the outputs are classes.
    is_vouched_for: bool

    @property
    def scores(self) -> Array:
        """The scores of a model that decides on whole images: [images, classes]."""
        return np.array([image.scores for image in self.decisions])

    @property
    def spread(self) -> tuple[float, float]:
        """Says how far apart the outputs lie on average, and how far each moves from image to image."""
        return self.scores.mean(axis=0).std(), self.scores.std(axis=0).mean()


def as_coordinates(sample: OutputSample, lie_like_coordinates: bool) -> str:
    """Says why the outputs seem to be points or a box. It is empty if they do not.

    Logits lie on both sides of zero, and a class's score rises and falls with the image.
    Coordinates lie within the image, and each stays near a place of its own.
    """
    info = sample.info
    scores = sample.scores
    if sample.is_vouched_for or info.classes < 4:
        return ""
    can_tell = len(scores) >= FEWEST_ALIKE and info.classes % 2 == 0 and not info.resembles_features
    if COORDINATE_NAMES.search(info.output):
        evidence = "its name says so"
    elif can_tell and lie_like_coordinates:
        evidence = (
            f"on {len(scores)} images they all lie between {scores.min():.3g} and "
            f"{scores.max():.3g}, and each stays near a value of its own"
        )
    else:
        return ""
    return (
        f"The model's output {info.output!r} seems to hold coordinates, and not class scores: "
        f"{evidence}. No task fits a model that gives points or one box. If they are class scores, "
        f"pass --task {info.task}."
    )
