"""Options that several commands share, and the parsers of what people type in them."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import ByteSize, TypeAdapter, ValidationError
from typer import Argument, Option

import weaklink
from weaklink.data.prepare import DataOptions
from weaklink.errors import InputError

SERVICE = "Service"
PIXELS = "Preprocessing"
UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}


class DeviceName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


def _service(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel=SERVICE, **more)


def _pixels(text: str, metavar: str) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel=PIXELS)


ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An .onnx file.")]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
Layers = Annotated[
    list[str] | None,
    Option("--layer", metavar="NAME", help="A layer to use instead of the defaults. Repeat it."),
]
Scores = Annotated[
    str, Option(metavar="NAME", help="The output, or inner tensor, with the class scores.")
]
Classes = Annotated[
    Path | None, Option(metavar="FILE", help="The model's class names, in output order.")
]
TrustLabels = Annotated[
    bool, Option("--trust-labels", help="Go on even if the labels look wrong to the model.")
]
NoImages = Annotated[
    bool, Option("--no-images", help="Leave your pictures out of everything saved.")
]
Saved = Annotated[Path, Argument(metavar="DIR", help="The folder of an audit.")]
Names = Annotated[
    Path | None,
    Option(metavar="FILE", help="Your names for concepts, a line each: relu2/1: stripes"),
]
Seed = Annotated[int, Option(help="Seeds every random choice.")]

Server = Annotated[
    str | None,
    _service(
        "HOST:PORT or tls://HOST:PORT. By default, a private service is started.",
        metavar="ADDRESS",
        envvar="WEAKLINK_SERVER",
    ),
]
Cluster = Annotated[
    str | None, _service("A Dask scheduler to spread the work over.", metavar="ADDRESS")
]
Device = Annotated[DeviceName, _service("cuda never falls back.", envvar="WEAKLINK_DEVICE")]

Preprocess = Annotated[
    str | None,
    _pixels(
        "raw, unit, symmetric, imagenet, caffe, zscore, or a Hugging Face or timm config file. "
        "By default, it is read from the model, or found on a sample.",
        "PRESET",
    ),
]
Size = Annotated[
    str | None,
    Option(
        "--size",
        "--crop",
        metavar="HxW",
        help="The input's size, if the model leaves it free.",
        rich_help_panel=PIXELS,
    ),
]
Resize = Annotated[
    str | None, _pixels("The short side, or the size, before the centre crop.", "N|HxW")
]
Fit = Annotated[
    str | None,
    _pixels("How an image of other proportions is made to fit the input.", "crop|squash|pad"),
]
Bits = Annotated[int | None, _pixels("How many bits of a 16-bit image are in use.", "N")]
Interpolation = Annotated[
    str | None, _pixels("bilinear (the default), bicubic, nearest or lanczos.", "NAME")
]
Scale = Annotated[str | None, _pixels("Multiplies pixels from 0 to 255, such as 1/255.", "X")]
Mean = Annotated[str | None, _pixels("Subtracted after scaling.", "R,G,B")]
Std = Annotated[str | None, _pixels("Divides after that.", "R,G,B")]
ChannelOrder = Annotated[
    str | None, _pixels("The order that the model, mean and std use.", "rgb|bgr")
]


def connect(server: str | None, device: DeviceName, cluster: str | None = None) -> weaklink.Client:
    return weaklink.connect(server, device=device.value, cluster=cluster, progress=True)


def sizes(text: str | None, option: str = "--size") -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9]\d*(\s*[xX,]\s*[1-9]\d*)*", text.strip()):
        raise InputError(f"{option} is {text!r}. Write it as 224x224.")
    return tuple(map(int, re.findall(r"\d+", text)))


def numbers(text: str | None, option: str) -> list[float] | None:
    """Such as `0.485,0.456,0.406`, `[0.5, 0.5, 0.5]` or `1/255`."""
    if text is None:
        return None
    try:
        parts = [x.partition("/") for x in re.split(r"[,\s]+", text.strip("[]() "))]
        return [float(top) / float(bottom or 1) for top, _, bottom in parts]
    except (ValueError, ZeroDivisionError):
        raise InputError(
            f"{option} is {text!r}. Write numbers, such as 0.5,0.5,0.5 or 1/255."
        ) from None


def seconds(text: str | None) -> float | None:
    if text is None:
        return None
    part = r"(\d+(?:\.\d+)?)\s*(?:(h)(?:ours?|r)?|(m)(?:in(?:utes?)?)?|(s)(?:ec(?:onds?)?)?|$)\s*"
    if not re.fullmatch(f"(?:{part})+", text.strip().lower()):
        raise InputError(f"--time-budget is {text!r}. Write it as 90s, 10m or 1h30m.")
    parts = re.findall(part, text.strip().lower())
    return sum(float(number) * UNIT_SECONDS["".join(units)] for number, *units in parts)


def size_in_bytes(text: str | None) -> int | None:
    if text is None:
        return None
    try:
        size = TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([kmg])$", r"\1B", text))
    except ValidationError:
        size = ByteSize(0)
    if size < 1 << 20:
        raise InputError(
            f"--memory is {text!r}. Write at least 1MiB, with its unit, such as 512MB or 2GB."
        )
    return size


def data_options(given: dict[str, Any]) -> DataOptions:
    """From a command's own arguments."""
    resize = sizes(given.get("resize"), "--resize")
    scale = numbers(given["scale"], "--scale")
    if scale and len(scale) > 1:
        raise InputError("--scale takes one number. Use --std for one per channel.")
    options: Any = {
        "classes": given.get("classes"),
        "trust_labels": given.get("trust_labels", False),
        "preprocess": given["preprocess"],
        "size": sizes(given["size"]),
        "resize": resize[0] if resize and len(resize) == 1 else resize,
        "bits": given.get("bits"),
        "scale": scale and scale[0],
        "mean": numbers(given["mean"], "--mean"),
        "std": numbers(given["std"], "--std"),
        **{
            name: given.get(name) and given[name].lower()
            for name in ("fit", "interpolation", "channel_order")
        },
    }
    return cast(DataOptions, options)
