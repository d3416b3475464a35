"""Uncertainty by dropping channels at test time."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from weaklink.data.dataset import Dataset, fingerprint
from weaklink.data.prepare import DataOptions, Prepared
from weaklink.data.thumbnails import heat, picture
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.commit import Commit, committing
from weaklink.record.run import locked
from weaklink.record.schema import FORMAT, Layer, Reading
from weaklink.report.views import as_csv
from weaklink.study.images import UNKNOWN, open_images
from weaklink_proto.tensors import Array, decode, encode

UNCERTAINTY = "uncertainty.json"
MAPS = "maps"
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
    reading: Reading | None = field(repr=False)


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
    passes = options.get("passes", 50)
    rate = options.get("rate", 0.2)
    seed = options.get("seed", 0)
    own = [layer for layer in model.all_layers if layer.operator == "Dropout"]
    model = model.using(options.get("layers") or ())
    if not (layers := model.layers if model.has_own_layers else own or model.layers[-1:]):
        raise InputError(
            "The model has no default layer. Pick some from `weaklink layers MODEL --all`, for --layer."
        )
    factors = dropout_factors(layers, passes, rate, seed)
    data, _ = open_images(model, dataset, options, seed, reporter)
    own_dropout = bool(own) and layers == own
    if folder is None:
        return _measure(data, layers, factors, own_dropout, None, reporter)
    settings = {
        "model": model.files.id,
        "output": model.description.output,
        "images": fingerprint([list(dataset.ids), data.hashes, data.labels.tolist()]),
        "preprocessing": data.how and data.how.model_dump(mode="json", exclude={"name"}),
        "layers": [layer.tensor for layer in layers],
        "passes": passes,
        "rate": rate,
        "seed": seed,
    }
    with locked(folder), committing(folder) as commit:
        _require_same_settings(folder, settings)
        result = _measure(data, layers, factors, own_dropout, commit, reporter)
        commit.text(
            "uncertainty.csv", as_csv(result.images.to_pylist(), result.images.column_names)
        )
        summary = {
            "format": FORMAT,
            **settings,
            "own_dropout": own_dropout,
            "auroc": result.auroc,
            "baseline_auroc": result.baseline_auroc,
            "classes": data.names,
            "reading": data.reading and data.reading.model_dump(),
        }
        commit.text(UNCERTAINTY, json.dumps(summary, indent=1))
    return result


def _require_same_settings(folder: Path, settings: Mapping[str, object]) -> None:
    if not (folder / UNCERTAINTY).exists():
        return
    try:
        saved = json.loads((folder / UNCERTAINTY).read_bytes())
        same = all(saved.get(key) == value for key, value in settings.items())
    except (ValueError, AttributeError):
        same = False
    if not same:
        raise InputError(
            f"{folder} already holds {UNCERTAINTY} from another run. Choose another folder."
        )


def _measure(
    data: Prepared,
    layers: list[Layer],
    factors: dict[str, Array],
    own_dropout: bool,
    commit: Commit | None,
    reporter: Reporter,
) -> Uncertainty:
    """With a commit, a segmentation network's maps are written there, and are not kept."""
    model = data.model
    dataset = data.dataset
    pixels = bool(model.description.pixel_classes)
    passes = len(factors[layers[0].tensor])
    cost = model.description.cost + passes * model.layer(layers[0]).cost
    reply_bytes = 12 * math.prod(data.frame.size) * pixels
    encoded = {name: encode(values) for name, values in factors.items()}
    calls = model.calls("Perturb", data.inputs, cost, reply_bytes, factors=encoded)
    rows = []
    maps = {}
    with reporter.task(f"{passes} passes with dropout", len(dataset)) as advance:
        for row, reply in enumerate(reply for replies in calls for reply in replies):
            variance = decode(reply.variance)
            name = dataset.ids[row]
            found = {
                "image": name,
                "uncertainty": float(variance.mean()),
                "baseline": float(1 - decode(reply.confidence).mean()),
            }
            if not pixels:
                found["prediction"] = decode(reply.prediction).item()
                found["label"] = None if data.labels[row] == UNKNOWN else int(data.labels[row])
            elif commit:
                found["map"] = f"{MAPS}/{row}.png"
                with commit.file(f"{MAPS}/{row}.npy") as file:
                    np.save(file, variance)
                with commit.file(f"{MAPS}/{row}.png") as file:
                    heat(picture(data, row), variance / FULL_SCALE, max(variance.shape)).save(
                        file, "PNG"
                    )
            else:
                maps[name] = variance
            rows.append(found)
            advance(1)
    table = pa.Table.from_pylist(rows).sort_by([("uncertainty", "descending")])
    aurocs = _auroc(table, "uncertainty"), _auroc(table, "baseline")
    return Uncertainty(table, layers, own_dropout, *aurocs, maps, data.reading)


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
