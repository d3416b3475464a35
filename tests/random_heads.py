"""The trunks of random_graphs.py, under the heads of other tasks. Each can decode its own outputs."""

import numpy as np

import decision_oracle
from random_graphs import RandomGraph

CLASSES = 3


class RandomHead(RandomGraph):
    OPSETS = (11, 13, 18)
    RANKS = (2,)
    SIZE = 16
    # The task that a caller must name, if the graph leaves it open.
    named = ""

    def levelled(self, x):
        """Whatever the trunk gives, the head then has values near its thresholds."""
        x = self.activation(self.conv(x, 8))
        return self.op("InstanceNormalization", x, np.ones(8), np.zeros(8))

    def logits(self, x, bias):
        weights = self.normal(len(bias), 8, 1, 1, scale=0.5)
        return self.op("Conv", x, weights, np.array(bias, float))

    def columns(self, x, start, stop, axis):
        return self.op("Slice", x, [start], [stop], [axis])

    def typed(self, x, dtype):
        self.output_types[x] = dtype
        return x


class RandomTagger(RandomHead):
    task = "multi-label"

    def head(self, x):
        x = self.reshape(self.levelled(x), 8 * self.size**2)
        weights = self.normal(8 * self.size**2, 6, scale=0.35 / self.size)
        logits = self.op("MatMul", x, weights)
        self.levels = np.full(6, 0.5)
        if self.maybe("logits", 0.3):
            self.named = self.task
            self.levels = 0
            return [logits]
        scores = self.op("Sigmoid", logits)
        if self.maybe("own thresholds", 0.4):
            self.levels = self.rng.uniform(0.3, 0.7, 6).astype(self.float)
            return [scores, self.typed(self.op("Greater", scores, self.levels), bool)]
        return [scores]

    def decode(self, outputs):
        return outputs[0][0] > self.levels


class RandomSegmenter(RandomHead):
    task = "segment"

    def logits(self, x, bias):
        """Each class leans on one channel, or else too few pixels would move."""
        weights = self.normal(len(bias), 8, scale=0.2) + 2 * np.eye(len(bias), 8)
        return self.op("Conv", x, weights[:, :, None, None], np.array(bias, float))

    def head(self, x):
        x = self.levelled(x)
        if self.size < self.SIZE:
            step = self.SIZE // self.size
            x = self.op("ConvTranspose", x, self.normal(8, 8, step, step), strides=[step] * 2)
            x = self.levelled(x)
        # The last layer is an activation, as in a U-Net.
        x = self.op("Relu", x)
        if self.maybe("one plane", 0.35):
            return self.one_plane(self.logits(x, [-0.5]))
        scores = self.logits(x, [0.5, 0, -0.5, -1])
        self.decode = lambda outputs: outputs[0][0].argmax(axis=0)
        if self.maybe("own classes", 0.3):
            self.decode = lambda outputs: outputs[0][0]
            return [self.typed(self.op("ArgMax", scores, axis=1, keepdims=0), np.int64)]
        if self.maybe("classes last", 0.4):
            self.decode = lambda outputs: outputs[0][0].argmax(axis=2)
            return [self.op("Softmax", self.last(scores), axis=3)]
        return [scores]

    def one_plane(self, logits):
        if self.maybe("probabilities"):
            self.decode = lambda outputs: (outputs[0][0, 0] > 0.5) * 1
            return [self.op("Sigmoid", logits)]
        self.decode = lambda outputs: (outputs[0][0, 0] > 0) * 1
        return [logits]


class RandomDetector(RandomHead):
    """Two scales feed the head. A subclass gives `table` for each, and `joined` for them all."""

    task = "detect"

    def head(self, x):
        if self.size < 4:
            x = self.op("ConvTranspose", x, self.normal(self.channels, 8, 2, 2), strides=[2, 2])
            self.size, self.channels = 4, 8
        while self.size > 8:
            x = self.strided(x)
        self.fine = self.levelled(x)
        coarse = self.levelled(self.conv(self.fine, 8, stride=2))
        self.sides = (self.size, self.size // 2)
        self.anchors = self.size**2 * 5 // 4
        return self.joined(
            [self.table(*x) for x in zip((self.fine, coarse), self.sides, strict=True)]
        )

    def cells(self, side):
        """[2, cells]: the column and the row of each."""
        return np.stack(np.divmod(np.arange(side**2), side)[::-1]).astype(float)

    def corners(self, x, side):
        """[N, 2, cells] twice, in pixels, from distances to each cell's centre."""
        distances = self.op("Sigmoid", self.reshape(self.logits(x, [1] * 4), 4, side**2))
        stride = self.SIZE / side
        reach = self.op("Mul", distances, 2 * stride)
        centres = (self.cells(side) + 0.5) * stride
        return (
            self.op("Sub", centres, self.columns(reach, 0, 2, 1)),
            self.op("Add", centres, self.columns(reach, 2, 4, 1)),
        )

    def probabilities(self, x, side, bias):
        return self.op("Sigmoid", self.reshape(self.logits(x, bias), len(bias), side**2))


class AnchorFree(RandomDetector):
    """As from YOLOv8 on, perhaps with keypoints or mask coefficients."""

    def table(self, x, side):
        low, high = self.corners(x, side)
        centres = self.op("Mul", self.op("Add", low, high), 0.5)
        parts = [centres, self.op("Sub", high, low), self.probabilities(x, side, [-2] * CLASSES)]
        if side == self.sides[0]:
            self.extra = self.rng.choice(["none", "keypoints", "masks"])
        if self.extra == "keypoints":
            for _ in range(2):
                parts += [self.corners(x, side)[0], self.probabilities(x, side, [3])]
        if self.extra == "masks":
            parts += [self.reshape(self.logits(x, [1] * 5), 5, side**2)]
        return self.op("Concat", *parts, axis=1)

    def joined(self, tables):
        prototypes = [self.conv(self.fine, 5, inputs=8)] if self.extra == "masks" else []
        return [self.op("Concat", *tables, axis=2), *prototypes]

    def decode(self, outputs):
        return decision_oracle.yolov8(outputs, CLASSES)


class Anchored(RandomDetector):
    """As YOLOv5: two anchors a cell, from one convolution, with an objectness."""

    def table(self, x, side):
        rows = self.reshape(self.logits(x, [0, 0, 0, 0, -1, *[0] * CLASSES] * 2), 2, 8, side**2)
        rows = self.op("Sigmoid", self.op("Transpose", rows, perm=[0, 1, 3, 2]))
        stride = self.SIZE / side
        centres = self.op("Add", self.columns(rows, 0, 2, 3), self.cells(side).T)
        anchors = np.array([[[3.0, 5]], [[5, 3]]]) * stride
        sizes = self.op("Mul", self.columns(rows, 2, 4, 3), anchors)
        parts = self.op("Mul", centres, stride), sizes, self.columns(rows, 4, 8, 3)
        return self.reshape(self.op("Concat", *parts, axis=3), 2 * side**2, 8)

    def joined(self, tables):
        return [self.op("Concat", *tables, axis=1)]

    def decode(self, outputs):
        return decision_oracle.yolov5(outputs)


class Undecoded(RandomDetector):
    """As YOLOX."""

    def table(self, x, side):
        offsets = self.op("Conv", x, self.normal(4, 8, 1, 1, scale=0.1), [0.5, 0.5, 1, 1])
        scores = self.probabilities(x, side, [-0.5]), self.probabilities(x, side, [0] * CLASSES)
        return self.op("Concat", self.reshape(offsets, 4, side**2), *scores, axis=1)

    def joined(self, tables):
        return [self.op("Transpose", self.op("Concat", *tables, axis=2), perm=[0, 2, 1])]

    def decode(self, outputs):
        return decision_oracle.yolox(outputs, self.SIZE, [self.SIZE // x for x in self.sides])


class Separate(RandomDetector):
    """As SSD: a softmax with a background, and corners in fractions."""

    def table(self, x, side):
        logits = self.reshape(self.logits(x, [3, *[0] * CLASSES]), CLASSES + 1, side**2)
        return logits, self.op("Concat", *self.corners(x, side), axis=1)

    def by_anchor(self, tables):
        return [
            self.op("Transpose", self.op("Concat", *parts, axis=2), perm=[0, 2, 1])
            for parts in zip(*tables, strict=True)
        ]

    def joined(self, tables):
        logits, corners = self.by_anchor(tables)
        return [self.op("Softmax", logits, axis=2), self.op("Div", corners, float(self.SIZE))]

    def decode(self, outputs):
        return decision_oracle.scores_and_boxes(outputs)


class OwnTopK(Separate):
    """As YOLOv10: the best rows of corners, a score and a class."""

    OPSETS = (13,)

    def table(self, x, side):
        corners = self.op("Concat", *self.corners(x, side), axis=1)
        return self.probabilities(x, side, [-2] * CLASSES), corners

    def rows(self, tables):
        scores, corners = self.by_anchor(tables)
        best = self.op("ReduceMax", scores, axes=[2])
        labels = self.op("Cast", self.op("ArgMax", scores, axis=2), to=self.kind(self.float))
        return self.op("Concat", corners, best, labels, axis=2), corners, best

    def joined(self, tables):
        rows, _, best = self.rows(tables)
        self.op("TopK", best, [15], axis=1)
        self.nodes[-1].output.append("places")
        return [self.op("GatherND", rows, "places", batch_dims=1)]

    def decode(self, outputs):
        return decision_oracle.listed(outputs[0][0])


class OwnSuppression(OwnTopK):
    """As many rows as NonMaxSuppression leaves."""

    BATCHES = (1,)

    def joined(self, tables):
        rows, corners, best = self.rows(tables)
        scores = self.op("Transpose", best, perm=[0, 2, 1])
        inputs = (self.op("Cast", x, to=1) for x in (corners, scores, [0.6], [0.1]))
        corners, scores, *limits = inputs
        kept = self.op("NonMaxSuppression", corners, scores, [30], *limits)
        return [self.op("GatherND", rows, self.op("Gather", kept, [0, 2], axis=1))]

    def decode(self, outputs):
        return decision_oracle.listed(outputs[0])


DETECTORS = (AnchorFree, Anchored, Undecoded, Separate, OwnTopK, OwnSuppression)
