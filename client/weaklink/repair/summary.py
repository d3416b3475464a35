"""Put a repair's choice and its proof together, as repair.json."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from weaklink.export import Gains
from weaklink.model import Model
from weaklink.repair.attempts import Baseline
from weaklink.repair.bias import bias_that_mends, by_class
from weaklink.repair.proof import Proof
from weaklink.repair.record import (
    LEAST_RECOVERY,
    ChannelGain,
    FailureConfusion,
    Method,
    RepairSummary,
    Split,
    Verdict,
)
from weaklink.subject.prepared import Prepared
from weaklink.subject.record import RunIdentity
from weaklink.subject.subject import Subject

# A class counts among those that the failures are given if it has this share of them.
WRONG_CLASS_SHARE = 0.25


@dataclass(frozen=True)
class Choice:
    """The channels to scale, before they are proved."""

    method: Method
    gains: Gains
    # They lose this accuracy on the fitted images, with a margin. A search goes by this figure.
    fitted_loss: float = 0
    # A repair that mends clearly more would lose this much, if the budget ruled one out.
    fuller_loss: float | None = None
    was_cut_short: bool = False


def summary_of(
    subject: Subject,
    data: Prepared,
    settings: RunIdentity,
    choice: Choice,
    baseline: Baseline,
    proof: Proof,
    budget: float,
    notes: list[str],
) -> RepairSummary:
    samples = proof.samples
    scaled = _scaled_channels(subject.model, choice.gains)
    verdict = _verdict(choice, proof, budget)
    has_failures = len(samples.fitted_failures) > 0
    bias = bias_that_mends(baseline, budget) if has_failures else np.zeros(0)
    answers = baseline.logs.failures.argmax(axis=1)
    given = np.bincount(answers[answers != samples.fitted_failures.labels])
    unseen = int(samples.is_unseen.sum())
    return RepairSummary(
        settings=settings,
        model_name=subject.model.files.path.name,
        spec=subject.spec,
        reading=subject.reading,
        classes=data.names,
        labelled=data.is_labelled,
        layers=subject.model.layers,
        method=choice.method,
        max_accuracy_loss=budget,
        verdict=verdict,
        needed_budget=_needed_budget(choice, proof, verdict),
        was_cut_short=choice.was_cut_short,
        exported=None,
        channels=[gain.channel for gain in scaled],
        gains=scaled,
        failures=Split(fitted=samples.distinct_failures, unseen=len(samples.proving.failures)),
        failures_are_pasted=samples.are_pasted,
        cues=proof.per_cue(),
        conditions=proof.per_condition(),
        condition_gain=proof.condition_gain,
        failure_confusions=_failure_confusions(baseline, proof),
        ordinary=Split(fitted=len(samples.is_unseen) - unseen, unseen=unseen),
        wrong_classes=np.flatnonzero(given >= max(WRONG_CLASS_SHARE * given.sum(), 1)).tolist(),
        before=proof.figures(proof.before),
        after=proof.figures(proof.after),
        loss_interval=proof.loss_interval,
        biased=proof.figures(proof.before.plus(bias)) if has_failures else None,
        bias=by_class(bias),
        per_class=proof.per_class(),
        crutches=proof.reliances(),
        notes=notes,
    )


def _verdict(choice: Choice, proof: Proof, budget: float) -> Verdict:
    """Judge the repair. Channels that the user chose need mend nothing, but must change something."""
    achieves = proof.changes_scores if choice.method == "chosen" else proof.mends_failures
    if not achieves:
        return "achieves nothing"
    return "over budget" if proof.least_budget > budget else "repaired"


def _needed_budget(choice: Choice, proof: Proof, verdict: Verdict) -> float | None:
    """Find the budget, in whole points, at which the search takes the repair and the proof passes it."""
    gain = proof.condition_gain
    has_room = gain is None or gain.harm - gain.amount >= LEAST_RECOVERY * gain.harm
    if verdict == "over budget":
        loss = max(choice.fitted_loss, proof.least_budget)
    elif choice.fuller_loss is not None and has_room:
        loss = choice.fuller_loss
    else:
        return None
    return min(math.ceil(round(100 * loss, 9)) / 100, 1)


def _scaled_channels(model: Model, gains: Gains) -> list[ChannelGain]:
    """List the channels whose gains are not 1, the furthest from it first."""
    scaled = [
        ChannelGain(
            channel=(tensor, index),
            gain=gains[tensor][index],
            fill=model.fills[tensor][index] if model.fills else model.layer(tensor).zero,
        )
        for tensor in gains
        for index in np.flatnonzero(gains[tensor] != 1).tolist()
    ]
    return sorted(scaled, key=lambda channel: -abs(channel.gain - 1))


def _failure_confusions(baseline: Baseline, proof: Proof) -> list[FailureConfusion]:
    """Count the failures by their label and their wrong answer, the most frequent first."""
    samples = proof.samples
    # The distinct failures come before the other images that were fitted with them.
    distinct = slice(samples.distinct_failures)
    labels = np.concatenate(
        [samples.fitted_failures.labels[distinct], samples.proving.failures.labels]
    )
    logs = np.concatenate([baseline.logs.failures[distinct], proof.before.failures])
    counts = Counter(zip(labels.tolist(), logs.argmax(axis=1).tolist(), strict=True))
    return [
        FailureConfusion(label=label, prediction=prediction, images=images)
        for (label, prediction), images in counts.most_common()
    ]
