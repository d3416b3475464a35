"""Say what is wrong with a part. The .proto describes each kind, and each field, under Evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from weaklink_proto.tensors import Array
from weaklink_service.diagnosis.cures import LARGEST_FLOAT16
from weaklink_service.diagnosis.observations import Observations
from weaklink_service.diagnosis.parts import Part, Rounding, grid_of
from weaklink_service.diagnosis.runner import relative_error
from weaklink_service.diagnosis.weights import (
    Filters,
    WeightedNode,
    as_in_reference,
    settings_differ,
    weighted_node,
)
from weaklink_service.diagnosis.wiring import Wiring, attributes
from weaklink_service.graph import operators

# A range is too wide, or some channels outlying, from this many times what the rest need.
FAR_WIDER = 4
# The outlying channels are at most this share of all.
FEW_CHANNELS = 0.25
# Joined tensors share a scale that cannot suit them both if one is this many times the other.
UNLIKE_SIZES = 16
# Weights that take no more values than this, and far fewer than there are weights, were rounded.
MOST_LEVELS = 256
# Eight bits change a layer's weights by less than this share of their size.
FINELY_ROUNDED = 0.1
# Constants that differ by less than this share are the same, as float16 holds them.
SAME_CONSTANT = 5e-4
NOT_FINITE = "NaN or infinity among them"


@dataclass(frozen=True)
class Evidence:
    kind: str
    stored_range: Sequence[float] = ()
    seen_range: Sequence[float] = ()
    channels: Sequence[int] = ()
    typical_peak: float = 0
    clipped_share: float = 0
    has_boxes: bool = False
    levels: int = 0
    has_one_scale: bool = False
    weight_error: float = 0
    bias_ratio: float = 0
    in_reference: str = ""
    in_candidate: str = ""


@dataclass(frozen=True)
class Examiner:
    reference: Wiring
    candidate: Wiring
    # These are the largest sizes of the reference's tensors, on one image.
    peaks: dict[str, float]
    is_detector: bool

    def examine(self, part: Part, seen: Observations, is_saturated: bool) -> Evidence:
        """`is_saturated` says that unsigned weights have been found to remove most of its harm."""
        if is_saturated:
            return Evidence("saturation")
        if part.rounding:
            return self._of_rounding(part, part.rounding, seen)
        layer = weighted_node(self.candidate, part.nodes)
        of_layer = self._of_layer(part, layer, seen) if layer else None
        return of_layer or self._of_nodes(part)

    def _of_rounding(self, part: Part, rounding: Rounding, seen: Observations) -> Evidence:
        peaks = seen.peaks
        if rounding.is_float16:
            kind = "float16_overflow" if peaks.max() > LARGEST_FLOAT16 else "float16_rounding"
            return Evidence(kind, seen_range=seen.range)
        low, high = seen.ends or seen.range
        typical = float(np.median(peaks[peaks > 0])) if peaks.any() else 0
        evidence = Evidence("coarse_steps", (low, high), seen.range, typical_peak=typical)
        if seen.share_of_error(seen.clipping_energy) > 0.5:
            return replace(
                evidence, kind="clipping", clipped_share=seen.clipped_values / seen.values
            )
        if (smallest := self._smallest_joined(part.tensor)) is not None:
            later = self.reference.leading_to(self.reference.outputs, self._before(part.tensor))
            has_boxes = self.is_detector and not any(x.op_type in operators.LINEAR for x in later)
            return replace(
                evidence, kind="shared_scale", typical_peak=smallest, has_boxes=has_boxes
            )
        if high - low > FAR_WIDER * (max(seen.range[1], 0) - min(seen.range[0], 0)):
            return replace(evidence, kind="wide_range")
        outlying = np.flatnonzero(peaks > max(FAR_WIDER * typical, peaks.max() / FAR_WIDER))
        if 0 < len(outlying) <= FEW_CHANNELS * len(peaks):
            channels = outlying[np.argsort(-peaks[outlying], kind="stable")].tolist()
            return replace(evidence, kind="outlying_channels", channels=channels)
        return evidence

    def _before(self, tensor: str) -> set[str]:
        """Name the reference's tensors that do not depend on this one, and this one."""
        after = {tensor}
        for node in self.reference.data_nodes:
            if not after.isdisjoint(node.input):
                after.update(node.output)
        return self.reference.data - after | {tensor}

    def _smallest_joined(self, tensor: str) -> float | None:
        """Give the size of the least of the tensors that were joined into this one, if it is tiny."""
        node = self.reference.producers.get(tensor)
        while node and node.op_type in operators.RESHAPES | operators.COPIES | {"Transpose"}:
            node = self.reference.producers.get(node.input[0])
        if not node or node.op_type != "Concat":
            return None
        sizes = [self.peaks[name] for name in node.input if name in self.peaks]
        return min(sizes) if sizes and max(sizes) > UNLIKE_SIZES * min(sizes) else None

    def _of_layer(self, part: Part, layer: WeightedNode, seen: Observations) -> Evidence | None:
        original = as_in_reference(self.reference, part.reference_nodes, layer, part.output)
        twin = weighted_node(self.reference, part.reference_nodes)
        if original is None or twin is None or _computing(part.reference_nodes)[0] is not twin.node:
            return None
        if settings_differ(twin.node, layer.node):
            return None
        bias = self.candidate.constant(layer.bias_name)
        if not all(
            np.isfinite(values).all() for values in (layer.weights, bias) if values is not None
        ):
            was = f"a {twin.node.op_type} whose weights and bias are finite"
            return Evidence("different_constant", in_reference=was, in_candidate=NOT_FINITE)
        error = relative_error(layer.filters, original.filters)
        grid = grid_of(self.candidate, layer.decoder) if layer.decoder else None
        if seen.share_of_error(seen.level_energy) > 0.9 and error < FINELY_ROUNDED:
            of_bias = self._of_bias(layer, original, seen.mean_levels)
            if of_bias:
                return of_bias
        if error < 1e-5:
            return None
        if not _is_rounding_of(layer.filters, original.filters):
            return Evidence("different_weights", weight_error=error)
        rows = layer.filters.reshape(len(layer.filters), -1)
        has_one_scale = grid.scale.size == 1 if grid else len(np.unique(rows)) <= MOST_LEVELS
        levels = len(np.unique(rows)) if has_one_scale else max(len(np.unique(x)) for x in rows)
        return Evidence(
            "rounded_weights", levels=levels, has_one_scale=has_one_scale, weight_error=error
        )

    def _of_bias(self, layer: WeightedNode, original: Filters, levels: Array) -> Evidence | None:
        """Blame the bias for the channels' shifts, unless it is known to be the reference's."""
        evidence = Evidence("different_bias", typical_peak=float(np.abs(levels).max()))
        if original.bias is None:
            return evidence
        stored = self.candidate.constant(layer.bias_name)
        bias = np.zeros_like(original.bias) if stored is None else stored.ravel()
        if np.linalg.norm(bias - original.bias) < np.linalg.norm(levels) / 2:
            return None
        ratio = float(np.sum(bias * original.bias) / max(np.sum(original.bias**2), 1e-30))
        is_scaled = ratio > 0 and relative_error(bias, ratio * original.bias) < FINELY_ROUNDED
        return replace(evidence, bias_ratio=ratio) if is_scaled else evidence

    def _of_nodes(self, part: Part) -> Evidence:
        originals, nodes = (_computing(x) for x in (part.reference_nodes, part.nodes))
        was, now = ([node.op_type for node in each] for each in (originals, nodes))
        if was == ["BatchNormalization"] and now and {*now} <= {"Mul", "Add", "Sub", "Div"}:
            in_candidate = f"{_chain(now)} with other gains or shifts"
            return Evidence("different_constant", in_reference=was[0], in_candidate=in_candidate)
        if was != now:
            return Evidence(
                "different_operator", in_reference=_chain(was), in_candidate=_chain(now)
            )
        for original, node in zip(originals, nodes, strict=True):
            before = _settings(self.reference, original)
            after = _settings(self.candidate, node)
            for name in before | after:
                if not _is_same(before.get(name), after.get(name)):
                    return self._of_setting(node, name, before.get(name), after.get(name))
        inputs = (", ".join(x) for x in (part.reference_inputs, part.inputs.values()))
        in_reference, in_candidate = (f"{_chain(was)} of {names}" for names in inputs)
        return Evidence("different_operator", in_reference=in_reference, in_candidate=in_candidate)

    def _of_setting(
        self, node: NodeProto, name: str, before: Array | None, after: Array | None
    ) -> Evidence:
        operands = {f"input {place}": operand for place, operand in enumerate(node.input)}
        decoder = self.candidate.producers.get(operands.get(name, ""))
        grid = grid_of(self.candidate, decoder) if decoder else None
        if grid and before is not None and after is not None and before.shape == after.shape:
            error = relative_error(after, before)
            is_within_a_step = np.abs(after - before).max() <= grid.scale.max()
            if is_within_a_step or _is_rounding_of(after[None], before[None]):
                return Evidence("rounded_constant", weight_error=error, in_reference=node.op_type)
        return Evidence(
            "different_constant",
            in_reference=f"{node.op_type} with {_stated(name, before)}",
            in_candidate=_stated(name, after, before),
        )


def _is_rounding_of(filters: Array, original: Array) -> bool:
    """Tell whether each filter takes few values, with each the nearest to the original's weight."""
    rows, originals = (x.reshape(len(x), -1) for x in (filters, original))
    ordered = np.take_along_axis(rows, np.argsort(originals, axis=1), axis=1)
    steps = np.diff(ordered, axis=1)
    keeps_order = bool((steps >= -1e-6 * np.abs(rows).max()).all())
    # Weights at a wrong scale keep their order too. Rounding moves most by under half a step, and
    # the least gap between a filter's values is at least a step.
    gaps = np.where(steps > 0, steps, np.inf).min(axis=1, keepdims=True, initial=np.inf)
    is_near = (
        bool(np.mean(np.abs(rows - originals) <= gaps) > 0.5)
        or relative_error(rows, originals) < SAME_CONSTANT
    )
    takes_fewer = np.count_nonzero(steps) < np.count_nonzero(np.diff(np.sort(originals)))
    # Weights that were merely set to zero leave all the others as they were.
    is_all_moved = bool((rows != originals)[rows != 0].any())
    return bool(keeps_order and is_near and takes_fewer and is_all_moved)


def _computing(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    return [node for node in nodes if node.op_type not in operators.CONVERSIONS]


def _chain(ops: Sequence[str]) -> str:
    return " then ".join(ops) or "nothing"


def _settings(wiring: Wiring, node: NodeProto) -> dict[str, Array]:
    """Give a node's attributes by name, and its constant inputs by their place."""
    settings = {
        name: numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)
        for name, value in attributes(node).items()
        if not hasattr(value, "node")
    }
    for place, name in enumerate(node.input):
        if (values := wiring.constant(name)) is not None:
            settings[f"input {place}"] = values
    return settings


def _is_same(before: Array | None, after: Array | None) -> bool:
    """A setting that only one of two nodes states is taken for the default, if it is 0 or 1."""
    if before is None or after is None:
        stated = np.asarray(after if before is None else before)
        return stated.dtype.kind in "fi" and bool(np.isin(stated, (0, 1)).all())
    if before.dtype.kind != "f" or after.dtype.kind != "f":
        return np.array_equal(before, after)
    return relative_error(after.ravel(), before.ravel()) < SAME_CONSTANT


def _stated(name: str, values: Array | None, other: Array | None = None) -> str:
    if values is None:
        return f"no {name} stated"
    if values.dtype.kind == "S":
        return f"{name} = {values.astype(str).tolist()}"
    if values.dtype.kind == "f" and np.isnan(values).any():
        return f"NaN in {name}"
    if values.size <= 8:
        return f"{name} = {', '.join(f'{value:.6g}' for value in values.ravel())}"
    if other is None or other.size != values.size:
        return f"{values.size} values as {name}"
    return f"values that differ by {relative_error(values.ravel(), other.ravel()):.1%}"
