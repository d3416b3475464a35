"""A model's layers, with the defaults that suit its task."""

from weaklink_service.graph.defaults import Defaults
from weaklink_service.graph.edit import writes
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.layers import Layer, find_layers
from weaklink_service.graph.load import Source
from weaklink_service.tasks.detect import Detect
from weaklink_service.tasks.segment import Segment
from weaklink_service.tasks.task import Task


def hidden_tensors(task: Task, flow: Flow) -> set[str]:
    """The tensors on the way to the task's ends. Only these can be swept."""
    made = {name for node in flow.leading_to(*task.ends) for name in writes(node)}
    return made - set(task.ends)


def layers_for(task: Task | None, flow: Flow, axes: dict[str, int], source: Source) -> list[Layer]:
    if task is None:
        return find_layers(flow, axes, source, lambda x: Defaults(flow, axes, x).of_blocks())
    hidden = hidden_tensors(task, flow)

    def choose(allowed: set[str]) -> list[str]:
        defaults = Defaults(flow, axes, allowed & hidden)
        if isinstance(task, Detect):
            return defaults.of_detector(task.branches)
        if isinstance(task, Segment):
            return defaults.of_segmenter(task.ends[0])
        return defaults.of_classifier(task.ends[0])

    has_one_row = not isinstance(task, Detect | Segment)
    return find_layers(flow, axes, source, choose, task.ends[0] if has_one_row else None)
