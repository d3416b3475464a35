"""Check every image once, settle the input size, and then serve model-ready batches."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image, UnidentifiedImageError

from weaklink.data.dataset import Dataset, digest
from weaklink.data.pixels import Frame, decode, fit
from weaklink.data.preprocessing import normalise
from weaklink.errors import InputError, listed
from weaklink.model import Inputs, Model
from weaklink.progress import Reporter
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import Array

UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
SCAN_BLOCK = 256


@dataclass(frozen=True)
class Scan:
    hashes: list[str]
    # How many images have each size; for model-ready ones, each shape.
    sizes: Counter[tuple[int, ...]]


def by(sizes: Sequence[int]) -> str:
    return "x".join(str(size or "any") for size in sizes)


def frame_of(model: Model) -> Frame:
    """The model's input, with free sizes as 0."""
    described = model.description
    shape, axis = list(described.declared_shape), described.channel_axis - 1
    if axis < 0 and len(shape) > 2:
        # Tracing found no convolution, so go by the sizes.
        axis = next((i for i in (0, len(shape) - 1) if described.image_shape[i] in (1, 3)), -1)
    if axis < 0 or len(shape) == 1:
        return Frame(tuple(shape), None, described.input_dtype)
    shape[axis] = described.image_shape[axis]
    return Frame(tuple(shape), axis, described.input_dtype)


def scan(dataset: Dataset, frame: Frame, reporter: Reporter) -> Scan:
    """Decode and hash every image, and name all that cannot be read."""
    ready = dataset.model_ready

    def check(row: int) -> tuple[str, tuple[int, ...]] | str:
        try:
            item = dataset.item(row)
            if not ready:
                return digest(item), decode(item, frame).shape[:-1]
            if not np.isfinite(np.asarray(item)).all():
                raise ValueError("it holds NaN or infinity")
            return digest(item), np.asarray(item).shape
        except UnidentifiedImageError:
            return f"{dataset.ids[row]} (not an image in a known format)"
        except UNREADABLE as error:
            return f"{dataset.ids[row]} ({getattr(error, 'strerror', None) or error})"

    hashes, sizes, faults, rows = [], Counter[tuple[int, ...]](), [], range(len(dataset))
    with ThreadPoolExecutor(4) as threads, reporter.task("Reading images", len(rows)) as advance:
        each = map if isinstance(dataset.item(0), np.ndarray) else threads.map
        for start in rows[::SCAN_BLOCK]:
            for result in each(check, rows[start : start + SCAN_BLOCK]):
                if isinstance(result, str):
                    faults.append(result)
                else:
                    hashes.append(result[0])
                    sizes[result[1]] += 1
                advance(1)
    if faults:
        raise InputError(
            f"{len(faults)} of {len(rows)} images cannot be used: {listed(faults, 10, '; ')}. "
            "Replace or remove them."
        )
    return Scan(hashes, sizes)


def settle_size(
    frame: Frame, wanted: tuple[int, ...] | None, sizes: Counter[tuple[int, ...]]
) -> Frame:
    """The model's own size, the user's, or the one that all the images have."""
    size = wanted or (frame.size if all(frame.size) else None)
    if size is None:
        if len(sizes) > 1:
            raise InputError(
                f"The model takes images of size {by(frame.size)}, and these differ "
                f"({listed(map(by, sizes), 3)}). Give the size it was trained at, "
                "such as --size 224x224."
            )
        own = next(iter(sizes))
        size = tuple(fixed or free for fixed, free in zip(frame.size, own, strict=True))
    frame = model_size(frame, size)
    if len(size := frame.size) != 2 and set(sizes) != {size}:
        raise InputError(
            f"The model takes inputs of size {by(size)}, and only 2-D images are resized. "
            f"These are {listed(map(by, sizes), 3)}: resize them first."
        )
    return frame


def model_size(frame: Frame, size: tuple[int, ...]) -> Frame:
    """One number stands for every side."""
    size = size * len(frame.size) if len(size) == 1 else size
    if not _matches(frame.size, size):
        raise InputError(
            f"The model takes images of size {by(frame.size)}, not {by(size)}. "
            "Change --size or the preprocessing config to match."
        )
    return frame.sized(size)


def ready_frame(model: Model, shapes: Counter[tuple[int, ...]]) -> Frame:
    """For model-ready arrays, which may only gain or lose an axis of length one."""
    frame, declared = frame_of(model), tuple(model.description.declared_shape)
    shape = next(iter(shapes))
    core = tuple(size for size in shape if size != 1)
    options = [shape, frame.sized(core).shape if frame.channels == 1 else ()]
    found = next((option for option in options if _matches(declared, option)), None)
    if found is None or len(shapes) > 1:
        raise InputError(
            f"The model takes images of shape {by(declared)}, and these are "
            f"{listed(map(by, shapes), 3)}. Float arrays pass to the model untouched: put their "
            "axes in its order, or give uint8 pixels to have them resized and scaled."
        )
    return Frame(found, frame.channel_axis, frame.dtype)


def _matches(declared: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(declared) == len(shape) and all(
        want in (0, given) for want, given in zip(declared, shape, strict=True)
    )


def fitted(dataset: Dataset, row: int, frame: Frame, how: Preprocessing) -> Array:
    """What the model sees of an image, as pixels [*size, channels]."""
    try:
        return fit(decode(dataset.item(row), frame), frame.size, how)
    except UNREADABLE as error:
        raise InputError(f"The image {dataset.ids[row]} cannot be read: {error}.") from None


def inputs_of(dataset: Dataset, frame: Frame, how: Preprocessing | None) -> Inputs:
    def one(row: int) -> Array:
        if how is None:
            return np.asarray(dataset.item(row)).reshape(frame.shape)
        return normalise(fitted(dataset, row, frame, how), how, frame)

    def read(rows: Sequence[int]) -> Array:
        return np.stack([one(int(row)) for row in rows])

    return Inputs(len(dataset), frame.shape, read, dataset.ids.__getitem__)
