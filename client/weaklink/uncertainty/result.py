"""When to trust a model, as Python, the terminal and notebooks see it."""

from dataclasses import dataclass, field

import pyarrow as pa

from weaklink.arrays import Array
from weaklink.data.schema import Reading
from weaklink.layers import Layer
from weaklink.outline import Block, Command, Heading, Table, as_html
from weaklink.uncertainty import sentences
from weaklink.uncertainty.record import Trust
from weaklink.uncertainty.scores import SCORES

NAMED_IMAGES = 10


@dataclass(frozen=True)
class Uncertainty:
    """Which of a model's answers to trust, and how much dropout changes each."""

    trust: Trust
    # Each has a row for each image. The first is in the order of the leading score, with the least
    # trusted first. The second is in the order of the variance under dropout, with the highest first.
    least_trusted: pa.Table
    images: pa.Table
    layers: list[Layer]
    passes: int
    # Whether the layers are the model's own Dropouts. If not, the variance is only a sensitivity.
    own_dropout: bool
    # How well the variance ranks the errors on all the images, and how well the confidence does.
    # Both are None unless the labels show both right and wrong images.
    auroc: float | None
    baseline_auroc: float | None
    # Each image's variance at each pixel, by its name. Maps that were saved are not kept here.
    maps: dict[str, Array] = field(repr=False)
    reading: Reading | None = field(repr=False)

    @property
    def decides_pixels(self) -> bool:
        return "prediction" not in self.images.column_names

    @property
    def dropout_note(self) -> str:
        layers = ", ".join(layer.name for layer in self.layers)
        note = f"The variance under dropout is from {self.passes} passes at {layers}."
        if self.own_dropout:
            return note
        return f"{note} The model has no Dropout there, so it is only a sensitivity to dropout."

    @property
    def outline(self) -> list[Block]:
        """Lay out the result for the terminal or a notebook."""
        trust = self.trust
        blocks: list[Block] = [
            Heading(sentences.headline(trust)),
            *sentences.details(trust, self.decides_pixels),
        ]
        if trust.code:
            blocks += ["", "In your program:", *map(Command, trust.code.splitlines())]
        if trust.rule:
            blocks += ["", sentences.rules_table(trust)]
        blocks += ["", sentences.why_it_leads(trust)]
        if (scores := sentences.scores_table(trust)).rows:
            blocks += [scores, sentences.auroc_note(trust)]
        return [*blocks, self.dropout_note, "", Heading("The least trusted:"), self._first_images()]

    def _first_images(self) -> Table:
        scores = dict.fromkeys([self.trust.score, "dropout"])
        rows = self.least_trusted[:NAMED_IMAGES].to_pylist()
        names = {"prediction_name": "Answer", "label_name": "Label"}
        names = {key: title for key, title in names.items() if rows[0].get(key) is not None}
        return Table(
            ["Image", *(f">{SCORES[x].words.capitalize()}" for x in scores), *names.values()],
            [
                [row["image"], *(f"{row[x]:.4f}" for x in scores), *(row[key] for key in names)]
                for row in rows
            ],
        )

    def _repr_html_(self) -> str:
        return as_html(self.outline)
