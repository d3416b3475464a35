"""Tell whether a model is a detector, and which kind of head it has."""

import ast
from collections.abc import Mapping

from weaklink_proto.tensors import Array
from weaklink_service.graph import operators, tail
from weaklink_service.graph.boxes.dense import DenseFinder
from weaklink_service.graph.boxes.heads import BoxHead, unknown_head
from weaklink_service.graph.boxes.listed import find_listed_head
from weaklink_service.graph.boxes.trials import Trials
from weaklink_service.graph.edit import holds
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.outputs import has_box_output
from weaklink_service.graph.pixel_head import is_flat_map

SELECTORS = operators.FILTERS | {"TopK"}
TWO_STAGE = frozenset({"RoiAlign", "MaxRoiPool"})
# As Ultralytics' metadata names them. Its "segment" finds objects, each with a mask.
BOX_TASKS = ("detect", "segment", "pose", "obb")


def has_boxes(flow: Flow, metadata: Mapping[str, str]) -> bool:
    return has_box_output(flow) or (metadata.get("task") in BOX_TASKS and has_tables(flow))


def has_tables(flow: Flow) -> bool:
    """Whether an output has two axes for each image, and is no map of it."""
    shapes = [
        flow.specs[x].shape for x in flow.outputs if x in flow.specs and not is_flat_map(flow, x)
    ]
    return any(len(shape) == 3 for shape in shapes)


def find_box_head(
    flow: Flow,
    probed: Mapping[str, Array],
    axes: Mapping[str, int],
    metadata: Mapping[str, str],
    objectness: bool | None,
    compile_graph: tail.Compile,
) -> BoxHead:
    """Raises InputError, with what was seen, for a head of any other kind."""
    if metadata.get("task") == "obb":
        raise unknown_head(flow, "its boxes are rotated", "Only upright boxes can be audited.")
    if any(holds(node, TWO_STAGE) for node in flow.nodes):
        raise unknown_head(flow, "it has two stages", "Only one-stage detectors can be audited.")
    given = flow.specs[flow.input].shape
    is_convolved = any(node.op in operators.CONVOLUTIONS for node in flow.nodes)
    if len(given) != 4 or not is_convolved:
        raise unknown_head(flow, "it convolves no 2-D image", "Only such detectors can be audited.")
    channels = axes.get(flow.input, 1 if given[1] <= given[3] else 3)
    height, width = (side for axis, side in enumerate(given) if axis not in (0, channels))

    outputs = [name for name in flow.outputs if name in flow.specs]
    trials = Trials(flow, probed, outputs, compile_graph)
    if not trials.maps:
        raise unknown_head(flow, "no learned layer leads to its outputs")
    names = _name_count(metadata)
    if any(holds(node, SELECTORS) for node in trials.nodes):
        return find_listed_head(flow, trials, outputs, (width, height), names)
    return DenseFinder(flow, probed, trials, outputs, (width, height)).find(names, objectness)


def _name_count(metadata: Mapping[str, str]) -> int | None:
    """Ultralytics writes its classes as a Python literal, and others as JSON, which reads alike."""
    try:
        names = ast.literal_eval(metadata.get("names", ""))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return None
    return len(names) if isinstance(names, dict | list) and names else None
