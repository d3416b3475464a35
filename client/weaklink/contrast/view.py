"""The page of a contrast, with its pictures."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from weaklink.arrays import Array
from weaklink.contrast import sentences
from weaklink.contrast.findings import SegmentedImages, Tested
from weaklink.contrast.record import ContrastSummary
from weaklink.contrast.segments import Segment
from weaklink.layers import Channel
from weaklink.page.render import render
from weaklink.page.thumbnails import MAP_SIDE, jpeg, picture
from weaklink.subject.prepared import Prepared

# A picture shows at least this share of the image's sides, and this many of its pixels.
LEAST_SHARE = 0.4
LEAST_PIXELS = 32
# The segment is outlined, and the rest is dimmed to this share of its brightness.
OUTLINE = (255, 176, 0)
DIMMED = 0.55
CHANNEL_PICTURES = 4


@dataclass(frozen=True)
class Shown:
    image: str
    label: int
    content: bytes | None


def contrast_page(
    summary: ContrastSummary,
    data: Prepared,
    rows: Array,
    images: SegmentedImages,
    groups: Sequence[Tested],
    has_pictures: bool,
) -> str:
    """`rows` are those of the images in the data. Without pictures, the page names the images."""

    @functools.cache
    def opened(image: int) -> Image.Image:
        return picture(data, int(rows[image]))

    def shown(row: int) -> Shown:
        segment = images.segments[row]
        content = (
            jpeg(_outlined(opened(segment.image), segment), MAP_SIDE) if has_pictures else None
        )
        return Shown(images.ids[segment.image], int(images.labels[segment.image]), content)

    def exciting(channel: Channel) -> list[Shown]:
        order = np.argsort(-images.responses[channel[0]][:, channel[1]], kind="stable")
        return [shown(row) for row in images.one_for_each_image(order)[:CHANNEL_PICTURES]]

    on_page = [*summary.concepts, *summary.leads]
    return render(
        "contrast/report.html",
        title=summary.model_name,
        summary=summary,
        examples={
            x.concept.name: list(map(shown, x.examples)) for x in groups if x.concept in on_page
        },
        exciting={x.channel: exciting(x.channel) for x in summary.channels},
        has_pictures=has_pictures,
        words=sentences,
    )


def _outlined(image: Image.Image, segment: Segment) -> Image.Image:
    size = image.height, image.width
    window = segment.window(size, max(LEAST_SHARE, LEAST_PIXELS / max(size)))

    def enlarged(values: Array) -> Array:
        part = Image.fromarray(values[window.slices])
        return np.asarray(ImageOps.contain(part, (MAP_SIDE, MAP_SIDE), Image.Resampling.BICUBIC))

    pixels = enlarged(np.asarray(image))
    is_inside = enlarged(segment.mask_at(size).astype(np.float32)) >= 0.5
    lit = np.where(is_inside[..., None], pixels, DIMMED * pixels).astype(np.uint8)
    lit[ndimage.binary_dilation(is_inside, iterations=2) & ~is_inside] = OUTLINE
    return Image.fromarray(lit)
