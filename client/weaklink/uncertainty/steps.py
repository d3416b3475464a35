"""`weaklink uncertainty` from start to end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from weaklink import remote
from weaklink.arrays import Array
from weaklink.command import DataCommand
from weaklink.data.schema import Reading
from weaklink.layers import Layer
from weaklink.model import Model, require_layers
from weaklink.outline import Block, Heading, Table, as_html
from weaklink.page.spreadsheet import as_csv
from weaklink.page.thumbnails import heat, picture
from weaklink.progress import Reporter
from weaklink.records.commit import Commit
from weaklink.statistics import RandomStream, auroc
from weaklink.subject.prepared import NO_LABEL, Prepared
from weaklink.subject.record import RunIdentity
from weaklink.subject.subject import Subject
from weaklink.uncertainty.options import UncertaintyOptions
from weaklink.uncertainty.record import (
    MAPS,
    RANKING,
    UNCERTAINTY,
    UncertaintyFolder,
    UncertaintySummary,
)

# The variance that a map shows at full brightness.
FULL_SCALE = 0.25
NAMED_IMAGES = 10


@dataclass(frozen=True)
class Uncertainty:
    # A row per image, the most uncertain first.
    images: pa.Table
    layers: list[Layer]
    passes: int
    # False if the model has no Dropout, and the result is only its sensitivity to dropout.
    own_dropout: bool
    # How well it ranks the errors, and how well 1 - the top probability does. Null without both
    # right and wrong images.
    auroc: float | None
    baseline_auroc: float | None
    # For a segmentation network that is given no folder, by image: [height, width].
    maps: dict[str, Array] = field(repr=False)
    reading: Reading | None = field(repr=False)

    @property
    def outline(self) -> list[Block]:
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


class UncertaintyCommand(DataCommand[UncertaintyOptions, Uncertainty]):
    name = "uncertainty"
    options_type = UncertaintyOptions
    folder_type = UncertaintyFolder
    tasks = ("classify", "segment")

    def run(self, subject: Subject, data: Prepared, options: UncertaintyOptions) -> Uncertainty:
        model = subject.model
        layers = (
            model.layers if model.has_own_layers else _dropout_layers(model) or model.layers[-1:]
        )
        require_layers(layers)
        if self.folder is None:
            return _measure(subject, data, layers, options, None, self.reporter)

        settings = self.identify(RunIdentity, subject, data, layers=[x.tensor for x in layers])
        with self.folder.saving(settings) as commit:
            result = _measure(subject, data, layers, options, commit, self.reporter)
            summary = UncertaintySummary(
                **dict(settings),
                spec=subject.spec,
                own_dropout=result.own_dropout,
                auroc=result.auroc,
                baseline_auroc=result.baseline_auroc,
                classes=data.names,
                reading=subject.reading,
            )
            commit.text(RANKING, as_csv(result.images.to_pylist(), result.images.column_names))
            commit.json(UNCERTAINTY, summary)
        return result


def dropout_factors(
    layers: Sequence[Layer], passes: int, rate: float, seed: int
) -> dict[str, Array]:
    """[passes, channels]. Every image gets the same, so that batching changes nothing."""
    generator = RandomStream.DROPOUT.generator(seed)
    factors = {}
    for layer in layers:
        is_kept = generator.random((passes, layer.channels)) >= rate
        factors[layer.tensor] = (is_kept / (1 - rate)).astype(np.float32)
    return factors


def _dropout_layers(model: Model) -> list[Layer]:
    return [layer for layer in model.all_layers if layer.operator == "Dropout"]


def _measure(
    subject: Subject,
    data: Prepared,
    layers: list[Layer],
    options: UncertaintyOptions,
    commit: Commit | None,
    reporter: Reporter,
) -> Uncertainty:
    """With a commit, a segmentation network's maps are written there, and are not kept."""
    factors = dropout_factors(layers, options.passes, options.rate, options.seed)
    rows = []
    maps = {}
    with reporter.task(f"{options.passes} passes with dropout", len(data.dataset)) as advance:
        for row, perturbed in enumerate(remote.perturb(data.model, data.inputs, factors)):
            name = data.dataset.ids[row]
            cells: dict[str, object] = {
                "image": name,
                "uncertainty": float(perturbed.variance.mean()),
                "baseline": float(1 - perturbed.confidence.mean()),
            }
            if not data.model.info.is_segmentation:
                cells |= _class_cells(data, row, perturbed.prediction.item())
            elif commit:
                cells["map"] = _write_map(commit, data, row, perturbed.variance)
            else:
                maps[name] = perturbed.variance
            rows.append(cells)
            advance(1)
    table = pa.Table.from_pylist(rows).sort_by([("uncertainty", "descending")])
    own = _dropout_layers(data.model)
    return Uncertainty(
        images=table,
        layers=layers,
        passes=options.passes,
        own_dropout=[x.tensor for x in layers] == [x.tensor for x in own],
        auroc=_ranks_errors(table, "uncertainty"),
        baseline_auroc=_ranks_errors(table, "baseline"),
        maps=maps,
        reading=subject.reading,
    )


def _class_cells(data: Prepared, row: int, prediction: int) -> dict[str, object]:
    label = None if data.labels[row] == NO_LABEL else int(data.labels[row])
    return {
        "prediction": prediction,
        "label": label,
        "prediction_name": data.names[prediction],
        "label_name": None if label is None else data.names[label],
    }


def _write_map(commit: Commit, data: Prepared, row: int, variance: Array) -> str:
    """As numbers and as a picture. Returns the picture's name."""
    with commit.file(f"{MAPS}/{row}.npy") as file:
        np.save(file, variance)
    name = f"{MAPS}/{row}.png"
    with commit.file(name) as file:
        heat(picture(data, row), variance / FULL_SCALE, max(variance.shape)).save(file, "PNG")
    return name


def _ranks_errors(table: pa.Table, column: str) -> float | None:
    if "label" not in table.column_names or table["label"].null_count:
        return None
    is_wrong = table["label"].to_numpy() != table["prediction"].to_numpy()
    if is_wrong.all() or not is_wrong.any():
        return None
    return auroc(is_wrong, table[column].to_numpy())
