"""Find an audit's model and images again, and make sure that they are the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from weaklink.audit.outcomes import OUTCOME
from weaklink.audit.result import Audit
from weaklink.data.dataset import Dataset, digest, joined, loaded
from weaklink.data.input_size import matched
from weaklink.data.inputs import ImageReader
from weaklink.data.prepare import Prepared
from weaklink.data.sources import Data, open_data
from weaklink.errors import InputError, listed
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.places import paths_at
from weaklink.transport.base import Transport
from weaklink.transport.files import ModelFiles
from weaklink_proto.tensors import Array

Found = TypeVar("Found")


@dataclass(frozen=True)
class Reopened:
    # Its model has the audit's layers and fills.
    data: Prepared
    # OUTCOMEs. With nothing held out, the two are the same.
    swept: Array
    scored: Array


def reopen(
    transport: Transport,
    audit: Audit,
    model_path: Path | None,
    data: Data,
    holdout: Data,
    reporter: Reporter,
) -> Reopened:
    summary = audit.summary
    settings = audit.summary.settings

    def audited_files(path: Path) -> ModelFiles:
        if (files := ModelFiles.find(path)).id != summary.identity.model:
            raise InputError(
                "That model is not the one that was audited. Give the right one with --model."
            )
        return files

    files = _find(audit, model_path, settings.model_path, "model", audited_files)
    model = Model.describe(transport, files, summary.identity.output, settings.input_shape)
    if (model.description.output, model.description.decision_rule) != (
        summary.identity.output,
        summary.identity.decision,
    ):
        raise InputError(
            "This audit did not read the model's decision as it is made. Audit it again."
        )
    model = model.using(summary.identity.layers).filled(summary.fills)

    swept = audit.images["split"].to_numpy() == "swept"
    # The held-out images are a share of the data, or data of their own.
    in_data = np.full(len(swept), True) if isinstance(settings.holdout, float) else swept
    rows = np.zeros(len(swept), int)

    def opener(images: Array) -> Callable[[Data], tuple[Dataset, list[int]]]:
        return lambda source: _audited_rows(model, open_data(source, reporter), audit, images)

    dataset, rows[in_data] = _find(audit, data, settings.data_path, "data", opener(in_data))
    if not in_data.all():
        other, other_rows = _find(audit, holdout, settings.holdout, "holdout", opener(~in_data))
        rows[~in_data] = np.add(other_rows, len(dataset))
        dataset = joined(dataset, other)

    found = np.zeros(len(rows), OUTCOME)
    found["row"] = rows
    found["prediction"] = audit.images["prediction"].to_numpy()
    labels = np.zeros(len(dataset), int)
    hashes = np.full(len(dataset), "", object)
    labels[rows] = audit.images["label"].to_numpy()
    hashes[rows] = audit.images["hash"].to_numpy()
    dataset, frame = matched(model, dataset)
    frame = frame if frame.flat else replace(frame, shape=settings.input_shape)
    reader = ImageReader(dataset, frame, hashes.tolist())
    prepared = Prepared(model, reader, summary.identity.preprocessing, labels, summary.classes)
    return Reopened(prepared, found[swept], found[swept if summary.in_sample else ~swept])


def _find(
    audit: Audit,
    given: Data,
    place: float | str | None,
    option: str,
    check: Callable[[Data], Found],
) -> Found:
    """What the user gave, or else the first path at the recorded place that passes the check."""
    if given is not None:
        return check(given)
    failure = InputError(f"The audit's {option} is not where it was. Give it with --{option}.")
    for path in paths_at(place, audit.folder) if audit.folder and isinstance(place, str) else ():
        try:
            return check(path)
        except InputError as error:
            failure = error
    raise failure


def _audited_rows(
    model: Model, dataset: Dataset, audit: Audit, wanted: Array
) -> tuple[Dataset, list[int]]:
    """The data's row for each of the wanted images of the audit."""
    images = audit.images.filter(wanted).to_pylist()
    rows = {
        name: row for ids in (dataset.full_ids or (), dataset.ids) for row, name in enumerate(ids)
    }
    shaped, _ = matched(model, dataset)
    if changed := [
        image["image"]
        for image in images
        if image["image"] not in rows
        or digest(loaded(shaped.item(rows[image["image"]]))) != image["hash"]
    ]:
        raise InputError(
            f"These images are missing or have changed since the audit: {listed(changed)}. "
            "Give the audited data with --data."
        )
    return dataset, [rows[image["image"]] for image in images]
