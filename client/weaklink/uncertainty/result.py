"""A ranking by uncertainty, as Python, the terminal and notebooks see it."""

from dataclasses import dataclass, field

import pyarrow as pa

from weaklink.arrays import Array
from weaklink.data.schema import Reading
from weaklink.layers import Layer
from weaklink.outline import Block, Heading, Table, as_html

NAMED_IMAGES = 10


@dataclass(frozen=True)
class Uncertainty:
    """How much dropout changes a model's prediction for each image."""

    # It has a row for each image, the most uncertain first.
    images: pa.Table
    layers: list[Layer]
    passes: int
    # Whether the layers are the model's own Dropouts. If not, the result is only a sensitivity.
    own_dropout: bool
    # How well the uncertainty ranks the errors, and how well 1 - the top probability does.
    # Both are None unless the labels show both right and wrong images.
    auroc: float | None
    baseline_auroc: float | None
    # Each image's variance at each pixel, by its name. Maps that were saved are not kept here.
    maps: dict[str, Array] = field(repr=False)
    reading: Reading | None = field(repr=False)

    @property
    def outline(self) -> list[Block]:
        """Lay out the result for the terminal or a notebook."""
        measure = "Uncertainty" if self.own_dropout else "Sensitivity to dropout"
        layers = ", ".join(layer.name for layer in self.layers)
        rows = [
            [row["image"], f"{row['uncertainty']:.4f}", f"{row['baseline']:.4f}"]
            for row in self.images[:NAMED_IMAGES].to_pylist()
        ]
        blocks: list[Block] = [
            Heading(f"{measure}, from {self.passes} passes at {layers}. The highest:"),
            Table(["Image", ">Variance", ">1 - top probability"], rows),
        ]
        if self.auroc is not None:
            blocks.append(
                f"It ranks the errors with an AUROC of {self.auroc:.3f}; "
                f"one pass's 1 - top probability has {self.baseline_auroc:.3f}."
            )
        return blocks

    def _repr_html_(self) -> str:
        return as_html(self.outline)
