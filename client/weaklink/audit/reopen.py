"""Find an audit's model and images again, and make sure that they are the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.outcomes import of_predictions
from weaklink.audit.record import AuditRecord
from weaklink.data.images.reader import ImageReader
from weaklink.data.sources.dataset import Dataset, digest, joined, loaded
from weaklink.data.sources.opening import Data, open_data
from weaklink.errors import InputError
from weaklink.model import Model, upload
from weaklink.progress import Reporter
from weaklink.records.places import paths_at
from weaklink.remote.model_files import ModelFiles
from weaklink.remote.transport import Transport
from weaklink.subject.input_size import matched
from weaklink.subject.prepare import NO_LABEL, Prepared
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
    """For a classifier. The last three are needed only if they are not where the audit found them."""
    model = audited_model(transport, audit, folder, model_path)
    prepared, rows = reopen_images(model, audit, folder, reporter, data, holdout)
    found = of_predictions(
        rows, audit.images["prediction"].to_numpy(), prepared.labels, model.classes
    )
    swept = audit.images["split"].to_numpy() == "swept"
    return Reopened(prepared, found[swept], found[swept if audit.summary.in_sample else ~swept])


def audited_model(
    transport: Transport, audit: AuditRecord, folder: Path | None, path: Path | None
) -> Model:
    """As the audit read it, with its layers and its fills."""
    summary = audit.summary
    identity = summary.identity

    def audited_files(path: Path) -> ModelFiles:
        if (files := ModelFiles.find(path)).id != identity.model:
            raise InputError("That model is not the one that was audited. Give the right one.")
        return files

    files = _find(folder, path, summary.settings.model_path, "model", audited_files)
    output = identity.output if summary.task == "classify" else ""
    model = upload(
        transport, files, output, summary.settings.input_shape, choice=summary.settings.task
    )
    if (model.info.output, model.info.decision_rule) != (identity.output, identity.decision):
        raise InputError(
            "This audit did not read the model's decision as it is made. Audit it again."
        )
    return model.using(identity.layers).filled(summary.fills)


def reopen_images(
    model: Model,
    audit: AuditRecord,
    folder: Path | None,
    reporter: Reporter,
    data: Data = None,
    holdout: Data = None,
    images: pa.Table | None = None,
) -> tuple[Prepared, Array]:
    """The data, and the row of each of `images`, which are `audit.images` by default. Only those can be read."""
    summary = audit.summary
    settings = summary.settings
    images = audit.images if images is None else images
    # The held-out images are a share of the data, or data of their own.
    in_data = np.isin(images["split"], ("swept", "unswept")) | isinstance(settings.holdout, float)
    rows = np.zeros(len(images), int)

    def found(
        option: str, given: Data, place: float | str | None, wanted: Array
    ) -> tuple[Dataset, list[int]]:
        def check(source: Data) -> tuple[Dataset, list[int]]:
            return _audited_rows(model, open_data(source, reporter), images.filter(wanted), option)

        return _find(folder, given, place, option, check)

    dataset, rows[in_data] = found("data", data, settings.data_path, in_data)
    if not in_data.all():
        other, other_rows = found("holdout", holdout, settings.holdout, ~in_data)
        rows[~in_data] = np.add(other_rows, len(dataset))
        dataset = joined(dataset, other)

    labels = np.full(len(dataset), NO_LABEL)
    hashes = np.full(len(dataset), "", object)
    if summary.is_stratified:
        labels[rows] = images["label"].to_numpy()
    hashes[rows] = images["hash"].to_numpy()
    dataset, input_format = matched(model, dataset)
    input_format = (
        input_format if input_format.flat else replace(input_format, shape=settings.input_shape)
    )
    reader = ImageReader(dataset, input_format, hashes.tolist())
    return Prepared(model, reader, summary.identity.preprocessing, labels, summary.classes), rows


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
    if not isinstance(place, str):
        raise InputError(
            f"The audit's {option} came from Python, and is in no file. Give it again, as `{option}=`."
        )
    failure = InputError(f"The audit's {option} is not where it was. Give it with --{option}.")
    # An audit that was not saved has its places from the working folder.
    for path in paths_at(place, folder or Path()):
        try:
            return check(path)
        except InputError as error:
            failure = error
    raise failure


def _audited_rows(
    model: Model, dataset: Dataset, wanted: pa.Table, option: str
) -> tuple[Dataset, list[int]]:
    """The data's row for each of the wanted images of the audit."""
    images = wanted.to_pylist()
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
            f"Give the audited {option} with --{option}."
        )
    return dataset, [rows[image["image"]] for image in images]
