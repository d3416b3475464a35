"""Write a changed copy of the user's model. Their own file is never changed."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from weaklink import remote
from weaklink.arrays import Array
from weaklink.errors import InputError
from weaklink.layers import Channel
from weaklink.model import Model, upload
from weaklink.records.files import replacing, temporary_space
from weaklink.remote.model_files import ModelFiles

# Each layer, by its tensor's name, has a gain for each channel. A channel becomes
# gain * value + (1 - gain) * its fill.
Gains = Mapping[str, Array]


def check_destination(path: Path, *models: ModelFiles) -> None:
    """Refuse a model that cannot be exported, and a path that holds anything but an earlier export."""
    for files in models:
        _require_exportable(path, files)
    _require_replaceable(path)


def _require_exportable(path: Path, files: ModelFiles) -> None:
    if files.size > remote.LARGEST_FILE:
        raise InputError("The model is too large for one ONNX file. Leave out --export.")
    if path.exists() and any(path.samefile(part) for part in files.paths.values()):
        raise InputError(f"{path} is your own model, which is never changed. Export to a new file.")
    if remote.MAP_NODE.encode() in files.path.read_bytes():
        raise InputError(
            f"{files.path.name} has a Grad-CAM map already, which would be wrong for a changed model. "
            "Export from the original, and add the map last."
        )


def _require_replaceable(path: Path) -> None:
    # An empty file, as `mktemp` makes, has nothing to lose.
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not (path.is_file() and path.stat().st_size < 2**31 and remote.is_export(path.read_bytes())):
        raise InputError(
            f"{path} exists and is not an earlier export, or has been changed since. Export to a "
            "new file."
        )


def gains_without(model: Model, channels: Sequence[Channel]) -> Gains:
    """Make the gains that turn these channels off and leave the others alone."""
    gains = {tensor: np.ones(model.layer(tensor).channels) for tensor, _ in channels}
    for tensor, index in channels:
        gains[tensor][index] = 0
    return gains


@contextlib.contextmanager
def draft_files(content: bytes) -> Iterator[ModelFiles]:
    """Hold a changed model in a temporary file, so that it can be tried before it is written."""
    with temporary_space("try the export"), tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "draft.onnx")
        draft.write_bytes(content)
        yield ModelFiles.find(draft)


@contextlib.contextmanager
def uploaded_copy(model: Model, content: bytes) -> Iterator[Model]:
    """Upload a changed model as a draft, read as the original is."""
    with draft_files(content) as files:
        shape = model.info.image_shape
        yield upload(model.transport, files, model.named_scores, shape, choice=model.choice)


def write_export(path: Path, content: bytes) -> None:
    # The file may have appeared during the run.
    _require_replaceable(path)
    with replacing(path.resolve()) as file:
        file.write(content)
