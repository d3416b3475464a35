"""Fill a review from an audit, and from its comparison with a baseline if there is one."""

from collections.abc import Iterator
from pathlib import PurePath

import numpy as np

from weaklink.audit.report.sentences import shipping
from weaklink.gate import clean_sections
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.clean_sections import SHOWN_CLASSES, share_of
from weaklink.gate.evidence import Evidence
from weaklink.gate.findings import Verdict
from weaklink.gate.review import Review, Section
from weaklink.gate.shortcuts import own_shortcut_sentences, shortcut_sentences
from weaklink.wording import counted, points


def build_review(audit: Evidence, comparison: AuditPair | None, verdict: Verdict) -> Review:
    sections = _compared(comparison) if comparison else _alone(audit)
    return Review.of(_file_name(audit), verdict, sections)


def _alone(audit: Evidence) -> Iterator[Section]:
    yield _models(["This model"], [audit])
    yield Section("Shortcuts", list(own_shortcut_sentences(audit)))
    if audit.summary.labelled:
        yield _recalls(audit)
    yield _fragility([">This model"], [audit], [audit.swept.share(audit.is_fragile).estimate])


def _compared(comparison: AuditPair) -> Iterator[Section]:
    audits = [comparison.old, comparison.new]
    way = clean_sections.worst_way(comparison.clean)
    changes = comparison.clean[way]
    yield _models(["Before", "After"], audits)
    yield clean_sections.predictions(way, changes)
    yield Section("Shortcuts", list(shortcut_sentences(comparison, changes)))
    yield from clean_sections.classes(way, changes)
    fragile = comparison.sweep.any_channel
    yield _fragility([">Before", ">After"], audits, [fragile.before, fragile.after])
    jpegs = {**comparison.old.record.pictures, **comparison.new.record.pictures}
    # The baseline may hold pictures of the very images that the new audit keeps private.
    is_private = not comparison.new.summary.settings.images
    yield from clean_sections.changed_targets(way, changes, {} if is_private else jpegs)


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


def _recalls(audit: Evidence) -> Section:
    names = audit.summary.names
    tried = [row for row in audit.summary.per_class if row.recall is not None]
    rows = [
        [
            names[row.class_index],
            f"{row.targets or row.images:,}",
            share_of(row.recall or 0, row.tried),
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

    def flips_found(audit: Evidence) -> str:
        screen = audit.summary.sweep.screen
        if screen is None:
            return "all"
        return f"screened: at least {screen.least_recall}, with {screen.confidence:.0%} confidence"

    summary = audits[-1].summary
    measure = summary.words.measure.capitalize()
    harm = "turn wrong" if summary.labelled else "change"
    swept = [len(audit.swept) for audit in audits]
    rows = [
        [f"{measure} lost with the worst channel dead", *map(worst_channel, audits)],
        [f"Images that one dead channel can {harm}", *map(share_of, fragile, swept)],
        ["Dead channels that it takes to break the model (more is better)", *map(collapse, audits)],
        ["Images tried", *(f"{len(audit.swept):,} of {audit.swept.total:,}" for audit in audits)],
    ]
    if any(audit.summary.sweep.screen for audit in audits):
        rows.append(["Changed answers that were found", *map(flips_found, audits)])
    note = (
        "A channel is one of the model's inner feature maps. Each was switched off in turn, to see "
        "how much the answers hang on it."
    )
    return Section("Fragility", [note], ["", *sides], rows)
