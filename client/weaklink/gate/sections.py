"""Fill a review from an audit, and from its comparison with a baseline if there is one."""

from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from weaklink.arrays import Array
from weaklink.audit.report.keys import image_key
from weaklink.audit.report.sentences import shipping
from weaklink.audit.schema import FEWEST_TRIES
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.clean_rules import found_share_name
from weaklink.gate.comparison import Comparison
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Verdict
from weaklink.gate.pairing import Change
from weaklink.gate.review import Picture, Review, Section
from weaklink.gate.shortcuts import shortcut_sentences
from weaklink.tasks.cases import BOX_COLUMNS
from weaklink.wording import counted, points

SHOWN_CLASSES = 25
SHOWN_CONFUSIONS = 8
SHOWN_IMAGES = 24


def build_review(audit: Evidence, comparison: Comparison | None, verdict: Verdict) -> Review:
    sections = list(_compared(comparison) if comparison else _alone(audit))
    if tests := [[each.title, each.statistics] for each in verdict.findings if each.statistics]:
        note = "Each test is one-sided, and is shown for the change that came out worst."
        sections.append(Section("Statistics", [note], ["Check", "Test"], tests, folded=True))
    filled = [section for section in sections if section.rows or section.paragraphs]
    return Review(_file_name(audit), verdict, filled)


def _alone(audit: Evidence) -> Iterator[Section]:
    yield _models(["This model"], [audit])
    if audit.summary.labelled:
        yield _recalls(audit)
    yield _fragility([">This model"], [audit], [audit.swept.share(audit.is_fragile).estimate])


def _compared(comparison: Comparison) -> Iterator[Section]:
    audits = [comparison.old, comparison.new]
    # The review follows the worse of a model's two ways of running.
    way, changes = max(reversed(comparison.clean.items()), key=lambda pair: pair[1].errors.rise)
    yield _models(["Before", "After"], audits)
    yield _predictions(way, changes)
    yield Section("Shortcuts", list(shortcut_sentences(comparison, changes)))
    yield _class_recalls(way, changes)
    if name := way.task.words.class_metric:
        yield _class_metrics(name, changes.metrics.classes)
    yield _confusions(changes, way.task.words.target)
    fragile = comparison.sweep.any_channel
    yield _fragility([">Before", ">After"], audits, [fragile.before, fragile.after])
    yield from _changed_images(comparison, changes)


def _file_name(audit: Evidence) -> str:
    return PurePath(audit.summary.settings.model_path).name


def _models(sides: list[str], audits: list[Evidence]) -> Section:
    def data(audit: Evidence) -> str:
        name = PurePath(audit.summary.settings.data_path or "from Python").name
        images = f"{name}: {counted(audit.summary.counts.images, 'image')}"
        if not audit.summary.labelled:
            return f"{images}, with no labels"
        return f"{images} of {len(np.unique(audit.targets(audit.images).labels)):,} classes"

    def scaling(audit: Evidence) -> str:
        preprocessing = audit.summary.identity.preprocessing
        size = "x".join(map(str, audit.summary.settings.input_shape))
        if preprocessing is None:
            return f"{size}, as stored"
        return f"{size}, {preprocessing.name}, {preprocessing.channel_order.upper()}"

    summaries = [audit.summary for audit in audits]
    rows = [
        ["Model", *(f"{_file_name(each)} ({each.summary.identity.model[:8]})" for each in audits)],
        ["Numbers", *(summary.low_precision or "float" for summary in summaries)],
        ["Data", *map(data, audits)],
        ["Input", *map(scaling, audits)],
    ]
    if any(summary.threshold for summary in summaries):
        rows.append(["Threshold", *(f"{summary.threshold:.4g}" for summary in summaries)])
    for key in ("metric", "strict_metric"):
        metrics = [getattr(summary.clean, key, None) for summary in summaries]
        if names := [metric.name for metric in metrics if metric]:
            values = (f"{metric.value:.1%}" if metric else "not recorded" for metric in metrics)
            rows.append([names[0], *values])
    note = shipping(summaries[-1])
    return Section("Models and data", [note] if note else [], ["", *sides], rows)


def _predictions(way: Evidence, changes: CleanChanges) -> Section:
    errors = changes.errors
    labels, was, now = changes.shared_answers
    name = found_share_name(way).capitalize()
    text = f"{name} went from {1 - errors.before:.1%} to {1 - errors.after:.1%}."
    changed = int(np.sum(was != now))
    both = f"Of the {counted(len(labels), way.task.words.target)} that both models saw, {changed:,} got another answer"
    if not way.summary.labelled:
        text += f" {both}. There are no labels, so the baseline's answers stand in for them."
    elif len(labels):
        lost = len(_only_right(was, now, labels))
        gained = len(_only_right(now, was, labels))
        text += (
            f" {both}: {lost:,} went from right to wrong, {gained:,} from wrong to right, and "
            f"{changed - lost - gained:,} from one wrong answer to another."
        )
    else:
        text += " The two models saw different images, so no answer can be compared."
    shipped = "These figures, and the classes below, are for the model as it ships."
    return Section("Predictions", [text, shipped] if way.as_shipped else [text])


def _only_right(answers: Array, others: Array, labels: Array) -> Array:
    """Finds the places at which the first answers are right and the others are wrong."""
    return np.flatnonzero((answers == labels) & (others != labels))


def _share_of(share: float, count: int) -> str:
    """A percentage of very few would look more precise than it is, so those are given as a count."""
    return f"{share:.1%}" if count >= FEWEST_TRIES else f"{share * count:.0f} of {count}"


def _notable(changes: list[Change]) -> list[int]:
    """Finds the places of the rises that are large, and are of more than one image."""
    return [
        i for i, each in enumerate(changes) if each.rise >= 0.1 and each.rise * each.images > 1.5
    ]


def _class_table(heading: str, note: str, count_header: str, changes: list[Change]) -> Section:
    """Tabulates a share that is right for each class, with the largest losses first."""
    shown = sorted(changes, key=lambda change: -change.rise)[:SHOWN_CLASSES]
    rows = []
    for change in shown:
        shares = (_share_of(1 - wrong, change.images) for wrong in (change.before, change.after))
        gain = f"{-100 * change.rise:+.1f}" if abs(change.rise) >= 0.0005 else "0"
        gain = gain if change.images >= FEWEST_TRIES else "too few"
        rows.append([change.name, f"{change.images:,}", *shares, gain])
    headers = ["Class", f">{count_header}", ">Before", ">After", ">Change, in points"]
    return Section(heading, [note] if note else [], headers, rows, _notable(shown))


def _class_recalls(way: Evidence, changes: CleanChanges) -> Section:
    noun = way.task.words.target
    what = "is recognised (its recall)" if way.summary.labelled else "keeps the baseline's answer"
    note = f"The share of each class's {noun}s that {what}, the largest loss first."
    if (others := len(changes.classes) - SHOWN_CLASSES) > 0:
        note += f" The other {others:,} classes did no worse than these."
    return _class_table("Each class", note, f"{noun.capitalize()}s", [*changes.classes.values()])


def _class_metrics(name: str, changes: list[Change]) -> Section:
    common = [change for change in changes if change.images >= FEWEST_TRIES]
    note = "Over all the images, also those that lack the class. The largest loss is first."
    if len(common) < len(changes):
        note += f" A class that fewer than {FEWEST_TRIES} images hold is left out."
    return _class_table(
        f"Each class's {name}", note if common else "", "Images that hold it", common
    )


def _confusions(changes: CleanChanges, noun: str) -> Section:
    grown = [change for change in changes.confusions.values() if change.rise > 0]
    shown = sorted(grown, key=lambda change: -change.rise * change.images)[:SHOWN_CONFUSIONS]
    rows = [
        [each.name, *(f"{share * each.images:,.0f}" for share in (each.before, each.after, 1))]
        for each in shown
    ]
    things = f"{noun.capitalize()}s"
    headers = ["Mistake", f">{things} before", f">{things} after", ">Out of"]
    return Section(
        "Confusions that grew", [] if rows else ["None."], headers, rows, _notable(shown)
    )


def _recalls(audit: Evidence) -> Section:
    names = audit.summary.names
    tried = [row for row in audit.summary.per_class if row.recall is not None]
    rows = [
        [
            names[row.class_index],
            f"{row.targets or row.images:,}",
            _share_of(row.recall or 0, row.tried),
            ", ".join(f"{names[each.other]} ({each.images:,})" for each in row.confusions[:3]),
        ]
        for row in sorted(tried, key=lambda row: row.recall or 0)[:SHOWN_CLASSES]
    ]
    things = f"{audit.task.words.target.capitalize()}s"
    headers = ["Class, the weakest first", f">{things}", ">Recognised", "Most often taken for"]
    return Section("Each class", [], headers, rows)


def _fragility(sides: list[str], audits: list[Evidence], fragile: list[float]) -> Section:
    """`fragile` has each audit's share of the images that one lost channel can turn wrong."""

    def worst_channel(audit: Evidence) -> str:
        first = audit.worst_channel
        return f"{points(first['drop'])} points ({first['name']})" if first["drop"] > 0 else "none"

    def collapse(audit: Evidence) -> str:
        weakest = audit.summary.weakest
        return str(weakest.collapse or f"more than {len(weakest.channels)}")

    summary = audits[-1].summary
    measure = summary.words.measure.capitalize()
    harm = "turn wrong" if summary.labelled else "change"
    swept = [len(audit.swept) for audit in audits]
    rows = [
        [f"{measure} lost with the worst channel dead", *map(worst_channel, audits)],
        [f"Images that one dead channel can {harm}", *map(_share_of, fragile, swept)],
        ["Dead channels that it takes to break the model (more is better)", *map(collapse, audits)],
        ["Images tried", *(f"{len(audit.swept):,} of {audit.swept.total:,}" for audit in audits)],
    ]
    note = (
        "A channel is one of the model's inner feature maps. Each was switched off in turn, to see "
        "how much the answers hang on it."
    )
    return Section("Fragility", [note], ["", *sides], rows)


def _changed_images(comparison: Comparison, changes: CleanChanges) -> Iterator[Section]:
    summary = comparison.new.summary
    names = comparison.names
    labels, was, now = changes.shared_answers
    graded = comparison.graded[1]
    targets = graded.targets(graded.images).table.take(changes.targets.in_both.new)
    keys = [image_key(image) for image in targets["hash"].to_pylist()]
    jpegs = {**comparison.old.record.pictures, **comparison.new.record.pictures}
    # The baseline may hold pictures of the very images that the new audit keeps private.
    if not summary.settings.images:
        jpegs = {}

    def gallery(heading: str, caption: str, right: Array, wrong: Array) -> Section:
        def rank(place: int) -> tuple[bool, float]:
            label = labels[place]
            change = changes.confusions.get((label, wrong[place]), changes.classes[label])
            return keys[place] not in jpegs, -abs(change.rise) * change.images

        places = _only_right(right, wrong, labels).tolist()
        pictures = []
        for place in sorted(places, key=rank)[:SHOWN_IMAGES]:
            (row,) = targets.slice(place, 1).to_pylist()
            box = {side: row[side] for side in BOX_COLUMNS if side in row}
            words = f"{names[labels[place]]}, {caption} {names[wrong[place]]}"
            pictures.append(Picture(jpegs.get(keys[place]), row["image"], words, box or None))
        note = f"All {len(places)}."
        if len(pictures) < len(places):
            note = f"{len(pictures)} of {len(places):,}, from the confusions that changed most."
        return Section(heading, [note] if pictures else [], pictures=pictures)

    things = f"{summary.words.target.capitalize()}s"
    lost = "are now wrong" if summary.labelled else "changed"
    yield gallery(f"{things} that {lost}", "now taken for", was, now)
    yield gallery(f"{things} that are now right", "was taken for", now, was)
