"""Put a repair's choice and its proof together, as repair.json."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from weaklink.export import Gains
from weaklink.model import Model
from weaklink.repair.attempts import Baseline
from weaklink.repair.bias import plain_bias
from weaklink.repair.proof import Proof
from weaklink.repair.record import (
    ChannelGain,
    FailureConfusion,
    Method,
    RepairSettings,
    RepairSummary,
    Split,
    Verdict,
)
from weaklink.subject.prepared import Prepared
from weaklink.subject.subject import Subject

# A class counts among those that the failures are given if it has this share of them.
WRONG_CLASS_SHARE = 0.25


@dataclass(frozen=True)
class Choice:
    """The channels to turn down, before they are proved."""

    method: Method
    gains: Gains
    # The accuracy that they lose on the fitted images, with a margin. A search goes by this.
    fitted_loss: float = 0
    # The same for a repair that mends clearly more, if the budget ruled one out.
    fuller_loss: float | None = None
    was_cut_short: bool = False


def summary_of(
    subject: Subject,
    data: Prepared,
    settings: RepairSettings,
    choice: Choice,
    baseline: Baseline,
    proof: Proof,
    budget: float,
    notes: list[str],
) -> RepairSummary:
    samples = proof.samples
    lowered = _lowered_channels(data.model, choice.gains)
    verdict = _verdict(choice, proof, budget)
    has_failures = len(samples.failures) > 0
    bias = plain_bias(baseline, budget) if has_failures else np.zeros(0)
    given = np.bincount(baseline.failures.argmax(axis=1))
    unseen = int(samples.is_unseen.sum())
    return RepairSummary(
        settings=settings,
        model_name=data.model.files.path.name,
        spec=subject.spec,
        reading=subject.reading,
        classes=data.names,
        labelled=data.is_labelled,
        layers=data.model.layers,
        method=choice.method,
        max_accuracy_loss=budget,
        verdict=verdict,
        needed_budget=_needed_budget(choice, proof, verdict),
        was_cut_short=choice.was_cut_short,
        exported=None,
        channels=[own.channel for own in lowered],
        gains=lowered,
        failures=Split(fitted=samples.distinct_failures, unseen=len(samples.unseen_failures)),
        failures_are_pasted=samples.are_pasted,
        failure_confusions=_failure_confusions(baseline, proof),
        ordinary=Split(fitted=len(samples.all_ordinary) - unseen, unseen=unseen),
        wrong_classes=np.flatnonzero(given >= max(WRONG_CLASS_SHARE * given.sum(), 1)).tolist(),
        before=proof.figures(proof.before),
        after=proof.figures(proof.after),
        loss_interval=proof.loss_interval,
        biased=proof.figures(proof.before, bias) if has_failures else None,
        bias={index: float(bias[index]) for index in np.flatnonzero(bias).tolist()},
        per_class=proof.per_class(),
        crutches=proof.reliances(),
        notes=notes,
    )


def _verdict(choice: Choice, proof: Proof, budget: float) -> Verdict:
    """Channels that the user chose need only change something."""
    achieves = proof.changes_scores if choice.method == "chosen" else proof.mends_failures
    if not achieves:
        return "achieves nothing"
    return "over budget" if proof.least_budget > budget else "repaired"


def _needed_budget(choice: Choice, proof: Proof, verdict: Verdict) -> float | None:
    """In whole points. It must allow both the search to choose the repair, and the proof to pass it."""
    if verdict == "over budget":
        loss = max(choice.fitted_loss, proof.least_budget)
    elif choice.fuller_loss is not None:
        loss = choice.fuller_loss
    else:
        return None
    return min(math.ceil(round(100 * loss, 9)) / 100, 1)


def _lowered_channels(model: Model, gains: Gains) -> list[ChannelGain]:
    """The furthest first."""
    lowered = [
        ChannelGain(
            channel=(tensor, index),
            gain=own[index],
            fill=model.fills[tensor][index] if model.fills else model.layer(tensor).zero,
        )
        for tensor, own in gains.items()
        for index in np.flatnonzero(own < 1).tolist()
    ]
    return sorted(lowered, key=lambda own: own.gain)


def _failure_confusions(baseline: Baseline, proof: Proof) -> list[FailureConfusion]:
    samples = proof.samples
    # The distinct failures come before any that were repeated, or made from them.
    distinct = slice(samples.distinct_failures)
    labels = np.concatenate([samples.failures.labels[distinct], samples.unseen_failures.labels])
    logs = np.concatenate([baseline.failures[distinct], proof.before.unseen_failures])
    counts = Counter(zip(labels.tolist(), logs.argmax(axis=1).tolist(), strict=True))
    return [
        FailureConfusion(label=label, prediction=prediction, images=images)
        for (label, prediction), images in counts.most_common()
    ]
