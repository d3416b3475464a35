"""Compare how two models are fed: the input's shape and type, and the preprocessing."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.schema import AuditSummary
from weaklink.data.images.pixels import by
from weaklink.data.images.preprocessing import PRESETS, preset
from weaklink.data.schema import Preprocessing
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.contract.departure import ROUNDING, Departure, number_kind, went
from weaklink.gate.rules import ContractPart
from weaklink.subject.spec import ModelSpec
from weaklink.wording import listed

# Ready arrays whose ranges differ by this factor were scaled otherwise.
OTHER_RANGE = 10
# Every field of `Preprocessing` but these is part of its geometry.
NOT_GEOMETRY = {"name", "size", "white", "channel_order", "scale", "mean", "std", "per_image"}
# Arrays that are passed on untouched are read as this reads them.
UNTOUCHED = Preprocessing(name="untouched", white=255)
# The field of the spec that says how each part of the preprocessing is known.
SPEC_FIELDS = {"scaling": "scaling", "channel-order": "channel_order", "geometry": "fit"}


def input_departures(comparison: AuditPair) -> Iterator[Departure]:
    old = comparison.old.summary
    new = comparison.new.summary
    shares_images = comparison.images.shared > 0
    yield from _input_shape(old, new, shares_images)
    yield from _input_type(old, new)
    ready = [old.identity.preprocessing, new.identity.preprocessing].count(None)
    if ready == 2:
        yield from _ready_arrays(old, new)
    elif ready and not shares_images:
        sentence = "One audit took ready arrays, and does not show how they were prepared."
        yield Departure("scaling", sentence, "unknown")
    else:
        yield from _preprocessing(old, new, shares_images)


def _input_shape(old: AuditSummary, new: AuditSummary, shares_images: bool) -> Iterator[Departure]:
    before = old.settings.input_shape
    after = new.settings.input_shape
    if before == after:
        return
    sentence = went("The input's shape", by(before), by(after))
    declared = new.settings.interface.declared_shape
    takes_the_old = len(declared) == len(before) and all(
        wanted in (0, size) for wanted, size in zip(declared, before, strict=True)
    )
    if takes_the_old and not shares_images:
        yield Departure("size", f"{sentence} The model takes either.", "harmless")
    else:
        yield Departure("layout" if math.prod(before) == math.prod(after) else "size", sentence)


def _input_type(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    """A type is empty if its audit does not show it."""
    before = old.settings.interface.input_dtype
    after = new.settings.interface.input_dtype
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


def _ready_arrays(old: AuditSummary, new: AuditSummary) -> Iterator[Departure]:
    ranges = old.settings.input_range, new.settings.input_range
    narrow, wide = sorted(high - low for low, high in ranges)
    if wide > OTHER_RANGE * narrow:
        values = (f"[{low:.3g}, {high:.3g}]" for low, high in ranges)
        yield Departure("scaling", went("The range of the ready arrays", *values))


def _preprocessing(
    old: AuditSummary, new: AuditSummary, shares_images: bool
) -> Iterator[Departure]:
    before = old.identity.preprocessing or UNTOUCHED
    after = new.identity.preprocessing or UNTOUCHED
    if not _scale_alike(before, after, shares_images):
        words = _in_words(old, "scaling") or before.name, _in_words(new, "scaling") or after.name
        yield _as_known(old, new, "scaling", went("The scaling", *words), _preset_name(before))
    if before.channel_order != after.channel_order:
        orders = before.channel_order.upper(), after.channel_order.upper()
        yield _as_known(old, new, "channel-order", went("The channel order", *orders), orders[0])
    was = _geometry(before, old.spec, new.spec)
    now = _geometry(after, old.spec, new.spec)
    if fields := [name for name in was if was[name] != now[name]]:
        values = [_in_words(old, "geometry"), _in_words(new, "geometry")]
        if values[0] == values[1] or "" in values:
            values = [listed(f"{name} = {side[name]}" for name in fields) for side in (was, now)]
        sentence = went("The geometry", *(f'"{value}"' for value in values))
        yield _as_known(old, new, "geometry", sentence, _fit_name(before))


def _in_words(summary: AuditSummary, line: str) -> str:
    """Quotes the first clause of a line of the audit's reading, if it has a reading."""
    return str(getattr(summary.reading, line).value).partition(";")[0] if summary.reading else ""


def _scale_alike(before: Preprocessing, after: Preprocessing, shares_images: bool) -> bool:
    """Tells whether a pixel gets the same value, however the two spell it."""
    if before.per_image or after.per_image:
        return before.per_image == after.per_image

    def black_and_white(scaling: Preprocessing) -> Array:
        # Which stored value is white tells of the model only if the files are the same.
        gain = 255 / scaling.white if scaling.white and shares_images else 1
        scaled = np.array([[0], [255]]) * gain * scaling.scale
        return np.asarray((scaled - scaling.mean) / scaling.std)

    was, now = map(black_and_white, (before, after))
    if 1 not in (was.shape[1], now.shape[1]) and was.shape != now.shape:
        return False
    return bool((np.abs(was - now) <= ROUNDING * (was[1] - was[0])).all())


def _preset_name(scaling: Preprocessing) -> str:
    """Names a scaling as the search for the preprocessing does, however the user gave it."""
    alike = (
        name for name in PRESETS if _scale_alike(scaling, Preprocessing(**preset(name)), False)
    )
    return next(alike, scaling.name)


def _geometry(fit: Preprocessing, old: ModelSpec, new: ModelSpec) -> dict[str, Any]:
    """Gives a geometry's fields, and blanks those that make no difference or that an audit cannot know."""
    fields = fit.model_dump(exclude=NOT_GEOMETRY)
    # Images of the model's own proportions do not show how others are fitted.
    is_fit_open = "moot" in (old.fit.source, new.fit.source)
    is_covering = isinstance(fit.resize, int) and fit.resize <= min(fit.size, default=0)
    if is_covering or (is_fit_open and fit.resize == fit.size):
        fields["resize"] = None
    if is_fit_open or not fit.pad:
        fields |= {name: False for name in fields if name.startswith("pad")}
    if not (old.is_resized and new.is_resized):
        fields |= {"interpolation": None, "sampling": None}
    return fields


def _fit_name(fit: Preprocessing) -> str:
    """Names a geometry as the search for the preprocessing does."""
    if fit.pad:
        return "letterbox" if fit.pad_value else "pad"
    if fit.resize is None:
        return "crop"
    return "squash" if fit.resize == fit.size else "zoom"


def _as_known(
    old: AuditSummary, new: AuditSummary, part: ContractPart, sentence: str, old_choice: str
) -> Departure:
    """Two readings differ. Whether the models do depends on how each reading was settled."""
    was = getattr(old.spec, SPEC_FIELDS[part])
    now = getattr(new.spec, SPEC_FIELDS[part])
    # A rival scaling may name a bit depth too, as "unit up to 4,095" does.
    if old_choice in (rival.partition(" up to ")[0] for rival in now.rivals):
        return Departure(part, f"{sentence} The model does as well either way.", "harmless")
    if was.source != "assumed" and (now.source != "assumed" or now.rivals):
        return Departure(part, sentence)
    if old.identity.model == new.identity.model:
        sentence += " The model is the same, and one audit assumed it."
        return Departure(part, sentence, "harmless")
    return Departure(part, f"{sentence} One of the audits only assumed it.", "unknown")
