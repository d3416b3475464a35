"""Settle a classifier's preprocessing and its class order by its labels."""

from collections.abc import Sequence

import numpy as np

from weaklink.data.labels import agreement
from weaklink.progress import Reporter
from weaklink.subject.calibration.candidates import as_options
from weaklink.subject.calibration.race import ClassRace, Score
from weaklink.subject.calibration.search import FEWEST_IMAGES
from weaklink.subject.calibration.settle import Calibration, in_race_order, race_rows
from weaklink.subject.calibration.survey import Survey
from weaklink.subject.label_checks import ClassOrder, best_order, check_labels

# Below this accuracy, other candidates are asked about the labels too.
POOR = 0.5
# Of a class that looks exchanged with another, how many images are predicted to make sure.
IMAGES_PER_SUSPECT = 12
MOST_SUSPECTS = 12


class ClassCalibration(Calibration[ClassOrder]):
    def __init__(
        self, data: Survey, orders: Sequence[ClassOrder], trust: bool, reporter: Reporter
    ) -> None:
        self._orders = orders
        rows = race_rows(data, FEWEST_IMAGES)
        self._class_race = ClassRace(data.model, data.reader, rows, [x.labels for x in orders])
        super().__init__(data, self._class_race, trust, reporter)

    def _support(self, best: Score) -> str:
        return f"checked against the predictions on {len(best.right)} images"

    def _checked_labels(self, best: Score) -> ClassOrder:
        candidate = best.candidate
        model = self._data.model
        rows = self._race.rows
        own = self._class_race.by_candidate[candidate].predictions
        order = max(self._orders, key=lambda x: np.sum(x.labels[rows] == own))
        suspects = agreement.exchanged_classes(order.labels[rows], own)[:MOST_SUSPECTS]
        rest = in_race_order(self._data.reader.dataset)[len(rows) :]
        more = [
            x for label in suspects for x in rest[order.labels[rest] == label][:IMAGES_PER_SUSPECT]
        ]
        if more:
            scores = model.predict(self._data.reader.inputs(candidate.preprocessing).subset(more))
            rows = np.concatenate([rows, more])
            own = np.concatenate([own, scores.argmax(axis=1)])
        is_poor = np.mean(own == order.labels[rows]) < POOR
        others = self._class_race.witnesses(order.labels) if is_poor and not self._trust else []
        tried = (
            as_options(candidate, False) if candidate.preprocessing else "these inputs as they are"
        )
        if (scan := self._data.scan).dtypes:
            tried += f" (the stored values run from {scan.low:.4g} to {scan.high:.5g})"
        check_labels(model, order, rows, [own, *others], tried, self._trust, self._reporter)
        return best_order(self._orders, rows, own, self._trust)
