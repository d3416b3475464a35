"""Read every image once, before any work depends on it."""

import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from weaklink.data.images.hashes import content_hash, value_hash
from weaklink.data.images.pixels import UNREADABLE, InputFormat, decode
from weaklink.data.sources.dataset import Dataset, loaded
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import listed

BLOCK = 256


@dataclass
class Scan:
    # Per image: of its file or array, and of its decoded values, which copies of it share.
    hashes: list[str] = field(default_factory=list)
    value_hashes: list[str] = field(default_factory=list)
    # Per image: its size; for a float array, its shape.
    image_sizes: list[tuple[int, ...]] = field(default_factory=list)
    # Among the images that are not 8-bit: their types, and the lowest and highest value.
    dtypes: set[str] = field(default_factory=set)
    low: float = math.inf
    high: float = -math.inf

    @property
    def sizes(self) -> Counter[tuple[int, ...]]:
        """How many images have each."""
        return Counter(self.image_sizes)

    @property
    def has_16_bits(self) -> bool:
        return "uint16" in self.dtypes

    @property
    def float_white(self) -> float | None:
        """If the values are floats that could be pixels, the one that is white: 1 or 255."""
        if not self.dtypes or self.has_16_bits or self.low < 0 or self.high > 255:
            return None
        if self.high <= 1:
            return 1
        # Between these lie values that are neither fractions nor the levels of a picture.
        return 255 if self.high > 32 else None

    def extend(self, other: "Scan") -> None:
        self.hashes += other.hashes
        self.value_hashes += other.value_hashes
        self.image_sizes += other.image_sizes
        self.dtypes |= other.dtypes
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)


def scan(dataset: Dataset, input_format: InputFormat, reporter: Reporter) -> Scan:
    """Decode and hash every image, and name all that cannot be read."""
    floats = dataset.holds_floats

    def check(row: int) -> Scan | str:
        try:
            return _scan_one(dataset, row, input_format, floats)
        except UNREADABLE as error:
            return f"{dataset.ids[row]} ({getattr(error, 'strerror', None) or error})"

    found = Scan()
    faults = []
    rows = range(len(dataset))
    with ThreadPoolExecutor(4) as threads, reporter.task("Reading images", len(rows)) as advance:
        each = map if isinstance(dataset.item(0), np.ndarray) else threads.map
        for start in rows[::BLOCK]:
            for result in each(check, rows[start : start + BLOCK]):
                if isinstance(result, str):
                    faults.append(result)
                else:
                    found.extend(result)
                advance(1)
    if faults:
        raise InputError(
            f"{len(faults)} of {len(rows)} images cannot be used: {listed(faults, 10, '; ')}. "
            "Convert, replace or remove them."
        )
    has_floats = any(name.startswith("float") for name in found.dtypes)
    if has_floats and not floats and found.float_white is None:
        raise InputError(
            f"Some images hold floats, and the values run from {found.low:g} to {found.high:g}, "
            "which is not 0 to 1 or 0 to 255. Scale them as the model expects, and save them in an .npz."
        )
    return found


def _scan_one(dataset: Dataset, row: int, input_format: InputFormat, floats: bool) -> Scan:
    item = loaded(dataset.item(row))
    if floats:
        values = np.asarray(item)
        size = values.shape
    else:
        values = decode(item, input_format)
        size = values.shape[:-1]
    found = Scan([content_hash(item)], [value_hash(values)], [size])
    if values.dtype != np.uint8:
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinity")
        found.dtypes = {values.dtype.name}
        found.low = float(values.min())
        found.high = float(values.max())
    return found
