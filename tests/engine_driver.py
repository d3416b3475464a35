"""Sweep with the engine itself, with no server between."""

from collections import Counter
from types import SimpleNamespace

from weaklink_service.analyses.sweep import Clean, sweep
from weaklink_service.engine.whole_model import Fills


def described(layer):
    return SimpleNamespace(
        tensor=layer.tensor, axis=layer.axis, channels=layer.channels, shape=layer.spec.shape[1:]
    )


def flips_of(plan, x, fills=None):
    flips = []
    before = []
    for event in sweep(plan, x, fills or Fills(), Counter()):
        if isinstance(event, Clean):
            before += event.scores.argmax(axis=1).tolist()
        else:
            rows = zip(event.images, event.channels, event.after, strict=True)
            flips += [(i, event.layer.tensor, c, before[i], after) for i, c, after in rows]
    return flips
