"""A change that gives images a look, with the treatment that takes the look away again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks import treatments
from weaklink.audit.shortcuts.schema import LookKind, Recolouring
from weaklink.conditions import pixels
from weaklink.conditions.changed import Rows, inputs_from, levels_of
from weaklink.conditions.condition import Condition
from weaklink.conditions.looks import ImageLooks
from weaklink.data.images.geometry import fit
from weaklink.inputs import Inputs
from weaklink.statistics import RandomStream
from weaklink.subject.prepared import Prepared

Generators = Sequence[np.random.Generator]
# A change of tone is undone exactly. Other treatments are tried at these amounts, the mildest first.
AMOUNTS: dict[LookKind, tuple[float, ...]] = {
    # The strength of the made-up colours, in levels.
    "grey": (5, 10, 20, 40),
    # The most by which any detail is amplified.
    "blur": (2, 3, 4.5, 7, 11, 16),
    # The size of the detail that is dropped, as a multiple of the noise, and in levels.
    "noise": (1.5, 2, 2.5, 3),
    "jpeg": (10, 30, 50, 80),
}
TREATMENTS: dict[LookKind, str] = {
    "dark": "brightened",
    "bright": "darkened",
    "low_contrast": "given normal contrast",
    "colour_cast": "corrected in colour",
    "grey": "given made-up colours",
    "blur": "sharpened",
    "noise": "smoothed",
    "jpeg": "smoothed and shifted by a pixel",
}


@dataclass(frozen=True)
class Change:
    """It gives a look by its recolouring if it has one, and otherwise by its one condition."""

    kind: LookKind
    # Only a recolouring can lack one.
    condition: Condition | None
    recolouring: Recolouring | None = None

    @property
    def amounts(self) -> tuple[float, ...]:
        return AMOUNTS.get(self.kind, (1,))

    def give(self, levels: Array, generators: Generators) -> Array:
        if self.recolouring:
            return pixels.tinted(levels, self.recolouring.gains, self.recolouring.offsets)
        return self.condition.apply(levels, generators) if self.condition else levels

    def remove(self, levels: Array, amount: float, generators: Generators) -> Array:
        if self.recolouring:
            gains = np.array(self.recolouring.gains)
            return pixels.tinted(levels, 1 / gains, -np.array(self.recolouring.offsets) / gains)
        strength = (self.condition and self.condition.strength) or 1
        match self.kind:
            case "grey":
                return treatments.coloured(levels, amount, generators)
            case "blur":
                return treatments.sharpened(levels, strength, amount)
            case "noise":
                return treatments.smoothed(levels, amount * strength)
            case "jpeg":
                # A network's strides line up with the blocks, so it may know them by their place.
                return pixels.shifted(treatments.smoothed(levels, amount), 1)
            case _:
                return Condition(self.kind, 1 / strength).apply(levels)


@dataclass(frozen=True)
class Retoucher:
    """It gives a look to the data's images, or takes it away, and leaves their padding as it is."""

    looks: ImageLooks
    seed: int

    @property
    def data(self) -> Prepared:
        return self.looks.data

    def levels(self, rows: Rows, change: Change, gives: bool, amount: float = 0) -> Array:
        """Give the look if `gives`, and then take it away by any `amount`. The form is `levels_of`'s."""
        return np.stack([self._retouched(int(row), change, gives, amount) for row in rows])

    def inputs(self, rows: Rows, change: Change, gives: bool, amount: float = 0) -> Inputs:
        def read(some: Sequence[int]) -> Array:
            return inputs_from(self.data, self.levels(some, change, gives, amount))

        return Inputs(len(self.data.dataset), self.data.inputs.shape, read).subset(rows)

    def _retouched(self, row: int, change: Change, gives: bool, amount: float) -> Array:
        data = self.data
        image = int(data.value_hashes[row][:16], 16)
        generators = [np.random.default_rng([self.seed, RandomStream.SHORTCUTS, image])]
        steps: list[Callable[[Array], Array]] = []
        if gives:
            steps.append(lambda levels: change.give(levels, generators))
        if amount:
            steps.append(lambda levels: change.remove(levels, amount, generators))

        levels = levels_of(data, [row])
        placement = self.looks.placement(row)
        count = _steps_before_resizing(change.kind, max(placement.scale), gives)
        if steps[:count] and data.preprocessing and levels.dtype == np.uint8:
            stored = data.reader.pixels(row)[None]
            for step in steps[:count]:
                stored = pixels.stored_like(step(stored), stored)
            levels = fit(stored[0], data.input_format.size, data.preprocessing)[None].copy()
            steps = steps[count:]
        inside = placement.inside(levels)
        for step in steps:
            inside[:] = pixels.stored_like(step(inside), inside)
        return np.asarray(levels[0])


def _steps_before_resizing(kind: LookKind, scale: float, gives: bool) -> int:
    """Say how many of the two steps, giving and taking away, act on the image as it is stored.

    A file is compressed at its own size. If it is enlarged, its blocks and its noise grow with it.
    """
    if scale > 1 and kind in ("jpeg", "noise"):
        return 2
    return int(scale < 1 and kind == "jpeg" and gives)
