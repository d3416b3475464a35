"""Uncertainty by dropping channels at test time."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from weaklink.data.dataset import Dataset
from weaklink.data.prepare import DataOptions
from weaklink.data.thumbnails import heat, picture
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.files import replacing, write_text
from weaklink.record.schema import FORMAT, Layer
from weaklink.report.views import write_csv
from weaklink.study.images import UNKNOWN, open_images
from weaklink_proto.tensors import Array, decode, encode

UNCERTAINTY, MAPS = "uncertainty.json", "maps"
# The variance that a map shows at full brightness.
FULL_SCALE = 0.25


class UncertaintyOptions(DataOptions, total=False):
    """The keywords of `Client.uncertainty`. Each is the command's option of the same name."""

    layers: Sequence[str]
    passes: int
    rate: float
    seed: int
    scores: str


@dataclass(frozen=True)
class Uncertainty:
    # A row per image, the most uncertain first.
    images: pa.Table
    layers: list[Layer]
    # False if the model has no Dropout, and the result is only its sensitivity to dropout.
    own_dropout: bool
    # How well it ranks the errors, and how well 1 - the top probability does. Null without both
    # right and wrong images.
    auroc: float | None
    baseline_auroc: float | None
    # For a segmentation network that is given no folder, by image: [height, width].
    maps: dict[str, Array] = field(repr=False)


def dropout_factors(
    layers: Sequence[Layer], passes: int, rate: float, seed: int
) -> dict[str, Array]:
    """[passes, channels]. Every image gets the same, so that batching changes nothing."""
    if passes < 2 or not 0 < rate < 1 or seed < 0:
        raise InputError(
            "--passes must be at least 2, --rate between 0 and 1, and --seed 0 or more."
        )
    generator = np.random.default_rng([seed, 8])
    return {
        x.tensor: ((generator.random((passes, x.channels)) >= rate) / (1 - rate)).astype(np.float32)
        for x in layers
    }


def run_uncertainty(
    model: Model,
    dataset: Dataset,
    folder: Path | None,
    options: UncertaintyOptions,
    reporter: Reporter,
) -> Uncertainty:
    if unknown := options.keys() - UncertaintyOptions.__annotations__.keys():
        raise TypeError(f"uncertainty() has no option {min(unknown)!r}.")
    passes, rate, seed = options.get("passes", 50), options.get("rate", 0.2), options.get("seed", 0)
    own = [layer for layer in model.all_layers if layer.operator == "Dropout"]
    if not (layers := model.using(options.get("layers") or own or model.layers[-1:]).layers):
        raise InputError(
            "The model has no default layer. Pick some from `weaklink layers MODEL --all`, for --layer."
        )
    factors = {name: encode(x) for name, x in dropout_factors(layers, passes, rate, seed).items()}
    data, _ = open_images(model, dataset, options, seed, reporter)
    model, pixels, rows, maps = data.model, bool(model.description.pixel_classes), [], {}
    cost = model.description.cost + passes * model.layer(layers[0]).cost
    calls = model.calls(
        "Perturb", data.inputs, cost, 12 * math.prod(data.frame.size) * pixels, factors=factors
    )
    with reporter.task(f"{passes} passes with dropout", len(dataset)) as advance:
        for row, reply in enumerate(reply for replies in calls for reply in replies):
            variance, name = decode(reply.variance), dataset.ids[row]
            found = {
                "image": name,
                "uncertainty": float(variance.mean()),
                "baseline": float(1 - decode(reply.confidence).mean()),
            }
            if not pixels:
                found["prediction"] = decode(reply.prediction).item()
                found["label"] = None if data.labels[row] == UNKNOWN else int(data.labels[row])
            elif folder:
                found["map"] = f"{MAPS}/{row}.png"
                with replacing(folder / MAPS / f"{row}.npy") as file:
                    np.save(file, variance)
                with replacing(folder / MAPS / f"{row}.png") as file:
                    heat(picture(data, row), variance / FULL_SCALE, max(variance.shape)).save(
                        file, "PNG"
                    )
            else:
                maps[name] = variance
            rows.append(found)
            advance(1)
    table = pa.Table.from_pylist(rows).sort_by([("uncertainty", "descending")])
    result = Uncertainty(
        table,
        layers,
        bool(own) and layers == own,
        _auroc(table, "uncertainty"),
        _auroc(table, "baseline"),
        maps,
    )
    if folder:
        write_csv(folder / "uncertainty.csv", table.to_pylist(), table.column_names)
        summary = {
            "format": FORMAT, "model": model.files.id, "layers": [x.tensor for x in layers], "passes": passes,
            "rate": rate, "seed": seed, "own_dropout": result.own_dropout, "auroc": result.auroc,
            "baseline_auroc": result.baseline_auroc, "classes": data.names,
        }  # fmt: skip
        write_text(folder / UNCERTAINTY, json.dumps(summary, indent=1))
    return result


def _auroc(table: pa.Table, column: str) -> float | None:
    from sklearn.metrics import roc_auc_score

    if "label" not in table.column_names or table["label"].null_count:
        return None
    wrong = table["label"].to_numpy() != table["prediction"].to_numpy()
    return (
        float(roc_auc_score(wrong, table[column].to_numpy()))
        if 0 < wrong.sum() < len(wrong)
        else None
    )
