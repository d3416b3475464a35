"""Sweep some images once, and then screen them any number of times from what was stored."""

import dataclasses

import numpy as np

from weaklink import remote
from weaklink.audit.screen.rounds import Screen

# A change of this size makes a pair look safe, whatever its scale.
VAST = 1e12


class StoredSweep:
    def __init__(self, model, inputs):
        self.model = model
        self.inputs = inputs
        rows = range(inputs.count)
        self.batch = remote.sweep_rows(model, inputs, rows)
        self.risks = remote.estimate_risks(model, inputs, rows)
        widths = [layer.channels for layer in model.layers]
        self.channels = sum(widths)
        self._starts = dict(zip(model.chosen, np.cumsum([0, *widths]), strict=False))

    def flips(self, rows):
        return sum(np.isin(flips["image"], rows).sum() for _, flips in self.batch.flips)

    def screen(self, rows, seed, hidden_share=0.0):
        """Run the real screen. A random `hidden_share` of the pairs look quite safe to it."""
        shape = (self.inputs.count, self.channels)
        is_hidden = np.random.default_rng(seed).random(shape) < hidden_share

        def estimate(some):
            risks = [self.risks[row] for row in some]
            return [
                dataclasses.replace(own, changes=np.where(hidden, VAST, own.changes))
                for own, hidden in zip(risks, is_hidden[some], strict=True)
            ]

        def sweep(some, pairs):
            batch = self._sweep(some, pairs)
            # It learns nothing from a hidden pair, and so has no warning but the sample.
            for tensor, shifts in batch.shifts.items():
                start = self._starts[tensor]
                shifts[is_hidden[some, start : start + shifts.shape[1]]] = np.nan
            return batch

        screen = Screen(self.model, self.inputs, rows, seed, sweep, estimate)
        for _ in screen.run():
            pass
        return screen.coverage

    def _sweep(self, rows, pairs):
        places = np.full(self.inputs.count, -1)
        places[rows] = range(len(rows))
        found = []
        for tensor, flips in self.batch.flips:
            own = flips[places[flips["image"]] >= 0]
            own["image"] = places[own["image"]]
            found.append((tensor, own[pairs[own["image"], self._starts[tensor] + own["channel"]]]))
        shifts = {tensor: values[rows] for tensor, values in self.batch.shifts.items()}
        return dataclasses.replace(self.batch, rows=rows, flips=found, shifts=shifts)
