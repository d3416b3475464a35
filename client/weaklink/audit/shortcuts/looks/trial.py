"""Try one class's look on the model: give it to other images, and take it from the class's own.

The change and the treatment are chosen on a third of the other images, and measured on the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks.change import AMOUNTS, Change, Retoucher
from weaklink.audit.shortcuts.looks.estimates import estimated, safe_amounts
from weaklink.audit.shortcuts.looks.standouts import Standout
from weaklink.audit.shortcuts.looks.verdict import MOST_INTRUDERS_IF_EXACT, Figures, Share
from weaklink.inputs import Inputs

# A look that drags none of the first few images is given up. The changes are then compared on more.
GLANCED_AT = 8
SCREENED_ON = 24
FEWEST_RECIPIENTS = 12
PROVEN_ON = 64
MOST_OWN = 48
# A simpler change, or a milder treatment, wins if it is within this share of the best.
NEARLY = 0.1
# No proof can succeed with this many intruders.
HOPELESS_FROM = 1.2 * MOST_INTRUDERS_IF_EXACT


@dataclass(frozen=True)
class Outcome:
    """The figures of a proof, with the rows that show them."""

    figures: Figures
    amount: float
    # These are the own images that the treatment lost, and the others that the look dragged.
    lost: list[int]
    dragged: list[int]


def _share(marks: Array) -> Share:
    return Share(int(marks.sum()), len(marks))


class Trial:
    """`known` holds the classifier's OUTCOME for each image that the standout marks, in that order.

    `has_look` marks the images that have a striking look, and so are no model of a plain image.
    """

    def __init__(
        self,
        standout: Standout,
        known: Array,
        has_look: Array,
        retoucher: Retoucher,
        classify: Callable[[Inputs], Array],
    ) -> None:
        self.standout = standout
        self._known = known
        self._retoucher = retoucher
        self._classify = classify
        self._index = standout.class_index
        labels = known["label"]
        self._sharers = standout.sharers(labels)
        self._is_other = ~np.isin(labels, self._sharers)
        is_recipient = ~np.isin(known["prediction"], self._sharers)
        if np.sum(self._is_other & is_recipient & ~has_look) >= FEWEST_RECIPIENTS:
            self._is_other &= ~has_look
        recipients = np.flatnonzero(self._is_other & is_recipient)
        self.is_possible = len(recipients) >= FEWEST_RECIPIENTS
        self._screened, self._fresh = np.split(recipients, [min(len(recipients) // 3, SCREENED_ON)])

    def _predicted(self, images: Array, change: Change, gives: bool, amount: float = 0) -> Array:
        return self._classify(self._retoucher.inputs(images["row"], change, gives, amount))

    def _dragged(self, places: Array, change: Change) -> Array:
        return np.isin(self._predicted(self._known[places], change, gives=True), self._sharers)

    @property
    def is_hopeless(self) -> bool:
        """Whether the predictions at hand show that the model says the class without the look."""
        return self._intruders(np.zeros(len(self._known), bool)) > HOPELESS_FROM

    @cached_property
    def screening(self) -> tuple[Change, float]:
        """Choose the simplest change that drags nearly as many images as any, and give its share."""
        rows = self._known["row"]
        carriers = rows[self.standout.is_carrier]
        changes = estimated(self.standout.family, self._retoucher, carriers, rows[self._is_other])
        # The last two are the most exact, or the strongest.
        if not any(self._dragged(self._screened[:GLANCED_AT], x).any() for x in changes[:-3:-1]):
            return changes[-1], 0.0
        shares = np.array([self._dragged(self._screened, change).mean() for change in changes])
        allowance = NEARLY if self.standout.family == "tone" else 0
        chosen = int(np.argmax(shares >= shares.max() - allowance))
        return changes[chosen], float(shares[chosen])

    def _amount(self, change: Change) -> float:
        """Choose the mildest treatment that restores other images nearly as well as any."""
        rows = self._known["row"]
        amounts = safe_amounts(
            change, self._retoucher, rows[self.standout.is_carrier], rows[self._is_other]
        )
        if len(amounts) == 1:
            return amounts[0]
        images = self._known[self._screened]
        answers = [self._predicted(images, change, True, amount) for amount in amounts]
        right = np.mean(answers == images["label"], axis=1)
        gains = right - np.mean(np.isin(answers, self._sharers), axis=1)
        return amounts[int(np.argmax(gains >= gains.max() - NEARLY / 2))]

    def run(self, has_other_look: Array) -> Outcome:
        """Measure the look both ways. The marked images have other looks, which would hold them back."""
        known = self._known
        index = self._index
        change, _ = self.screening
        amount = self._amount(change)
        plain = self._fresh[~has_other_look[self._fresh]]
        others = known[plain if len(plain) >= FEWEST_RECIPIENTS else self._fresh][:PROVEN_ON]
        own = known[self.standout.is_carrier][:MOST_OWN]
        given = self._predicted(others, change, gives=True)
        treated = self._predicted(others, change, gives=True, amount=amount)
        without = self._predicted(own, change, gives=False, amount=amount)
        figures = Figures(
            dragged=_share(given == index),
            dragged_to_sharers=_share(np.isin(given, self._sharers)),
            plain=_share(others["prediction"] == others["label"]),
            restored=_share(treated == others["label"]),
            still_dragged=_share(treated == index),
            before=_share(own["prediction"] == index),
            before_in_sharers=_share(np.isin(own["prediction"], self._sharers)),
            after=_share(without == index),
            lacking=self._lacking(),
            intruders=self._intruders(has_other_look),
            is_exact=change.kind not in AMOUNTS,
        )
        is_lost = (own["prediction"] == index) & (without != index)
        return Outcome(
            figures, amount, own["row"][is_lost].tolist(), others["row"][given == index].tolist()
        )

    @cached_property
    def _lacks_look(self) -> Array:
        """Mark the images that have no more of the look than three quarters of the others have."""
        sign = self.standout.sign
        values = self._retoucher.looks.of(self._known["row"], [sign.measure])[sign.measure]
        values = values if sign.side == "above" else -values
        return np.asarray(values <= np.quantile(values[self._is_other], 0.75))

    def _lacking(self) -> Share:
        # With no labels, a class's images are in it by definition.
        if not self._retoucher.data.is_labelled:
            return Share(0, 0)
        lacking = self._known[self.standout.is_member & self._lacks_look]
        return _share(lacking["prediction"] == self._index)

    def _intruders(self, has_other_look: Array) -> float:
        """Count the images that are put in the class without the look, for each image of its own."""
        standout = self.standout
        is_given_class = self._known["prediction"] == self._index
        is_counted = self._lacks_look & ~has_other_look
        own = standout.is_carrier.sum()
        if self._retoucher.data.is_labelled:
            is_counted &= ~standout.is_member
            own = standout.is_member.sum()
        rate = np.sum(is_given_class & is_counted) / max(is_counted.sum(), 1)
        return float(rate * (len(is_counted) - own) / own)
