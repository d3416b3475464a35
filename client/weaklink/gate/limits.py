"""The rules that set one audit against a limit."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from weaklink.arrays import Array
from weaklink.audit.confusion.weights import weights_of
from weaklink.decisions import NOTHING
from weaklink.errors import InputError
from weaklink.gate.bounds import ENOUGH_IMAGES, RISK, SLACK, Share, judge, judge_share
from weaklink.gate.evidence import Evidence, Images
from weaklink.gate.findings import Finding, Shortfall, Status, undecided, unknown, worst
from weaklink.gate.rules import Protected
from weaklink.statistics import Z_95, wilson
from weaklink.wording import counted

# Only the channels with most violations can hold the largest bound.
BOUNDED_CHANNELS = 24


def _finding(
    rule: str, title: str, detail: str, result: tuple[Status, Shortfall | None], step: str
) -> Finding:
    status, lack = result
    if lack:
        return undecided(rule, title, detail, lack, step)
    return Finding(rule, status == "passed", detail, title=title)


def _on(share: Share, noun: str = "image") -> str:
    seen = int(share.seen.sum())
    total = int(share.sizes.sum())
    return (
        f"on {counted(total, noun)}"
        if share.is_complete
        else f"estimated from {seen:,} of {total:,} {noun}s"
    )


def _on_all(images: Images) -> str:
    return _on(images.share(np.zeros(len(images))))


def require_labels(audit: Evidence, rule: str) -> None:
    if not audit.summary.labelled:
        raise InputError(
            f"The rule {rule} needs labels, and this audit has none. Audit labelled images."
        )


def _of_class(share: Share, index: int) -> Share:
    """An older record's images of unknown class could all be of this one."""
    return Share(*(values[[index, -1]] for values in (share.sizes, share.seen, share.events)))


def _least_right(rule: str, title: str, errors: list[tuple[str, Share]], least: float) -> Finding:
    """`errors` has each share of wrong answers, with its detail. The worst decides."""
    ranked = sorted(errors, key=lambda pair: -pair[1].estimate)
    return worst(
        [
            _finding(rule, title, detail, judge_share(share, 1 - least), "predicted")
            for detail, share in ranked
        ]
    )


def min_accuracy(audit: Evidence, least: float) -> Finding:
    require_labels(audit, "min_accuracy")
    images = audit.evaluated_images
    measure = audit.summary.words.measure
    errors = []
    for way, opening in audit.ways.items():
        wrong = images.weighted_share((1 - audit.credits(images, way)) * weights_of(images.table))
        detail = (
            f"{opening}{measure.capitalize()} is {1 - wrong.estimate:.2%} {_on_all(images)}; the least "
            f"is {least:.2%}."
        )
        errors.append((detail, wrong))
    return _least_right("min_accuracy", f"Minimum {measure}", errors, least)


def min_recall(audit: Evidence, least: float) -> Finding:
    require_labels(audit, "min_recall")
    images = audit.evaluated
    errors = []
    for column, opening in audit.ways.items():
        wrong = images.share(images.column(column) != images.labels)
        for index in np.flatnonzero(images.sizes[:-1]).tolist():
            own = _of_class(wrong, index)
            detail = (
                f"{opening}The recall of {audit.summary.classes[index]} is {1 - own.estimate:.1%} "
                f"{_on(own, images.noun)}; the least is {least:.1%}."
            )
            errors.append((detail, own))
    return _least_right("min_recall", "Minimum recall of each class", errors, least)


def _ends(audit: Evidence, pair: Protected) -> tuple[int, int]:
    names = audit.summary.names
    source = audit.summary.class_number(pair.source)
    target = audit.summary.class_number(pair.target)
    if source == target:
        raise InputError(f"A protected pair has {names[source]!r} at both ends. Give two classes.")
    return source, target


def max_confusion(audit: Evidence, pair: Protected) -> Finding:
    require_labels(audit, "max_confusion")
    source, target = _ends(audit, pair)
    if source == NOTHING:
        raise InputError(
            "max_confusion is a share of one class's labels, and nothing has none. Start from a class."
        )
    names = audit.summary.names
    images = audit.evaluated
    rule = f"max_confusion {names[source]} to {names[target]}"
    title = f"Limit on {names[source]} taken for {names[target]}"
    if not images.sizes[source]:
        lack = Shortfall(_images_for_a_clean_record(pair.max_share), False, f"of {names[source]}")
        return undecided(
            rule, title, f"The data has no image of {names[source]}.", lack, "predicted"
        )
    findings = []
    for column, opening in audit.ways.items():
        own = _of_class(images.share(images.column(column) == target), source)
        detail = (
            f"{opening}{own.estimate:.1%} of {names[source]} is taken for {names[target]}, {_on(own, images.noun)}; "
            f"the most is {pair.max_share:.1%}."
        )
        findings.append(
            _finding(rule, title, detail, judge_share(own, pair.max_share), "predicted")
        )
    return worst(findings)


def _images_for_a_clean_record(limit: float) -> int:
    """The rule of three."""
    return min(math.ceil(3 / max(limit, 1e-9)), ENOUGH_IMAGES)


def max_channel_drop(audit: Evidence, most: float) -> Finding:
    swept = audit.swept
    table = audit.channels
    first = audit.worst_channel
    leading = [
        *table.slice(0, BOUNDED_CHANNELS).to_pylist(),
        *table.sort_by([("violations", "descending")]).slice(0, BOUNDED_CHANNELS).to_pylist(),
    ]
    shares = [
        [swept.weighted_share(np.maximum(sign * harms, 0)) for sign in (1, -1)]
        for harms in map(audit.harms_of, {(x["layer"], x["channel"]): x for x in leading}.values())
    ]

    def bounds(grow: Callable[[Share], Share]) -> tuple[float, float]:
        # Any of the channels could look bad by luck. Only the truly worst must not look good.
        lost, gained = map(grow, shares[0])
        low = lost.lower(RISK / len(table)) - gained.upper()
        return low, max(grow(lost).upper() - grow(gained).lower() for lost, gained in shares)

    name = audit.summary.channel_name((first["layer"], first["channel"]))
    detail = (
        f"The worst channel, {name}, costs {100 * first['drop']:.1f} points of {audit.summary.words.measure}, "
        f"{_on_all(swept)}; the most is {100 * most:g}."
    )
    result = judge(first["drop"], bounds, shares[0][0], int(swept.sizes.sum()), most)
    finding = _finding(
        "max_channel_drop", "Limit on what one dead channel costs", detail, result, "swept"
    )
    return _with_ranking(audit, finding, most)


def _with_ranking(audit: Evidence, finding: Finding, most: float) -> Finding:
    """The ranking can show that one channel is past the limit. It clears none of those that it left."""
    summary = audit.summary
    counts = summary.counts
    ranked = next(iter(summary.weakest.ranking), None)
    if not ranked or ranked.images == counts.swept or ranked.drop <= most + SLACK:
        return finding
    sweepable = counts.swept + counts.unswept
    detail = (
        f"The channel {summary.channel_name(ranked.channel)} costs {100 * ranked.drop:.1f} points of "
        f"{summary.words.measure} on {ranked.images:,} of {sweepable:,} images; the most is {100 * most:g}."
    )
    # Any channel could lead by luck, so the interval is widened to cover them all.
    widening = -special.ndtri(RISK / len(audit.channels)) / Z_95
    least = ranked.drop - widening * (ranked.drop - ranked.interval[0])
    has_every_class = ranked.images >= np.count_nonzero(audit.swept.sizes)
    if ranked.images == sweepable or (has_every_class and least > most):
        return Finding(finding.rule, False, detail, title=finding.title)
    if not finding.passed:
        return finding
    lack = Shortfall(counts.unswept, in_the_data=True)
    return undecided(finding.rule, finding.title, detail, lack, "swept")


def protect(audit: Evidence, pair: Protected) -> Finding:
    source, target = _ends(audit, pair)
    names = audit.summary.names
    swept = audit.swept
    rule = f"protect {names[source]} to {names[target]}"
    title = f"Limit on one dead channel turning {names[source]} into {names[target]}"
    exposed = audit.predicts(swept, source)
    turned = audit.flipped(
        audit.flips[(audit.flips.before == source) & (audit.flips.after == target)]
    )
    seen = swept.share(exposed).events.astype(int)
    sizes = _exposed_sizes(audit, source)
    share = Share(sizes, seen, swept.share(turned).events)
    if not exposed.any():
        lack = Shortfall(
            _images_for_a_clean_record(pair.max_share),
            bool(sizes.sum()),
            f"predicted as {names[source]}",
        )
        return undecided(
            rule, title, f"No swept image is predicted as {names[source]}.", lack, "swept"
        )
    detail = (
        f"One channel turns {share.estimate:.1%} of the images predicted as {names[source]} into "
        f"{names[target]}, {_on(share)}; the most is {pair.max_share:.1%}."
    )
    status, short = judge_share(share, pair.max_share)
    which = short and Shortfall(short.images, short.in_the_data, f"predicted as {names[source]}")
    return _finding(rule, title, detail, (status, which), "swept")


def _exposed_sizes(audit: Evidence, source: int) -> Array:
    """By label, the images that could be swept and are predicted as the class, or are not predicted."""
    predicted = audit.images
    sweepable = np.isin(predicted.column("split"), ("swept", "unswept"))
    others = predicted.share(sweepable & ~audit.predicts(predicted, source)).events
    return np.asarray(audit.swept.sizes - others.astype(int))


def min_collapse_channels(audit: Evidence, least: int) -> Finding:
    summary = audit.summary
    weakest = audit.summary.weakest
    rule = "min_collapse_channels"
    title = "Minimum of dead channels to break the model"
    if weakest.collapse is not None:
        detail = (
            f"Losing {counted(weakest.collapse, 'channel')} takes {summary.words.measure} to "
            f"{weakest.accuracy[weakest.collapse - 1]:.1%}; it should need at least {least}."
        )
        if weakest.collapse < least:
            return Finding(rule, False, detail, title=title)
    else:
        detail = (
            f"The {len(weakest.channels)} most harmful channels found do not collapse the model."
        )
        if len(weakest.channels) < least - 1:
            open_question = f"Whether {least - 1} would is not known. Lower the rule."
            return unknown(rule, f"{detail} {open_question}", title)
    if least == 1:
        return Finding(rule, True, detail, title=title)
    withstood = weakest.collapse - 1 if weakest.collapse else math.inf
    # A search on a sample can miss a shorter set, so it must clear the rule twice over.
    too_small = summary.counts.swept < ENOUGH_IMAGES or withstood < 2 * (least - 1)
    if summary.counts.unswept and too_small:
        enough = ENOUGH_IMAGES - summary.counts.swept if withstood >= 2 * (least - 1) else math.inf
        lack = Shortfall(int(min(enough, summary.counts.unswept)), in_the_data=True)
        return undecided(rule, title, f"{detail} A sample can miss a shorter set.", lack, "swept")
    left = min(weakest.accuracy[: least - 1])
    scored = summary.counts.scored
    for images in range(scored, ENOUGH_IMAGES):
        if wilson(left, images)[0] > weakest.collapse_level:
            break
    else:
        images = max(ENOUGH_IMAGES, scored)
    if images > scored:
        lack = Shortfall(images - scored, False, "to score")
        return undecided(rule, title, f"{detail} Only {scored} images were scored.", lack, "swept")
    return Finding(rule, True, detail, title=title)


def without_footing(audit: Evidence, finding: Finding) -> Finding:
    """A rule on the sweep does not pass on an audit that could not have found a weak channel."""
    counts = audit.summary.counts
    if audit.is_at_chance and finding.status != "failed":
        detail = (
            "The model's accuracy is about what chance gives, so no channel can make it worse. "
            "Mend the model, its labels or its preprocessing."
        )
        return Finding(finding.rule, False, detail, title=finding.title)
    if audit.was_cut_short and finding.passed:
        detail = f"{finding.detail} A time budget cut a sweep to {counted(counts.swept, 'image')}."
        lack = Shortfall(min(ENOUGH_IMAGES - counts.swept, counts.unswept), in_the_data=True)
        return undecided(finding.rule, finding.title, detail, lack, "swept")
    return finding
