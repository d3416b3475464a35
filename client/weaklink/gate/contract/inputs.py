"""How the two models are fed: the input's shape and type, and the preprocessing."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.schema import AuditSummary
from weaklink.data.images.pixels import by
from weaklink.data.images.preprocessing import PRESETS, preset
from weaklink.data.schema import Fact, Preprocessing
from weaklink.gate.comparison import Comparison
from weaklink.gate.contract.departure import ROUNDING, Departure, number_kind, went
from weaklink.gate.rules import ContractPart
from weaklink.wording import listed

# Ready arrays whose ranges differ by this factor were scaled otherwise.
OTHER_RANGE = 10

# The fields of `Preprocessing` that are not its geometry. Any other field is.
NOT_GEOMETRY = {"name", "size", "white", "channel_order", "scale", "mean", "std", "per_image"}
RESAMPLING = ("interpolation", "sampling")
# A record tells how a part of its reading is known only in words.
ASSUMED = "assumed"
TIED_WITH = re.compile(r"cannot tell it from (.*?)(?:, and |$)")
IMAGES_FIT = "the images have the model's"
NOT_RESIZED = "not resized"
INTEGER_INPUT = re.compile(r"the model takes (u?int\d+) pixels")


def input_departures(comparison: Comparison) -> Iterator[Departure]:
    old = comparison.old.summary
    new = comparison.new.summary
    shares_images = comparison.images.shared > 0
    yield from _input_shape(old, new, shares_images)
    yield from _input_type(old, new)
    yield from _preprocessing(old, new, shares_images)


def _input_shape(old: AuditSummary, new: AuditSummary, shares_images: bool) -> Iterator[Departure]:
    before = old.settings.input_shape
    after = new.settings.input_shape
    if before == after:
        return
    sentence = went("The input's shape", by(before), by(after))
    declared = new.settings.interface.declared_shape if new.settings.interface else after
    takes_the_old = len(declared) == len(before) and all(
        wanted in (0, size) for wanted, size in zip(declared, before, strict=True)
    )
    if takes_the_old and not shares_images:
        yield Departure("size", f"{sentence} The model takes either.", "harmless")
    else:
        yield Departure("layout" if math.prod(before) == math.prod(after) else "size", sentence)


def _input_type(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    before, after = map(_input_dtype, (old, new))
    if before == after or old.identity.model == new.identity.model:
        return
    if before and after:
        # ONNX Runtime refuses the wrong width of float, so that mistake is never a silent one.
        is_harmless = number_kind(before) == number_kind(after)
        sentence = went("The input's type", before, after)
        yield Departure("type", sentence, "harmless" if is_harmless else "changed")
    elif number_kind(known := before or after) != "float":
        pixels = (new if before else old).identity.preprocessing
        is_scaled = pixels is not None and not pixels.name.startswith("raw")
        sentence = f"One model takes {known}, and the other's audit does not show that it does too."
        yield Departure("type", sentence, "changed" if is_scaled else "unknown")


def _input_dtype(summary: AuditSummary) -> str:
    """Empty if an older record does not say. Such a record names only a type of integers."""
    if summary.settings.interface:
        return summary.settings.interface.input_dtype
    said = INTEGER_INPUT.search(summary.reading.scaling.source) if summary.reading else None
    return said[1] if said else ""


def _preprocessing(
    old: AuditSummary, new: AuditSummary, shares_images: bool
) -> Iterator[Departure]:
    before = old.identity.preprocessing
    after = new.identity.preprocessing
    if before is None and after is None:
        yield from _ready_arrays(old, new)
        return
    if (before is None or after is None) and not shares_images:
        sentence = "One audit took ready arrays, and does not show how they were prepared."
        yield Departure("scaling", sentence, "unknown")
        return

    # Arrays that are passed on untouched are read as this reads them.
    untouched = Preprocessing(name="untouched", white=255)
    before = before or untouched
    after = after or untouched
    if not _scale_alike(before, after, shares_images):
        values = [_value(x, "scaling", own.name) for x, own in ((old, before), (new, after))]
        yield _as_known(old, new, "scaling", went("The scaling", *values), _preset_name(before))
    if before.channel_order != after.channel_order:
        orders = before.channel_order.upper(), after.channel_order.upper()
        yield _as_known(old, new, "channel-order", went("The channel order", *orders), orders[0])
    was, now = _geometries((old, before), (new, after))
    if fields := [name for name in was if was[name] != now[name]]:
        values = [_value(x, "geometry", "") for x in (old, new)]
        if values[0] == values[1] or "" in values:
            values = [listed(f"{name} = {x[name]}" for name in fields) for x in (was, now)]
        sentence = went("The geometry", *(f'"{value}"' for value in values))
        yield _as_known(old, new, "geometry", sentence, _fit_name(before))


def _ready_arrays(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    ranges = [x.settings.input_range for x in (old, new)]
    narrow, wide = sorted(high - low for low, high in ranges)
    if wide > OTHER_RANGE * narrow:
        values = (f"[{low:.3g}, {high:.3g}]" for low, high in ranges)
        yield Departure("scaling", went("The range of the ready arrays", *values))


def _scale_alike(before: Preprocessing, after: Preprocessing, shares_images: bool) -> bool:
    """Whether a pixel gets the same value, however the two spell it."""
    if before.per_image or after.per_image:
        return before.per_image == after.per_image

    def black_and_white(own: Preprocessing) -> Array:
        # Which stored value is white tells of the model only if the files are the same.
        gain = 255 / own.white if own.white and shares_images else 1
        return np.asarray((np.array([[0], [255]]) * gain * own.scale - own.mean) / own.std)

    was, now = map(black_and_white, (before, after))
    if 1 not in (was.shape[1], now.shape[1]) and was.shape != now.shape:
        return False
    return bool((np.abs(was - now) <= ROUNDING * (was[1] - was[0])).all())


def _preset_name(own: Preprocessing) -> str:
    """As the search for the preprocessing calls this scaling, however the user gave it."""
    alike = (x for x in PRESETS if _scale_alike(own, Preprocessing(**preset(x)), False))
    return next(alike, own.name)


def _geometries(*audits: tuple[AuditSummary, Preprocessing]) -> list[dict[str, Any]]:
    """Each one's fields, without those that make no difference or that an audit could not know."""
    facts = [_fact(summary, "geometry") for summary, _ in audits]
    # Images of the model's own proportions do not show how others are fitted.
    is_fit_open = any(fact and fact.source.startswith(IMAGES_FIT) for fact in facts)
    is_resampled = not any(fact and fact.value == NOT_RESIZED for fact in facts)
    geometries = []
    for _, own in audits:
        fields = own.model_dump(exclude=NOT_GEOMETRY)
        is_covering = isinstance(own.resize, int) and own.resize <= min(own.size, default=0)
        if is_covering or (is_fit_open and own.resize == own.size):
            fields["resize"] = None
        if is_fit_open or not own.pad:
            fields |= {name: False for name in fields if name.startswith("pad")}
        if not is_resampled:
            fields |= dict.fromkeys(RESAMPLING)
        geometries.append(fields)
    return geometries


def _fit_name(own: Preprocessing) -> str:
    """As the search for the preprocessing calls it."""
    if own.pad:
        return "letterbox" if own.pad_value else "pad"
    if own.resize is None:
        return "crop"
    return "squash" if own.resize == own.size else "zoom"


def _fact(summary: AuditSummary, part: str) -> Fact | None:
    fact: Fact | None = getattr(summary.reading, part.replace("-", "_"), None)
    return fact


def _value(summary: AuditSummary, part: str, otherwise: str) -> str:
    fact = _fact(summary, part)
    return fact.value.partition(";")[0] if fact else otherwise


def _as_known(
    old: AuditSummary, new: AuditSummary, part: ContractPart, sentence: str, old_choice: str
) -> Departure:
    """Two readings differ. Whether the models do depends on how each reading was settled."""
    old_source, new_source = (fact.source if (fact := _fact(x, part)) else "" for x in (old, new))
    tied = TIED_WITH.search(new_source)
    if tied and old_choice in (x.partition(" up to ")[0] for x in tied[1].split(" or ")):
        return Departure(part, f"{sentence} The model does as well either way.", "harmless")
    is_assumed = old_source.startswith(ASSUMED) or (new_source.startswith(ASSUMED) and not tied)
    if is_assumed and old.identity.model == new.identity.model:
        return Departure(
            part, f"{sentence} The model is the same, and one audit assumed it.", "harmless"
        )
    if is_assumed:
        return Departure(part, f"{sentence} One of the audits only assumed it.", "unknown")
    return Departure(part, sentence)
