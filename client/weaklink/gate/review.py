"""What a check found, for someone who decides on a pull request and has not read the manual."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np

from weaklink.audit.report.keys import image_key
from weaklink.audit.report.sentences import shipping
from weaklink.audit.schema import FEWEST_TRIES, AuditSummary
from weaklink.audit.stored_decisions import BOX_COLUMNS
from weaklink.gate.clean_rules import found_measure
from weaklink.gate.comparison import CleanChanges, Comparison
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import CAN_RUN, WORST_FIRST, Status, Verdict
from weaklink.gate.metrics import metric_changes
from weaklink.gate.pairing import Change
from weaklink.gate.shortcuts import shortcut_sentences
from weaklink.wording import counted, points

SHOWN_CLASSES = 25
SHOWN_CONFUSIONS = 8
SHOWN_IMAGES = 24


@dataclass(frozen=True)
class Picture:
    jpeg: bytes | None
    name: str
    caption: str
    # A detector's: its left, top, right and bottom.
    box: dict[str, float] | None = None


@dataclass(frozen=True)
class Section:
    heading: str
    paragraphs: list[str] = field(default_factory=list)
    # A header that starts with `>` is for a column of numbers.
    headers: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    # The rows to stress, by their place.
    marked: set[int] = field(default_factory=set)
    pictures: list[Picture] = field(default_factory=list)
    # Shown only on request.
    folded: bool = False


@dataclass(frozen=True)
class Review:
    model: str
    verdict: Verdict
    sections: list[Section] = field(default_factory=list)

    @property
    def headline(self) -> str:
        counts = Counter(finding.status for finding in self.verdict.findings)
        total = counted(len(self.verdict.findings), "check")
        if self.verdict.findings[0].rule == CAN_RUN:
            return "The check could not run, so nothing is known about this model."
        if counts["failed"]:
            return f"Do not merge this model as it is: it fails {counts['failed']} of {total}."
        if counts["undecided"]:
            return f"Not shown to be safe: the evidence cannot settle {counts['undecided']} of {total}."
        return f"The model passes {'its' if counts['passed'] == 1 else 'all'} {total}."

    @property
    def checks(self) -> list[tuple[Status, str, str]]:
        """(status, the rule in words, detail), the worst first."""
        findings = sorted(self.verdict.findings, key=lambda x: WORST_FIRST.index(x.status))
        return [(x.status, x.title or x.rule, x.detail) for x in findings]


def build_review(audit: Evidence, comparison: Comparison | None, verdict: Verdict) -> Review:
    audits = [comparison.old, audit] if comparison else [audit]
    sections = [_models(audits)]
    if comparison:
        # Of a model's two ways of running, the review follows the worse.
        column = max(reversed(audit.ways), key=lambda way: comparison.clean[way].errors.rise)
        changes = comparison.clean[column]
        sections += [
            _predictions(comparison, changes, column),
            Section("Shortcuts", shortcut_sentences(comparison, column)),
            _classes(changes, audit.summary),
            *([_class_metrics(comparison, column)] if audit.summary.words.metric else []),
            _confusions(changes, audit.summary.words.target),
            _fragility(audits, comparison),
            *_changed_images(comparison, changes, column),
        ]
    else:
        sections += [
            *([_own_classes(audit)] if audit.summary.labelled else []),
            _fragility(audits, None),
        ]
    if tests := [[x.title, x.statistics] for x in verdict.findings if x.statistics]:
        note = "Each test is one-sided, and is shown for the change that came out worst."
        sections.append(Section("Statistics", [note], ["Check", "Test"], tests, folded=True))
    return Review(_file_name(audit), verdict, [x for x in sections if x.rows or x.paragraphs])


def _file_name(audit: Evidence) -> str:
    return PurePath(audit.summary.settings.model_path).name


def _sides(audits: list[Evidence], first: str, prefix: str = "") -> list[str]:
    return [
        first,
        *(prefix + x for x in (("Before", "After") if len(audits) > 1 else ("This model",))),
    ]


def _models(audits: list[Evidence]) -> Section:
    def row(title: str, cells: Iterable[str]) -> list[str]:
        return [title, *cells]

    def data(audit: Evidence) -> str:
        name = PurePath(audit.summary.settings.data_path or "from Python").name
        if not audit.summary.labelled:
            return f"{name}: {counted(audit.summary.counts.images, 'image')}, with no labels"
        classes = len(set(audit.predicted.labels.tolist()))
        return f"{name}: {counted(audit.summary.counts.images, 'image')} of {classes:,} classes"

    def scaling(audit: Evidence) -> str:
        preprocessing = audit.summary.identity.preprocessing
        size = "x".join(map(str, audit.summary.settings.input_shape))
        if preprocessing is None:
            return f"{size}, as stored"
        return f"{size}, {preprocessing.name}, {preprocessing.channel_order.upper()}"

    rows = [
        row("Model", (f"{_file_name(x)} ({x.summary.identity.model[:8]})" for x in audits)),
        row("Numbers", (x.summary.low_precision or "float" for x in audits)),
        row("Data", map(data, audits)),
        row("Input", map(scaling, audits)),
    ]
    if any(x.summary.threshold for x in audits):
        rows.append(row("Threshold", (f"{x.summary.threshold:.4g}" for x in audits)))
    cleans = [audit.summary.clean for audit in audits]
    for metrics in ([x and x.metric for x in cleans], [x and x.strict_metric for x in cleans]):
        if names := [metric.name for metric in metrics if metric]:
            rows.append(row(names[0], (f"{x.value:.1%}" if x else "not recorded" for x in metrics)))
    notes = [text for text in [shipping(audits[-1].summary)] if text]
    return Section("Models and data", notes, _sides(audits, ""), rows)


def _points(rise: float) -> str:
    return f"{100 * rise:+.1f}" if abs(rise) >= 0.0005 else "0"


def _predictions(comparison: Comparison, changes: CleanChanges, column: str) -> Section:
    pairing = comparison.predicted
    errors = changes.errors
    old, new = comparison.decisions(column)
    shared = pairing.shared
    summary = comparison.new.summary
    paragraphs = [
        f"{found_measure(summary).capitalize()} went from {1 - errors.before:.1%} to {1 - errors.after:.1%}."
    ]
    was = old[pairing.old[:shared]]
    now = new[pairing.new[:shared]]
    labels = pairing.new_labels[:shared]
    changed = int(np.sum(was != now))
    both = f" Of the {counted(shared, summary.words.target)} that both models saw, {changed:,} got another answer"
    if not summary.labelled:
        paragraphs[0] += (
            f"{both}. There are no labels, so the baseline's answers stand in for them."
        )
    elif shared:
        lost = int(np.sum((was == labels) & (now != labels)))
        gained = int(np.sum((was != labels) & (now == labels)))
        paragraphs[0] += (
            f"{both}: {lost:,} went from right to wrong, {gained:,} from wrong to right, and "
            f"{changed - lost - gained:,} from one wrong answer to another."
        )
    else:
        paragraphs[0] += " The two models saw different images, so no answer can be compared."
    if column == "shipped":
        paragraphs.append("These figures, and the classes below, are for the model as it ships.")
    return Section("Predictions", paragraphs)


def _share_of(share: float, count: int) -> str:
    """A percentage of so few would look more precise than it is."""
    return f"{share:.1%}" if count >= FEWEST_TRIES else f"{share * count:.0f} of {count}"


def _is_notable(change: Change) -> bool:
    return change.rise >= 0.1 and change.rise * change.images > 1.5


def _classes(changes: CleanChanges, summary: AuditSummary) -> Section:
    noun = summary.words.target
    ranked = sorted(changes.classes.values(), key=lambda change: -change.rise)
    shown = ranked[:SHOWN_CLASSES]
    rows = [
        [
            x.name,
            f"{x.images:,}",
            _share_of(1 - x.before, x.images),
            _share_of(1 - x.after, x.images),
            _points(-x.rise) if x.images >= FEWEST_TRIES else "too few",
        ]
        for x in shown
    ]
    what = "is recognised (its recall)" if summary.labelled else "keeps the baseline's answer"
    note = f"The share of each class's {noun}s that {what}, the largest loss first."
    if len(ranked) > len(shown):
        note += f" The other {len(ranked) - len(shown):,} classes did no worse than these."
    headers = ["Class", f">{noun.capitalize()}s", ">Before", ">After", ">Change, in points"]
    return Section(
        "Each class", [note], headers, rows, {i for i, x in enumerate(shown) if _is_notable(x)}
    )


def _class_metrics(comparison: Comparison, column: str) -> Section:
    name = comparison.new.summary.words.class_metric
    changes = (metric_changes(comparison, column).classes or {}).values()
    ranked = sorted((x for x in changes if x.images >= FEWEST_TRIES), key=lambda x: -x.rise)
    shown = ranked[:SHOWN_CLASSES]
    rows = [
        [x.name, f"{x.images:,}", f"{1 - x.before:.1%}", f"{1 - x.after:.1%}", _points(-x.rise)]
        for x in shown
    ]
    note = "Over all the images, also those that lack the class. The largest loss is first."
    if len(ranked) < len(changes):
        note += f" A class that fewer than {FEWEST_TRIES} images hold is left out."
    headers = ["Class", ">Images that hold it", ">Before", ">After", ">Change, in points"]
    marked = {place for place, change in enumerate(shown) if _is_notable(change)}
    return Section(f"Each class's {name}", [note] if rows else [], headers, rows, marked)


def _confusions(changes: CleanChanges, noun: str) -> Section:
    grown = [change for change in changes.confusions.values() if change.rise > 0]
    shown = sorted(grown, key=lambda change: -change.rise * change.images)[:SHOWN_CONFUSIONS]
    rows = [
        [x.name, f"{x.before * x.images:,.0f}", f"{x.after * x.images:,.0f}", f"{x.images:,}"]
        for x in shown
    ]
    headers = [
        "Mistake",
        f">{noun.capitalize()}s before",
        f">{noun.capitalize()}s after",
        ">Out of",
    ]
    marked = {place for place, change in enumerate(shown) if _is_notable(change)}
    return Section("Confusions that grew", [] if rows else ["None."], headers, rows, marked)


def _own_classes(audit: Evidence) -> Section:
    names = audit.summary.names
    found = sorted(
        (x for x in audit.summary.per_class if x.recall is not None), key=lambda x: x.recall or 0
    )
    rows = [
        [
            names[x.class_index],
            f"{x.targets or x.images:,}",
            _share_of(x.recall or 0, x.tried),
            ", ".join(f"{names[y.other]} ({y.images:,})" for y in x.confusions[:3]),
        ]
        for x in found[:SHOWN_CLASSES]
    ]
    headers = [
        "Class, the weakest first",
        f">{audit.summary.words.target.capitalize()}s",
        ">Recognised",
        "Most often taken for",
    ]
    return Section("Each class", [], headers, rows)


def _fragility(audits: list[Evidence], comparison: Comparison | None) -> Section:
    def worst_channel(audit: Evidence) -> str:
        first = audit.worst_channel
        name = audit.summary.channel_name((first["layer"], first["channel"]))
        return f"{points(first['drop'])} points ({name})" if first["drop"] > 0 else "none"

    def collapse(audit: Evidence) -> str:
        weakest = audit.summary.weakest
        return str(weakest.collapse or f"more than {len(weakest.channels)}")

    if comparison:
        fragile = [comparison.sweep.any_channel.before, comparison.sweep.any_channel.after]
    else:
        fragile = [x.swept.share(x.flipped(x.flips.of_kind("violation"))).estimate for x in audits]
    summary = audits[-1].summary
    rows = [
        [
            f"{summary.words.measure.capitalize()} lost with the worst channel dead",
            *map(worst_channel, audits),
        ],
        [
            f"Images that one dead channel can {'turn wrong' if summary.labelled else 'change'}",
            *(_share_of(share, len(x.swept)) for share, x in zip(fragile, audits, strict=True)),
        ],
        ["Dead channels that it takes to break the model (more is better)", *map(collapse, audits)],
        ["Images tried", *(f"{len(x.swept):,} of {x.swept.sizes.sum():,}" for x in audits)],
    ]
    note = (
        "A channel is one of the model's inner feature maps. Each was switched off in turn, to see "
        "how much the answers hang on it."
    )
    return Section("Fragility", [note], _sides(audits, "", ">"), rows)


def _changed_images(comparison: Comparison, changes: CleanChanges, column: str) -> list[Section]:
    pairing = comparison.predicted
    names = comparison.names
    old_rows = pairing.old[: pairing.shared]
    new_rows = pairing.new[: pairing.shared]
    old, new = comparison.decisions(column)
    was = old[old_rows]
    now = new[new_rows]
    labels = pairing.new_labels[: pairing.shared]
    targets = comparison.graded[1].predicted
    ids, hashes = (targets.column(name)[new_rows] for name in ("image", "hash"))
    boxes = targets.table.select([x for x in BOX_COLUMNS if x in targets.table.column_names])
    # The baseline may hold pictures of the very images that the new audit keeps private.
    jpegs = {**comparison.old.record.pictures, **comparison.new.record.pictures}
    if not comparison.new.summary.settings.images:
        jpegs = {}

    def section(heading: str, places: list[int], caption: str, wrong: np.ndarray) -> Section:
        def rank(place: int) -> tuple[bool, float]:
            change = changes.confusions.get(
                (labels[place], wrong[place]), changes.classes[labels[place]]
            )
            return image_key(hashes[place]) not in jpegs, -abs(change.rise) * change.images

        pictures = [
            Picture(
                jpegs.get(image_key(hashes[at])),
                ids[at],
                f"{names[labels[at]]}, {caption} {names[wrong[at]]}",
                boxes.slice(new_rows[at], 1).to_pylist()[0] if boxes.num_columns else None,
            )
            for at in sorted(places, key=rank)[:SHOWN_IMAGES]
        ]
        note = f"All {len(places)}."
        if len(pictures) < len(places):
            note = f"{len(pictures)} of {len(places):,}, from the confusions that changed most."
        return Section(heading, [note] if pictures else [], pictures=pictures)

    lost = np.flatnonzero((was == labels) & (now != labels)).tolist()
    gained = np.flatnonzero((was != labels) & (now == labels)).tolist()
    summary = comparison.new.summary
    things = f"{summary.words.target.capitalize()}s"
    return [
        section(
            f"{things} that {'are now wrong' if summary.labelled else 'changed'}",
            lost,
            "now taken for",
            now,
        ),
        section(f"{things} that are now right", gained, "was taken for", was),
    ]
