"""Tell a detector's family by the structure of its head. Each family has its own preprocessing."""

from weaklink_service.graph.flow import Flow
from weaklink_service.graph.trials import Trials


def family_of(flow: Flow, trials: Trials, has_one_table: bool) -> str:
    """`has_one_table` says that one output holds both the boxes and their scores."""
    if trials.has_queries:
        return "detr"
    if _decodes_as_yolox(flow, trials):
        return "yolox"
    return "yolo" if has_one_table else "other"


def _decodes_as_yolox(flow: Flow, trials: Trials) -> bool:
    """Each scale has three maps, for the boxes, an objectness and the classes, and sizes are logarithms."""
    channels: dict[tuple[int, ...], list[int]] = {}
    for name in trials.maps:
        channels.setdefault(trials.grid(name), []).append(flow.specs[name].shape[1])
    has_its_maps = all(len(own) == 3 and {1, 4} <= set(own) for own in channels.values())
    return has_its_maps and any(node.op == "Exp" for node in trials.nodes)
