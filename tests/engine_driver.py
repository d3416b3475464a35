"""Sweep with the engine itself, with no server between."""

from collections import Counter, defaultdict
from types import SimpleNamespace

from weaklink_service.analyses.sweep import Clean, sweep
from weaklink_service.engine.suppressions import Fills


def described(layer):
    return SimpleNamespace(
        tensor=layer.tensor, axis=layer.axis, channels=layer.channels, shape=layer.spec.shape[1:]
    )


def decision_flips_of(plan, x, fills=None):
    """For any task: {(image, tensor, channel): sorted (decision, before, after)}."""
    flips = defaultdict(list)
    for event in sweep(plan, x, fills or Fills(), Counter()):
        if not isinstance(event, Clean):
            changes = event.flips[["decision", "before", "after"]].tolist()
            for image, channel, change in zip(event.images, event.channels, changes, strict=True):
                flips[int(image), event.layer.tensor, int(channel)].append(change)
    return {key: sorted(changes) for key, changes in flips.items()}


def flips_of(plan, x, fills=None):
    flips = []
    before = []
    for event in sweep(plan, x, fills or Fills(), Counter()):
        if isinstance(event, Clean):
            before += [int(decided.classes[0]) for decided in event.decisions]
        else:
            rows = zip(event.images, event.channels, event.flips["after"], strict=True)
            flips += [(i, event.layer.tensor, c, before[i], after) for i, c, after in rows]
    return flips
