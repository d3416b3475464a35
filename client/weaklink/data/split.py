"""Order and split images by a seed, evenly across their classes."""

import numpy as np

from weaklink.arrays import Array
from weaklink.data.sources.dataset import Dataset
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.statistics import RandomStream


def strata(dataset: Dataset) -> Array:
    """Number the images by their label, before any mapping to the model's classes: [images]."""
    if dataset.labels is None or isinstance(dataset.labels, np.ndarray):
        return np.zeros(len(dataset), int) if dataset.labels is None else dataset.labels
    return np.unique([folded(label) for label in dataset.labels], return_inverse=True)[1]


def balanced_order(strata: Array, rows: Array, seed: int) -> Array:
    """Shuffle the rows so that every prefix is as even across the classes as it can be."""
    rows = RandomStream.IMAGE_ORDER.generator(seed).permutation(rows)
    by_class = np.argsort(strata[rows], kind="stable")
    grouped = strata[rows][by_class]
    rank = np.empty(len(rows), int)
    rank[by_class] = np.arange(len(rows)) - np.searchsorted(grouped, grouped)
    return rows[np.argsort(rank, kind="stable")]


def held_out(strata: Array, fraction: float, seed: int) -> Array:
    """Mark this share of each class, to within one image, as held out: [images] of bool."""
    count = len(strata)
    generator = RandomStream.HOLDOUT.generator(seed)
    if fraction and count < 2:
        raise InputError("One image cannot be both swept and held out. Pass --holdout 0.")
    wanted = int(np.clip(round(count * fraction), 1, count - 1)) if fraction else 0
    rows = generator.permutation(count)
    rows = rows[np.argsort(strata[rows], kind="stable")]
    steps = (np.arange(count + 1) * wanted + generator.integers(count)) // count
    mask = np.zeros(count, bool)
    mask[rows] = np.diff(steps) > 0
    return mask
