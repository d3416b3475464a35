"""From a detector's ends to its candidates: boxes, each with its best class and that one's score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.boxes import areas, overlaps
from weaklink_proto.tensors import Array
from weaklink_service.errors import InputError
from weaklink_service.graph.boxes.heads import BoxHead, Columns, DenseHead, ListedHead
from weaklink_service.graph.edit import Emitter, fresh_name, ints
from weaklink_service.graph.flow import Flow
from weaklink_service.graph.program import Spec
from weaklink_service.graph.tail import Compile, Function
from weaklink_service.tasks.task import FLOAT, poison, reduction_of

# Two listed boxes are the same object only from this IoU on.
LEAST_PAIRED_OVERLAP = 0.5


@dataclass(frozen=True)
class Candidates:
    """[rows, candidates], the highest score first. Short rows are filled with scores of 0."""

    scores: Array
    classes: Array
    # How far each score is above that of the box's next class.
    leads: Array
    # With a last axis of left, top, right and bottom, in fractions of the input.
    boxes: Array
    # [rows]: a bound on the score of any candidate that is not listed; and whether all was finite.
    best_left_out: Array
    is_finite: Array
    # The anchor of each, if the head has a box for every anchor.
    anchors: Array | None = None

    def __getitem__(self, rows: slice) -> "Candidates":
        held = {name: values for name, values in vars(self).items() if values is not None}
        return Candidates(**{name: values[rows] for name, values in held.items()})

    def first(self, count: int) -> "Candidates":
        return replace(
            self,
            scores=self.scores[:, :count],
            classes=self.classes[:, :count],
            leads=self.leads[:, :count],
            boxes=self.boxes[:, :count],
            anchors=None if self.anchors is None else self.anchors[:, :count],
        )


@dataclass(frozen=True)
class PairedCandidates:
    """The same candidates in two runs on one image. Each field is [candidates]."""

    expected_scores: Array
    scores: Array
    # This is the IoU of each candidate's two boxes.
    overlaps: Array


class CandidateReader(ABC):
    def __init__(self, head: BoxHead, flow: Flow, compile_graph: Compile) -> None:
        self.head = head
        self._specs = [flow.specs[name] for name in head.ends]
        self._batch = flow.batch
        self._compile = compile_graph

    @abstractmethod
    def reduction(self) -> gs.Graph: ...

    @abstractmethod
    def reduced(self, wanted: int) -> tuple[Spec, ...]:
        """The reduction's outputs, if it is asked for this many candidates."""

    @abstractmethod
    def feeds(self, wanted: int) -> list[Array]: ...

    @abstractmethod
    def of_reduced(self, reduced: Sequence[Array]) -> Candidates: ...

    @abstractmethod
    def of_whole_model(self, ends: Sequence[Array]) -> Candidates:
        """One row, with every candidate."""

    @abstractmethod
    def paired(
        self, expected: Sequence[Array], got: Sequence[Array], least_score: float
    ) -> PairedCandidates:
        """Pair the candidates of two runs' ends that reach this score in either run."""

    def comparable(self, ends: Sequence[Array]) -> Sequence[Array]:
        return ends


class DenseReader(CandidateReader):
    """The device finds the best anchors. Their boxes are decoded on the host."""

    head: DenseHead

    def reduction(self) -> gs.Graph:
        """(ends, how many) -> the best anchors' scores, leads, classes, numbers and stored boxes."""
        head = self.head
        emit, ends = reduction_of(self._specs)
        wanted = emit.input(np.int64, [1])

        def table(columns: Columns) -> gs.Tensor:
            """[rows, anchors, columns]"""
            whole = ends[head.ends.index(columns.tensor)]
            axis = 1 if columns.come_first else 2
            shape = (-1, head.anchors) if columns.come_first else (head.anchors, -1)
            part = emit(
                "Slice", emit.reshape(whole, 0, *shape), ints(columns.start), ints(columns.stop), ints(axis)
            )  # fmt: skip
            return emit("Transpose", part, perm=[0, 2, 1]) if columns.come_first else part

        scores = table(head.scores)
        if head.objectness:
            scores = emit("Mul", scores, table(head.objectness))
        best, anchors = _top(emit, emit.reduce("ReduceMax", scores, [2]), wanted)
        picks = emit.reshape(anchors, 0, -1, 1)
        # With a class of 0 added, a single class leads by its own score.
        own = emit("Pad", emit("GatherND", scores, picks, batch_dims=1), ints(0, 0, 0, 0, 0, 1))
        two_best, _ = _top(emit, own, ints(2))
        return emit.finish(
            [
                emit("Add", best, poison(emit, scores)),
                emit("Sub", best, emit("Gather", two_best, np.int64(1), axis=2)),
                emit("ArgMax", own, axis=2, keepdims=0),
                anchors,
                emit("GatherND", table(head.boxes), picks, batch_dims=1),
            ]
        )

    def reduced(self, wanted: int) -> tuple[Spec, ...]:
        count = min(wanted, self.head.anchors)
        floats = Spec((1, count), FLOAT)
        numbers = Spec((1, count), np.dtype(np.int64))
        return floats, floats, numbers, numbers, Spec((1, count, 4), FLOAT)

    def feeds(self, wanted: int) -> list[Array]:
        return [ints(min(wanted, self.head.anchors))]

    def of_reduced(self, reduced: Sequence[Array]) -> Candidates:
        scores, leads, classes, anchors, stored = reduced
        is_finite = np.isfinite(scores).all(axis=1) & ~np.isnan(stored).any(axis=(1, 2))
        scores = np.nan_to_num(scores)
        has_all = scores.shape[1] == self.head.anchors
        return Candidates(
            scores,
            classes.clip(0, self.head.classes - 1),
            leads,
            boxes=self.head.form.corners(stored, anchors),
            best_left_out=np.full(len(scores), -1.0) if has_all else scores[:, -1],
            is_finite=np.asarray(is_finite),
            anchors=anchors,
        )

    @cached_property
    def _on_the_host(self) -> Function:
        return self._compile(self.reduction())

    def of_whole_model(self, ends: Sequence[Array]) -> Candidates:
        first_rows = [end[:1] for end in ends]
        return self.of_reduced(self._on_the_host(*first_rows, ints(self.head.anchors)))

    def paired(
        self, expected: Sequence[Array], got: Sequence[Array], least_score: float
    ) -> PairedCandidates:
        """A candidate is an anchor with a class, so both runs have the same ones."""
        stored = []
        scores: list[Array] = []
        for ends in (expected, got):
            boxes, *factors = self.comparable(ends)
            stored.append(boxes)
            scores.append(np.asarray(math.prod(x.astype(np.float32) for x in factors)))
        anchors, classes = np.nonzero(np.maximum(scores[0], scores[1]) >= least_score)
        before, after = (self.head.form.corners(boxes[anchors], anchors) for boxes in stored)
        expected_scores, got_scores = (table[anchors, classes] for table in scores)
        return PairedCandidates(expected_scores, got_scores, _pairwise_overlaps(before, after))

    def comparable(self, ends: Sequence[Array]) -> Sequence[Array]:
        """An error in a score would be lost beside boxes that are in pixels."""
        head = self.head
        parts = filter(None, (head.boxes, head.objectness, head.scores))
        return [part.of(ends[head.ends.index(part.tensor)], head.anchors) for part in parts]


def _pairwise_overlaps(boxes: Array, others: Array) -> Array:
    """Give the IoU of each box with the other box in its row: two of [n, 4] -> [n]."""
    starts = np.maximum(boxes[:, :2], others[:, :2])
    shared = areas(np.hstack([starts, np.minimum(boxes[:, 2:], others[:, 2:])]))
    union = areas(boxes) + areas(others) - shared
    return np.asarray(np.divide(shared, union, out=np.ones(len(union)), where=union > 0))


def _top(emit: Emitter, x: gs.Tensor, count: gs.Tensor | Array) -> tuple[gs.Tensor, gs.Tensor]:
    """The highest values along the last axis, and their places."""
    values = emit("TopK", x, count)
    places = gs.Variable(fresh_name())
    values.inputs[0].outputs.append(places)
    return values, places


class ListedReader(CandidateReader):
    """The model's own selection has shapes that vary, so it runs on the host, a row at a time."""

    head: ListedHead

    def reduction(self) -> gs.Graph:
        emit, _ = reduction_of(self._specs)
        return emit.finish(list(emit.graph.inputs))

    def reduced(self, wanted: int) -> tuple[Spec, ...]:
        return tuple(self._specs)

    def feeds(self, wanted: int) -> list[Array]:
        return []

    @cached_property
    def _selection(self) -> Function:
        return self._compile(self.head.selection)

    def of_reduced(self, reduced: Sequence[Array]) -> Candidates:
        rows = zip(*reduced, strict=True)
        return self._of_batches([[x[None].repeat(self._batch, 0) for x in row] for row in rows])

    def of_whole_model(self, ends: Sequence[Array]) -> Candidates:
        return self._of_batches([ends])

    def paired(
        self, expected: Sequence[Array], got: Sequence[Array], least_score: float
    ) -> PairedCandidates:
        """Each expected object, the best first, takes the free one of its class that fits it best."""
        old, new = (self.of_whole_model(ends) for ends in (expected, got))
        likely = np.flatnonzero(old.scores[0] >= least_score)
        fits = overlaps(old.boxes[0, likely], new.boxes[0])
        fits[old.classes[0, likely, None] != new.classes[0]] = 0
        is_free = new.scores[0] > 0
        scores = np.zeros(len(likely))
        ious = np.ones(len(likely))
        for place, row in enumerate(fits):
            is_fit = is_free & (row >= LEAST_PAIRED_OVERLAP)
            if is_fit.any():
                distances = 1 - row + np.abs(new.scores[0] - old.scores[0, likely[place]])
                best = np.where(is_fit, distances, np.inf).argmin()
                scores[place] = new.scores[0, best]
                ious[place] = row[best]
                is_free[best] = False
        extra = new.scores[0, is_free & (new.scores[0] >= least_score)]
        # A list may stop at a score of its own, so one that is absent may be just below that.
        absent = min(run.scores[run.scores > 0].min(initial=1) for run in (old, new))
        return PairedCandidates(
            np.concatenate([old.scores[0, likely], np.full(len(extra), absent / 2)]),
            np.concatenate([np.maximum(scores, absent / 2), extra]),
            np.concatenate([ious, np.ones(len(extra))]),
        )

    def _of_batches(self, batches: Sequence[Sequence[Array]]) -> Candidates:
        head = self.head
        lists = [head.detections(self._selection(*ends)) for ends in batches]
        width = max(1, *(len(scores) for scores, _, _ in lists))
        scores = np.zeros((len(lists), width), np.float32)
        classes = np.zeros((len(lists), width), np.int64)
        boxes = np.zeros((len(lists), width, 4))
        for row, (own_scores, own_classes, own_boxes) in enumerate(lists):
            order = np.argsort(-own_scores, kind="stable")
            scores[row, : len(order)] = np.nan_to_num(own_scores[order])
            classes[row, : len(order)] = np.nan_to_num(own_classes[order])
            boxes[row, : len(order)] = own_boxes[order]
        if (last := classes[scores > 0].max(initial=0)) >= head.classes:
            raise InputError(
                f"The model gave the class {last}, and seemed to have only {head.classes}. List "
                "its classes under `names` in its metadata."
            )
        return Candidates(
            scores,
            classes,
            leads=np.ones_like(scores),
            boxes=boxes,
            best_left_out=np.full(len(lists), -1.0),
            is_finite=np.array([all(np.isfinite(x).all() for x in ends) for ends in batches]),
        )
