"""Read the preprocessing from a timm config.json or a Hugging Face preprocessor_config.json."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weaklink.data.text import read_text
from weaklink.errors import InputError

HUGGING_FACE_KEYS = frozenset(
    {
        "image_mean", "do_normalize", "do_rescale", "rescale_factor", "do_flip_channel_order",
        "do_flip_channels", "image_processor_type", "feature_extractor_type",
    }
)  # fmt: skip
# These processors take a lone number as both sides. The others take it as the short side.
SQUARE_PROCESSORS = ("vit", "deit", "beit", "efficientnet", "segformer", "perceiver")
# A short side, or a height and a width.
Sides = int | tuple[int, ...]


def read_config(path: Path) -> dict[str, Any]:
    """Fields of `Preprocessing`."""
    try:
        config = json.loads(read_text(path))
        config = config.get("pretrained_cfg", config)
        if {"mean", "std", "input_size"} <= config.keys():
            return _timm(config)
        if config.keys() & HUGGING_FACE_KEYS:
            return _hugging_face({key: x for key, x in config.items() if x is not None})
        cause = "it gives no mean or scale"
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
        cause = f"{type(error).__name__}: {error}"
    raise InputError(
        f"{path} is not a timm config.json or a Hugging Face preprocessor_config.json ({cause}). "
        "Give one of those, or --resize, --mean and --std."
    )


def _timm(config: dict[str, Any]) -> dict[str, Any]:
    size = tuple(map(int, config["input_size"][1:]))
    mode = config.get("crop_mode", "center")
    if mode not in ("center", "squash"):
        raise ValueError(f"crop_mode {mode} is not supported")
    before = tuple(math.floor(side / config.get("crop_pct", 0.875)) for side in size)
    return {
        "size": size,
        "resize": before if mode == "squash" else min(before),
        "interpolation": config.get("interpolation", "bilinear"),
        "channel_order": "rgb",
        "scale": 1 / 255,
        "mean": config["mean"],
        "std": config["std"],
    }


def _hugging_face(config: dict[str, Any]) -> dict[str, Any]:
    kind = config.get("image_processor_type") or config.get("feature_extractor_type", "")
    processor = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind).lower()
    # Older MobileViT configs spell the key otherwise, or leave it to its default.
    flips = config.get("do_flip_channels", processor == "mobilevit")
    fields: dict[str, Any] = {
        "interpolation": Image.Resampling(config.get("resample", 2)).name.lower(),
        "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        "channel_order": "bgr" if config.get("do_flip_channel_order", flips) else "rgb",
    }
    if processor != "mobilevit" and config.get("do_normalize", "image_mean" in config):
        mean = np.atleast_1d(config["image_mean"]).astype(float)
        std = np.atleast_1d(config["image_std"]).astype(float)
        # EfficientNet's processor can shift by one, and divide by the deviation twice.
        fields["mean"] = (mean + bool(config.get("rescale_offset"))).tolist()
        fields["std"] = (std ** (1 + bool(config.get("include_top")))).tolist()
    return fields | _hugging_face_geometry(config, processor)


def _hugging_face_geometry(config: dict[str, Any], processor: str) -> dict[str, Any]:
    size = _sides(config["size"]) if config.get("do_resize", True) and "size" in config else None
    crop = None
    if config.get("do_center_crop", "crop_size" in config) and "crop_size" in config:
        crop = _square(_sides(config["crop_size"]))
    if size is None:
        return {"size": crop} if crop else {}
    if isinstance(config["size"], int) and processor in SQUARE_PROCESSORS:
        size = _square(size)
    share = config.get("crop_pct", {"poolformer": 0.9, "convnext": 0.875}.get(processor))
    if processor == "levit" and isinstance(size, int):
        return {"resize": int(256 / 224 * size), "size": crop or _square(size)}
    # From 384 on, ConvNeXt squashes the image and crops nothing.
    if share and (crop or processor == "poolformer" or (isinstance(size, int) and size < 384)):
        enlarged = [int(side / share) for side in _square(size)]
        resize = enlarged[0] if enlarged[0] == enlarged[1] else tuple(enlarged)
        return {"resize": resize, "size": crop or _square(size)}
    if crop:
        return {"resize": size, "size": crop}
    return {"resize": _square(size), "size": _square(size)}


def _sides(value: Any) -> Sides:
    if isinstance(value, dict):
        value = value.get("shortest_edge") or (value["height"], value["width"])
    return tuple(map(int, value)) if isinstance(value, Sequence) else int(value)


def _square(sides: Sides) -> tuple[int, ...]:
    return sides if isinstance(sides, tuple) else (sides, sides)
