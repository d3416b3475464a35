"""Read a head that ends in its own suppression or top-k, and so lists its detections.

On random maps it lists many. Four columns are then corners, one holds probabilities, and one whole
numbers. With only the top right of the maps excited, the best boxes show which axis comes first.
"""

from collections.abc import Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.dense import LARGEST_FRACTION, NEARLY_ALL
from weaklink_service.graph.boxes.heads import BoxForm, Field, ListedHead, unknown_head
from weaklink_service.graph.boxes.trials import Trials, is_bin_mean
from weaklink_service.graph.flow import Flow

SPREAD = 2
TRIALS = 4
BEST_BOXES = 8


def find_listed_head(
    flow: Flow, trials: Trials, outputs: Sequence[str], size: tuple[int, int], names: int | None
) -> ListedHead:
    """`size` is the input's width and height, and `names` how many the metadata has."""
    runs = [trials.all_random(SPREAD) for _ in range(TRIALS)]
    fields = _fields(runs[0])

    def values(field: Field, count: int = 1) -> Array:
        return np.concatenate([field.of(run, count) for run in runs]).astype(np.float64)

    whole_numbers = [field for field in fields if not (values(field) % 1).any()]
    fractional = [field for field in fields if field not in whole_numbers]

    def next_four(field: Field) -> list[Field]:
        return [Field(field.output, field.width, field.column + step) for step in range(4)]

    def are_corners(field: Field) -> bool:
        if not set(next_four(field)) <= set(fractional):
            return False
        corners = values(field, 4)
        return bool(np.mean(corners[:, 2:] >= corners[:, :2]) > NEARLY_ALL)

    if (boxes := next(filter(are_corners, fractional), None)) is None:
        raise unknown_head(flow, "it selects rows, and no four of their columns are corners")
    # Rows that only fill the list have a score of 0 or -1.
    others = [field for field in fractional if field not in next_four(boxes)]
    if (scores := next((x for x in others if np.abs(values(x)).max() <= 1), None)) is None:
        raise unknown_head(flow, "it lists boxes, with no probability beside them")
    # A column that numbers the images of the batch has fewer values, and comes before the class.
    labels = max(reversed(whole_numbers), key=lambda x: len(np.unique(values(x))), default=None)
    is_listed = values(scores)[:, 0] > 0
    classes = int(values(labels)[is_listed].max()) + 1 if labels else 1

    corners = values(boxes, 4)[is_listed]
    in_pixels = np.median(corners[:, 2:]) > LARGEST_FRACTION
    form = BoxForm(True, _y_comes_first(trials, boxes, scores), size if in_pixels else (1, 1))
    used = sorted({field.output for field in (scores, boxes, labels) if field})
    is_yolo = len(used) == 1 or any(is_bin_mean(flow, node) for node in trials.nodes)
    return ListedHead(
        outputs=tuple(outputs[place] for place in used),
        ends=tuple(trials.starts),
        maps=tuple(trials.maps),
        classes=max(classes, names or 0),
        form=form,
        family="yolo" if is_yolo else "other",
        description=f"the model's own list of boxes as {form.description}",
        found_by="what the model's last nodes make of trial values",
        selection=trials.graph,
        boxes=boxes,
        scores=scores,
        labels=labels,
    )


def _fields(outputs: Sequence[Array]) -> list[Field]:
    """Every column of the outputs that have a row for each detection."""
    tables = [x for x in outputs if x.ndim in (2, 3) and x.shape[-1] >= 4 and x.dtype.kind == "f"]
    # A row of scores looks like a table of one row, so the one with most rows has the boxes.
    rows = max((table.size // table.shape[-1] for table in tables), default=0)
    fields = []
    for place, output in enumerate(outputs):
        if rows > 1 and output.ndim < 4 and output.size:
            width = 1 if output.size == rows else output.shape[-1] if output.ndim else 0
            if output.size == rows * width:
                fields += [Field(place, width, column) for column in range(width)]
    return fields


def _y_comes_first(trials: Trials, boxes: Field, scores: Field) -> bool:
    excited = {}
    for name in trials.maps:
        if len(grid := trials.grid(name)) == 2:
            corner = np.s_[..., : grid[0] // 3, grid[1] - grid[1] // 3 :]
            excited[name] = trials.level(name)
            excited[name][corner] = trials.random(name, SPREAD)[corner]
    outputs = trials.run(excited)
    best = boxes.of(outputs, 4)[np.argsort(-scores.of(outputs)[:, 0])[:BEST_BOXES]]
    return bool(len(best) and np.mean(best[:, 1] + best[:, 3] > best[:, 0] + best[:, 2]) > 0.75)
