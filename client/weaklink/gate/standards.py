"""Judge a family of changes between two runs.

A change fails if its rise is statistically clear, and larger than its tolerance. It passes only if
the evidence rules out a rise that matters, which is called its margin. Between lies undecided.
"""

import math
from dataclasses import dataclass

from scipy import special

from weaklink.audit.schema import FEWEST_TRIES
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK
from weaklink.gate.findings import WORST_FIRST, Check, Finding, Shortfall, Status
from weaklink.gate.pairing import Change
from weaklink.wording import counted, listed

# The margin for all of a model's errors together.
ERROR_MARGIN = 0.05
# A bound lies this many standard errors out: for a whole data set that is small, and for a sample.
Z_WHOLE = 1.645
Z_SAMPLE = 2.75
# A bound this far out is never past a tolerance on one image alone.
Z_ONE_WAY = 3


@dataclass(frozen=True)
class Standard:
    """What each change of a family is held to."""

    tolerance: float
    margin: float
    # The chance of a false alarm, for each change.
    alpha: float
    # The bound is the rise plus this many standard errors. 0 takes the counts as they are.
    z: float
    # The rows are objects, labels or regions, of which even a good model may find few.
    of_targets: bool = False
    # Runs on samples leave this many images of the data unused, and the smaller one uses so many.
    unused_images: int = 0
    used_images: int = 0
    # Words that name the run, or the runs, whose sample would have to grow.
    smaller_audit: str = ""
    # A loss of up to this many images leaves no doubt, even if they are all that a class has.
    stray_images: int = 0
    # A change fails only if its lower bound is past the tolerance, even on a whole data set.
    fails_by_bound: bool = False
    # No row can get better, as with agreement. A test of worse against better then wastes a small
    # sample, so a strict bound may stand in for it.
    is_one_way: bool = False

    @property
    def _is_bounded(self) -> bool:
        """A sample must show that the whole data set, too, would be past the tolerance."""
        return self.fails_by_bound or self.unused_images > 0

    def _is_clear(self, change: Change) -> bool:
        least = change.rise - Z_ONE_WAY * change.standard_error
        return change.test.p < self.alpha or (self.is_one_way and least > self.tolerance)

    def status_of(self, change: Change) -> Status:
        doubt = self.z * change.standard_error
        least = change.rise - doubt if self._is_bounded else change.rise
        if least > self.tolerance + SLACK and self._is_clear(change):
            return "failed"
        if self.stray_images and change.rise * change.images < self.stray_images + 0.5:
            return "passed"
        # One image is no evidence against a class, unless it is half of it and was clearly right.
        is_minor = change.rise < 0.5 or change.is_by_a_hair
        is_one_image = not self.z and change.rise * change.images < 1.5 and is_minor
        if self.of_targets:
            is_one_image &= change.test.hangs_on_one_image
            if change.rise > max((1 - change.before) / 2, self.tolerance) and not is_one_image:
                return "undecided"  # It lost most of what it found, however little that was.
        is_within = _credited_rise(change) + doubt <= self.margin + SLACK
        return "passed" if is_within or is_one_image else "undecided"

    def more_images(self, change: Change) -> int:
        """Estimates how many more images would settle a change, if its shares stayed as they are."""
        if change.rise < self.margin:
            needed = self.z
            gap = self.margin - _credited_rise(change)
        else:
            needed = max(-special.ndtri(self.alpha), self.z)
            gap = change.rise - self.tolerance * self._is_bounded
        factor = min((needed * change.standard_error / max(gap, 1e-9)) ** 2, 100)
        return max(math.ceil(change.images * (factor - 1)), 1)


def _credited_rise(change: Change) -> float:
    """A gain on few images may be luck, and so it offsets no doubt."""
    return change.rise if change.images >= ENOUGH_IMAGES else max(change.rise, 0)


@dataclass(frozen=True)
class Family:
    """Changes that one rule judges together, with the words to describe them. The worst decides."""

    check: Check
    changes: list[Change]
    standard: Standard
    # The word before the count of the rows, and the noun for one row.
    counted_as: tuple[str, str] = ("of", "image")
    # Each change is a share of one class's rows, and goes by its own name.
    within_class: bool = False
    # The shares are told as their complements: as accuracy, and not as errors.
    as_right: bool = False
    # A sentence about a family's only change opens with these words.
    subject: str = ""
    # Each change is a share of all the rows under some condition, which is its name.
    by_name: bool = False

    def describe(self, change: Change) -> str:
        before = 1 - change.before if self.as_right else change.before
        after = 1 - change.after if self.as_right else change.after
        rows = f"{self.counted_as[0]} {counted(change.images, self.counted_as[1])}"
        if self.within_class:
            return f"{change.name} went from {before:.0%} to {after:.0%} {rows}"
        opening = f"{self.subject} went from" if self.subject else "From"
        if self.by_name:
            opening = f"{change.name}: from"
        return f"{opening} {before:.1%} to {after:.1%} {rows}"

    def finding(self, opening: str = "") -> Finding:
        if not self.changes:
            return self.check.finding("passed", f"{opening}There is none in either model.")
        ranked = sorted(self.changes, key=lambda change: -change.rise)
        statuses = [self.standard.status_of(change) for change in ranked]
        status = min(statuses, key=WORST_FIRST.index)
        changes = [change for change, its in zip(ranked, statuses, strict=True) if its == status]
        first = changes[0]
        statistics = (
            f"{first.name}: {first.test.description}; "
            f"p = {first.test.p:.2g}, and below {self.standard.alpha:.2g} is clear."
        )
        outcome = self._shortfall(changes) if status == "undecided" else status
        detail = opening + self._detail(status, changes)
        if status == "undecided" and first.rise > self.standard.margin:
            detail += " On so few images, that could be chance."
        elif status == "undecided":
            detail += f" A change of {100 * self.standard.margin:.3g} points for the worse cannot be ruled out."
        return self.check.finding(outcome, detail, statistics)

    def _detail(self, status: Status, changes: list[Change]) -> str:
        """Describes the changes that have the family's status. The largest rise comes first."""
        first = changes[0]
        risen = [change for change in changes if change.rise > SLACK]
        are_many = self.within_class or self.by_name
        if are_many and not risen:
            return "None got worse."
        if status == "passed":
            return f"{'At worst, ' if are_many else ''}{self.describe(first)}."
        # A share that did not rise, on a handful of images, says nothing.
        if not risen and first.images < FEWEST_TRIES:
            return f"It got no worse, on only {counted(first.images, self.counted_as[1])}."
        return f"{listed(map(self.describe, risen or [first]), 3, '; ')}."

    def _shortfall(self, changes: list[Change]) -> Shortfall:
        standard = self.standard
        more = max(map(standard.more_images, changes))
        if not standard.unused_images:
            return Shortfall(more, False, "of the class" * self.within_class)
        if self.within_class:
            # A sample grows in every class at once.
            growth = max(standard.more_images(each) / max(each.images, 1) for each in changes)
            more = max(math.ceil(growth * standard.used_images), more)
        return Shortfall(min(more, standard.unused_images), True, where=standard.smaller_audit)
