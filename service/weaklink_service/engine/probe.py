"""Run the untouched model once, to learn every tensor's shape and what rewrites must reproduce."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.engine.runtime import Device, RunError, Session
from weaklink_service.errors import InputError
from weaklink_service.graph.batch_axis import baked_batches
from weaklink_service.graph.fixed_branches import fold_fixed_branches
from weaklink_service.graph.flow import tensors_to_probe
from weaklink_service.graph.load import Source, check_inferred_sizes
from weaklink_service.graph.real_shapes import pin_real_shapes
from weaklink_service.limits import Limits, past_limit

Shape = tuple[int, ...]
USUAL_SIDES = (224, 32, 28, 64, 96, 128, 256, 299)
RANDOM = frozenset({"RandomNormal", "RandomUniform", "Bernoulli", "Multinomial", "Dropout"})


def noise(source: Source, shape: Shape, seed: int = 0) -> Array:
    generator = np.random.default_rng(seed)
    if source.dtype.kind == "f":
        return generator.random(shape).astype(source.dtype)
    return generator.integers(0, 128, shape).astype(source.dtype)


def probe(
    source: Source, shape: Shape | None, limits: Limits, cores: int, size_hint: Shape = ()
) -> tuple[Source, dict[str, Array]]:
    """Every tensor for one image of noise, at this shape or the first usual one that runs.

    The shapes that `size_hint` allows are tried after the usual ones.
    The source comes back with its batch fixed, if it declares a free one and runs at only one.
    """
    shapes = _guesses(source) if shape is None else [_checked(source, shape)]
    check_inferred_sizes(source, shapes[0], limits)
    names = tensors_to_probe(source.graph)
    device = Device("cpu", lanes=1, threads=cores)
    session = Session(source.exposing(names), device, optimise=False, arena=False)

    def run(image: Array, rows: int) -> dict[str, Array]:
        batch = np.repeat(image[None], rows, axis=0)
        try:
            values = session.run(batch, seconds=limits.max_image_seconds)
        except TimeoutError:
            what = "One image took too many seconds to run"
            raise past_limit(what, "max_image_seconds", limits.max_image_seconds) from None
        tensors = zip([source.input, *names], [batch, *values], strict=True)
        return {name: value for name, value in tensors if isinstance(value, np.ndarray)}

    failures = []
    baked = [] if source.declared_shape[0] else baked_batches(source.proto.graph)
    hinted = _hinted(source, size_hint, limits) if shape is None else ()
    declared = source
    batches = [source.batch, *baked]
    usual = itertools.product(batches, shapes)
    last_guesses = ((rows, candidate) for candidate in hinted for rows in batches)
    for rows, candidate in itertools.chain(usual, last_guesses):
        source = declared
        if rows != source.batch:
            source = replace(source, declared_shape=(rows, *source.declared_shape[1:]))
            check_inferred_sizes(source, candidate, limits)
        try:
            probed = run(noise(source, candidate), rows)
        except RunError as error:
            failures.append(error)
            continue
        if any(node.op.removesuffix("Like") in RANDOM for node in source.graph.nodes):
            _require_same(probed, run(noise(source, candidate), rows))
        if folded := fold_fixed_branches(source, probed):
            return probe(folded, candidate, limits, cores)
        pin_real_shapes(source, probed)
        return source, probed
    size = "x".join(map(str, shapes[0]))
    failure = f"With an input of {size}: {failures[0]}"
    if 0 in source.declared_shape[1:]:
        raise InputError(f"{failure} Give the size of its images.", pb.ERROR_REASON_NEEDS_SHAPE)
    raise InputError(failure)


def _hinted(source: Source, size: Shape, limits: Limits) -> Iterator[Shape]:
    """The shapes of this size, with any usual channels, that the model and the limits allow."""
    if not size or all(source.declared_shape[1:]):
        return
    for shape in (size, (3, *size), (*size, 3), (1, *size), (*size, 1)):
        try:
            check_inferred_sizes(source, _checked(source, shape), limits)
        except InputError:
            continue
        yield shape


def _checked(source: Source, shape: Shape) -> Shape:
    declared = source.declared_shape[1:]
    fits = len(shape) == len(declared) and min(shape) > 0
    if not fits or any(want not in (0, given) for want, given in zip(declared, shape, strict=True)):
        wanted = "x".join(str(size or "any") for size in declared)
        raise InputError(
            f"The model takes images of shape {wanted}, and these are {'x'.join(map(str, shape))}. "
            "Check their size, the order of their axes, and that the first axis counts images."
        )
    return shape


def is_usual_shape(source: Source, shape: Shape) -> bool:
    """Whether it is one that is tried with no hint."""
    return shape in _guesses(source)


def _guesses(source: Source) -> list[Shape]:
    declared = source.declared_shape[1:]
    sides = USUAL_SIDES if len(declared) < 4 else USUAL_SIDES[1:5]
    guesses = []
    for side in sides:
        sized = [size or side for size in declared]
        if any(size in (1, 2, 3, 4) for size in declared):
            guesses.append(tuple(sized))
            continue
        for channels in (3, 1):
            guesses.append((declared[0] or channels, *sized[1:]))
            guesses.append((*sized[:-1], declared[-1] or channels))
        guesses.append(tuple(sized))
    return list(dict.fromkeys(guesses))


def _require_same(first: dict[str, Array], second: dict[str, Array]) -> None:
    if any(first[name].tobytes() != second[name].tobytes() for name in first):
        raise InputError(
            "The model gives different results for the same image, so a flip would mean nothing. "
            "Export it in evaluation mode, with dropout off."
        )
