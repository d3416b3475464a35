"""Read every image once, before any work depends on it."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from weaklink.data.images.hashes import content_hash, value_hash
from weaklink.data.images.pixels import UNREADABLE, InputFormat, decode
from weaklink.data.sources.dataset import Dataset, loaded
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import listed

# This many images are handed to the threads at a time.
BLOCK = 256
THREADS = 4
Result = TypeVar("Result")


@dataclass
class Scan:
    """A scan holds all that is kept of the images after they have been read once."""

    # Each image has a `content_hash`, and a `value_hash`, which its copies share.
    hashes: list[str] = field(default_factory=list)
    value_hashes: list[str] = field(default_factory=list)
    # Each image has a size. A float array has its whole shape here instead.
    image_sizes: list[tuple[int, ...]] = field(default_factory=list)
    # The types, and the lowest and highest value, count only images that are not 8-bit.
    dtypes: set[str] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf

    @property
    def sizes(self) -> Counter[tuple[int, ...]]:
        """Count the images of each size."""
        return Counter(self.image_sizes)

    @property
    def has_16_bits(self) -> bool:
        return "uint16" in self.dtypes

    @property
    def float_white(self) -> float | None:
        """Give the value of white, 1 or 255, if the images are floats that could be pixels."""
        return white_of(self.low, self.high) if self.dtypes and not self.has_16_bits else None

    def extend(self, images: list["Scan"]) -> None:
        for image in images:
            self.hashes += image.hashes
            self.value_hashes += image.value_hashes
            self.image_sizes += image.image_sizes
            self.dtypes |= image.dtypes
            self.low = min(self.low, image.low)
            self.high = max(self.high, image.high)


def white_of(low: float, high: float) -> float | None:
    """Give the value of white, 1 or 255, if floats in this range could be pixels."""
    if low < 0 or high > 255:
        return None
    if high <= 1:
        return 1
    # Between these lie values that are neither fractions nor the levels of a picture.
    return 255 if high > 32 else None


def scan(dataset: Dataset, input_format: InputFormat, reporter: Reporter) -> Scan:
    """Decode and hash every image, and name all that cannot be read."""
    holds_floats = dataset.holds_floats

    def scan_one(row: int) -> Scan:
        item = loaded(dataset.item(row))
        values = np.asarray(item) if holds_floats else decode(item, input_format)
        size = values.shape if holds_floats else values.shape[:-1]
        image = Scan([content_hash(item)], [value_hash(values)], [size])
        if values.dtype != np.uint8:
            if not np.isfinite(values).all():
                raise ValueError("it holds NaN or infinity")
            image.dtypes = {values.dtype.name}
            image.low = float(values.min())
            image.high = float(values.max())
        return image

    total = Scan()
    with reporter.task("Reading images", len(dataset)) as advance:
        faults = read_in_blocks(dataset, scan_one, total.extend, advance)
    if faults:
        raise InputError(
            f"{len(faults)} of {len(dataset)} images cannot be used: {listed(faults, 10, '; ')}. "
            "Convert, replace or remove them."
        )
    has_floats = any(name.startswith("float") for name in total.dtypes)
    if has_floats and not holds_floats and total.float_white is None:
        raise InputError(
            f"Some images hold floats, and the values run from {total.low:g} to {total.high:g}, "
            "which is not 0 to 1 or 0 to 255. Scale them as the model expects, and save them in an .npz."
        )
    return total


def read_in_blocks(
    dataset: Dataset,
    read_row: Callable[[int], Result],
    keep: Callable[[list[Result]], None],
    advance: Callable[[float], None],
    block: int = BLOCK,
) -> list[str]:
    """Read every row on a few threads, and hand the results to `keep`, in order, a block at a time.

    It returns the names of the images that could not be read, each with the cause.
    """

    faults = []
    rows = range(len(dataset))

    def attempt(row: int) -> Result | str:
        try:
            return read_row(row)
        except UNREADABLE as error:
            return f"{dataset.ids[row]} ({getattr(error, 'strerror', None) or error})"

    with reading_threads(dataset) as each:
        for start in rows[::block]:
            results = []
            for result in each(attempt, rows[start : start + block]):
                results.append(result)
                advance(1)
            faults += [result for result in results if isinstance(result, str)]
            keep([result for result in results if not isinstance(result, str)])
    return faults


@contextlib.contextmanager
def reading_threads(dataset: Dataset) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` for work on this data's images, which uses a few threads if they must be decoded."""
    with ThreadPoolExecutor(THREADS) as threads:
        # Arrays need no decoding, so threads would only slow them down.
        yield map if isinstance(dataset.item(0), np.ndarray) else threads.map
