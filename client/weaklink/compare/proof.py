"""Part the images between the choices and the proof, and prove a mended file on its own part."""

import itertools
from dataclasses import dataclass

import numpy as np

from weaklink.arrays import Array
from weaklink.compare.causes_record import AppliedCure
from weaklink.compare.figures import Figures
from weaklink.compare.judging import JUDGEMENTS, judged
from weaklink.compare.record import Mended, RunFigures, RunName
from weaklink.compare.runs import SideBySide
from weaklink.data.images.hashes import first_copies
from weaklink.export import draft_files
from weaklink.gate.findings import worst
from weaklink.gate.rules import Rules
from weaklink.gate.standards import ERROR_MARGIN
from weaklink.progress import Deadline, Reporter
from weaklink.wording import counted, points

# The choices use this many images, and want half of them changed. They take a third of all at most.
CHOSEN_IMAGES = 32
# No file is written on the word of fewer images than this.
FEWEST_FOR_PROOF = 16


@dataclass(frozen=True)
class Parts:
    """Two lists of rows. No picture is in both, even as a copy."""

    # The causes are ranked and the cures are chosen on these. Changed and unchanged images alternate.
    choices: Array
    proof: Array


def parted(pair: SideBySide, order: Array, run: RunName) -> Parts:
    """Parts the compared images, which come in a seeded order.

    The choices take from the start of that order, and go further if few images there changed. They
    never pick from the rest, which would leave the proof without the images that went wrong.
    """
    order = order[np.isin(order, pair.rows)]
    firsts = first_copies(pair.data.value_hashes)[order]
    distinct = order[np.sort(np.unique(firsts, return_index=True)[1])]
    differences = pair.candidate[run].differences
    enough = int(np.searchsorted(np.cumsum(differences[distinct] > 0), CHOSEN_IMAGES // 2)) + 1
    taken = min(max(enough, CHOSEN_IMAGES), max(len(distinct) // 3, 1))
    pool, proof = np.split(distinct, [taken])
    is_changed = differences[pool] > 0
    turns = itertools.zip_longest(pool[is_changed], pool[~is_changed])
    choices = [row for turn in turns for row in turn if row is not None]
    return Parts(np.array(choices[:CHOSEN_IMAGES]), proof)


@dataclass(frozen=True)
class Proved:
    """A mended file that holds. The figures are those of these very bytes."""

    content: bytes
    figures: Mended


class Proof:
    """Tries a mended file as it will be written, on images that no choice has seen."""

    def __init__(self, pair: SideBySide, run: RunName, rules: Rules, reporter: Reporter) -> None:
        """`pair` holds the candidate that was mended, and `run` names its worse way of running."""
        self._pair = pair
        self._run = run
        self._rules = rules
        self._reporter = reporter

    def of(
        self, name: str, content: bytes, cures: list[AppliedCure], rows: Array, deadline: Deadline
    ) -> Proved | str:
        """Gives the file with its figures if the proof holds, and otherwise a sentence that says why not."""
        with draft_files(content) as files, self._reporter.task("Proving", len(rows)) as advance:
            mended = SideBySide(self._pair.subject, self._pair.data, files)
            mended.compare(rows[:FEWEST_FOR_PROOF], Deadline(None), advance)
            mended.compare(rows, deadline, advance)
        figures = Figures(mended, mended.rows)
        if not figures.answers.has_targets:
            return (
                "The images that no choice saw hold nothing to prove a patch on. Give more images."
            )
        before = Figures(self._pair, mended.rows).run(self._run)
        if flaw := self._flaw(figures, before):
            images = counted(len(mended.rows), "image")
            return f"The best patch does not hold on {images} that no choice saw. {flaw}"
        record = Mended(
            images=len(mended.rows),
            verdict=JUDGEMENTS[judged(figures.answers, self._rules).status],
            cures=cures,
            before=before,
            reference_milliseconds=mended.files.reference.milliseconds,
            **dict(figures.candidate(name)),
        )
        return Proved(content, record)

    def _flaw(self, figures: Figures, before: RunFigures) -> str:
        """A file holds if it has no clear loss past the gate's margin, and wins half of the loss back."""
        margin = max(self._rules.tolerance, ERROR_MARGIN)
        finding = worst(judged(figures.answers, Rules(tolerance=margin)).findings)
        if finding.status == "failed":
            return f"{finding.title}: {finding.detail}"
        for run in figures.answers.candidate:
            for was, now in zip(before.measures, figures.run(run).measures, strict=True):
                loss = now.reference - now.value
                if loss > max((was.reference - was.value) / 2, self._rules.tolerance):
                    return (
                        f"It still loses {points(loss)} points of {now.name} there, and the "
                        f"candidate {points(was.reference - was.value)}."
                    )
        return ""
