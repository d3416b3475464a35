"""Put a Hugging Face preprocessor_config.json in the terms of `Preprocessing`.

transformers resizes, crops the centre, rescales, normalises, and then pads below and to the right.
"""

import re
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, BeforeValidator, ConfigDict, NonNegativeInt, PositiveInt

from weaklink.data.images.processors import REDUCE_KEYS, Processor, processor_named
from weaklink.data.schema import Positive, Proportional
from weaklink.wording import listed

TYPE_KEYS = ("image_processor_type", "feature_extractor_type")
SCALING_KEYS = (
    "image_mean",
    "do_normalize",
    "do_rescale",
    "rescale_factor",
    "do_flip_channel_order",
)
# What these keys mean depends on the processor, so a file that has them must name one.
AMBIGUOUS_KEYS = re.compile(
    r"do_(?!convert_).*|.*_(divisor|divisibility|multiple_of)|keep_aspect_ratio|max_size|pad_.*"
)
# From this size on, ConvNeXt squashes the image and crops nothing.
CONVNEXT_SQUASHES_FROM = 384
YOLOS_PATCH = 16

Pair = tuple[int, int]
# A resize is given by the short side, by the height and the width, or by a rule.
Resize = int | Pair | Proportional


class CannotReproduceError(Exception):
    """A config asks for a step that weaklink lacks. The text names the processor or the key."""


class _Size(BaseModel):
    model_config = ConfigDict(extra="forbid")

    height: PositiveInt | None = None
    width: PositiveInt | None = None
    shortest_edge: PositiveInt | None = None
    longest_edge: PositiveInt | None = None
    max_height: PositiveInt | None = None
    max_width: PositiveInt | None = None

    def pair(self, key: str) -> Pair:
        if not (self.height and self.width):
            raise CannotReproduceError(f"the {key} {self.model_dump(exclude_none=True)}")
        return self.height, self.width


def _size_keys(value: object) -> object:
    """Turn a size that is one number for both sides, or a list, into a height and a width."""
    if isinstance(value, dict):
        return {key: side for key, side in value.items() if side is not None}
    sides = value if isinstance(value, list) else [value, value]
    return dict(zip(("height", "width"), sides, strict=True)) if len(sides) == 2 else value


Size = Annotated[_Size, BeforeValidator(_size_keys)]
Numbers = Annotated[list[float], BeforeValidator(lambda x: x if isinstance(x, list) else [x])]


class _Config(BaseModel):
    """These are the keys of a config file, with the defaults that all processors share."""

    do_resize: bool = True
    size: Size | None = None
    resample: Image.Resampling = Image.Resampling.BILINEAR
    size_divisor: NonNegativeInt = 0
    crop_pct: Positive = 1
    keep_aspect_ratio: bool = False
    ensure_multiple_of: PositiveInt = 1
    do_center_crop: bool = False
    crop_size: Size | None = None
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: Numbers = [0]
    image_std: Numbers = [1]
    include_top: bool = False
    do_flip_channel_order: bool = False
    do_pad: bool = False
    pad_size: Size | None = None
    do_reduce_labels: bool = False


def is_processor(config: dict[str, Any]) -> bool:
    return any(key in config for key in (*TYPE_KEYS, *SCALING_KEYS))


def processor_fields(given: dict[str, Any], model_type: str) -> dict[str, Any]:
    """Turn a config into fields of `Preprocessing`, with `reduce_labels` if that is on.

    `model_type` chooses the processor for a file that names none.
    """
    processor = _processor(given, model_type)
    heeded = {key: value for key, value in given.items() if key in processor.keys}
    config = _Config.model_validate(_modernised(heeded, processor))
    fields = _scaling(config) | _geometry(config, processor)
    fields["interpolation"] = config.resample.name.lower()
    if not processor.antialiases:
        if config.resample != Image.Resampling.BILINEAR:
            raise CannotReproduceError(f"the resample {config.resample.value} with no antialiasing")
        fields["sampling"] = "half_pixel"
    if config.do_reduce_labels:
        fields["reduce_labels"] = True
    return fields


def _processor(given: dict[str, Any], model_type: str) -> Processor:
    kind = next((str(given[key]) for key in TYPE_KEYS if key in given), None)
    if kind is None:
        return processor_named(model_type) or _unnamed_processor(given)
    if processor := processor_named(kind):
        return processor
    raise CannotReproduceError(f"the processor {kind}")


def _unnamed_processor(given: dict[str, Any]) -> Processor:
    """Make a processor for a file that names none. It takes the steps whose keys the file has."""
    keys = Processor().keys | REDUCE_KEYS | {"crop_pct", "do_flip_channel_order"}
    others = [key for key in given if key not in keys and given[key]]
    if ambiguous := list(filter(AMBIGUOUS_KEYS.fullmatch, others)):
        raise CannotReproduceError(f"{listed(ambiguous)} with no image_processor_type")
    normalises = given.get("do_normalize", "image_mean" in given)
    if normalises and not {"image_mean", "image_std"} <= given.keys():
        raise CannotReproduceError(
            "do_normalize with no image_processor_type, unless image_mean and image_std are given"
        )
    crops = given.get("do_center_crop", "crop_size" in given)
    defaults = {
        "do_normalize": "image_mean" in given,
        "do_center_crop": crops,
        "default_to_square": not crops and "crop_pct" not in given,
    }
    if "crop_pct" in given:
        return Processor(defaults, keys, "poolformer" if crops else "convnext")
    return Processor(defaults, keys)


def _modernised(heeded: dict[str, Any], processor: Processor) -> dict[str, Any]:
    """Lay the file's keys over the processor's defaults, and replace their older spellings."""
    renamed = {"pad_and_return_pixel_mask": "do_pad", "reduce_labels": "do_reduce_labels"}
    older = {new: heeded[old] for old, new in renamed.items() if old in heeded}
    config = {**processor.defaults, **older, **heeded}
    size = config.get("size")
    if config.get("use_square_size"):
        config["size"] = processor.defaults["size"]
    elif isinstance(size, int | float | str) and not config.get("default_to_square", True):
        config["size"] = {"shortest_edge": size, "longest_edge": config.get("max_size")}
    return config


def _scaling(config: _Config) -> dict[str, Any]:
    mean = np.array(config.image_mean if config.do_normalize else [0.0])
    std = np.array(config.image_std if config.do_normalize else [1.0])
    # EfficientNet's processor can shift by one, and divide by the deviation once more.
    if config.do_rescale and config.rescale_offset:
        mean = mean + 1
    if config.include_top:
        std = std * config.image_std
    return {
        "channel_order": "bgr" if config.do_flip_channel_order else "rgb",
        "scale": config.rescale_factor if config.do_rescale else 1,
        "mean": mean.tolist(),
        "std": std.tolist(),
    }


def _geometry(config: _Config, processor: Processor) -> dict[str, Any]:
    """Give the fields that resize, crop and pad. There are none if images keep their size."""
    resize, crop = _resize_and_crop(config, processor)
    pad_size = config.pad_size.pair("pad_size") if config.do_pad and config.pad_size else None
    if crop:
        if pad_size not in (None, crop):
            raise CannotReproduceError("a pad_size together with a crop_size")
        return {"resize": _before_crop(resize, crop), "size": crop, "crop_rounds_down": True}
    if isinstance(resize, tuple) and pad_size in (None, resize):
        return {"resize": resize, "size": resize}
    if resize is None and not config.do_pad:
        return {}
    if isinstance(resize, int):
        resize = Proportional(shortest=resize)
    fields: dict[str, Any] = {"resize": resize or Proportional()}
    if config.do_pad:
        fields |= {"pad": True, "pad_in_corner": True, "pad_after_scaling": True}
    if pad_size:
        fields["size"] = pad_size
    return fields


def _resize_and_crop(config: _Config, processor: Processor) -> tuple[Resize | None, Pair | None]:
    """Work out how the processor resizes an image, and to what size it then crops it."""
    crop = None
    if config.do_center_crop:
        if not config.crop_size:
            raise CannotReproduceError("do_center_crop with no crop_size")
        crop = config.crop_size.pair("crop_size")
    size = config.size
    if not (config.do_resize and size):
        return None, crop
    shortest = size.shortest_edge
    match processor.resize_rule:
        case "convnext":
            return _convnext(size, config.crop_pct, crop)
        case "levit" if shortest:
            return int(256 / 224 * shortest), crop
        case "poolformer":
            sides = (shortest, shortest) if shortest else size.pair("size")
            height, width = (int(side / config.crop_pct) for side in sides)
            return height if sides[0] == sides[1] else (height, width), crop
        case "textnet" if shortest:
            size = _Size(shortest_edge=shortest)
        case "yolos" if shortest:
            rule = Proportional(
                shortest=shortest, longest=size.longest_edge, multiple=YOLOS_PATCH, rounds_up=False
            )
            return rule, crop
        case "dpt":
            return _dpt(size, config), crop
    return _plain(size, config.size_divisor or 1), crop


def _plain(size: _Size, multiple: int) -> Resize:
    if shortest := size.shortest_edge:
        if not size.longest_edge and multiple == 1:
            return shortest
        return Proportional(shortest=shortest, longest=size.longest_edge, multiple=multiple)
    if size.max_height and size.max_width:
        return Proportional(within=(size.max_height, size.max_width), multiple=multiple)
    height, width = (side + -side % multiple for side in size.pair("size"))
    return height, width


def _convnext(size: _Size, share: float, crop: Pair | None) -> tuple[Resize, Pair | None]:
    side = size.shortest_edge
    if not side:
        raise CannotReproduceError("a crop_pct for a size with no shortest_edge")
    if side >= CONVNEXT_SQUASHES_FROM:
        return (side, side), crop
    if crop not in (None, (side, side)):
        raise CannotReproduceError("a crop_size after the crop of crop_pct")
    return int(side / share), (side, side)


def _dpt(size: _Size, config: _Config) -> Pair:
    if config.keep_aspect_ratio:
        raise CannotReproduceError("keep_aspect_ratio")
    multiple = config.ensure_multiple_of
    height, width = (round(side / multiple) * multiple for side in size.pair("size"))
    divisor = config.size_divisor
    if config.do_pad and divisor and (height % divisor or width % divisor):
        raise CannotReproduceError("do_pad on all sides, up to size_divisor")
    return height, width


def _before_crop(resize: Resize | None, crop: Pair) -> Resize:
    """Adapt a resize to the crop that follows it.

    Where the resized image is smaller than the crop, transformers pads it with black.
    """
    if isinstance(resize, tuple):
        if resize[0] < crop[0] or resize[1] < crop[1]:
            raise CannotReproduceError("a crop_size that is larger than the size")
        return resize
    if isinstance(resize, int):
        return resize if resize >= max(crop) else Proportional(shortest=resize, is_cropped=True)
    return (resize or Proportional()).model_copy(update={"is_cropped": True})
