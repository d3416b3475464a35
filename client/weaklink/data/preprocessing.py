"""From pixels to the values that a model takes: presets, explicit options and config files."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ValidationError

from weaklink.data.pixels import Frame
from weaklink.data.text import read_text
from weaklink.errors import InputError
from weaklink.progress import counted
from weaklink.record.schema import Preprocessing, faults
from weaklink_proto.tensors import Array

PRESETS: dict[str, dict[str, Any]] = {
    "raw": {},
    "unit": {"scale": 1 / 255},
    "symmetric": {"scale": 1 / 255, "mean": (0.5,), "std": (0.5,)},
    "imagenet": {"scale": 1 / 255, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    "caffe": {"channel_order": "bgr", "mean": (103.939, 116.779, 123.68)},
    "zscore": {"per_image": True},
}
VALUES = frozenset({"scale", "mean", "std"})


def requested(preprocess: str | Path | None, explicit: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Preprocessing` that the user settled. With no `name`, values are open."""
    explicit = {key: value for key, value in explicit.items() if value is not None}
    if preprocess is None:
        fields = _explicit_values(explicit) if VALUES & explicit.keys() else {}
    elif (name := str(preprocess).strip().lower()) in PRESETS:
        fields = {"name": name, **PRESETS[name]}
    elif Path(preprocess).is_file():
        fields = {"name": Path(preprocess).name, **read_config(Path(preprocess))}
    else:
        raise InputError(
            f"{str(preprocess)!r} is neither a preset ({', '.join(PRESETS)}) nor a config file."
        )
    if fields and preprocess is not None and (VALUES | {"channel_order"}) & explicit.keys():
        fields["name"] += ", adjusted"
    try:
        Preprocessing.model_validate({"name": "", **fields, **explicit})
    except ValidationError as error:
        raise InputError(f"The preprocessing is not valid: {faults(error)}.") from None
    return fields | explicit


def _explicit_values(explicit: dict[str, Any]) -> dict[str, Any]:
    """With no scale, the mean and deviation show whether they are for 0 to 1 or 0 to 255."""
    numbers = np.abs([*explicit.get("mean", ()), *explicit.get("std", ())])
    return {"name": "explicit", "scale": 1.0 if numbers.max(initial=0) > 1 else 1 / 255}


def fits(how: Preprocessing, frame: Frame) -> bool:
    return {len(how.mean), len(how.std)} <= {1, frame.channels} and (
        how.channel_order == "rgb" or frame.channels == 3
    )


def candidates(fields: dict[str, Any], frame: Frame) -> list[Preprocessing]:
    """The user's choice, if any, and then each preset that suits the model."""
    presets = PRESETS
    if np.dtype(frame.dtype).kind != "f":
        # A model that takes integers does its own scaling.
        presets = {"raw": {"mean": (128,)} if frame.dtype == "int8" else {}}
    fields = fields | {"size": frame.size}
    # The presets share the user's geometry, and a channel order that came with no values.
    common = {"size", "resize", "interpolation"} if "name" in fields else fields.keys()
    shared = {key: value for key, value in fields.items() if key in common}
    found = [Preprocessing.model_validate({"name": x, **presets[x], **shared}) for x in presets]
    found = [how for how in found if fits(how, frame)]
    if fields.get("name") == "raw":
        return found
    own = [Preprocessing.model_validate(fields)] if "name" in fields else found[:1]
    if not own or not fits(own[0], frame):
        raise InputError(
            f"That preprocessing does not suit the model, which takes "
            f"{counted(frame.channels, 'channel')}. Choose another preset, or one --mean and one --std."
        )
    if np.dtype(frame.dtype).kind != "f" and own[0].name != "raw":
        raise InputError(f"The model takes {frame.dtype} pixels as they are. Use --preprocess raw.")
    return own + [how for how in found if how.name != own[0].name]


def normalise(pixels: Array, how: Preprocessing, frame: Frame) -> Array:
    """[*size, channels] from 0 to 255 -> one model input."""
    x = pixels.astype(np.float32)
    if how.channel_order == "bgr":
        x = x[..., ::-1]
    if how.per_image:
        x = (x - x.mean()) / max(float(x.std()), 1e-6)
    else:
        # Dividing gives the very floats that `pixels / 255` gives.
        x = x / np.float32(1 / how.scale) - np.array(how.mean, np.float32)
        x /= np.array(how.std, np.float32)
    return frame.arrange(x if np.dtype(frame.dtype).kind == "f" else x.round()).astype(frame.dtype)


def read_config(path: Path) -> dict[str, Any]:
    """A Hugging Face preprocessor_config.json, or a timm config.json."""
    try:
        config = json.loads(read_text(path))
        config = config.get("pretrained_cfg", config)
        if {"mean", "std", "input_size"} <= config.keys():
            return _timm(config)
        if config.keys() & {"image_mean", "do_normalize", "do_rescale", "rescale_factor"}:
            return _hugging_face(config)
        cause = "it gives no mean or scale"
    except (ValueError, TypeError, KeyError, AttributeError, ArithmeticError) as error:
        cause = f"{type(error).__name__}: {error}"
    raise InputError(
        f"{path} is not a timm config.json or a Hugging Face preprocessor_config.json ({cause}). "
        "Give one of those, or --resize, --mean and --std."
    )


def _timm(config: dict[str, Any]) -> dict[str, Any]:
    size, mode = tuple(map(int, config["input_size"][1:])), config.get("crop_mode", "center")
    if mode not in ("center", "squash"):
        raise ValueError(f"crop_mode {mode} is not supported")
    before = tuple(math.floor(side / config.get("crop_pct", 0.875)) for side in size)
    return {
        "size": size,
        "resize": before if mode == "squash" else min(before),
        "interpolation": config.get("interpolation", "bilinear"),
        "scale": 1 / 255,
        "mean": config["mean"],
        "std": config["std"],
    }


def _hugging_face(config: dict[str, Any]) -> dict[str, Any]:
    def sides(value: Any) -> Any:
        if isinstance(value, dict):
            value = value.get("shortest_edge") or (value["height"], value["width"])
        return tuple(map(int, value)) if isinstance(value, Sequence) else value and int(value)

    def square(value: Any) -> tuple[int, int]:
        return value if isinstance(value, tuple) else (value, value)

    fields: dict[str, Any] = {
        "interpolation": Image.Resampling(config.get("resample", 2)).name.lower(),
        "scale": config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1,
        "channel_order": "bgr" if config.get("do_flip_channel_order") else "rgb",
    }
    if config.get("do_normalize", "image_mean" in config):
        mean, std = (
            np.atleast_1d(config[key]).astype(float) for key in ("image_mean", "image_std")
        )
        # EfficientNet's processor can shift by one, and divide by the deviation twice.
        mean, std = (
            mean + bool(config.get("rescale_offset")),
            std ** (1 + bool(config.get("include_top"))),
        )
        fields |= {"mean": mean.tolist(), "std": std.tolist()}
    size = sides(config.get("size")) if config.get("do_resize", True) else None
    if config.get("do_center_crop", "crop_size" in config):
        fields |= {"resize": size, "size": square(sides(config["crop_size"]))}
    elif isinstance(size, int) and config.get("crop_pct") and size < 384:
        fields |= {"resize": int(size / config["crop_pct"]), "size": square(size)}
    elif size:
        fields |= {"resize": square(size), "size": square(size)}
    return fields
