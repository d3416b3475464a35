"""Use a look that an audit has proven."""

from weaklink.arrays import Array
from weaklink.audit.shortcuts.looks.change import Change, Retoucher
from weaklink.audit.shortcuts.schema import LookShortcut
from weaklink.conditions.changed import Rows
from weaklink.conditions.condition import Condition
from weaklink.conditions.looks import ImageLooks
from weaklink.subject.prepared import Prepared


class KnownLook:
    """A proven look, which can be given to the images of any data for the same model."""

    def __init__(self, data: Prepared, shortcut: LookShortcut, seed: int = 0) -> None:
        self.shortcut = shortcut
        condition = next((Condition(x.name, x.strength) for x in shortcut.conditions), None)
        self._change = Change(shortcut.kind, condition, shortcut.recolouring)
        self._retoucher = Retoucher(ImageLooks(data), seed)

    def given(self, rows: Rows) -> Array:
        """Give these images with the look, in the form of `levels_of`."""
        return self._retoucher.levels(rows, self._change, gives=True)

    def removed(self, rows: Rows) -> Array:
        """Give these images, which have the look, with it taken away as the audit's proof did."""
        amount = self.shortcut.removal.amount
        return self._retoucher.levels(rows, self._change, gives=False, amount=amount)

    def is_carried(self, rows: Rows) -> Array:
        """Mark the images that have the look already, whatever their class."""
        sign = self.shortcut.sign
        return sign.holds(self._retoucher.looks.of(rows, [sign.measure])[sign.measure])
