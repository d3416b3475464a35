"""Put in words how the model and the data are read, and how each part of that is known."""

from collections.abc import Sequence

from weaklink.data.measured import Measured
from weaklink.data.pixels import Frame, by
from weaklink.errors import listed
from weaklink.progress import counted
from weaklink.record.schema import Fact, Preprocessing, Reading


def describe_reading(
    data: Measured,
    how: Preprocessing | None,
    sources: Sequence[str],
    names: list[str],
    classes_source: str,
) -> Reading:
    """`sources` are those of the scaling, the channel order and the geometry."""
    described = data.model.description
    frame = data.reader.frame
    output = f"{described.output}, {len(names):,} classes"
    if described.decision_rule:
        output += f"; {described.decision_rule}"
    size = f"{by(frame.size)}, {counted(frame.channels, 'channel')}" + ", flattened" * frame.flat
    order = Fact(value=how.channel_order.upper(), source=sources[1]) if how else None
    return Reading(
        output=Fact(value=output, source=described.output_found_by or "the model's map of classes"),
        size=Fact(value=size, source=data.size_source),
        geometry=Fact(value=_geometry(data, how, frame), source=sources[2]),
        scaling=Fact(value=_scaling(data, how), source=sources[0]),
        channel_order=order if frame.channels == 3 else None,
        classes=Fact(value=listed(names, 12), source=classes_source),
    )


def _geometry(data: Measured, how: Preprocessing | None, frame: Frame) -> str:
    if how is None or (set(data.scan.sizes) <= {frame.size, frame.shape} and how.resize is None):
        return "not resized"
    if how.pad:
        step = "fitted whole, and padded with black"
    elif how.resize == frame.size:
        step = "squashed whole to that size"
    elif how.resize is None:
        step = "resized to cover that size, and cropped at the centre"
    elif isinstance(how.resize, int):
        step = f"short side resized to {how.resize}, and cropped at the centre"
    else:
        step = f"resized to {by(how.resize)}, and cropped at the centre"
    return f"{step} ({how.interpolation})"


def _scaling(data: Measured, how: Preprocessing | None) -> str:
    stored = f"stored values run from {data.scan.low:.4g} to {data.scan.high:.5g}"
    if how is None:
        return f"none; the {stored}"
    white = 255 if not data.scan.dtypes else how.white or 65535
    divisor = white / 255 / how.scale
    formula = "pixel" if abs(divisor - 1) < 1e-9 else f"pixel / {divisor:.6g}"
    if any(how.mean):
        formula = f"{formula} - {_numbers(how.mean)}"
    if set(how.std) != {1}:
        formula = f"({formula}) / {_numbers(how.std)}"
    if how.per_image:
        formula = "each image less its own mean, over its own deviation"
    return f"{how.name}: {formula}" + (f"; the {stored}" if data.scan.dtypes else "")


def _numbers(values: Sequence[float]) -> str:
    text = ", ".join(f"{value:g}" for value in values)
    return f"[{text}]" if len(values) > 1 else text
