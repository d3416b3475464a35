"""How the data was read, as every record keeps it."""

from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, PositiveInt

from weaklink.schema import Schema

Positive = Annotated[FiniteFloat, Field(gt=0)]


class Proportional(Schema):
    """A resize that keeps an image's proportions. With no size set, it keeps the size too."""

    # The short side, unless the long side would then exceed `longest`.
    shortest: PositiveInt | None = None
    longest: PositiveInt | None = None
    # A height and a width that the image just fits within, or just covers.
    within: tuple[PositiveInt, PositiveInt] | None = None
    covers: tuple[PositiveInt, PositiveInt] | None = None
    # Each side is then rounded to a multiple of this.
    multiple: PositiveInt = 1
    rounds_up: bool = True
    # Whether the centre is then taken. If not, the image must fit the input.
    is_cropped: bool = False


class Preprocessing(Schema):
    """Resize, crop or pad to `size`, order the channels, then (x * scale - mean) / std."""

    name: str
    size: tuple[PositiveInt, ...] = ()
    # The short side, or height and width, or a rule. None resizes just enough to cover `size`.
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | Proportional | None = None
    # Where a crop's margin is not whole, transformers rounds it down, and torchvision to even.
    crop_rounds_down: bool = False
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] = (
        "bilinear"
    )
    # Resize so that the whole image fits, and pad it: with this grey, from 0 to 255; and on all
    # sides, or only to its right and below it.
    pad: bool = False
    pad_value: int = 0
    pad_in_corner: bool = False
    # Pad with the colour that the scaling turns into 0, and not with `pad_value`.
    pad_after_scaling: bool = False
    # Resize with no antialiasing, with pixels placed as this mode of ONNX's Resize places them.
    sampling: Literal["half_pixel", "asymmetric", "align_corners"] | None = None
    # In images that are not 8-bit, the stored value that becomes 255. None is 65,535.
    white: Positive | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"
    scale: Positive = 1
    mean: tuple[FiniteFloat, ...] = (0,)
    std: tuple[Positive, ...] = (1,)
    # Each image's own mean and deviation instead.
    per_image: bool = False

    def comparable(self) -> Self:
        """A preprocessing is the same under any name."""
        return self.model_copy(update={"name": ""})


class Fact(Schema):
    value: str
    # How it is known.
    source: str


class Reading(Schema):
    """How the model and the data were read, in words."""

    # The task is null if the model has none that is sure.
    task: Fact | None
    output: Fact
    size: Fact
    geometry: Fact
    scaling: Fact
    # Null unless three channels of pixels were read.
    channel_order: Fact | None
    classes: Fact

    def rows(self) -> list[tuple[str, str, str]]:
        """(title, value, source)"""
        titles = ("Task", "Output", "Input size", "Geometry", "Scaling", "Channels", "Classes")
        facts = zip(titles, dict(self).values(), strict=True)
        return [(title, fact.value, fact.source) for title, fact in facts if fact]


class RunIdentity(Schema):
    """The model and the data of a run. A command's settings add its own options to these."""

    # A hash of the model's files, and the tensor that holds its scores.
    model: str
    output: str
    # A hash of the images, with their names and labels.
    images: str
    preprocessing: Preprocessing | None
