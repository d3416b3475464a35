"""Find an audit's model and images again, and make sure that they are the same."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weaklink.audit.outcomes import OUTCOME
from weaklink.audit.result import Audit
from weaklink.data.dataset import Dataset, digest, joined
from weaklink.data.inputs import frame_of
from weaklink.data.prepare import Prepared
from weaklink.data.sources import Data, open_data
from weaklink.errors import InputError, listed
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.transport.base import Transport
from weaklink.transport.files import ModelFiles
from weaklink_proto.tensors import Array


@dataclass(frozen=True)
class Reopened:
    # Its model has the audit's layers and fills.
    data: Prepared
    # OUTCOMEs. With nothing held out, the two are the same.
    swept: Array
    scored: Array


def _recorded(audit: Audit, path: float | str | None, option: str) -> Path:
    if audit.folder and isinstance(path, str) and (found := audit.folder.resolve() / path).exists():
        return Path(os.path.normpath(found))
    raise InputError(f"The audit's {option} is not where it was. Give it with --{option}.")


def reopen(
    transport: Transport,
    audit: Audit,
    model_path: Path | None,
    data: Data,
    holdout: Data,
    reporter: Reporter,
) -> Reopened:
    summary, settings = audit.summary, audit.summary.settings
    files = ModelFiles.find(model_path or _recorded(audit, settings.model_path, "model"))
    if files.id != summary.identity.model:
        raise InputError(
            "That model is not the one that was audited. Give the right one with --model."
        )
    dataset = open_data(
        _recorded(audit, settings.data_path, "data") if data is None else data, reporter
    )
    places = {"swept": _rows(dataset, 0), "held_out": _rows(dataset, 0)}
    if not isinstance(settings.holdout, float):
        other = open_data(
            _recorded(audit, settings.holdout, "holdout") if holdout is None else holdout, reporter
        )
        places["held_out"], dataset = _rows(other, len(dataset)), joined(dataset, other)

    images = audit.images.to_pylist()
    rows = [places[image["split"]].get(image["image"]) for image in images]
    pairs = zip(images, rows, strict=True)
    if changed := [
        x["image"] for x, row in pairs if row is None or digest(dataset.item(row)) != x["hash"]
    ]:
        raise InputError(
            f"These images are missing or have changed since the audit: {listed(changed)}. "
            "Give the audited data with --data."
        )
    found, labels = np.zeros(len(images), OUTCOME), np.zeros(len(dataset), int)
    found["row"], found["prediction"] = rows, audit.images["prediction"].to_numpy()
    labels[found["row"]] = audit.images["label"].to_numpy()

    model = Model.describe(transport, files, summary.identity.output, settings.input_shape)
    model = model.using(summary.identity.layers).filled(summary.fills)
    frame = replace(frame_of(model), shape=settings.input_shape)
    prepared = Prepared(
        model, dataset, frame, summary.identity.preprocessing, [], labels, summary.classes
    )
    swept = audit.images["split"].to_numpy() == "swept"
    return Reopened(prepared, found[swept], found[swept if summary.in_sample else ~swept])


def _rows(dataset: Dataset, first: int) -> dict[str, int]:
    return {name: first + row for row, name in enumerate(dataset.ids)}
