"""Read a head that ends in its own suppression or top-k, and so lists its detections.

On random maps it lists many. Four columns are then a box, one holds probabilities, and one whole
numbers. With only the top right of the maps excited, the best boxes show which axis comes first.
"""

from collections.abc import Sequence

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_service.graph.boxes.families import family_of
from weaklink_service.graph.boxes.heads import NEARLY_ALL, BoxForm, Field, ListedHead, unknown_head
from weaklink_service.graph.boxes.units import PixelUnits
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.trials import Trials

# Deviations of the random maps. A quantized map may need a smaller one, or every score is 1.
SPREADS = (2, 0.4, 0.08)
TRIALS = 4
BEST_BOXES = 8
# The share of the boxes at either end that is left out of their span.
OUTERMOST = 0.02
# Down a sorted column, at most this share of the steps rise: where another class or trial starts.
MOST_RISES = 0.25


class _TrialLists:
    """What the model lists on random maps."""

    def __init__(self, trials: Trials, spread: float) -> None:
        self.spread = spread
        self._runs = [trials.all_random(spread) for _ in range(TRIALS)]
        fields = _fields(self._runs[0])
        self._whole_numbers = [x for x in fields if not (self.values(x) % 1).any()]
        self._fractional = [x for x in fields if x not in self._whole_numbers]

    def values(self, field: Field, count: int = 1) -> Array:
        """[rows, count], from this column on."""
        return np.concatenate([field.of(run, count) for run in self._runs]).astype(np.float64)

    def are_corners(self, first: Field) -> bool:
        """The second corner lies beyond the first, or at least moves with it.

        A head that lets distances be negative, as YOLO26 does, turns some trial boxes inside out.
        """
        boxes = self.values(first, 4)
        if np.mean(boxes[:, 2:] >= boxes[:, :2]) > NEARLY_ALL:
            return True
        covariances = np.cov(boxes.T)
        return all(covariances[x, x + 2] > covariances[x, x] / 2 for x in (0, 1))

    def box_starts(self) -> list[Field]:
        """The columns at which a box could start, those of corners first."""
        starts = [x for x in self._fractional if set(_next_four(x)) <= set(self._fractional)]
        with_corners = list(filter(self.are_corners, starts))
        with_sizes = [x for x in starts if np.mean(self.values(x, 4)[:, 2:] >= 0) > NEARLY_ALL]
        return with_corners + with_sizes

    def boxes_and_scores(self) -> tuple[Field, Field] | None:
        # Rows that only fill the list have a score of 0 or -1.
        probabilities = [x for x in self._fractional if np.abs(self.values(x)).max() <= 1]
        # A list has its best rows first, which tells a score from a side of a box in fractions.
        probabilities.sort(key=lambda x: np.mean(np.diff(self.values(x)[:, 0]) > 0) > MOST_RISES)
        for scores in probabilities:
            for boxes in self.box_starts():
                if scores not in _next_four(boxes):
                    return boxes, scores
        return None

    def labels(self) -> Field | None:
        """A column that numbers the images of the batch has fewer values, and comes before the class."""
        columns = reversed(self._whole_numbers)
        return max(columns, key=lambda x: len(np.unique(self.values(x))), default=None)


def _next_four(field: Field) -> list[Field]:
    return [Field(field.output, field.width, field.column + step) for step in range(4)]


def _readable_lists(flow: Flow, trials: Trials) -> tuple[_TrialLists, Field, Field]:
    """The first trial lists that show where the boxes and the scores are, with those columns."""
    seen = "it selects rows, and no four of their columns are a box"
    for spread in SPREADS:
        lists = _TrialLists(trials, spread)
        if found := lists.boxes_and_scores():
            return lists, *found
        if lists.box_starts():
            seen = "it lists boxes, with no probability beside them"
    raise unknown_head(flow, seen)


def find_listed_head(
    flow: Flow, trials: Trials, outputs: Sequence[str], units: PixelUnits, names: int | None
) -> ListedHead:
    """`names` is how many the metadata has."""
    lists, boxes, scores = _readable_lists(flow, trials)
    labels = lists.labels()
    is_listed = lists.values(scores)[:, 0] > 0
    classes = int(lists.values(labels)[is_listed].max()) + 1 if labels else 1

    stored = lists.values(boxes, 4)[is_listed]
    are_corners = lists.are_corners(boxes)
    y_comes_first = _y_comes_first(trials, lists.spread, boxes, scores, are_corners)
    typical = np.median(stored[:, 2:] if are_corners else stored[:, :2], keepdims=True)
    extent = units.extent(outputs[boxes.output], typical, y_comes_first)
    if not (are_corners or _start_with_centres(stored, extent[y_comes_first])):
        seen = "it lists boxes by a corner and a size"
        raise unknown_head(flow, seen, "Export it with two corners, or with a centre and a size.")
    form = BoxForm(are_corners, y_comes_first, extent)
    used = sorted({field.output for field in (scores, boxes, labels) if field})
    # A YOLO lists its boxes in pixels.
    family = family_of(flow, trials, has_one_table=len(used) == 1 and extent != (1, 1))
    return ListedHead(
        outputs=tuple(outputs[place] for place in used),
        ends=tuple(trials.starts),
        maps=tuple(trials.maps),
        classes=max(classes, names or 0),
        form=form,
        family=family,
        description=f"the model's own list of boxes as {form.description}",
        found_by="what the model's last nodes make of trial values",
        selection=trials.graph,
        boxes=boxes,
        scores=scores,
        labels=labels,
    )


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


def _y_comes_first(
    trials: Trials, spread: float, boxes: Field, scores: Field, are_corners: bool
) -> bool:
    if trials.has_queries:
        return False  # A query has no place on a grid, and every DETR gives x first.
    excited = {}
    for name in trials.maps:
        if len(grid := trials.grid(name)) == 2:
            corner = np.s_[..., : grid[0] // 3, grid[1] - grid[1] // 3 :]
            excited[name] = trials.level(name)
            excited[name][corner] = trials.random(name, spread)[corner]
    outputs = trials.run(excited)
    best = boxes.of(outputs, 4)[np.argsort(-scores.of(outputs)[:, 0])[:BEST_BOXES]]
    centres = (best[:, :2] + best[:, 2:]) / 2 if are_corners else best[:, :2]
    return bool(len(best) and np.mean(centres[:, 1] > centres[:, 0]) > 0.75)
