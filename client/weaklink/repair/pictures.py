"""Show what each channel of a repair detects, in the failures and in ordinary images."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from weaklink.layers import Channel
from weaklink.model import Model
from weaklink.page.galleries import strongest_patches
from weaklink.page.thumbnails import from_input
from weaklink.repair.samples import Sample, Samples
from weaklink.subject.prepared import Prepared

SHOWN_CHANNELS = 16
PATCHES = 4
SEARCHED_IMAGES = 100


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
    each = map(Detected, patches(samples.fitted_failures), patches(samples.proving.covered))
    return dict(zip(channels, each, strict=True))
