"""Label masks, matched to images by name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

import numpy as np
from PIL import Image, ImageOps

from weaklink.arrays import Array
from weaklink.data.images.geometry import fit
from weaklink.data.images.image_files import open_image, upright_size
from weaklink.data.images.pixels import UNREADABLE, InputFormat, by, decode
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset, Loaded, digest, loaded
from weaklink.data.sources.folders import MASK_SUFFIX, files_below, image_id
from weaklink.errors import InputError
from weaklink.wording import counted, listed

MOST_LABELS = 255


@dataclass(frozen=True)
class Masks:
    # From an image's row to its mask's values.
    values: Callable[[int], Array]
    binary: bool
    # The values that occur, 0 aside, in order.
    labels: list[int]
    hashes: list[str]

    def read(
        self,
        rows: Sequence[int],
        input_format: InputFormat,
        preprocessing: Preprocessing | None,
        size: Sequence[int],
        padding: int = 0,
    ) -> Array:
        """Fitted as their images are, then at `size`: 0, or 1 + the label's place in `labels`."""
        nearest = (preprocessing or Preprocessing(name="")).model_copy(
            update={"interpolation": "nearest"}
        )
        masks = []
        for row in rows:
            numbers = np.searchsorted([0, *self.labels], self.values(row)).astype(np.float32)
            fitted = Image.fromarray(
                fit(numbers[..., None], input_format.size, nearest, padding)[..., 0]
            )
            masks.append(np.asarray(fitted.resize((size[1], size[0]), Image.Resampling.NEAREST)))
        return np.stack(masks).astype(np.uint8 if padding < 256 else np.int32)


def _values(content: bytes, binary: bool) -> Array:
    """A palette's indices, grey levels, or colours as 0xRRGGBB."""
    with open_image(content) as opened:
        lossy = opened.format == "JPEG"
        image = ImageOps.exif_transpose(opened)
    if lossy and not binary:
        raise ValueError("JPEG blurs a mask's values; save it as PNG, or pass --binary-masks")
    if lossy:
        return (np.asarray(image.convert("L")) > 127).astype(int)
    values = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
    if values.min() < 0 or (values % 1).any():
        raise ValueError("its values are not whole numbers from 0")
    values = values.astype(int)
    if values.ndim == 3:
        grey = (values == values[..., :1]).all(axis=2)
        values = np.where(grey, values[..., 0], values @ [1 << 16, 1 << 8, 1])
    return (values > 0).astype(int) if binary else values


def _size(item: Loaded, input_format: InputFormat) -> tuple[int, ...]:
    if not isinstance(item, np.ndarray):
        return upright_size(item)
    if item.dtype.kind == "f":
        return item.shape if item.ndim == 2 else input_format.unarrange(item).shape[:-1]
    return decode(item, input_format).shape[:-1]


def _files_by_name(folder: Path) -> defaultdict[str, list[Path]]:
    if not folder.is_dir():
        raise InputError(f"--masks {folder} is not a folder. Give one with a mask for each image.")
    known = defaultdict(list)
    for file in files_below(folder):
        bare = str(PurePath(image_id(file, folder)).with_suffix("")).casefold()
        for key in {bare, MASK_SUFFIX.sub("", bare)}:
            known[key].append(file)
    return known


def open_masks(
    folders: Sequence[Path], dataset: Dataset, input_format: InputFormat, binary: bool
) -> Masks:
    """Reads them all, and names every one that is missing or misshapen. Each image has a folder."""
    by_folder = {folder: _files_by_name(folder) for folder in dict.fromkeys(folders)}
    if len(input_format.size) != 2:
        raise InputError(
            "Masks are for 2-D images, and this model takes others. Leave out --masks."
        )
    stems = [PurePath(name).with_suffix("") for name in dataset.ids]
    # A mask may lie outside its image's subfolder, if no other image has the same name.
    repeats = Counter(zip(folders, (stem.name.casefold() for stem in stems), strict=True))
    files = []
    hashes = []
    faults = []
    labels: set[int] = set()
    for row, (name, stem) in enumerate(zip(dataset.ids, stems, strict=True)):
        short = stem.name.casefold()
        known = by_folder[folders[row]]
        is_unique = repeats[folders[row], short] == 1
        found = known[str(stem).casefold()] or (known[short] if is_unique else [])
        try:
            if len(found) != 1:
                raise ValueError(f"{len(found)} masks have its name" if found else "it has no mask")
            content = found[0].read_bytes()
            values = _values(content, binary)
            size = _size(loaded(dataset.item(row)), input_format)
            if values.shape != size:
                raise ValueError(f"its mask is {by(values.shape)}, and it is {by(size)}")
        except UNREADABLE as error:
            faults.append(f"{name} ({error})")
        else:
            files.append(found[0])
            hashes.append(digest(content))
            labels.update(np.unique(values).tolist())
    if faults:
        raise InputError(
            f"{counted(len(faults), 'image')} have no usable mask in {listed(by_folder)}: {listed(faults, 10, '; ')}. "
            "A mask has its image's name and size."
        )

    def values_of(row: int) -> Array:
        content = files[row].read_bytes()
        if digest(content) != hashes[row]:
            raise InputError(
                f"The mask {files[row].name} changed during the run. Run the command again."
            )
        return _values(content, binary)

    return Masks(values_of, binary, _checked_labels(labels), hashes)


def masks_from_arrays(
    arrays: Sequence[Array], dataset: Dataset, input_format: InputFormat, binary: bool
) -> Masks:
    def values_of(row: int) -> Array:
        return np.asarray((arrays[row] > 0) if binary else arrays[row], int)

    labels: set[int] = set()
    for row, mask in enumerate(arrays):
        size = _size(loaded(dataset.item(row)), input_format)
        if mask.shape != size or not (binary or ((mask >= 0) & (mask % 1 == 0)).all()):
            raise InputError(
                f"The mask in row {row} is {by(mask.shape)}, and its image {by(size)}. A mask has its "
                "image's size, and holds whole numbers from 0."
            )
        labels.update(np.unique(values_of(row)).tolist())
    return Masks(values_of, binary, _checked_labels(labels), [digest(mask) for mask in arrays])


def _checked_labels(values: set[int]) -> list[int]:
    if not 0 < len(values - {0}) <= MOST_LABELS:
        raise InputError(
            f"The masks hold {len(values - {0})} different values besides 0. Each must be one label; "
            "if they number objects or are smoothed, pass --binary-masks."
        )
    return sorted(values - {0})
