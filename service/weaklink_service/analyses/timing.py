"""Time some files against each other, fairly and in a fraction of a second."""

import statistics
import time
from collections.abc import Sequence

from weaklink_proto.tensors import Array
from weaklink_service.engine.shipped import ShippedFile

# Rounds go on until this much time is spent, or until there are enough of them.
SECONDS = 0.3
FEWEST_ROUNDS = 3
MOST_ROUNDS = 25


def seconds_per_image(files: Sequence[ShippedFile], image: Array) -> list[float]:
    """Measure each file's median time for one image. A fixed batch's time is shared by its rows.

    The files take turns, so that whatever else slows the machine slows them alike. The clock is
    this thread's, on which a session does all its work, so it leaves out any wait for a core.
    The median leaves out a first run, which is slow.
    """
    rounds: list[list[float]] = []
    spent = 0.0
    while len(rounds) < FEWEST_ROUNDS or (spent < SECONDS and len(rounds) < MOST_ROUNDS):
        rounds.append([_seconds(file, image) for file in files])
        spent += sum(rounds[-1])
    medians = map(statistics.median, zip(*rounds, strict=True))
    return [median / file.source.batch for file, median in zip(files, medians, strict=True)]


def _seconds(file: ShippedFile, image: Array) -> float:
    started = time.thread_time()
    file.run(image)
    return time.thread_time() - started
