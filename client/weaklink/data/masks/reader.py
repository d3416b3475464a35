"""The one reader of masks, from files or arrays. It finds their values, and not what they mean."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from weaklink.arrays import Array
from weaklink.data.images.geometry import Size, fit
from weaklink.data.images.hashes import content_hash
from weaklink.data.images.pixels import InputFormat
from weaklink.data.masks import blur
from weaklink.data.masks.conventions import USUAL_COLOURS
from weaklink.data.masks.decoding import Plane, decode_mask
from weaklink.data.masks.finding import find_masks
from weaklink.data.masks.scan import MaskScan, MaskSource, scan_masks
from weaklink.data.masks.tally import translated
from weaklink.data.masks.value_map import BINARY, ValueMap
from weaklink.data.masks.values import OTHER, TRANSPARENT, WHITE, listed_values, spelled
from weaklink.data.schema import Preprocessing
from weaklink.data.sources.dataset import Dataset
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import counted

# Masks at the model's size are kept, up to about this many pixels in all.
CACHED_PIXELS = 1 << 26
# A map of more values than this is one of ranges, and says nothing of which ones occur.
MOST_DECLARED = 64


@dataclass(frozen=True)
class Masks:
    # The values that occur, in rising order. A pixel's *place* is that of its value in this list.
    values: list[int]
    # From an image's row to its mask's places, at the image's size.
    places: Callable[[int], Array]
    hashes: list[str]
    # If the values are a palette's indices: the colour of each.
    colours: dict[int, int]
    # For some of the values: the row of the mask that has most of it.
    examples: dict[int, int]
    # Whether 1 and 255 both occur, and never in one mask.
    has_two_whites: bool
    # Whether 0 stands for transparent pixels.
    are_cut_out: bool
    # How they were decoded, if that is worth saying.
    notes: list[str]
    _caches: dict[Size, Callable[[int, Size, Preprocessing], Array]] = field(default_factory=dict)

    @property
    def padding(self) -> int:
        """The place of the pixels that a letterbox adds."""
        return len(self.values)

    def fitted(
        self, row: int, input_size: Size, preprocessing: Preprocessing | None, size: Size
    ) -> Array:
        """One mask's places: fitted to the input as its image is, and then resized to `size`."""
        if size not in self._caches:
            cached = functools.lru_cache(CACHED_PIXELS // math.prod(size))
            self._caches[size] = cached(functools.partial(self._fitted, size))
        return self._caches[size](row, input_size, _geometry_only(preprocessing))

    def _fitted(self, size: Size, row: int, input_size: Size, geometry: Preprocessing) -> Array:
        places = self.places(row).astype(np.uint8 if self.padding <= WHITE else np.float32)
        in_input = fit(places[..., None], input_size, geometry, self.padding)[..., 0]
        return _resized(in_input, size).astype(np.min_scalar_type(self.padding))


def _resized(places: Array, size: Size) -> Array:
    """Each pixel takes the nearest one's value."""
    resized = Image.fromarray(places).resize((size[1], size[0]), Image.Resampling.NEAREST)
    return np.asarray(resized).astype(places.dtype)


def _geometry_only(preprocessing: Preprocessing | None) -> Preprocessing:
    """Preprocessings that differ only in their scaling then share their fitted masks."""
    plain = Preprocessing(name="", interpolation="nearest")
    if preprocessing is None:
        return plain
    ignored = (
        "name",
        "interpolation",
        "white",
        "channel_order",
        "scale",
        "mean",
        "std",
        "per_image",
    )
    return preprocessing.model_copy(update={key: getattr(plain, key) for key in ignored})


def open_masks(
    dataset: Dataset,
    folders: Sequence[Path],
    classes: int,
    input_format: InputFormat,
    value_map: ValueMap | None,
    reporter: Reporter,
) -> Masks | None:
    """Read every mask, and name all that are missing or misshapen. None if there are no masks.

    `folders` has, for each image, the folder of its mask. If it is empty, the data's own are read.
    """
    if not folders and (declared := dataset.declared_masks):
        if declared.fault:
            raise InputError(declared.fault)
        folders = declared.folders
    sources: Sequence[MaskSource]
    if folders:
        sources = find_masks(folders, dataset, classes)
    elif dataset.annotations and dataset.annotations.kind == "masks":
        sources = dataset.annotations.items
        if value_map == BINARY:
            # Fractions and negative numbers are no labels of their own then.
            sources = [
                x > 0 if x.dtype.kind == "f" or x.min() < 0 else x
                for x in dataset.annotations.items
            ]
    elif value_map:
        raise InputError(f"{value_map.option} is given, and no masks are. Give them with --masks.")
    else:
        return None
    if len(input_format.size) != 2:
        raise InputError("Masks are for 2-D images, and this model takes others. Leave them out.")

    def scanned(plane: Plane) -> MaskScan:
        return scan_masks(sources, folders, dataset, input_format, plane, reporter)

    found = scanned("colours" if value_map and value_map.has_colours else "stored")
    if (plane := found.better_plane()) != found.plane:
        found = scanned(plane)
    return _masks(sources, found, value_map)


def _masks(sources: Sequence[MaskSource], found: MaskScan, value_map: ValueMap | None) -> Masks:
    notes = ["the masks are in the alpha channel"] if found.plane == "alpha" else []
    blurred_rows = found.rows_to_restore(value_map.targets if value_map else ())
    stored = found.total["value"].tolist()
    if blurred_rows:
        stored = _true_values(found, value_map, are_all=len(blurred_rows) == len(sources))
        notes.append(
            "JPEG or antialiasing blurred the masks, so each pixel takes the nearest value"
        )
    if found.wanted_sizes:
        notes.append(f"resized to match their images: {counted(len(found.wanted_sizes), 'mask')}")
    # Where no mask has both, black and transparent are two ways to save the background.
    merges_transparent = TRANSPARENT in stored and not found.has_black_on_transparent
    meant = [0 if merges_transparent and value == TRANSPARENT else value for value in stored]
    values = sorted(set(meant))
    if len(values) == 1:
        raise InputError(
            f"The masks are all {spelled(values[0])}, so they mark nothing. Check that these are the "
            "right files, and that they were saved with their labels."
        )
    place_of_stored = np.searchsorted(values, meant).astype(np.min_scalar_type(len(values)))

    def exact_places(own: Array) -> Array:
        """A value that is not listed is one of the rare ones in OTHER, which comes last."""
        return np.asarray(
            place_of_stored[np.where(np.isin(own, stored), np.searchsorted(stored, own), -1)]
        )

    def places(row: int) -> Array:
        source = sources[row]
        content = source[0].read_bytes() if isinstance(source, list) else source
        if isinstance(source, list) and content_hash(content) != found.hashes[row]:
            raise InputError(
                f"The mask {source[0].name} changed during the run. Run the command again."
            )
        mask = decode_mask(content, found.plane).values
        if row in blurred_rows:
            own = np.asarray(place_of_stored[blur.restored(mask, stored)])
        else:
            own = translated(mask, exact_places)
        return _resized(own, found.wanted_sizes[row]) if row in found.wanted_sizes else own

    return Masks(
        values=values,
        places=places,
        hashes=found.hashes,
        colours={} if blurred_rows else found.palette_colours(),
        examples={value: row for value, (_, row) in found.largest.items() if value in values},
        has_two_whites={1, WHITE} <= set(values) and not found.has_1_beside_255,
        are_cut_out=merges_transparent,
        notes=notes,
    )


def _true_values(found: MaskScan, value_map: ValueMap | None, are_all: bool) -> list[int]:
    """Where only a few masks are blurred, the others show the values that they had."""
    declared = set(value_map.targets) - {OTHER} if value_map else set()
    sharp: list[int] = found.sharp["value"].tolist()
    known = (declared if len(declared) <= MOST_DECLARED else set()) if are_all else set(sharp)
    tally = found.total if are_all else found.blurred
    try:
        true = blur.true_values(tally, known, USUAL_COLOURS)
    except ValueError as error:
        tally = tally[tally["value"] != OTHER]
        commonest = np.sort(tally["value"][np.argsort(-tally["pixels"])[:6]]).tolist()
        raise InputError(
            f"The masks are blurred, as by JPEG or by resizing, and cannot be restored: {error}. "
            f"Most of their pixels have {listed_values(commonest)}. Check that these files are "
            "masks, and save them from their source as PNG."
        ) from None
    return true if are_all else sorted({*true, *sharp})
