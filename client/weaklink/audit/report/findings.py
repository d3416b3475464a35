"""What an audit found, in the order in which a team can act on it."""

from dataclasses import dataclass

from weaklink.audit.report import faults, fragility
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.finding import Finding
from weaklink.data.labels.lookup import class_arguments
from weaklink.wording import counted

# A class pair is a finding from this many images on.
FEWEST_PAIR_IMAGES = 5


@dataclass(frozen=True)
class Findings:
    # The first is the headline. One of them is always about the tolerance of suppressed channels.
    leading: list[Finding]
    tentative: list[Finding]

    @property
    def beside_costs(self) -> Finding:
        """The first that speaks of single channels. Their chart goes with it."""
        return next(x for x in self.leading if x.kind in ("at-mean", "tolerance"))


def findings_of(figures: Figures) -> Findings:
    summary = figures.summary
    found = [
        *(faults.of_shortcut(summary, shortcut) for shortcut in summary.shortcuts),
        *faults.of_failing_classes(summary),
        *fragility.of_means(figures),
        fragility.of_tolerance(figures),
        *_of_nearest_pair(figures),
    ]
    return Findings([x for x in found if not x.is_tentative], [x for x in found if x.is_tentative])


def _of_nearest_pair(figures: Figures) -> list[Finding]:
    if not figures.pairs.nearest:
        return []
    summary = figures.summary
    pair = figures.nearest_pairs(1)[0]
    evidence = [f"One channel can cause it on {counted(pair.violated, 'swept image')}."]
    if summary.labelled:
        evidence[0] += (
            f" Untouched, it happens on {pair.errors:,} of the "
            f"{counted(figures.predicted_images, 'image')} that were predicted."
        )
    is_tentative = pair.violated < FEWEST_PAIR_IMAGES
    step = "Look through its images. If they share a look, add training images that have it."
    if summary.task == "classify":
        arguments = class_arguments(summary.classes)
        names = f"{arguments[pair.label]} {arguments[pair.other]}"
        step += f" `weaklink contrast AUDIT {names} -o pair` shows what tells the two apart."
    return [
        Finding(
            "pair",
            f"The closest call is {summary.confusion_name(pair.label, pair.other)}.",
            evidence,
            "Sweep more images." if is_tentative else step,
            [Links(summary).pair(pair.label, pair.other)],
            is_tentative,
        )
    ]
