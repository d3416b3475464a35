"""Set a stress test beside an earlier one, condition by condition and image by image."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from weaklink.arrays import Array
from weaklink.errors import InputError
from weaklink.gate.audit_pair import renumbering
from weaklink.gate.bounds import ENOUGH_IMAGES
from weaklink.gate.clean_changes import SAME_DATA
from weaklink.gate.clean_rules import CLASS_MARGIN
from weaklink.gate.findings import Check, Finding
from weaklink.gate.pairing import Change
from weaklink.gate.rules import Rules
from weaklink.gate.standards import ERROR_MARGIN, Z_SAMPLE, Z_WHOLE, Family, Standard
from weaklink.records.identity import changed_keys
from weaklink.stress.judging_evidence import StressEvidence
from weaklink.stress.judging_limits import run_again
from weaklink.stress.record import CLEAN
from weaklink.wording import counted, listed

# A class is compared under a condition only if it lost this many images, since fewer are never clear.
FEWEST_LOST = 6
# A class that the baseline gives this many times too often absorbs its errors, so its recall is no merit.
ABSORBING = 1.5
COVERED = Check("against: conditions", "Both tests ran the same conditions")
ON_IMAGES = ("on", "image")


class StressPair:
    """Raises InputError if the two tests cannot be compared."""

    def __init__(self, old: StressEvidence, new: StressEvidence) -> None:
        self.old = old
        self.new = new
        _require_same_job(old, new)
        self._renumbered = renumbering(old.summary.classes, new.summary.classes, "stress tests")
        strata = self._renumbered if new.is_stratified else None
        self.images = old.clean.paired_with(new.clean, strata)
        self._require_same_images()
        self.shared = [key for key in new.conditions if key in old.conditions]

    def _require_same_images(self) -> None:
        images = self.images
        both = images.in_both
        agreeing = images.shared
        if self.new.summary.labelled:
            weights = self.old.clean.column("weight")[both.old]
            agreeing = int(np.sum(weights == self.new.clean.column("weight")[both.new]))
        fewer = min(len(images.old), len(images.new))
        if agreeing < SAME_DATA * fewer:
            raise InputError(
                f"The two stress tests have only {agreeing:,} of {counted(fewer, 'image')} in "
                "common, with the same labels. Run both on the same data, with the same --seed."
            )

    @property
    def is_same_test(self) -> bool:
        """Both tests are of one model, read in one way, on the very same data."""
        differing = changed_keys(self.old.summary.settings, self.new.summary.settings)
        has_own = any(self.new.conditions[key].group == "own" for key in self.shared)
        return not differing if has_own else set(differing) <= {"conditions", "sample"}

    @property
    def unused_images(self) -> int:
        """Counts the images of the data that a sample left out of either test."""
        return max(test.clean.total - len(test.clean) for test in (self.old, self.new))

    def _change(self, run: str, was: Array, now: Array) -> Change:
        """Compares two counts for each image, each as a share of its own test's targets."""
        images = self.images
        was, now = (
            counts[rows] / (test.clean.column("weight")[rows[: images.shared]].mean() or 1)
            for counts, rows, test in ((was, images.old, self.old), (now, images.new, self.new))
        )
        return images.change(run, was, now)

    def missed(self, run: str) -> Change:
        return self._change(run, self.old.missed(run), self.new.missed(run))

    def false_decisions(self, run: str) -> Change:
        was, now = (test.outcomes(run).column("false") for test in (self.old, self.new))
        return self._change(run, was, now)

    def metric(self, run: str) -> Change | None:
        before, after = (test.figures(run).metric for test in (self.old, self.new))
        if before is None or after is None:
            return None
        return Change.in_total(run, before, after, self.images.shared)

    def classes(self, run: str) -> Iterator[Change]:
        """Compares the recall of each class that lost enough images, if each image has one class."""
        was = self.old.missed(run)
        now = self.new.missed(run)
        both = self.images.in_both
        lost = np.bincount(both.new_labels, now[both.new] > was[both.old])
        # An image with no finite score has the class -1.
        predictions = self.old.outcomes(run).column("prediction")
        answers = self._renumbered[predictions[predictions >= 0]]
        answer_counts = np.bincount(answers, minlength=len(lost))
        for label in np.flatnonzero(lost >= FEWEST_LOST).tolist():
            part = self.images.by_class[label]
            if run != CLEAN and answer_counts[label] > ABSORBING * len(part.old):
                continue
            name = self.new.summary.classes[label] + f" under {run}" * (run != CLEAN)
            yield part.change(name, was[part.old], now[part.new])


def _require_same_job(old: StressEvidence, new: StressEvidence) -> None:
    if old.task is not new.task:
        raise InputError(
            f"The baseline is of a {old.task.words.model}, and this stress test of a "
            f"{new.task.words.model}. Give a baseline of the same task."
        )
    if old.summary.labelled != new.summary.labelled:
        raise InputError("Only one of the two stress tests has labels. Run both on the same data.")
    for name, digest in new.own_folders.items():
        if old.own_folders.get(name, digest) != digest:
            raise InputError(
                f"The condition {name} has other images in each of the two stress tests. Run both "
                "with the same folder."
            )
    if old.is_at_chance:
        raise InputError(
            "The baseline does about as well as chance, so any model would pass. Test it again, "
            "with the right labels and preprocessing."
        )


class Regressions:
    """Judges whether the new model does worse than the baseline under any condition."""

    def __init__(self, pair: StressPair, rules: Rules) -> None:
        self._pair = pair
        self._rules = rules
        self._tolerance = max(rules.fragility_tolerance, rules.tolerance)
        # Only one of the tests ran each of these, and the comparison cannot be settled without them.
        self.missing: list[str] = []
        # The new model is not shown to be as good under these.
        self.doubted: set[str] = set()
        families = list(self._families())
        self.findings = [self._judged(family, len(families)) for family in families]
        self.findings.append(self._coverage())

    def _standard(self, tolerance: float, margin: float, z_for_whole: float) -> Standard:
        pair = self._pair
        unused = pair.unused_images
        is_whole = not unused and pair.images.shared >= SAME_DATA * len(pair.images.old)
        z = z_for_whole if is_whole else Z_SAMPLE
        used = pair.images.shared
        alpha = self._rules.false_alarm_rate
        return Standard(tolerance, margin, alpha, z, False, unused, used, "both tests")

    def _families(self) -> Iterator[Family]:
        pair = self._pair
        summary = pair.new.summary
        runs = pair.shared
        if summary.labelled:
            tolerance = self._rules.tolerance
            standard = self._standard(tolerance, max(tolerance, ERROR_MARGIN), Z_WHOLE)
            check = Check(
                "against: errors", f"Change in {summary.measure}, on unchanged images", "tested"
            )
            subject = "The share that is right"
            yield Family(check, [pair.missed(CLEAN)], standard, ON_IMAGES, False, True, subject)
        if not runs:
            return

        z = 0 if pair.images.shared >= ENOUGH_IMAGES else Z_WHOLE
        standard = self._standard(self._tolerance, self._tolerance or ERROR_MARGIN, z)

        def family(name: str, changes: list[Change], as_right: bool = True) -> Family:
            check = Check(
                f"against: {name} under conditions",
                f"Change in {name} under each condition",
                "tested",
            )
            return Family(check, changes, standard, ON_IMAGES, as_right=as_right, by_name=True)

        yield family(summary.measure, list(map(pair.missed, runs)))
        if summary.clean.false is not None:
            yield family(
                f"false {summary.words.target}s", list(map(pair.false_decisions, runs)), False
            )
        if summary.metric_name and (metrics := list(filter(None, map(pair.metric, runs)))):
            # Only totals are kept. The comparison of the images carries the doubt about other images.
            yield replace(family(summary.metric_name, metrics), standard=replace(standard, z=0))
        if pair.new.is_stratified:
            yield self._class_family(family("recall", []))

    def _class_family(self, family: Family) -> Family:
        """There are so many classes and conditions that only a clear loss in one of them counts."""
        pair = self._pair
        runs = [CLEAN, *pair.shared]
        tolerance = max(self._tolerance, CLASS_MARGIN)
        count = len(runs) * len(pair.images.by_class)
        standard = replace(family.standard, tolerance=tolerance, margin=np.inf)
        changes = [change for run in runs for change in pair.classes(run)]
        standard = replace(standard, alpha=standard.alpha * max(len(changes), 1) / count)
        return replace(family, changes=changes, standard=standard, within_class=True)

    def _judged(self, family: Family, families: int) -> Finding:
        """Splits the rate of false alarms between the families, and then between each one's changes."""
        if not family.changes:
            return family.check.finding("passed", "No class is clearly worse under any condition.")
        alpha = family.standard.alpha / families / len(family.changes)
        family = replace(family, standard=replace(family.standard, alpha=alpha))
        finding = family.finding()
        if finding.undecided and self._pair.is_same_test:
            return finding.revised(
                "passed", "Both tests are of the same model, on the same images."
            )
        if family.within_class and finding.passed and any(x.rise > 0 for x in family.changes):
            chance = "Among so many classes and conditions, that could be chance."
            return replace(finding, detail=f"No class is clearly worse. {finding.detail} {chance}")
        self.doubted |= {x.name for x in family.changes if family.standard.status_of(x) != "passed"}
        return finding

    def _coverage(self) -> Finding:
        """A condition that only one test ran is never a failure, and passes only if it cannot matter."""
        old = self._pair.old
        new = self._pair.new
        one_sided = [
            key for key in {**old.conditions, **new.conditions} if key not in self._pair.shared
        ]
        skipped = old.summary.skipped | new.summary.skipped
        moot = [key for key in one_sided if key.partition("=")[0] in skipped]
        harmless = [key for key in one_sided if key not in moot and self._costs_little(key)]
        self.missing = [key for key in one_sided if key not in moot and key not in harmless]
        neither = [key for key in new.left_out if key not in old.conditions]

        sentences = [f"Both ran {counted(len(self._pair.shared), 'condition')}."]
        for test, name in ((new, "This test"), (old, "The baseline's test")):
            if lacking := [key for key in self.missing if key not in test.conditions]:
                sentences.append(f"{name} did not run {listed(lacking)}. {run_again(lacking)}")
        if harmless:
            sentences.append(
                f"One left out {listed(harmless)}, where this model loses too little to matter, at "
                "that strength or a greater one."
            )
        if moot:
            sentences.append(f"Only one of the models can be tested with {listed(moot)}.")
        if neither:
            sentences.append(f"Neither ran {listed(neither)}.")
        is_settled = self._pair.shared and not self.missing
        return COVERED.finding("passed" if is_settled else "undecided", " ".join(sentences))

    def _costs_little(self, key: str) -> bool:
        """Tells whether a strength that a default run left out clearly does the new model no harm."""
        new = self._pair.new
        if key not in (*self._pair.old.left_out, *new.left_out):
            return False
        measured = key if key in new.conditions else new.next_stronger(key)
        if measured is None:
            return False
        condition = new.conditions[measured]
        return not condition.suffering and all(
            loss.interval[1] <= self._tolerance for loss in condition.losses
        )
