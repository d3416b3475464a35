"""Judge one change between two audits, or a family of them.

A comparison fails if a rise is statistically clear, and larger than its tolerance. It passes only
if the evidence rules out a rise that matters, which is called its margin. Between lies undecided.
"""

import math
from dataclasses import dataclass

from scipy import special

from weaklink.audit.schema import FEWEST_TRIES
from weaklink.gate.bounds import ENOUGH_IMAGES, SLACK
from weaklink.gate.findings import WORST_FIRST, Finding, Shortfall, Status, undecided
from weaklink.gate.pairing import Change
from weaklink.wording import counted, listed

# The margin for all of a model's errors.
ERROR_MARGIN = 0.05
# In standard errors: the bound on a whole data set that is small, and that on a sample.
Z_WHOLE = 1.645
Z_SAMPLE = 2.75


@dataclass(frozen=True)
class Standard:
    """What a family of changes is held to."""

    tolerance: float
    margin: float
    # The chance of a false alarm, for each change.
    alpha: float
    # The bound is the rise plus this many standard errors. 0 takes the counts as they are.
    z: float
    # If the audits are samples: how many more images of the data there are.
    unused_images: int = 0
    # And how many the smaller sample has.
    used_images: int = 0
    # The rows are objects, labels or regions, of which even a good model may find few.
    of_targets: bool = False
    # If they are samples: the audit, or audits, that would have to grow.
    smaller_audit: str = ""


def status_of(change: Change, standard: Standard) -> Status:
    doubt = standard.z * change.standard_error
    # A sample must show that the whole data set, too, would be past the tolerance.
    least = change.rise - doubt if standard.unused_images else change.rise
    if least > standard.tolerance + SLACK and change.test.p < standard.alpha:
        return "failed"
    # One image is never evidence against a class, unless it is half of the class and was clearly right.
    is_minor = change.rise < 0.5 or change.is_by_a_hair
    is_one_image = not standard.z and change.rise * change.images < 1.5 and is_minor
    if standard.of_targets:
        is_one_image &= change.test.hangs_on_one_image
        if change.rise > max((1 - change.before) / 2, standard.tolerance) and not is_one_image:
            return "undecided"  # It lost most of what it found, however little that was.
    is_within = _credited_rise(change) + doubt <= standard.margin + SLACK
    return "passed" if is_within or is_one_image else "undecided"


def _credited_rise(change: Change) -> float:
    """On few images, a gain may be luck, and so it offsets no doubt."""
    return change.rise if change.images >= ENOUGH_IMAGES else max(change.rise, 0)


def _more_images(change: Change, standard: Standard) -> int:
    """If the shares stayed as they are."""
    if change.rise < standard.margin:
        needed = standard.z
        gap = standard.margin - _credited_rise(change)
    else:
        needed = max(-special.ndtri(standard.alpha), standard.z)
        gap = change.rise - standard.tolerance * bool(standard.unused_images)
    factor = min((needed * change.standard_error / max(gap, 1e-9)) ** 2, 100)
    return max(math.ceil(change.images * (factor - 1)), 1)


@dataclass(frozen=True)
class Family:
    rule: str
    title: str
    changes: list[Change]
    standard: Standard
    # What an audit does to the images that are compared: "predicted", or "swept".
    step: str
    # Shares of one class's images.
    within_class: bool = False
    # The shares are told as their complements: as accuracy, and not as errors.
    as_right: bool = False
    # What comes before the count of rows, and what they are.
    counted_as: tuple[str, str] = ("of", "image")
    # What a sentence about the only change opens with. It is not needed within a class.
    subject: str = ""

    def describe(self, change: Change) -> str:
        before, after = (1 - x if self.as_right else x for x in (change.before, change.after))
        rows = f"{self.counted_as[0]} {counted(change.images, self.counted_as[1])}"
        if self.within_class:
            return f"{change.name} went from {before:.0%} to {after:.0%} {rows}"
        opening = f"{self.subject} went from" if self.subject else "From"
        return f"{opening} {before:.1%} to {after:.1%} {rows}"

    def finding(self, opening: str = "") -> Finding:
        if not self.changes:
            return Finding(
                self.rule, True, f"{opening}There is none in either model.", title=self.title
            )
        judged = [(status_of(x, self.standard), x) for x in self.changes]
        judged.sort(key=lambda pair: (WORST_FIRST.index(pair[0]), -pair[1].rise))
        status, first = judged[0]
        statistics = (
            f"{first.name}: {first.test.description}; "
            f"p = {first.test.p:.2g}, and below {self.standard.alpha:.2g} is clear."
        )
        if status == "passed":
            detail = f"{self.describe(first)}."
            if self.within_class:
                detail = f"At worst, {detail}" if first.rise > SLACK else "None got worse."
            return Finding(
                self.rule, True, opening + detail, title=self.title, statistics=statistics
            )
        same = [change for own, change in judged if own == status]
        detail = opening + self._described(same)
        if status == "failed":
            return Finding(self.rule, False, detail, title=self.title, statistics=statistics)
        if first.rise > self.standard.margin:
            detail += " On so few images, that could be chance."
        else:
            detail += f" A change of {100 * self.standard.margin:.3g} points for the worse cannot be ruled out."
        return undecided(
            self.rule, self.title, detail, self._shortfall(same), self.step, statistics
        )

    def _described(self, changes: list[Change]) -> str:
        """Those that rose. A share that did not rise, on a handful of images, says nothing."""
        if risen := [change for change in changes if change.rise > SLACK]:
            return f"{listed(map(self.describe, risen), 3, '; ')}."
        if self.within_class:
            return "None got worse."
        if changes[0].images < FEWEST_TRIES:
            return f"It got no worse, on only {counted(changes[0].images, self.counted_as[1])}."
        return f"{self.describe(changes[0])}."

    def _shortfall(self, changes: list[Change]) -> Shortfall:
        standard = self.standard
        lacking = [_more_images(change, standard) for change in changes]
        more = max(lacking)
        if standard.unused_images:
            if self.within_class:
                # A sample grows in every class at once.
                growth = max(
                    count / max(change.images, 1)
                    for count, change in zip(lacking, changes, strict=True)
                )
                more = max(math.ceil(growth * standard.used_images), more)
            return Shortfall(min(more, standard.unused_images), True, where=standard.smaller_audit)
        return Shortfall(more, False, "of the class" * self.within_class)
