"""From pixels to the values that a model takes: presets, explicit options and config files."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from weaklink.data.configs import read_config
from weaklink.data.pixels import Frame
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
FITS = ("crop", "squash", "pad")


def requested(preprocess: str | Path | None, explicit: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Preprocessing` that the user settled, and `fit`, `bits` and `own_scale`.

    With no `name`, the scaling is open.
    """
    explicit = {key: value for key, value in explicit.items() if value is not None}
    if explicit.get("fit", "crop") not in FITS:
        raise InputError(f"--fit is {explicit['fit']!r}. Use {', '.join(FITS)}.")
    if explicit.get("fit", "crop") != "crop" and "resize" in explicit:
        raise InputError("--resize comes before a crop. Leave it out, or leave out --fit.")
    if explicit.get("bits", 16) not in range(8, 17):
        raise InputError(f"--bits is {explicit['bits']}. Give a whole number from 8 to 16.")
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
    return fields | explicit | ({"own_scale": True} if "scale" in explicit else {})


def _explicit_values(explicit: dict[str, Any]) -> dict[str, Any]:
    """With no scale, the mean and deviation show whether they are for 0 to 1 or 0 to 255."""
    numbers = np.abs([*explicit.get("mean", ()), *explicit.get("std", ())])
    return {"name": "explicit", "scale": 1.0 if numbers.max(initial=0) > 1 else 1 / 255}


def fits(fields: dict[str, Any], frame: Frame) -> bool:
    lengths = {len(fields.get(key, [0])) for key in ("mean", "std")}
    is_bgr = fields.get("channel_order") == "bgr"
    return lengths <= {1, frame.channels} and (frame.channels == 3 or not is_bgr)


def suited(given: dict[str, Any], frame: Frame) -> dict[str, Any]:
    """The user's scaling, checked against the model. One that takes integers scales them itself."""
    if not fits(given, frame):
        raise InputError(
            f"That preprocessing does not suit the model, which takes "
            f"{counted(frame.channels, 'channel')}. Choose another preset, or one --mean and one --std."
        )
    if np.dtype(frame.dtype).kind == "f":
        return {key: given[key] for key in ("name", "per_image", *VALUES) if key in given}
    if given.get("name", "raw") not in ("raw", "raw, adjusted") or VALUES & given.keys():
        raise InputError(f"The model takes {frame.dtype} pixels as they are. Use --preprocess raw.")
    return {"name": "raw", "mean": (128,) if frame.dtype == "int8" else (0,)}


def levels(pixels: Array, how: Preprocessing) -> Array:
    """Stored values as float32 from 0 to 255."""
    x = pixels.astype(np.float32)
    return x if pixels.dtype == np.uint8 else x / np.float32((how.white or 65535) / 255)


def normalise(pixels: Array, how: Preprocessing, frame: Frame) -> Array:
    """[*size, channels] as stored -> one model input."""
    x = levels(pixels, how)
    if how.channel_order == "bgr":
        x = x[..., ::-1]
    if how.per_image:
        x = (x - x.mean()) / max(float(x.std()), 1e-6)
    else:
        # Dividing gives the very floats that `pixels / 255` gives.
        x = x / np.float32(1 / how.scale) - np.array(how.mean, np.float32)
        x /= np.array(how.std, np.float32)
    x = frame.arrange(x if np.dtype(frame.dtype).kind == "f" else x.round())
    return x.astype(frame.dtype).reshape(frame.model_shape)
