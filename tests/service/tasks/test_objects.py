"""The rule for a detector's flips, where its two IoUs leave a gap."""

import numpy as np
import pytest

from decision_oracle import objects_among
from support import write_model
from weaklink_service.tasks.objects import SUPPRESSED_BLOCK, suppress_overlaps

# Two boxes of one class, whose IoU is 0.47, and a third elsewhere: centres and sizes.
BOXES = np.array([[10, 10, 10, 10], [13.6, 10, 10, 10], [26, 26, 8, 8]]).T[None]
DETECTOR = """g (float[N, 3, 32, 32] x) => (float[N, 4, 3] boxes, float[N, 2, 3] scores) {
    c = Conv(x, w)
    a = Relu(c)
    p = GlobalAveragePool(a)
    moves = Conv(p, still)
    rows = Reshape(moves, table)
    boxes = Add(rows, places)
    logits = Conv(p, head, bias)
    columns = Reshape(logits, table)
    scores = Sigmoid(columns)
}"""


def test_a_duplicate_that_the_clean_run_has_too_is_not_new(client, tmp_path):
    # Channel 0 barely matters. Channel 1 holds the third box down.
    head = np.zeros((6, 2, 1, 1))
    head[0, 0], head[2, 1] = 0.01, -6
    path = write_model(
        tmp_path / "m.onnx", DETECTOR, w=np.ones((2, 3, 1, 1)) / 3, still=np.zeros((12, 2, 1, 1)),
        table=np.array([0, -1, 3]), places=BOXES, head=head, bias=np.array([3.0, 2, 3, -9, -9, -9]),
    )  # fmt: skip
    model = client.upload(path).using("a")
    x = np.ones((1, 3, 32, 32), "f")
    assert len(model.decide(x)[0].classes) == 1
    assert [(flip.channel, flip.before, flip.after) for flip in model.sweep(x)] == [(1, -1, 0)]


@pytest.mark.parametrize("classes", [1, 5])
def test_overlaps_are_suppressed_across_blocks_as_one_by_one(classes):
    generator = np.random.default_rng(classes)
    count = 3 * SUPPRESSED_BLOCK + 5
    corners = 0.6 * generator.random((count, 2))
    boxes = np.hstack([corners, corners + 0.1 + 0.3 * generator.random((count, 2))])
    labels = generator.integers(classes, size=count)
    candidates = [(1 - place / count, labels[place], boxes[place]) for place in range(count)]
    expected = [score for score, _, _ in objects_among(candidates)]
    assert [candidates[place][0] for place in suppress_overlaps(boxes, labels)] == expected
    assert SUPPRESSED_BLOCK < len(expected) < count
