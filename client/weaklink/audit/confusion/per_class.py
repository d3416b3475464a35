"""Each class's recall and real confusions, from the clean predictions."""

from collections import Counter

import numpy as np
import pyarrow as pa

from weaklink.arrays import Array
from weaklink.audit.schema import Clean, Mistake, PerClass
from weaklink.statistics import sample_weights

LISTED_MISTAKES = 5


def per_class(predicted: pa.Table, sizes: Array, sweepable: Array) -> list[PerClass]:
    """`sizes` and `sweepable` count the images of each class in the data."""
    labels = predicted["label"].to_numpy()
    predictions = predicted["prediction"].to_numpy()
    counts = np.bincount(labels, minlength=len(sizes))

    def recalls(column: str) -> list[float | None]:
        if column not in predicted.column_names:
            return [None] * len(sizes)
        right = np.bincount(labels, predicted[column].to_numpy() == labels, len(sizes))
        return [r / n if n else None for r, n in zip(right.tolist(), counts.tolist(), strict=True)]

    wrong = labels != predictions
    mistakes: dict[int, list[Mistake]] = {}
    pairs = Counter(zip(labels[wrong].tolist(), predictions[wrong].tolist(), strict=True))
    for (label, other), images in sorted(pairs.items(), key=lambda item: (-item[1], item[0])):
        mistakes.setdefault(label, []).append(Mistake(other=other, images=images))
    plain = recalls("prediction")
    shipped = recalls("shipped")
    return [
        PerClass(
            class_index=index,
            images=int(sizes[index]),
            sweepable=int(sweepable[index]),
            predicted=int(counts[index]),
            recall=plain[index],
            shipped_recall=shipped[index],
            confusions=mistakes.get(index, [])[:LISTED_MISTAKES],
        )
        for index in np.flatnonzero(sizes).tolist()
    ]


def clean_summary(predicted: pa.Table, sizes: Array) -> Clean:
    labels = predicted["label"].to_numpy()
    predictions = predicted["prediction"].to_numpy()
    weights = sample_weights(labels, sizes)
    accuracy = float(np.average(predictions == labels, weights=weights))
    if "shipped" not in predicted.column_names:
        return Clean(images=len(labels), accuracy=accuracy)
    shipped = predicted["shipped"].to_numpy()
    return Clean(
        images=len(labels),
        accuracy=accuracy,
        shipped_accuracy=float(np.average(shipped == labels, weights=weights)),
        shipped_differences=int(np.sum(shipped != predictions)),
    )
