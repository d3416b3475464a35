"""The sentences that say what is wrong at a cause, what to do about it, and what a cure did."""

from collections.abc import Sequence

from weaklink.remote.diagnosis_calls import Cure, Evidence
from weaklink.wording import listed

LARGEST_FLOAT16 = 65_504
NAMED_CHANNELS = 8


def problem_and_advice(evidence: Evidence) -> tuple[str, str]:
    if evidence.stored_range:
        return _of_quantizer(evidence)
    if evidence.kind == "rounded_weights":
        return _of_rounded_weights(evidence)
    match evidence.kind:
        case "float16_overflow":
            peak = max(map(abs, evidence.seen_range))
            return (
                f"Its values reach {peak:,.0f}, and float16 overflows past {LARGEST_FLOAT16:,}. A "
                "CPU can hide that, and a GPU does not.",
                "Keep these nodes in float32, or scale the values down.",
            )
        case "float16_rounding":
            return (
                f"Its values run {_span(evidence.seen_range)}, and float16 is too coarse for what "
                "is done with them.",
                "Keep these nodes in float32.",
            )
        case "rounded_constant":
            return (
                f"The constant of its {evidence.in_reference} is quantized, which changes it by "
                f"{_percent(evidence.weight_error)} of its size.",
                "Leave this node in float.",
            )
        case "saturation":
            return (
                "This CPU's int8 kernel overflows on the layer's sums, as on any x86 without VNNI.",
                "Store the weights as uint8, or quantize with reduce_range.",
            )
        case "different_bias" if evidence.bias_ratio:
            return (
                f"The layer's bias is {evidence.bias_ratio:.3g} times the reference's.",
                "A quantized bias is stored in steps of the scales of the layer's input and "
                "weights. Quantize it again whenever one of those changes.",
            )
        case "different_bias":
            return (
                f"The layer's channels are shifted, by up to {evidence.typical_peak:.3g}: its bias "
                "is not the reference's.",
                "Check how the bias, or a normalisation that was folded into it, was converted.",
            )
        case "different_weights":
            return (
                f"The layer's weights differ from the reference's by {_percent(evidence.weight_error)} "
                "of their size, and rounding does not explain that.",
                "Check their scale, their order, and the checkpoint that was exported.",
            )
    thing = "A constant" if evidence.kind == "different_constant" else "An operator"
    return (
        f"{thing} differs: the reference has {evidence.in_reference}, and the candidate has "
        f"{evidence.in_candidate}.",
        "Check how the converter treats this node, or export the model again.",
    )


def _of_quantizer(evidence: Evidence) -> tuple[str, str]:
    stored = _span(evidence.stored_range)
    seen = _span(evidence.seen_range)
    match evidence.kind:
        case "clipping":
            return (
                f"Its quantizer clips {_percent(evidence.clipped_share)} of the values: it stores "
                f"{stored}, and they run {seen}.",
                "Calibrate on images like these, prepared in the same way, or widen the range.",
            )
        case "wide_range":
            return (
                f"Its quantizer's range is far too wide: it stores {stored}, and the values only "
                f"run {seen}.",
                "Calibrate on images like these, prepared in the same way, or narrow the range.",
            )
        case "shared_scale" if evidence.has_boxes:
            return (
                f"Boxes and scores share one scale. The quantizer stores {stored} to suit the boxes, "
                "so the scores, which lie between 0 and 1, collapse to very few values.",
                "Leave the detector's decoding in float, or give boxes and scores an output each.",
            )
        case "shared_scale":
            return (
                f"Tensors of unlike sizes are joined here, and share one scale. The quantizer stores "
                f"{stored}, and the smallest of them only reaches {evidence.typical_peak:.3g}.",
                "Leave the joined tensor in float.",
            )
        case "outlying_channels":
            names = listed([str(channel) for channel in evidence.channels], NAMED_CHANNELS)
            setters = (
                f"Channel {names} sets" if len(evidence.channels) == 1 else f"Channels {names} set"
            )
            return (
                f"{setters} its quantizer's range, {stored}. The median channel only reaches "
                f"{evidence.typical_peak:.3g}, so it has few steps.",
                "Leave the tensor in float, or even out the channels' sizes before quantizing.",
            )
    return (
        f"Its quantizer's range, {stored}, fits the values, but the steps are too coarse for the "
        "layers that follow.",
        "Leave the tensor in float, or give it 16 bits.",
    )


def _of_rounded_weights(evidence: Evidence) -> tuple[str, str]:
    sharing = "that all its channels share" if evidence.has_one_scale else "in each channel"
    problem = (
        f"The layer's weights are rounded to {evidence.levels} values {sharing}, which changes them "
        f"by {_percent(evidence.weight_error)} of their size."
    )
    if evidence.has_one_scale:
        return problem, "Quantize its weights to 8 bits per channel, or leave the layer in float."
    return problem, "Give its weights more bits, or leave the layer in float."


def described(cure: Cure, evidence: Evidence) -> str:
    """Say in a few words what a cure does."""
    match cure.kind:
        case "range":
            return f"a range {_span(cure.values)}"
        case "level":
            return "each channel's level put right"
        case "unsigned":
            return "the same weights, stored as uint8"
        case "channel_ranges":
            return "the reference's weights, with a range for each channel"
        case "half_reference":
            return "the reference's weights, stored as float16"
        case "settings":
            return "the reference's settings for the convolution"
        case "remove":
            return "its quantizer removed" if evidence.stored_range else "kept in float32"
    is_other_node = evidence.kind in (
        "different_operator",
        "different_constant",
        "rounded_constant",
    )
    return "the reference's nodes" if is_other_node else "the reference's weights, in float"


def _span(ends: Sequence[float]) -> str:
    return f"from {ends[0]:,.4g} to {ends[1]:,.4g}"


def _percent(share: float) -> str:
    if share > 10:
        return "over 1,000%"
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"
