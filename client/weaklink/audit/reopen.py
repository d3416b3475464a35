"""Find an audit's model and images again, and make sure that they are the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.outcomes import of_predictions
from weaklink.audit.record import AuditRecord
from weaklink.data.images.input_size import matched
from weaklink.data.images.reader import ImageReader
from weaklink.data.prepare import Prepared
from weaklink.data.sources.dataset import Dataset, digest, joined, loaded
from weaklink.data.sources.opening import Data, open_data
from weaklink.errors import InputError
from weaklink.folder.places import paths_at
from weaklink.model import Model, upload
from weaklink.progress import Reporter
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink.wording import listed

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
    audit: AuditRecord,
    folder: Path | None,
    reporter: Reporter,
    model_path: Path | None = None,
    data: Data = None,
    holdout: Data = None,
) -> Reopened:
    """The last three are needed only if they are not where the audit in `folder` found them."""
    summary = audit.summary
    settings = audit.summary.settings

    def audited_files(path: Path) -> ModelFiles:
        if (files := ModelFiles.find(path)).id != summary.identity.model:
            raise InputError(
                "That model is not the one that was audited. Give the right one with --model."
            )
        return files

    files = _find(folder, model_path, settings.model_path, "model", audited_files)
    model = upload(transport, files, summary.identity.output, settings.input_shape)
    if (model.info.output, model.info.decision_rule) != (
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

    dataset, rows[in_data] = _find(folder, data, settings.data_path, "data", opener(in_data))
    if not in_data.all():
        other, other_rows = _find(folder, holdout, settings.holdout, "holdout", opener(~in_data))
        rows[~in_data] = np.add(other_rows, len(dataset))
        dataset = joined(dataset, other)

    labels = np.zeros(len(dataset), int)
    hashes = np.full(len(dataset), "", object)
    labels[rows] = audit.images["label"].to_numpy()
    hashes[rows] = audit.images["hash"].to_numpy()
    found = of_predictions(rows, audit.images["prediction"].to_numpy(), labels, model.classes)
    dataset, input_format = matched(model, dataset)
    input_format = (
        input_format if input_format.flat else replace(input_format, shape=settings.input_shape)
    )
    reader = ImageReader(dataset, input_format, hashes.tolist())
    prepared = Prepared(model, reader, summary.identity.preprocessing, labels, summary.classes)
    return Reopened(prepared, found[swept], found[swept if summary.in_sample else ~swept])


def _find(
    folder: Path | None,
    given: Data,
    place: float | str | None,
    option: str,
    check: Callable[[Data], Found],
) -> Found:
    """What the user gave, or else the first path at the recorded place that passes the check."""
    if given is not None:
        return check(given)
    failure = InputError(f"The audit's {option} is not where it was. Give it with --{option}.")
    for path in paths_at(place, folder) if folder and isinstance(place, str) else ():
        try:
            return check(path)
        except InputError as error:
            failure = error
    raise failure


def _audited_rows(
    model: Model, dataset: Dataset, audit: AuditRecord, wanted: Array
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
