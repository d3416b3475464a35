"""Run each image many times with dropout, and gather every score of how far to trust its answer."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from PIL import Image

from weaklink import remote
from weaklink.arrays import Array
from weaklink.page.thumbnails import heat, picture
from weaklink.records.commit import Commit
from weaklink.statistics import auroc
from weaklink.subject.prepared import NO_LABEL, Prepared
from weaklink.subject.subject import Subject
from weaklink.uncertainty.record import MAPS, Trust
from weaklink.uncertainty.scores import SCORES, ScoreName, one_pass_scores
from weaklink.uncertainty.trust import Answers

# The picture of a map shows this variance at full brightness.
FULL_SCALE = 0.25


class Measurements:
    """Holds each image's scores, in the order of the data's rows."""

    def __init__(self, subject: Subject, data: Prepared) -> None:
        self._subject = subject
        self._data = data
        self._dropout_rows: list[dict[str, object]] = []
        self._scores: dict[ScoreName, list[float]] = defaultdict(list)
        self._predictions: list[int] = []
        # Each image's map of variance by its name, unless the maps are written to a folder.
        self.maps: dict[str, Array] = {}

    def take(
        self,
        factors: dict[str, Array],
        commit: Commit | None,
        with_pictures: bool,
        advance: Callable[[int], None],
    ) -> None:
        """Run every image.

        Only a model that decides each pixel has maps. They can be large, so if there is a commit,
        each is written as it arrives and is not kept.
        """
        model = self._subject.model
        data = self._data
        decides_pixels = self._subject.task.decides_pixels
        for row, perturbed in enumerate(remote.perturb(model, data.inputs, factors)):
            cells: dict[str, object] = {
                "image": data.dataset.ids[row],
                "uncertainty": float(perturbed.variance.mean()),
                "baseline": float(1 - perturbed.confidence.mean()),
            }
            if decides_pixels:
                self._scores["confidence"].append(float(perturbed.confidence.mean()))
                if commit:
                    cells["map"] = _write_map(commit, data, row, perturbed.variance, with_pictures)
                else:
                    self.maps[data.dataset.ids[row]] = perturbed.variance
            else:
                cells |= _class_cells(data, row, perturbed.prediction.item())
                if perturbed.scores is not None and not model.info.low_precision:
                    self._add_class_scores(perturbed.scores)
            self._scores["dropout"].append(float(perturbed.variance.mean()))
            self._dropout_rows.append(cells)
            advance(1)

        if not (decides_pixels or self._predictions):
            # A threshold must hold in the user's program, where low precision rounds otherwise.
            for batch in remote.predict(model, data.inputs, as_shipped=True):
                for class_scores in batch:
                    self._add_class_scores(class_scores)

    def _add_class_scores(self, class_scores: Array) -> None:
        self._predictions.append(int(class_scores.argmax()))
        are_probabilities = self._subject.model.info.probabilities
        for name, value in one_pass_scores(class_scores, are_probabilities).items():
            self._scores[name].append(value)

    def _signed(self, name: ScoreName) -> Array:
        return np.multiply(SCORES[name].sign, self._scores[name])

    def answers(self) -> Answers:
        """Grade a classifier's answers. An image that has no label counts as wrong."""
        scores = {name: self._signed(name) for name in SCORES}
        return Answers(scores, self._data.labels == self._predictions)

    def by_dropout(self) -> pa.Table:
        """Make a table of the images, with the highest variance first."""
        return pa.Table.from_pylist(self._dropout_rows).sort_by([("uncertainty", "descending")])

    def least_trusted(self, trust: Trust) -> pa.Table:
        """Make a table of the images and all their scores, with the least trusted first."""
        values = self._signed(trust.score)
        threshold = trust.rule and trust.rule.threshold
        rows = []
        for row in np.argsort(values, kind="stable").tolist():
            cells: dict[str, object] = {"image": self._data.dataset.ids[row], "row": row}
            cells |= {name: self._scores[name][row] for name in SCORES if name in self._scores}
            if self._predictions:
                cells |= _class_cells(self._data, row, self._predictions[row])
            if threshold:
                cells["passed_on"] = bool(values[row] < SCORES[trust.score].sign * threshold.value)
            rows.append(cells)
        return pa.Table.from_pylist(rows)


def error_auroc(ranking: pa.Table, column: str) -> float | None:
    """Measure how well a column tells the wrong images from the right ones, if there are both."""
    if "label" not in ranking.column_names or ranking["label"].null_count:
        return None
    is_wrong = ranking["label"].to_numpy() != ranking["prediction"].to_numpy()
    if is_wrong.all() or not is_wrong.any():
        return None
    return auroc(is_wrong, ranking[column].to_numpy())


def _class_cells(data: Prepared, row: int, prediction: int) -> dict[str, object]:
    label = None if data.labels[row] == NO_LABEL else int(data.labels[row])
    return {
        "prediction": prediction,
        "label": label,
        "prediction_name": data.names[prediction],
        "label_name": None if label is None else data.names[label],
    }


def _write_map(
    commit: Commit, data: Prepared, row: int, variance: Array, with_picture: bool
) -> str:
    """Write one image's map as numbers and as a picture, and return the picture's name."""
    with commit.file(f"{MAPS}/{row}.npy") as file:
        np.save(file, variance)
    beneath = picture(data, row)
    if not with_picture:
        beneath = Image.new("RGB", beneath.size)
    name = f"{MAPS}/{row}.png"
    with commit.file(name) as file:
        heat(beneath, variance / FULL_SCALE, max(variance.shape)).save(file, "PNG")
    return name
