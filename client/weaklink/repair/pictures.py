"""Show some failures before and after a repair, and what each of its channels detects."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.galleries import strongest_patches
from weaklink.page.thumbnails import from_input, jpeg
from weaklink.repair.proof import Proof
from weaklink.repair.samples import Sample, Samples
from weaklink.subject.prepared import Prepared

SHOWN_CHANNELS = 16
PATCHES = 4
SEARCHED_IMAGES = 100
EXAMPLES = 12


@dataclass(frozen=True)
class Example:
    """An unseen failure as a JPEG file, with its class, and the answers before and after the repair."""

    picture: bytes
    # A failure that was made from an ordinary image has that image here.
    original: bytes | None
    label: int
    before: int
    after: int


def examples_of(data: Prepared, proof: Proof) -> list[Example]:
    """Take some of the unseen failures at even steps, whatever the repair does to them."""
    failures = proof.samples.proving.failures
    originals = proof.samples.originals

    def picture(sample: Sample, row: int) -> bytes:
        return jpeg(from_input(data, sample.inputs.read([row])[0]))

    rows = np.linspace(0, len(failures), min(EXAMPLES, len(failures)), endpoint=False, dtype=int)
    return [
        Example(
            picture(failures, row),
            picture(originals, row) if originals else None,
            label=int(failures.labels[row]),
            before=int(proof.before.failures[row].argmax()),
            after=int(proof.after.failures[row].argmax()),
        )
        for row in rows.tolist()
    ]


@dataclass(frozen=True)
class Detected:
    """JPEG files of the patches that excite a channel most."""

    in_failures: list[bytes]
    in_ordinary: list[bytes]


def detected_by(
    model: Model, data: Prepared, samples: Samples, channels: Sequence[Channel]
) -> dict[Channel, Detected]:
    """Cut out the patches that excite each of the first channels most."""
    channels = channels[:SHOWN_CHANNELS]

    def patches(sample: Sample) -> list[list[bytes]]:
        inputs = sample.first(SEARCHED_IMAGES).inputs

        @functools.cache
        def image(row: int) -> Image.Image:
            return from_input(data, inputs.read([row])[0])

        return strongest_patches(model, inputs, [[channel] for channel in channels], PATCHES, image)

    if not channels:
        return {}
    failures = samples.fitted_failures.first(samples.distinct_failures)
    each = map(Detected, patches(failures), patches(samples.proving.covered))
    return dict(zip(channels, each, strict=True))
