"""The steering search saves work, and still chooses as if it ran every candidate on every image."""

import numpy as np

from weaklink.progress import Deadline
from weaklink.repair.steering import search
from weaklink.tasks.cases import OUTCOME

IMAGES = 600
SOURCE, TARGET, OTHER = 0, 1, 9
CHANNELS = [("a", index) for index in range(60)]


def steered():
    """Steer a model whose first 12 channels move a few predictions, and whose others do much harm."""
    images = np.zeros(IMAGES, OUTCOME)
    images["row"] = range(IMAGES)
    images["label"] = images["prediction"] = images["row"] % 5
    generator = np.random.default_rng(0)
    is_mild = np.arange(len(CHANNELS))[:, None] < 12
    moves = generator.random((len(CHANNELS), IMAGES)) < 0.03
    harms = generator.random((len(CHANNELS), IMAGES)) < np.where(is_mild, 0.001, 0.3)
    runs = []

    def classify(some, sets):
        runs.extend((channels, row) for channels in sets for row in some["row"].tolist())
        answers = []
        for channels in sets:
            cells = np.ix_([index for _, index in channels], some["row"])
            is_moved = moves[cells].any(axis=0) & (some["prediction"] == SOURCE)
            moved = np.where(is_moved, TARGET, some["prediction"])
            answers.append(np.where(harms[cells].any(axis=0), OTHER, moved))
        return np.array(answers)

    finder = search.SteeringSearch(images, classify, search.Goal(SOURCE, TARGET, 0.08))
    return finder.run(CHANNELS, passes=60 * 420, deadline=Deadline(None)), runs


def test_hopeless_candidates_leave_early_and_change_nothing(monkeypatch):
    chosen, runs = steered()
    assert len(chosen) >= 3
    assert all(index < 12 for _, index in chosen)

    monkeypatch.setattr(search, "CLEAR_GAP", 1e9)
    expected, all_runs = steered()
    assert chosen == expected
    assert len(runs) < 0.5 * len(all_runs)
