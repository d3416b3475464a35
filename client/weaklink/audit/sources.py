"""Open an audit's data and its held-out data, each with its own labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.options import AuditOptions, LabelOptions
from weaklink.data.sources.dataset import Dataset, joined
from weaklink.data.sources.facts import with_facts
from weaklink.data.sources.opening import Data, open_data, open_with_labels
from weaklink.data.split import held_out, strata
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.wording import listed


@dataclass(frozen=True)
class Sources:
    """The data and any separate held-out data, joined in that order."""

    dataset: Dataset
    # This marks the images that are held out.
    held_out: Array
    # If masks were given, each image has the folder of its mask here.
    mask_folders: Sequence[Path] = ()
    holdout_path: Path | None = None


def open_sources(data: Data, options: AuditOptions, reporter: Reporter) -> Sources:
    _require_consistent(options)
    sources = _with_holdout(data, options, reporter)
    if options.facts is None:
        return sources
    return replace(sources, dataset=with_facts(sources.dataset, options.facts, reporter))


def _with_holdout(data: Data, options: AuditOptions, reporter: Reporter) -> Sources:
    dataset = opened(data, options.labels, options, reporter)
    folders = [options.masks] * len(dataset) if options.masks else []
    if (share := options.holdout_share) is not None:
        return Sources(dataset, held_out(strata(dataset), share, options.seed), folders)

    other = opened(options.holdout, options.holdout_labels, options, reporter)
    if options.labels and not (options.holdout_labels or _is_labelled_like(other, dataset)):
        _require_other_names(dataset, other, "labels")
        other = open_with_labels(options.holdout, options.labels, reporter)
    if options.masks:
        if not options.holdout_masks:
            _require_other_names(dataset, other, "masks")
        folders += [options.holdout_masks or options.masks] * len(other)
    both = joined(dataset, other)
    return Sources(both, np.arange(len(both)) >= len(dataset), folders, other.path)


def _require_consistent(options: AuditOptions) -> None:
    if (options.labels or options.holdout_labels) and options.masks:
        raise InputError("Give --labels or --masks, and not both.")
    if (options.holdout_labels or options.holdout_masks) and options.holdout_share is not None:
        raise InputError(
            "--holdout-labels and --holdout-masks are for held-out data of its own. Give that as --holdout."
        )
    if options.holdout_masks and not options.masks:
        raise InputError("With --holdout-masks, give the data's own as --masks.")


def opened(data: Data, labels: Path | None, options: LabelOptions, reporter: Reporter) -> Dataset:
    """Opens data with the labels that are kept apart from it, or else with any of its own."""
    if labels:
        return open_with_labels(data, labels, reporter)
    return open_data(data, reporter, prefer_labels=options.masks is None)


def _is_labelled_like(other: Dataset, dataset: Dataset) -> bool:
    """Says whether held-out data has labels of its own. Folders that group a detector's images are none."""
    if other.annotations:
        return not other.annotations.fault
    return other.labels is not None and dataset.labels is not None


def _require_other_names(dataset: Dataset, other: Dataset, option: str) -> None:
    """Refuses held-out images that share the data's names, since labels and masks are found by name."""
    names = {PurePath(name).stem.casefold() for name in dataset.ids}
    if shared := [name for name in other.ids if PurePath(name).stem.casefold() in names]:
        raise InputError(
            f"Some held-out images have the names of the data's ({listed(shared, 3)}), so --{option} "
            f"cannot serve both. Give theirs with --holdout-{option}."
        )
