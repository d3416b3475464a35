"""Move predictions from one class to another by turning channels off, within an accuracy budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.confusion.evaluator import ChannelSets
from weaklink.layers import Channel
from weaklink.progress import Deadline

MOST_STEPS = 40
FINALISTS = 6
FEWEST_CANDIDATES = 16
FEWEST_IMAGES = 48
# How many moved predictions one more error is worth, in each run of the search. A low price runs
# at the budget, and a high one spares the other classes.
PRICES = (0.8, 0.4, 1.2)
MARGIN = 1
# A search finds answers that turn right by luck, which other images do not repeat. So each counts less.
GAIN_CREDIT = 0.25


@dataclass(frozen=True)
class SweptImages:
    """In an order whose every prefix is balanced by class."""

    labels: Array
    # With nothing off.
    clean: Array
    # (sets, places of images) -> predicted classes [sets, images].
    classify: Callable[[ChannelSets, Array], Array]

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Goal:
    source: int
    target: int

    def moved(self, before: Array, after: Array) -> Array:
        return np.asarray((before == self.source) & (after == self.target))


@dataclass(frozen=True)
class Attempt:
    channels: tuple[Channel, ...]
    moved: int
    # Right answers lost, less some credit for those gained.
    lost: float


def search(
    swept: SweptImages,
    goal: Goal,
    candidates: Sequence[Channel],
    loss: float,
    passes: float,
    deadline: Deadline,
) -> list[Attempt]:
    """Every set met that keeps within the loss, with a margin, the one that moves most first.

    Each step adds or removes the channel that gains most. `passes` is the work for one step.
    """
    candidates = candidates[: max(int(passes / min(len(swept), 256)), FEWEST_CANDIDATES)]
    room = max(int(passes / max(len(candidates), 1)), FEWEST_IMAGES)
    sample, weights = _screening_sample(swept, goal, room)

    def outcomes(
        sets: Sequence[tuple[Channel, ...]], images: Array, weights: Array
    ) -> tuple[Array, Array]:
        """For each set: the predictions that it moves, and the right answers that it loses."""
        after = swept.classify(sets, images)
        before = swept.clean[images]
        labels = swept.labels[images]
        lost = (before == labels).astype(int) - (after == labels)
        lost = np.where(lost < 0, GAIN_CREDIT * lost, lost)
        return goal.moved(before, after) @ weights, lost @ weights

    # Other images will lose about one standard error more than those that a set is chosen on.
    allowed = max(loss * len(swept) - MARGIN * np.sqrt(loss * len(swept)), 0)
    known: dict[tuple[Channel, ...], Attempt] = {(): Attempt((), 0, 0)}
    for price in PRICES if room >= 256 else PRICES[:1]:
        current = known[()]

        def worth(moved: Array, lost: Array, price: float = price) -> Array:
            return np.where(lost <= allowed, moved - price * lost, -lost)

        for _ in range(MOST_STEPS if candidates else 0):
            if len(known) > 1 and deadline.is_past:
                break
            sets = [tuple(sorted({*current.channels} ^ {channel})) for channel in candidates]
            order = np.argsort(-worth(*outcomes(sets, sample, weights)), kind="stable")
            sets = [sets[i] for i in order[:FINALISTS]]
            moved, lost = outcomes(sets, np.arange(len(swept)), np.ones(len(swept), int))
            known |= {
                x: Attempt(x, int(m), float(n)) for x, m, n in zip(sets, moved, lost, strict=True)
            }
            if worth(moved, lost).max() <= current.moved - price * current.lost:
                break
            current = known[sets[int(worth(moved, lost).argmax())]]
    within = [attempt for attempt in known.values() if attempt.lost <= allowed]
    return sorted(within, key=lambda x: (-x.moved, x.lost, len(x.channels)))


def _screening_sample(swept: SweptImages, goal: Goal, size: int) -> tuple[Array, Array]:
    """Images, of which up to half may move, and how many each one stands for."""
    sources = np.flatnonzero(swept.clean == goal.source)
    others = np.flatnonzero(swept.clean != goal.source)
    some_sources = sources[: size // 2]
    some_others = others[: size - len(some_sources)]
    counts = [len(some_sources), len(some_others)]
    weights = np.repeat([len(sources), len(others)] / np.maximum(counts, 1), counts)
    return np.concatenate([some_sources, some_others]), weights


def plain_bias(logs: Array, labels: Array, goal: Goal, moved: int) -> Array:
    """What to add to log-probabilities [images, classes] to move as many, losing least accuracy."""
    if not moved:
        return np.zeros(logs.shape[1])
    own = logs[logs.argmax(axis=1) == goal.source]
    options = list[Array]()
    for raised in (1.0, 0.75, 0.5, 0.25):
        direction = np.zeros(logs.shape[1])
        direction[[goal.target, goal.source]] = raised, raised - 1
        # An image moves once the target has passed every other class.
        rivals = np.arange(len(direction)) != goal.target
        gaps = own[:, rivals] - own[:, [goal.target]]
        needed = (gaps / (raised - direction[rivals])).max(axis=1)
        options.append(direction * (np.sort(needed)[min(moved, len(needed)) - 1] + 1e-9))
    return max(options, key=lambda bias: np.sum((logs + bias).argmax(axis=1) == labels))
