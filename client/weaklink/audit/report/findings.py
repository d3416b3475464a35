"""List what an audit found, in the order in which a team can act on it."""

from dataclasses import dataclass

from weaklink.audit.report import faults, fragility, sentences
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.figures import Figures
from weaklink.audit.report.finding import STAND_INS, Finding, Paths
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
        """The first finding that speaks of single channels. The chart of their costs goes with it."""
        return next(finding for finding in self.leading if finding.kind in ("at-mean", "tolerance"))


def findings_of(figures: Figures, paths: Paths = STAND_INS) -> Findings:
    summary = figures.summary
    findings = [
        *(faults.shortcut_finding(summary, shortcut, paths) for shortcut in summary.shortcuts),
        *faults.failing_classes(summary),
        *fragility.channels_at_means(figures),
        fragility.tolerance(figures),
        *_nearest_pair(figures, paths),
    ]
    return Findings(
        leading=[finding for finding in findings if not finding.is_tentative],
        tentative=[finding for finding in findings if finding.is_tentative],
    )


def _nearest_pair(figures: Figures, paths: Paths) -> list[Finding]:
    """Reports the confusion that one channel causes in most images, if there is any."""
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
    headline = f"The closest call is {summary.confusion_name(pair.label, pair.other)}."
    links = [Links(summary).pair(pair.label, pair.other)]
    if pair.violated < FEWEST_PAIR_IMAGES:
        step = f"{sentences.sweep_more(summary)}."
        return [Finding("pair", headline, evidence, step, links, is_tentative=True)]

    step = "Look through its images. If they share a look, add training images that have it."
    command = ""
    if {pair.label, pair.other} <= set(figures.classes_to_contrast):
        arguments = class_arguments(summary.classes)
        step += " To see what tells the two apart:"
        command = f"weaklink contrast {paths.audit} {arguments[pair.label]} {arguments[pair.other]} -o pair"
    return [Finding("pair", headline, evidence, step, links, command=command)]
