"""Upload a model, with its outputs read as is stated."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weaklink.data.images.image_files import upright_size
from weaklink.data.images.pixels import UNREADABLE
from weaklink.data.sources.dataset import Dataset
from weaklink.decisions import TaskChoice
from weaklink.model import Model, upload, upload_again
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink.subject.precedence import Stated

AnyModel = str | os.PathLike[str] | Model


def upload_as(
    transport: Transport,
    model: AnyModel | ModelFiles,
    stated: Stated,
    size_hint: Sequence[int] = (),
    shape: Sequence[int] = (),
) -> Model:
    """Uploads the model, unless the service holds it, and has its outputs read as is stated.

    `size_hint` is the size of the user's images, for a model that runs at none of the usual sizes.
    `shape` is the shape of one input.
    """
    outputs = stated.outputs()
    scores = outputs.pop("scores", "")
    choice = TaskChoice(**outputs)
    if isinstance(model, Model) and not stated.earlier:
        return upload_again(model, transport, scores, shape or model.info.image_shape, choice)
    files = model.files if isinstance(model, Model) else model
    if not isinstance(files, ModelFiles):
        files = ModelFiles.find(Path(files))
    if stated.earlier:
        stated.earlier.require_same_model(files.id)
        shape = stated.earlier.spec.input_shape.value
    if size := stated.preprocessing.get("size"):
        size_hint = tuple(size) * (2 if len(size) == 1 else 1)
    return upload(transport, files, scores, shape, choice, size_hint)


def first_size(dataset: Dataset) -> tuple[int, ...]:
    """Reads the size of the first image, or an array's shape. It is empty if the image is unreadable."""
    first = dataset.item(0)
    if isinstance(first, np.ndarray):
        return first.shape
    try:
        return upright_size(first.read_bytes() if isinstance(first, Path) else first)
    except UNREADABLE:
        return ()  # The scan names it.
