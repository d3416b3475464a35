"""Every kind of condition: what it does, its usual strengths, and its words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from weaklink.arrays import Array
from weaklink.conditions import mistakes, needs, pixels
from weaklink.data.images.geometry import with_other_resizer
from weaklink.data.schema import Preprocessing
from weaklink.subject.prepared import Prepared

# A condition comes from the camera and the scene, or from a mistake in the code around the model.
Group = Literal["camera", "code"]
Need = Callable[[Prepared, Preprocessing], str]
# The usual strengths in pixels are doubled for an input whose shorter side has this many.
LARGE_SIDE = 128


@dataclass(frozen=True)
class Scale:
    """The strengths that a kind of condition can have."""

    # This completes "Its strength is ...".
    meaning: str
    # These are tried by default, the mildest first.
    usual: tuple[float, ...]
    # Any strength from the first to the second can be asked for.
    limits: tuple[float, float]
    # This strength would change nothing.
    neutral: float
    is_in_pixels: bool = False
    is_whole: bool = False


@dataclass(frozen=True)
class Kind:
    """A kind of condition changes an input's levels, or else the preprocessing that makes them."""

    name: str
    group: Group
    # These are noun phrases. `phrase` takes the strength, as `number` or as `percent`.
    title: str
    phrase: str = ""
    scale: Scale | None = None
    needs: tuple[Need, ...] = ()
    # It takes levels; then the strength, if there is a scale; then generators, if it is random.
    change: Callable[..., Array] | None = None
    is_random: bool = False
    # A change that moves the picture says here where it goes, given the input's size and the strength.
    frame: Callable[[Sequence[int], float], Array] | None = None
    mistake: Callable[[Preprocessing], Preprocessing] | None = None
    # Nearly every model fails under it, so a failure says nothing of this one.
    breaks_any_model: bool = False

    def why_not(self, data: Prepared) -> str:
        """Says why this kind cannot be applied to the data. It is empty if it can."""
        if data.preprocessing is None:
            return needs.NO_PIXELS
        return next(filter(None, (need(data, data.preprocessing) for need in self.needs)), "")

    def strengths(self, data: Prepared) -> tuple[float, ...]:
        """Lists the usual strengths for the model's input, the mildest first. Some kinds have none."""
        if self.scale is None:
            return ()
        is_doubled = self.scale.is_in_pixels and np.min(data.input_format.size) >= LARGE_SIDE
        return tuple(float(2 * usual if is_doubled else usual) for usual in self.scale.usual)


CAST = "the share by which one of red and blue rises and the other falls"

_CAMERA = (
    Kind(
        "dark",
        "camera",
        "darkness",
        "darkening to {percent} of the brightness",
        Scale("the factor that multiplies every pixel", (0.7, 0.4, 0.2), (0, 1), 1),
        change=pixels.exposed,
    ),
    Kind(
        "bright",
        "camera",
        "overexposure",
        "brightening to {number} times the brightness",
        Scale("the factor that multiplies every pixel", (1.4, 2, 3), (1, 255), 1),
        change=pixels.exposed,
    ),
    Kind(
        "low_contrast",
        "camera",
        "low contrast",
        "a fall to {percent} of the contrast",
        Scale("the share of the contrast that is left", (0.7, 0.4, 0.2), (0, 1), 1),
        change=pixels.with_contrast,
    ),
    Kind(
        "blue_cast",
        "camera",
        "a blue cast",
        "a blue cast of {percent}",
        Scale(CAST, (0.1, 0.2, 0.4), (0, 1), 0),
        (needs.colour,),
        pixels.with_blue_cast,
    ),
    Kind(
        "warm_cast",
        "camera",
        "a warm cast",
        "a warm cast of {percent}",
        Scale(CAST, (0.1, 0.2, 0.4), (0, 1), 0),
        (needs.colour,),
        pixels.with_warm_cast,
    ),
    Kind("grey", "camera", "the loss of all colour", needs=(needs.colour,), change=pixels.grey),
    Kind(
        "blur",
        "camera",
        "blur",
        "a {number}-pixel blur",
        Scale("a Gaussian's deviation in pixels", (0.5, 1, 2), (0, 100), 0, is_in_pixels=True),
        change=pixels.blurred,
    ),
    Kind(
        "noise",
        "camera",
        "noise",
        "noise of {number} levels in 255",
        Scale("a Gaussian's deviation in levels from 0 to 255", (5, 12, 25), (0, 255), 0),
        change=pixels.noisy,
        is_random=True,
    ),
    Kind(
        "jpeg",
        "camera",
        "JPEG compression",
        "JPEG compression at quality {number}",
        # Even the best quality loses a little, so the neutral one lies beyond it.
        Scale("the JPEG's quality", (60, 25, 10), (1, 100), 101, is_whole=True),
        (needs.flat_images, needs.grey_or_colour),
        pixels.compressed,
    ),
    Kind(
        "shift",
        "camera",
        "a small shift",
        "a {number}-pixel shift",
        Scale(
            "the pixels by which the image moves right and down",
            (1, 2, 4),
            (0, 100),
            0,
            is_in_pixels=True,
            is_whole=True,
        ),
        (needs.flat_images,),
        pixels.shifted,
        frame=pixels.shifted_frame,
    ),
    Kind(
        "scale",
        "camera",
        "a change of scale",
        "a zoom to {percent} of the size",
        Scale("the factor by which objects grow or shrink", (0.85, 0.7, 0.5), (0.05, 4), 1),
        (needs.flat_images,),
        pixels.rescaled,
        frame=pixels.rescaled_frame,
    ),
)

_CODE = (
    Kind(
        "bgr",
        "code",
        "swapping red and blue",
        needs=(needs.colour,),
        change=pixels.with_red_and_blue_swapped,
    ),
    Kind(
        "opencv_resize",
        "code",
        "OpenCV's resizing in place of Pillow's",
        needs=(needs.flat_images, needs.resizing, needs.pillow),
        mistake=with_other_resizer,
    ),
    Kind(
        "pillow_resize",
        "code",
        "Pillow's resizing in place of OpenCV's",
        needs=(needs.flat_images, needs.resizing, needs.opencv),
        mistake=with_other_resizer,
    ),
    Kind(
        "squash",
        "code",
        "squashing in place of cropping or padding",
        needs=(needs.flat_images, needs.cropping_or_padding),
        mistake=mistakes.squashed,
    ),
    Kind(
        "pad",
        "code",
        "padding in place of squashing",
        needs=(needs.flat_images, needs.squashing),
        mistake=mistakes.padded,
    ),
    Kind(
        "no_normalisation",
        "code",
        "a missing normalisation",
        needs=(needs.normalisation,),
        mistake=mistakes.unnormalised,
        breaks_any_model=True,
    ),
)

KINDS = {kind.name: kind for kind in (*_CAMERA, *_CODE)}
