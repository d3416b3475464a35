"""When a channel is said to be one class's alone."""

import numpy as np
import pyarrow as pa
import pytest

from support import class_flips
from weaklink.audit.confusion.dependence import dependences
from weaklink.layers import Layer

LAYERS = [Layer.model_construct(tensor="a")]


def found(lost, right):
    """One channel takes so many right answers from each class, which has so many."""
    rows = [
        (0, image, 1, label, label, 99)
        for label, count in enumerate(lost)
        for image in range(count)
    ]
    labels = np.repeat(np.arange(len(right)), right)
    cases = pa.table({"label": labels, "prediction": labels, "split": ["swept"] * len(labels)})
    return dependences(class_flips(*np.array(rows).T), LAYERS, cases)


def test_a_channel_that_spares_the_other_classes_is_one_class_alone():
    ((label, (own,)),) = found([1, 8], [20] * 10).items()
    assert label == 1
    assert own.channel == ("a", 1)
    assert own.lost == 8
    assert own.right == 20
    assert own.others_share == pytest.approx(1 / 180)


@pytest.mark.parametrize(
    ("lost", "right"),
    [
        pytest.param([8, 6], [20] * 10, id="shared by two"),
        pytest.param([2], [20] * 10, id="too few to tell"),
        pytest.param([5] * 8, [10] + [160] * 9, id="a rare class, and seven that lose as many"),
        pytest.param([3] + [2] * 7, [4] * 100, id="seven that each lose too few to count"),
        pytest.param([24] + [3] * 7, [150] * 10, id="seven that together lose nearly as many"),
        pytest.param([10, 2], [50, 2] + [50] * 8, id="a rare class that loses all"),
    ],
)
def test_no_class_depends_alone_on_a_channel_that_others_need_too(lost, right):
    assert found(lost, right) == {}
