"""Seeded, class-aware choices of images."""

import numpy as np

from weaklink.errors import InputError
from weaklink_proto.tensors import Array


def balanced_order(strata: Array, rows: Array, seed: int) -> Array:
    """The rows, shuffled so that every prefix is as even across the classes as it can be."""
    rows = np.random.default_rng([seed, 0]).permutation(rows)
    by_class = np.argsort(strata[rows], kind="stable")
    grouped = strata[rows][by_class]
    rank = np.empty(len(rows), int)
    rank[by_class] = np.arange(len(rows)) - np.searchsorted(grouped, grouped)
    return rows[np.argsort(rank, kind="stable")]


def held_out(strata: Array, fraction: float, seed: int) -> Array:
    """A mask that takes this share of each class, to within one image."""
    count, generator = len(strata), np.random.default_rng([seed, 1])
    if fraction and count < 2:
        raise InputError("One image cannot be both swept and held out. Pass --holdout 0.")
    wanted = int(np.clip(round(count * fraction), 1, count - 1)) if fraction else 0
    rows = generator.permutation(count)
    rows = rows[np.argsort(strata[rows], kind="stable")]
    steps = (np.arange(count + 1) * wanted + generator.integers(count)) // count
    mask = np.zeros(count, bool)
    mask[rows] = np.diff(steps) > 0
    return mask
