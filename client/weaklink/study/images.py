"""Open images whose labels are optional, and settle their preprocessing."""

from pathlib import Path

import numpy as np

from weaklink.data import prepare
from weaklink.data.dataset import Dataset
from weaklink.data.inputs import frame_of, inputs_of
from weaklink.data.masks import Masks, open_masks
from weaklink.data.pixels import Frame
from weaklink.data.prepare import DataOptions, Prepared
from weaklink.data.split import balanced_order
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.schema import Preprocessing
from weaklink_proto.tensors import decode, encode

# Where there are no labels.
UNKNOWN = -1
TRIED_IMAGES, LEAST_DICE = 8, 0.3


def open_images(
    model: Model,
    dataset: Dataset,
    options: DataOptions,
    seed: int,
    reporter: Reporter,
    masks_folder: Path | None = None,
    binary: bool = False,
) -> tuple[Prepared, Masks | None]:
    fields, count = prepare.requested(options), model.any_classes
    order = balanced_order(prepare.strata(dataset), np.arange(len(dataset)), seed)
    masks = open_masks(masks_folder, dataset, frame_of(model), binary) if masks_folder else None
    names = prepare.index_names(model, options)
    if dataset.labels is not None and model.description.classes:
        try:
            prepare.readings(model, dataset, options)
        except InputError as error:
            if "name" not in fields and not dataset.model_ready:
                raise
            reporter.warn(f"The labels are not used. {error}")
        else:
            return prepare.prepare(model, dataset, order, options, reporter), masks

    frame, found, candidates = prepare.measure(model, dataset, fields, reporter)
    model, how = model.at_shape(frame.shape), candidates[0]
    if "name" not in fields and len(candidates) > 1:
        if not (masks and model.description.pixel_classes):
            raise InputError(
                "Without labels, nothing shows how this model's images must be scaled. Give "
                f"--preprocess: one of {', '.join(x.name for x in candidates if x)}, or a config file."
            )
        how = _best_against_masks(
            model, dataset, frame, candidates, masks, order[:TRIED_IMAGES].tolist(), reporter
        )
    if model.description.pixel_classes == 2 and names == ["0", "1"]:
        names = ["background", "foreground"]
    elif names[:2] == ["0", "1"]:
        names = [f"class {index}" for index in range(count)]
    return Prepared(
        model, dataset, frame, how, found.hashes, np.full(len(dataset), UNKNOWN), names
    ), masks


def _best_against_masks(
    model: Model,
    dataset: Dataset,
    frame: Frame,
    candidates: list[Preprocessing | None],
    masks: Masks,
    rows: list[int],
    reporter: Reporter,
) -> Preprocessing | None:
    """By Dice between what the network and the masks call foreground."""
    untouched = {x.tensor: encode(np.ones((1, x.channels))) for x in model.layers[-1:]}

    def dice(how: Preprocessing | None) -> float:
        calls = model.calls(
            "Perturb",
            inputs_of(dataset, frame, how).subset(rows),
            model.description.cost,
            factors=untouched,
        )
        found = np.stack([decode(reply.prediction) for replies in calls for reply in replies]) > 0
        wanted = masks.read(rows, frame, how, found.shape[1:]) > 0
        return float(2 * np.sum(found & wanted) / max(found.sum() + wanted.sum(), 1))

    (best, how), (second, other), *_ = sorted(
        ((dice(x), x) for x in candidates), key=lambda x: -x[0]
    )
    assert how and other
    if best < LEAST_DICE:
        raise InputError(
            f"No preset makes the model agree with the masks (Dice {best:.2f} at best). Give --preprocess."
        )
    reporter.note(
        f"Preprocessing: {how.name} won, with a Dice of {best:.2f} on {len(rows)} masks; {other.name} has {second:.2f}."
    )
    return how
