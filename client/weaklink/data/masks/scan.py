"""Read every mask once, and keep only totals, before any work depends on them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from weaklink.arrays import Array
from weaklink.data.images.hashes import content_hash
from weaklink.data.images.image_files import upright_size
from weaklink.data.images.pixels import UNREADABLE, InputFormat, by, decode
from weaklink.data.masks.blur import is_blurred
from weaklink.data.masks.decoding import Plane, decode_mask
from weaklink.data.masks.tally import summed, tally_of
from weaklink.data.masks.values import TRANSPARENT, WHITE, is_colour
from weaklink.data.sources.dataset import Dataset, Loaded, loaded
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import counted, listed

# The files that could be an image's mask, or the mask itself.
MaskSource = list[Path] | Array
BLOCK = 32
# If this share of the masks show blur, all are taken to have it. One with few edges may show none.
MOSTLY_BLURRED = 0.25
# Examples are kept of at most this many values.
MOST_EXAMPLES = 1024


@dataclass(frozen=True)
class _OneMask:
    hash: str
    tally: Array
    # From each index that it uses to its colour. Empty if it has no palette.
    colours: dict[int, int]
    is_blurred: bool
    has_varying_alpha: bool
    # Its image's size, if that is not its own.
    wanted_size: tuple[int, ...] | None


@dataclass
class MaskScan:
    plane: Plane
    hashes: list[str] = field(default_factory=list)
    # The tallies of the masks that show no blur, and of the rest.
    sharp: Array = field(default_factory=summed)
    blurred: Array = field(default_factory=summed)
    blurred_rows: set[int] = field(default_factory=set)
    masks_with_edges: int = 0
    # By row, for masks that were saved larger or smaller than their images: the image's size.
    wanted_sizes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    # By value: the most pixels that one mask has of it, and that mask's row.
    largest: dict[int, tuple[int, int]] = field(default_factory=dict)
    # The colours that palettes give to each index, and whether a mask with no palette has a label.
    palettes: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    has_labels_without_palette: bool = False
    has_varying_alpha: bool = False
    # Whether one mask has both.
    has_black_on_transparent: bool = False
    has_1_beside_255: bool = False

    def extend(self, masks: Sequence[_OneMask]) -> None:
        self.sharp = summed(self.sharp, *(x.tally for x in masks if not x.is_blurred))
        self.blurred = summed(self.blurred, *(x.tally for x in masks if x.is_blurred))
        for mask in masks:
            self._add(mask, row=len(self.hashes))

    def _add(self, mask: _OneMask, row: int) -> None:
        values = mask.tally["value"]
        self.hashes.append(mask.hash)
        if mask.is_blurred:
            self.blurred_rows.add(row)
        if mask.wanted_size:
            self.wanted_sizes[row] = mask.wanted_size
        self.masks_with_edges += len(values) > 1
        if len(self.largest) + len(values) <= MOST_EXAMPLES:
            for value, pixels in mask.tally[["value", "pixels"]].tolist():
                self.largest[value] = max(self.largest.get(value, (0, 0)), (pixels, row))
        for index, colour in mask.colours.items():
            self.palettes[index].add(colour)
        self.has_labels_without_palette |= not mask.colours and bool(values.any())
        self.has_varying_alpha |= mask.has_varying_alpha
        self.has_black_on_transparent |= 0 in values and TRANSPARENT in values
        self.has_1_beside_255 |= 1 in values and WHITE in values

    @property
    def total(self) -> Array:
        return summed(self.sharp, self.blurred)

    def better_plane(self) -> Plane:
        """Where the labels are, now that all the files have been seen."""
        total = self.total
        visible = total[total["value"] != TRANSPARENT]
        is_photograph = 2 * visible["flat"].sum() < visible["pixels"].sum() and len(visible) > 16
        if self.has_varying_alpha and (len(visible) <= 1 or is_photograph):
            return "alpha"
        if not self.palettes:
            return self.plane
        # A tool that shrinks files gives each its own palette, or none. Then only colours agree.
        palettes_differ = any(len(colours) > 1 for colours in self.palettes.values())
        is_grey = not any(map(is_colour, set().union(*self.palettes.values())))
        has_colours = any(map(is_colour, total["value"].tolist()))
        forms_differ = self.has_labels_without_palette and (is_grey or has_colours)
        return "colours" if palettes_differ or forms_differ else self.plane

    def palette_colours(self) -> dict[int, int]:
        return {index: min(colours) for index, colours in self.palettes.items()}

    def rows_to_restore(self, declared: Collection[int]) -> Collection[int]:
        """No value is a product of blur if the user lists it, or if sharp masks have it too."""
        unlisted = set(self.blurred["value"].tolist()).difference(declared)
        if not unlisted:
            return ()
        if len(self.blurred_rows) >= max(MOSTLY_BLURRED * self.masks_with_edges, 1):
            return range(len(self.hashes))
        return self.blurred_rows if unlisted.difference(self.sharp["value"].tolist()) else ()


def scan_masks(
    sources: Sequence[MaskSource],
    folders: Sequence[Path],
    dataset: Dataset,
    input_format: InputFormat,
    plane: Plane,
    reporter: Reporter,
) -> MaskScan:
    """Raises InputError, which names every mask that is missing or misshapen."""

    def scan_one(row: int) -> _OneMask | str:
        try:
            content = _content(sources[row])
            return _scanned(content, _size(loaded(dataset.item(row)), input_format), plane)
        except UNREADABLE as error:
            return f"{dataset.ids[row]} ({getattr(error, 'strerror', None) or error})"

    found = MaskScan(plane)
    faults = []
    rows = range(len(sources))
    with ThreadPoolExecutor(4) as threads, reporter.task("Reading masks", len(rows)) as advance:
        # A data set of the caller's own may not bear threads.
        each = threads.map if isinstance(dataset.item(0), Path) else map
        for start in rows[::BLOCK]:
            results = list(each(scan_one, rows[start : start + BLOCK]))
            faults += [result for result in results if isinstance(result, str)]
            found.extend([result for result in results if not isinstance(result, str)])
            advance(len(results))
    if faults:
        where = f" in {listed(dict.fromkeys(folders))}" if folders else ""
        verb = "has" if len(faults) == 1 else "have"
        raise InputError(
            f"{counted(len(faults), 'image')} {verb} no usable mask{where}: "
            f"{listed(faults, 10, '; ')}. A mask has its image's proportions, and its name, with or "
            "without a suffix such as _mask."
        )
    return found


def _content(source: MaskSource) -> bytes | Array:
    if not isinstance(source, list):
        return source
    if not source:
        raise ValueError("it has no mask")
    if len(source) > 1:
        names = listed((f"{file.parent.name}/{file.name}" for file in source), 3)
        raise ValueError(f"{len(source)} masks have its name: {names}")
    return source[0].read_bytes()


def _scanned(content: bytes | Array, size: tuple[int, ...], plane: Plane) -> _OneMask:
    mask = decode_mask(content, plane)
    if not _have_same_proportions(mask.values.shape, size):
        raise ValueError(f"its mask is {by(mask.values.shape)}, and it is {by(size)}")
    tally = tally_of(mask.values)
    colours = {}
    if mask.palette is not None:
        colours = {index: int(mask.palette[index]) for index in tally["value"].tolist()}
    shows_blur = mask.is_jpeg or is_blurred(tally)
    wanted_size = None if mask.values.shape == size else size
    return _OneMask(
        content_hash(content), tally, colours, shows_blur, mask.has_varying_alpha, wanted_size
    )


def _have_same_proportions(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether the smaller is the larger, scaled down and rounded to whole pixels."""
    small, large = sorted((first, second))
    if len(small) != 2 or len(large) != 2:
        return first == second
    return abs(small[0] * large[1] - small[1] * large[0]) < max(large)


def _size(item: Loaded, input_format: InputFormat) -> tuple[int, ...]:
    if not isinstance(item, np.ndarray):
        return upright_size(item)
    if item.dtype.kind == "f":
        return item.shape if item.ndim == 2 else input_format.unarrange(item).shape[:-1]
    return decode(item, input_format).shape[:-1]
