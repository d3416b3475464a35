"""Read a head that gives a box and class scores for every anchor.

A column is a probability if it stays from 0 to 1 on wild values. With level maps, decoded boxes lie
on a grid, which shows their form and their units. Changing one map shows which columns it makes.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from weaklink_proto.tensors import Array
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import InputError
from weaklink_service.graph.boxes.families import family_of
from weaklink_service.graph.boxes.heads import (
    NEARLY_ALL,
    BoxForm,
    Columns,
    DenseHead,
    ScoreLayout,
    unknown_head,
)
from weaklink_service.graph.boxes.units import PixelUnits
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.trials import WILD, Trials, is_bin_mean

# A sigmoid can pass 0 and 1 by this much.
ROUNDING = 1e-3
# A class is the background if, on noise, it is the likeliest at this share of the anchors.
MOST_ANCHORS = 0.75
BOX_NAMES = re.compile("box|dets|loc", re.IGNORECASE)


class DenseFinder:
    def __init__(
        self,
        flow: Flow,
        probed: Mapping[str, Array],
        trials: Trials,
        outputs: Sequence[str],
        units: PixelUnits,
    ) -> None:
        self._flow = flow
        self._trials = trials
        self._outputs = outputs
        self._units = units
        self._anchors = 0
        self._on_noise = [probed[name] for name in outputs]
        self._on_level = trials.run({})
        self._on_wild = [trials.all_random(WILD) for _ in range(3)]

    @cached_property
    def _with_each_map_wild(self) -> dict[str, list[Array]]:
        trials = self._trials
        return {name: trials.run({name: trials.random(name, WILD)}) for name in trials.maps}

    def find(self, names: int | None, said: ScoreLayout) -> DenseHead:
        """`names` is how many the metadata has."""
        tables = {name: sides for name in self._outputs if (sides := self._sides(name))}
        boxes = [name for name, sides in tables.items() if 4 in sides]
        if boxes and len(tables) > 1:
            return self._separate(tables, self._box_table(tables, boxes), said.background)
        if len(tables) == 1 and not boxes:
            ((name, sides),) = tables.items()
            return self._packed(name, sides, names, said)
        raise unknown_head(self._flow, "it has no table of boxes with their scores")

    def _sides(self, name: str) -> tuple[int, ...]:
        """An output's two axes, if it is a table. A single column may have no axis."""
        shape = self._flow.specs[name].shape
        sides = tuple(side for side in shape[1:] if side > 1)
        is_table = len(sides) in (1, 2) and self._flow.specs[name].dtype.kind == "f"
        return (*sides, 1)[:2] if is_table and shape[0] == self._flow.batch else ()

    def _values(self, columns: Columns, run: Sequence[Array]) -> Array:
        values = run[self._outputs.index(columns.tensor)][0]
        return columns.of(values, self._anchors).astype(np.float64)

    def _wild(self, columns: Columns) -> Array:
        return np.concatenate([self._values(columns, run) for run in self._on_wild])

    def _are_probabilities(self, columns: Columns) -> Array:
        values = self._wild(columns)
        return np.asarray(((values >= -ROUNDING) & (values <= 1 + ROUNDING)).all(axis=0))

    def _makers(self, columns: Columns) -> dict[str, Array]:
        """The maps that the columns depend on, each with the anchors that it makes."""
        level = self._values(columns, self._on_level)
        changed = {
            name: np.flatnonzero((self._values(columns, run) != level).any(axis=1))
            for name, run in self._with_each_map_wild.items()
        }
        return {name: anchors for name, anchors in changed.items() if len(anchors)}

    def _as_boxes(self, name: str, tables: Mapping[str, tuple[int, ...]]) -> Columns:
        """The columns of a table that is four wide. Its rows are taken for the anchors from here on."""
        come_first = tables[name][1] != 4
        self._anchors = tables[name][come_first]
        return Columns(name, 0, 4, come_first)

    def _box_table(self, tables: Mapping[str, tuple[int, ...]], four_wide: list[str]) -> str:
        """The scores of four classes are as wide as boxes are."""
        tests: list[Callable[[str], bool]] = [
            lambda name: not self._is_softmax(self._as_boxes(name, tables)),
            lambda name: not self._are_probabilities(self._as_boxes(name, tables)).all(),
            lambda name: bool(BOX_NAMES.search(name)),
        ]
        for could_be_boxes in tests:
            four_wide = list(filter(could_be_boxes, four_wide)) or four_wide
        if len(four_wide) > 1:
            seen = f"any of {', '.join(four_wide)} could hold its boxes"
            raise unknown_head(self._flow, seen, 'Export it with that output named "boxes".')
        return four_wide[0]

    def _separate(
        self, tables: Mapping[str, tuple[int, ...]], box_table: str, background: str
    ) -> DenseHead:
        boxes = self._as_boxes(box_table, tables)
        others = [
            Columns(name, 0, math.prod(sides) // self._anchors, sides[0] != self._anchors)
            for name, sides in tables.items()
            if name != box_table and self._anchors in sides
        ]
        found = [columns for columns in others if self._are_probabilities(columns).all()]
        if others and not found:
            advice = "Export it with the softmax or the sigmoid that turns them into probabilities."
            raise unknown_head(self._flow, f"the scores in {others[0].tensor!r} are logits", advice)
        if len(found) != 1:
            seen = f"{len(found)} outputs hold a probability for each of its boxes"
            raise unknown_head(self._flow, seen)
        (scores,) = found
        scores, description = self._without_background(scores, background)
        if (form := self._decoded_form(boxes)) is None:
            raise unknown_head(
                self._flow, "its boxes are offsets from anchors that it does not hold"
            )
        family = family_of(self._flow, self._trials, has_one_table=False)
        return self._head(boxes, None, scores, form, family, description)

    def _without_background(self, scores: Columns, said: str) -> tuple[Columns, str]:
        """The columns of the real classes, and what the scores are, in words."""
        is_softmax = self._is_softmax(scores)
        if said not in ("", "none") and scores.stop - scores.start == 1:
            raise InputError("This detector has one class, so it has no background to name.")
        background = said or (self._background_on_noise(scores) if is_softmax else "none")
        if background == "none":
            return scores, "a probability for each class"
        if background == "first":
            scores = replace(scores, start=scores.start + 1)
        else:
            scores = replace(scores, stop=scores.stop - 1)
        kind = "a softmax" if is_softmax else "probabilities"
        return scores, f"{kind} whose {background} class is the background"

    def _is_softmax(self, scores: Columns) -> bool:
        sums = self._wild(scores).sum(axis=1)
        return scores.stop - scores.start > 1 and np.allclose(sums, 1, atol=1e-2)

    def _background_on_noise(self, scores: Columns) -> str:
        """Noise shows no object, so the class that nearly every anchor then takes is the background."""
        values = self._values(scores, self._on_noise)
        shares = np.bincount(values.argmax(axis=1), minlength=values.shape[1]) / len(values)
        for background, share in (("first", shares[0]), ("last", shares[-1])):
            if share >= MOST_ANCHORS:
                return background
        raise InputError(
            f"The detector's output {scores.tensor!r} is a softmax of {len(shares)} classes, and "
            "nothing shows which of them means that there is no object. Say which.",
            pb.ERROR_REASON_NEEDS_BACKGROUND,
        )

    def _packed(
        self, name: str, sides: tuple[int, ...], names: int | None, said: ScoreLayout
    ) -> DenseHead:
        """Four columns of a box, an optional objectness, the classes, and then perhaps others."""
        for come_first in sorted((False, True), key=lambda first: sides[not first]):
            self._anchors = sides[come_first]
            width = sides[not come_first]
            flags = self._are_probabilities(Columns(name, 4, width, come_first))
            if count := int(np.append(flags, False).argmin()):
                break
        else:
            raise unknown_head(self._flow, "no probability follows the first four columns")
        boxes = Columns(name, 0, 4, come_first)
        scores = replace(boxes, start=4, stop=4 + count)
        extras = self._extras(replace(boxes, start=scores.stop, stop=width))
        has_objectness = said.objectness
        if has_objectness is None:
            has_objectness = not self._is_softmax(scores) and self._has_objectness(
                boxes, scores, names
            )
        if has_objectness and count > 1:
            objectness = replace(scores, stop=5)
            # The objectness says whether there is an object, so a softmax needs no background.
            scores, description = self._without_background(
                replace(scores, start=5), said.background or "none"
            )
            description = f"an objectness times {description}"
        else:
            objectness = None
            scores, description = self._without_background(scores, said.background)
        description += extras
        if form := self._decoded_form(boxes):
            family = family_of(self._flow, self._trials, has_one_table=True)
            return self._head(boxes, objectness, scores, form, family, description)
        if objectness and (form := self._undecoded_form(boxes)):
            return self._head(boxes, objectness, scores, form, "yolox", description)
        raise unknown_head(
            self._flow, "its boxes are not decoded, and lie on no grids like YOLOX's"
        )

    def _has_objectness(self, boxes: Columns, scores: Columns, names: int | None) -> bool:
        count = scores.stop - scores.start
        if count == 1 or names in (count, count - 1):
            return count > 1 and names == count - 1
        first, second = (set(self._makers(replace(scores, start=x, stop=x + 1))) for x in (4, 5))
        if first != second:
            return True  # It has convolutions of its own, as in YOLOX.
        makes_whole_rows = first == set(self._makers(boxes))
        cells = sum(math.prod(self._trials.grid(name)) for name in first)
        if self._trials.has_queries:
            return False  # A DETR has none.
        if makes_whole_rows and self._anchors > cells:
            return True  # Each cell has several anchors, as in YOLOv5 and YOLOv7.
        if scores.come_first or any(is_bin_mean(self._flow, node) for node in self._trials.nodes):
            return False  # As from YOLOv8 on.
        if makes_whole_rows:
            return True  # One convolution makes a whole row, which has a single anchor.
        raise InputError(
            f"The detector's output {scores.tensor!r} has {count} probabilities for each box, and "
            "nothing shows whether the first is an objectness or a class. Say which.",
            pb.ERROR_REASON_NEEDS_OBJECTNESS,
        )

    def _extras(self, extras: Columns) -> str:
        """In words, what the columns after the classes are."""
        if not (count := extras.stop - extras.start):
            return ""
        shapes = (self._flow.specs[name].shape for name in self._outputs)
        if any(len(shape) == 4 and count in (shape[1], shape[3]) for shape in shapes):
            return f", then {count} mask coefficients that are not used"
        probabilities = self._are_probabilities(extras)
        for step in (2, 3):
            pattern = np.resize([False, False, True][:step], count)
            if count % step == 0 and np.array_equal(probabilities, pattern):
                return f", then {count // step} keypoints that are not used"
        seen = (
            f"{count} columns follow its classes, and are neither keypoints nor mask coefficients"
        )
        raise unknown_head(self._flow, seen)

    def _decoded_form(self, boxes: Columns) -> BoxForm | None:
        """None if the boxes are still offsets."""
        finest = max(self._makers(boxes).values(), key=len, default=np.arange(self._anchors))
        level = self._values(boxes, self._on_level)[finest]
        spreads = level.std(axis=0)
        if spreads[:2].min() > 1e-3 * np.abs(level).max():
            # On a grid, the second pair of columns moves with the first only if it is a corner.
            moves_along = np.cov(level[:, 0], level[:, 2], bias=True)[0, 1] / spreads[0] ** 2
            are_corners = bool(moves_along > 0.5)
            centres = (level[:, :2] + level[:, 2:]) / 2 if are_corners else level[:, :2]
            # Anchors go row by row, so x jumps back more often than y.
            jumps = (np.diff(centres, axis=0) < -centres.std(axis=0)).sum(axis=0)
            y_comes_first = bool(jumps[1] > jumps[0])
            extent = self._units.extent(boxes.tensor, centres, y_comes_first)
            return BoxForm(are_corners, y_comes_first, extent)
        wild = self._wild(boxes)
        noise = self._values(boxes, self._on_noise)
        if np.mean(wild[:, 2:] >= wild[:, :2]) > NEARLY_ALL:
            return BoxForm(True, False, self._units.extent(boxes.tensor, noise, False))
        if np.mean(wild[:, 2:] >= 0) > NEARLY_ALL:
            return BoxForm(False, False, self._units.extent(boxes.tensor, noise[:, :2], False))
        return None

    def _undecoded_form(self, boxes: Columns) -> BoxForm | None:
        """None unless each anchor is one cell of a map, row by row."""
        cells = np.full((self._anchors, 2), -1)
        grids = np.ones((self._anchors, 2))
        for name, anchors in self._makers(boxes).items():
            grid = self._trials.grid(name)
            if len(grid) != 2 or len(anchors) != math.prod(grid):
                return None
            cells[anchors] = np.stack(np.divmod(np.arange(len(anchors)), grid[1])[::-1], axis=1)
            grids[anchors] = grid[::-1]
        return BoxForm(False, False, (1, 1), cells, grids) if cells.min() >= 0 else None

    def _head(
        self,
        boxes: Columns,
        objectness: Columns | None,
        scores: Columns,
        form: BoxForm,
        family: str,
        description: str,
    ) -> DenseHead:
        ends = tuple(dict.fromkeys([scores.tensor, boxes.tensor]))
        made = {node.outputs[0].name for node in self._flow.leading_to(*ends)}
        return DenseHead(
            outputs=ends,
            ends=ends,
            maps=tuple(name for name in self._trials.maps if name in made),
            classes=scores.stop - scores.start,
            form=form,
            family=family,
            description=f"{self._anchors:,} boxes as {form.description}, with {description}",
            found_by="what the model's last nodes make of trial values",
            anchors=self._anchors,
            boxes=boxes,
            objectness=objectness,
            scores=scores,
        )
