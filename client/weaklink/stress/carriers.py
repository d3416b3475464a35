"""Name the few channels that carry a condition's harm, or find that it is spread out.

Some of the harmed images choose the channels. Others then prove them: with those channels at their
clean values, the model must get back what it lost, and with as many random channels it must not.
"""

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.clean_run import GradedRun
from weaklink.conditions.changed import ChangedImages
from weaklink.layers import Channel, channel_name, random_like
from weaklink.progress import Reporter
from weaklink.statistics import CONTROL_DRAWS, RandomStream, effective_size, mean_interval, wilson
from weaklink.stress.carriers_schema import (
    LEAST_RESTORED,
    TIMES_CONTROL,
    Carriers,
    Restoration,
    Verdict,
)
from weaklink.stress.carriers_search import PatchedRuns, best_channels, searched_layers
from weaklink.stress.goodness import goodness
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject
from weaklink.tasks.estimates import NOTICEABLE
from weaklink.tasks.task import Task

# One image in this many of the data's chooses, within these bounds. Twice as many prove.
SEARCH_ONE_IN = 30
FEWEST_SEARCH_IMAGES = 6
MOST_SEARCH_IMAGES = 16
PROOF_TO_SEARCH = 2
FEWEST_HARMED = 9


def find_carriers(
    subject: Subject,
    data: Prepared,
    changed: ChangedImages,
    harmed: Array,
    *,
    seed: int,
    reporter: Reporter,
) -> Carriers:
    """Traces the harm that the condition does to the `harmed` rows. It must not move the picture."""
    if changed.moves:
        raise ValueError("Two runs cannot be patched position by position if the picture moves.")
    condition = str(changed.condition)
    words = changed.condition.words
    layers = searched_layers(subject.model)
    if not layers:
        return Carriers(condition=condition, words=words, verdict="no_layers")
    search_rows, proof_rows = _split(data, harmed, seed)
    if len(search_rows) + len(proof_rows) < FEWEST_HARMED:
        return Carriers(condition=condition, words=words, verdict="too_few_images")

    runs = PatchedRuns(subject.model.using(layers), changed.inputs, data.inputs)
    with reporter.task("Tracing the harm to channels", None):
        channels, used_gradients = best_channels(runs, search_rows)
        verdict, proof = _prove(runs, subject.task, data, proof_rows, channels, seed)
    return Carriers(
        condition=condition,
        words=words,
        verdict=verdict,
        channels=channels,
        names=[channel_name(layers, channel) for channel in channels],
        proof=proof,
        search_images=len(search_rows),
        searched_channels=sum(layer.channels for layer in layers),
        used_gradients=used_gradients,
        passes=runs.passes,
    )


def _split(data: Prepared, harmed: Array, seed: int) -> tuple[Array, Array]:
    """Draws the rows that choose and those that prove. No picture is in both, even as a copy."""
    rows = np.sort(harmed)
    _, firsts = np.unique([data.value_hashes[row] for row in rows], return_index=True)
    rows = RandomStream.CARRIERS.generator(seed).permutation(rows[firsts])
    wanted = np.clip(len(data.dataset) // SEARCH_ONE_IN, FEWEST_SEARCH_IMAGES, MOST_SEARCH_IMAGES)
    count = min(int(wanted), len(rows) // (1 + PROOF_TO_SEARCH))
    return rows[:count], rows[count:][: PROOF_TO_SEARCH * int(wanted)]


def _prove(
    runs: PatchedRuns, task: Task, data: Prepared, rows: Array, channels: list[Channel], seed: int
) -> tuple[Verdict, Restoration | None]:
    generator = RandomStream.CARRIERS.generator(seed)
    controls = [random_like(channels, runs.model.layers, generator) for _ in range(CONTROL_DRAWS)]
    images = runs.run(rows, [channels, *controls], with_decisions=True)
    by_run = [list(run) for run in zip(*(image.decisions for image in images), strict=True)]
    gradings = [GradedRun(data) for _ in by_run]
    for grading, decisions in zip(gradings, by_run, strict=True):
        grading.grade(rows, decisions, by_run[0])
    clean, changed, *patched = (goodness(task, grading, rows) for grading in gradings)

    # A quantized model that was harmed as it ships may not be harmed here.
    is_harmed = clean - changed > NOTICEABLE
    if is_harmed.sum() < 2:
        return "too_few_images", None
    lost = (clean - changed)[is_harmed]
    shares = np.clip((np.array(patched) - changed)[:, is_harmed] / lost, 0, 1)
    restored = float(np.average(shares[0], weights=lost))
    proof = Restoration(
        images=len(lost),
        restored=restored,
        interval=wilson(restored, effective_size(lost)),
        control=float(np.average(shares[1:].mean(axis=0), weights=lost)),
    )
    if restored < max(LEAST_RESTORED, TIMES_CONTROL * proof.control):
        return "spread", proof
    least_lead, _ = mean_interval(shares[0] - shares[1:].mean(axis=0), step=0.5)
    return "few" if least_lead > 0 else "unproven", proof
