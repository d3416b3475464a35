"""Write a copy of the user's model with some channels off for good."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weaklink.errors import InputError, ServiceError
from weaklink.folder.files import replacing, temporary_space
from weaklink.layers import Channel
from weaklink.model import Model, upload
from weaklink.remote.inputs import Inputs
from weaklink.remote.model_files import ModelFiles

CHECKED_IMAGES = 32
LARGEST_FILE = 2**31 - 2**24


def check_destination(path: Path, model: Model) -> None:
    """Only an earlier export is ever replaced."""
    from weaklink_service.graph.bake import MARK

    if model.files.size > LARGEST_FILE:
        raise InputError("The model is too large for one ONNX file. Steer it without --export.")
    if not path.exists():
        return
    if any(path.samefile(own) for own in model.files.paths.values()):
        raise InputError(
            f"{path} is the audited model, which is never changed. Export to a new file."
        )
    if not path.is_file() or (path.stat().st_size and MARK.encode() not in path.read_bytes()):
        raise InputError(f"{path} exists and is not an earlier export. Export to a new file.")


def export_steered(model: Model, channels: Sequence[Channel], path: Path, inputs: Inputs) -> None:
    """The copy is run against the steered original before it is written."""
    from weaklink_service.graph.bake import Mask, bake

    masks = {}
    for layer in model.layers:
        if off := [index for tensor, index in channels if tensor == layer.tensor]:
            keep = np.ones(layer.channels)
            keep[off] = 0
            values = model.fills.get(layer.tensor, layer.zero) * (1 - keep)
            shape = [-1 if axis == layer.axis else 1 for axis in range(len(layer.shape) + 1)]
            masks[layer.tensor] = Mask(
                keep.reshape(shape), values.reshape(shape), np.dtype(layer.dtype)
            )
    content = bake(model.files.paths, masks).SerializeToString()

    sample = inputs.subset(range(min(inputs.count, CHECKED_IMAGES)))
    expected = model.predict(sample, channels)
    with temporary_space("try the export"), tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "steered.onnx")
        draft.write_bytes(content)
        steered = upload(model.transport, ModelFiles.find(draft), model.named_scores, inputs.shape)
        got = steered.predict(sample)
    if np.abs(got - expected).max() > 0.02 * np.abs(expected).max():
        raise ServiceError(
            "The export gave other scores, so it was not written. Please report this model."
        )
    with replacing(path.resolve()) as file:
        file.write(content)
