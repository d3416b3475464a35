"""Read what people type after a flag. Each raises a ValueError that says what to write instead."""

import contextlib
import re
from pathlib import Path

from pydantic import ByteSize, TypeAdapter, ValidationError

UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
# A number, then any of the three units.
DURATION_PART = (
    r"(\d+(?:\.\d+)?)\s*(?:(h)(?:ours?|r)?|(m)(?:in(?:utes?)?)?|(s)(?:ec(?:onds?)?)?|$)\s*"
)


def sides(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*(\s*[xX,]\s*[1-9]\d*)*", text.strip()):
        raise ValueError("Write it as 224x224.")
    return tuple(map(int, re.findall(r"\d+", text)))


def side_or_sides(text: str) -> int | tuple[int, ...]:
    given = sides(text)
    return given[0] if len(given) == 1 else given


def numbers(text: str) -> list[float]:
    """Reads numbers such as `0.485,0.456,0.406`, `[0.5, 0.5, 0.5]` or `1/255`."""
    fractions = [part.partition("/") for part in re.split(r"[,\s]+", text.strip("[]() "))]
    try:
        return [float(top) / float(bottom or 1) for top, _, bottom in fractions]
    except (ValueError, ZeroDivisionError):
        raise ValueError("Write numbers, such as 0.5,0.5,0.5 or 1/255.") from None


def one_scale(text: str) -> float:
    first, *others = numbers(text)
    if others:
        raise ValueError("It takes one number. Use --std for one per channel.")
    return first


def seconds(text: str) -> float:
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{DURATION_PART})+", text):
        raise ValueError("Write it as 90s, 10m or 1h30m.")
    parts = re.findall(DURATION_PART, text)
    return sum(float(number) * UNIT_SECONDS["".join(units)] for number, *units in parts)


def size_in_bytes(text: str) -> int:
    with contextlib.suppress(ValidationError):
        size = TypeAdapter(ByteSize).validate_python(re.sub(r"(?i)([kmg])$", r"\1B", text))
        if size >= 1 << 20:
            return int(size)
    raise ValueError("Write at least 1MiB, with its unit, such as 512MB or 2GB.")


def share_or_path(text: str) -> float | Path:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return Path(text)
