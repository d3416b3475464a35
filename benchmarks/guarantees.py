"""How often the accuracy that `weaklink uncertainty` guarantees falls short on new images.

    python benchmarks/guarantees.py [FOLDER]...

Each trial draws labelled images from a population whose true accuracy is known at any threshold.
Two populations are made up. Each FOLDER, of a run with labels, adds its own images as another.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.csv

from weaklink.arrays import Array
from weaklink.uncertainty.record import LEAST_TRUSTED, Trust
from weaklink.uncertainty.scores import SCORES
from weaklink.uncertainty.trust import Answers, find_trust

TRIALS = 300
POPULATION = 200_000
# Each case is a number of labelled images, and the accuracy wanted.
CASES = [(500, 0.9), (500, 0.95), (2000, 0.95)]
HEADERS = [
    "Population", "Labels", "Wanted", "Guarantee given", "Falls short", "With no bound",
    "Passed on: said, true", "Accuracy: said, true", "Given with the labels asked for",
]  # fmt: skip


def made_up(chance_right: Array, confidence: Array, generator: np.random.Generator) -> Answers:
    """Makes a population in which every other score is the confidence with some noise."""
    scores = {
        name: confidence * generator.uniform(0.9, 1, len(confidence)) - (score.sign < 0)
        for name, score in SCORES.items()
    }
    # The errors are spread evenly, so that the population has the very accuracy that is meant.
    is_wrong = np.diff(np.floor(np.cumsum(1 - chance_right)), prepend=0) > 0
    return Answers(scores | {"confidence": confidence}, ~is_wrong)


def calibrated(size: int = POPULATION) -> Answers:
    """Makes a model that is right as often as its confidence says."""
    generator = np.random.default_rng(0)
    confidence = np.sort(generator.beta(2, 0.4, size))
    return made_up(confidence, confidence, generator)


def just_short(target: float, size: int = POPULATION) -> Answers:
    """Makes the worst case: a model that misses the target by a little at every threshold."""
    generator = np.random.default_rng(0)
    return made_up(np.full(size, target - 0.002), np.sort(generator.random(size)), generator)


def of_run(folder: Path) -> Answers:
    table = pyarrow.csv.read_csv(folder / LEAST_TRUSTED)
    scores = {name: score.sign * table[name].to_numpy() for name, score in SCORES.items()}
    return Answers(scores, table["label"].to_numpy() == table["prediction"].to_numpy())


def truth(population: Answers, trust: Trust) -> tuple[float, float]:
    """Gives the share of the population that a guaranteed rule passes on, and the accuracy on the rest."""
    assert trust.rule
    assert trust.rule.threshold
    is_kept = (
        population.scores[trust.score] >= SCORES[trust.score].sign * trust.rule.threshold.value
    )
    return 1 - float(is_kept.mean()), float(population.is_right[is_kept].mean())


def naive_falls_short(population: Answers, sample: Answers, target: float) -> bool:
    """Tries the lowest confidence at which the sample itself reaches the target."""
    thresholds = np.unique(sample.scores["confidence"])
    reaching = thresholds[sample.counts("confidence", thresholds).accuracies >= target]
    if not len(reaching):
        return False
    is_kept = population.scores["confidence"] >= reaching[0]
    return bool(population.is_right[is_kept].mean() < target)


def simulate(population: Answers, labels: int, target: float, trials: int) -> Counter[str]:
    """Sums what happens over some seeded trials."""
    generator = np.random.default_rng(1)
    totals: dict[str, float] = Counter()

    def draw(count: int) -> Answers:
        return population.of_rows(generator.integers(len(population), size=count))

    for trial in range(trials):
        sample = draw(labels)
        trust = find_trust(sample, target, None, trial)
        assert trust.rule
        totals["naive"] += naive_falls_short(population, sample, target)
        if threshold := trust.rule.threshold:
            passed_on, accuracy = truth(population, trust)
            totals["given"] += 1
            totals["short"] += accuracy < target
            totals["said passed on"] += threshold.passed_on
            totals["passed on"] += passed_on
            totals["said accuracy"] += threshold.accuracy
            totals["accuracy"] += accuracy
        elif (needed := trust.rule.labels_needed) and needed <= POPULATION / 10:
            again = find_trust(draw(needed), target, None, trial).rule
            totals["asked"] += 1
            totals["given then"] += bool(again and again.threshold)
    return Counter(totals)


def cells(totals: Counter[str]) -> list[str]:
    def mean(key: str, among: str) -> str:
        return f"{totals[key] / totals[among]:.1%}" if totals[among] else "-"

    return [
        *(f"{totals[key] / TRIALS:.1%}" for key in ("given", "short", "naive")),
        *(f"{mean(f'said {x}', 'given')}, {mean(x, 'given')}" for x in ("passed on", "accuracy")),
        f"{totals['given then']} of {totals['asked']}",
    ]


def main() -> None:
    populations = {"calibrated": calibrated(), **{x: of_run(Path(x)) for x in sys.argv[1:]}}
    print(" | ".join(HEADERS))
    for labels, target in CASES:
        for name, population in ({"just short": just_short(target)} | populations).items():
            totals = simulate(population, labels, target, TRIALS)
            print(" | ".join([name, str(labels), f"{target:.0%}", *cells(totals)]), flush=True)


if __name__ == "__main__":
    main()
