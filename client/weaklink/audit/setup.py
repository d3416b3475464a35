"""Everything that is settled before the sweep: images, split, layers, and the run's identity."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weaklink.audit.options import Request
from weaklink.data.dataset import Dataset, fingerprint, joined
from weaklink.data.prepare import Prepared, prepare, strata
from weaklink.data.sources import Data, open_data
from weaklink.data.split import balanced_order, held_out
from weaklink.errors import InputError
from weaklink.model import Model
from weaklink.progress import Reporter
from weaklink.record.schema import Identity
from weaklink_proto.tensors import Array


@dataclass(frozen=True)
class Sources:
    dataset: Dataset
    # Per image.
    held_out: Array
    holdout_path: Path | None = None


@dataclass(frozen=True)
class Setup:
    data: Prepared
    model: Model
    # Rows of the data, each list in a seeded order whose every prefix is balanced by class.
    sweepable: Array
    held_out: Array
    identity: Identity


def open_sources(data: Data, request: Request, reporter: Reporter) -> Sources:
    dataset = open_data(data, reporter)
    if (share := request.holdout_share) is not None:
        return Sources(dataset, held_out(strata(dataset), share, request.seed))
    other = open_data(request.holdout, reporter)
    both = joined(dataset, other)
    return Sources(both, np.arange(len(both)) >= len(dataset), other.path)


def set_up(model: Model, sources: Sources, request: Request, reporter: Reporter) -> Setup:
    if not model.description.classes:
        raise InputError(model.description.refusal)
    model = replace(model.using(request.layers), memory=request.memory or 0)
    classes = strata(sources.dataset)
    sweepable, held = (
        balanced_order(classes, np.flatnonzero(mask), request.seed)
        for mask in (~sources.held_out, sources.held_out)
    )
    data = prepare(model, sources.dataset, sweepable, request.data, reporter)
    # The default layers are those at the images' own size.
    model = replace(data.model.using(request.layers), memory=model.memory)
    if not model.chosen:
        raise InputError(
            "The model has no hidden layer that every path crosses. "
            "Pick some from `weaklink layers MODEL --all` and pass them with --layer."
        )
    swept_hashes = {data.hashes[row] for row in sweepable}
    if repeats := sum(data.hashes[row] in swept_hashes for row in held):
        reporter.warn(
            f"{repeats} of the {len(held)} held-out images are copies of images that may be swept, "
            "so their scores are not independent. Remove the copies."
        )
    identity = Identity(
        model=model.files.id,
        output=model.description.output,
        images=fingerprint([list(data.dataset.ids), data.hashes]),
        labels=fingerprint(data.labels.tolist()),
        preprocessing=data.how,
        layers=list(model.chosen),
        suppression=request.suppress,
        split=fingerprint(np.flatnonzero(sources.held_out).tolist()),
    )
    return Setup(data, model, sweepable, held, identity)
