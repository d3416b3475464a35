"""Read a head that ends in its own suppression or top-k, and so lists its detections.

On random maps it lists many. Four columns are then a box, one holds probabilities, and one whole
numbers. With only the top right of the maps excited, the best boxes show which axis comes first.
"""

from collections.abc import Callable, Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.heads import NEARLY_ALL, BoxForm, Field, ListedHead, unknown_head
from weaklink_service.graph.boxes.units import PixelUnits
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.trials import Trials

SPREAD = 2
TRIALS = 4
BEST_BOXES = 8
# The share of the boxes at either end that is left out of their span.
OUTERMOST = 0.02
# Down a sorted column, at most this share of the steps rise: where another class or trial starts.
MOST_RISES = 0.25


def find_listed_head(
    flow: Flow, trials: Trials, outputs: Sequence[str], units: PixelUnits, names: int | None
) -> ListedHead:
    """`names` is how many the metadata has."""
    runs = [trials.all_random(SPREAD) for _ in range(TRIALS)]
    fields = _fields(runs[0])

    def values(field: Field, count: int = 1) -> Array:
        return np.concatenate([field.of(run, count) for run in runs]).astype(np.float64)

    whole_numbers = [field for field in fields if not (values(field) % 1).any()]
    fractional = [field for field in fields if field not in whole_numbers]

    def next_four(field: Field) -> list[Field]:
        return [Field(field.output, field.width, field.column + step) for step in range(4)]

    def share_of_boxes(field: Field, is_valid: Callable[[Array], Array]) -> float:
        is_box = set(next_four(field)) <= set(fractional)
        return float(np.mean(is_valid(values(field, 4)))) if is_box else 0

    with_corners = [
        x for x in fractional if share_of_boxes(x, lambda b: b[:, 2:] >= b[:, :2]) > NEARLY_ALL
    ]
    with_sizes = [x for x in fractional if share_of_boxes(x, lambda b: b[:, 2:] >= 0) > NEARLY_ALL]
    if not (with_corners or with_sizes):
        raise unknown_head(flow, "it selects rows, and no four of their columns are a box")
    # Rows that only fill the list have a score of 0 or -1.
    probabilities = [x for x in fractional if np.abs(values(x)).max() <= 1]
    # A list has its best rows first, which tells a score from a side of a box in fractions.
    probabilities.sort(key=lambda x: np.mean(np.diff(values(x)[:, 0]) > 0) > MOST_RISES)
    readings = (
        (box, score)
        for score in probabilities
        for box in with_corners + with_sizes
        if score not in next_four(box)
    )
    if (reading := next(readings, None)) is None:
        raise unknown_head(flow, "it lists boxes, with no probability beside them")
    boxes, scores = reading
    # A column that numbers the images of the batch has fewer values, and comes before the class.
    labels = max(reversed(whole_numbers), key=lambda x: len(np.unique(values(x))), default=None)
    is_listed = values(scores)[:, 0] > 0
    classes = int(values(labels)[is_listed].max()) + 1 if labels else 1

    stored = values(boxes, 4)[is_listed]
    are_corners = boxes in with_corners
    y_comes_first = _y_comes_first(trials, boxes, scores, are_corners)
    typical = np.median(stored[:, 2:] if are_corners else stored[:, :2], keepdims=True)
    extent = units.extent(outputs[boxes.output], typical, y_comes_first)
    if not (are_corners or _start_with_centres(stored, extent[y_comes_first])):
        seen = "it lists boxes by a corner and a size"
        raise unknown_head(flow, seen, "Export it with two corners, or with a centre and a size.")
    form = BoxForm(are_corners, y_comes_first, extent)
    used = sorted({field.output for field in (scores, boxes, labels) if field})
    return ListedHead(
        outputs=tuple(outputs[place] for place in used),
        ends=tuple(trials.starts),
        maps=tuple(trials.maps),
        classes=max(classes, names or 0),
        form=form,
        family=_family(trials, form, len(used)),
        description=f"the model's own list of boxes as {form.description}",
        found_by="what the model's last nodes make of trial values",
        selection=trials.graph,
        boxes=boxes,
        scores=scores,
        labels=labels,
    )


def _family(trials: Trials, form: BoxForm, outputs: int) -> str:
    """A YOLO finds its boxes on grids, and lists them in one table, in pixels."""
    if trials.has_queries:
        return "detr"
    return "yolo" if outputs == 1 and form.extent != (1, 1) else "other"


def _start_with_centres(boxes: Array, side: float) -> bool:
    """Whether boxes that end in their size start with their centre, and not with a corner.

    Trial boxes lie evenly about the middle of the image. Only the right reading shows them so.
    """

    def distance_from_middle(places: Array) -> float:
        return float(abs(np.quantile(places, [OUTERMOST, 1 - OUTERMOST]).mean() - side / 2))

    return distance_from_middle(boxes[:, 0]) <= distance_from_middle(boxes[:, 0] + boxes[:, 2] / 2)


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


def _y_comes_first(trials: Trials, boxes: Field, scores: Field, are_corners: bool) -> bool:
    if trials.has_queries:
        return False  # A query has no place on a grid, and every DETR gives x first.
    excited = {}
    for name in trials.maps:
        if len(grid := trials.grid(name)) == 2:
            corner = np.s_[..., : grid[0] // 3, grid[1] - grid[1] // 3 :]
            excited[name] = trials.level(name)
            excited[name][corner] = trials.random(name, SPREAD)[corner]
    outputs = trials.run(excited)
    best = boxes.of(outputs, 4)[np.argsort(-scores.of(outputs)[:, 0])[:BEST_BOXES]]
    centres = (best[:, :2] + best[:, 2:]) / 2 if are_corners else best[:, :2]
    return bool(len(best) and np.mean(centres[:, 1] > centres[:, 0]) > 0.75)
