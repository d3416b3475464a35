"""The findings about channels: those that matter at their means, and the tolerance of dead ones."""

from weaklink.audit.report import sentences
from weaklink.audit.report.addresses import Links
from weaklink.audit.report.figures import SERIOUS, Figures
from weaklink.audit.report.finding import Finding
from weaklink.layers import Channel
from weaklink.wording import counted, listed, points

NAMED = 3
# By suppression: what is tolerated, and the verb.
TOLERATED = {
    "zero": ("dead channels", "zeroing"),
    "mean": ("channels at their means", "flattening"),
    "fills": ("filled channels", "filling"),
}
DROPOUT = "fine-tune with a few percent of channel dropout, then audit again."
# `repair --off` is no cure: such a channel costs more than a repair may.
IF_AT_MEAN = (
    "If what it detects should not count, retrain on images without that. Otherwise, give "
    f"the model a second source: {DROPOUT}"
)
# However many images there are, an audit that zeroes channels tries their means on only a few.
IF_UNSURE_AT_MEAN = (
    "Audit into a new folder with --suppress mean, which measures each channel at its mean on all "
    "the swept images."
)
IF_INTOLERANT = (
    "This matters where a channel can be lost, as by pruning, quantization or faulty hardware. "
    f"If one can, {DROPOUT}"
)
IF_TOLERANT = (
    "Keep this folder, and gate the next release with `weaklink check NEW --against AUDIT`."
)
NO_SECOND_SOURCE = (
    "So the model needs what such a channel says about each image, and has no second source for it."
)
ONLY_A_LEVEL = "So later layers mostly need its usual level, and not what it says about each image."


def of_means(figures: Figures) -> list[Finding]:
    """Channels whose values carry something about the image that the model cannot do without."""
    summary = figures.summary
    sure = {x: own for x, own in figures.serious_at_mean.items() if own.is_above_zero}
    if not (found := sure or figures.serious_at_mean):
        return []
    links = [Links(summary).channel(channel) for channel in found]
    if len(found) == 1:
        headline = (
            f"{links[0].text} {'matters' if sure else 'may matter'} even when replaced by its mean."
        )
    else:
        headline = f"{len(found)} channels {'matter' if sure else 'may matter'} even when replaced by their means."
    images = counted(next(iter(found.values())).images, "image")
    if sure:
        costs = (f"{summary.channel_name(x)} costs {own.in_points}" for x, own in sure.items())
        evidence = (
            f"In points of {summary.words.measure}, on {images}: {listed(costs, NAMED, '; ')}."
        )
        return [Finding("at-mean", headline, [evidence, NO_SECOND_SOURCE], IF_AT_MEAN, links)]
    evidence = f"With only {images}, there is no telling what that costs."
    step = (
        f"{sentences.measure_more(summary)}." if figures.suppresses_to_mean else IF_UNSURE_AT_MEAN
    )
    return [Finding("at-mean", headline, [evidence], step, links, is_tentative=True)]


def of_tolerance(figures: Figures) -> Finding:
    summary = figures.summary
    measure = summary.words.measure
    tolerated, verb = TOLERATED[summary.identity.suppression]
    worst = next(iter(figures.costs))
    cost = figures.cost(worst)
    evidence = [_of_worst(figures, worst)] if cost.value > 0 and cost.is_known else []
    step = IF_INTOLERANT

    if figures.set_steps:
        channels, left = figures.set_steps[-1]
        total = sum(layer.channels for layer in summary.layers)
        change = f"from {figures.accuracy.value:.1%} to {left.value:.1%}"
        found = f"{verb} {len(channels)} of {total:,} channels takes {measure} {change}."
        evidence += _of_set(figures)
    elif cost.is_above_zero:
        found = (
            f"{verb} {summary.channel_name(worst)} costs {points(cost.value)} points of {measure}."
        )
        is_alone = len(summary.weakest.worst_channels) == 1
        evidence += _of_set(figures) if is_alone else of_unsure_set(figures)
    elif not figures.could_lose_any:
        swept = counted(summary.counts.swept, "swept image")
        found = f"not measured, since the model has nothing to lose in the {swept}."
        evidence += of_unsure_set(figures)
        step = f"{sentences.sweep_more(summary)}."
    else:
        leading = [x for x in figures.costs.values() if x.images == cost.images]
        most = max(x.interval[1] for x in leading)
        found = f"no single channel is shown to lower {measure}."
        if not len(figures.flips):
            found = f"no single channel changed a decision on the {counted(summary.counts.swept, 'swept image')}."
        elif cost.value >= SERIOUS or not cost.is_known:
            found = "there are too few images to tell."
        evidence.append(_of_bound(figures, len(leading), cost.images, most))
        unsure = of_unsure_set(figures)
        evidence += unsure
        step = f"{sentences.measure_more(summary)}." if most >= SERIOUS or unsure else IF_TOLERANT
        if max(x.interval[1] for x in figures.costs.values()) > max(most, SERIOUS):
            step = f"{sentences.sweep_more(summary)}."
    return Finding("tolerance", f"Tolerance of {tolerated}: {found}", evidence, step)


def _of_bound(figures: Figures, leading: int, images: int, most: float) -> str:
    """`most` is the highest cost that the leading channels, on so many images, could still have."""
    if not (others := len(figures.costs) - leading):
        return f"On these images, one could still cost up to {points(most)} points."
    return (
        f"Of the {leading:,} that were measured on {counted(images, 'image')}, one could still cost up to "
        f"{points(most)} points. The other {others:,} were tried on fewer, and are not shown to be safe."
    )


def _of_worst(figures: Figures, channel: Channel) -> str:
    cost = figures.cost(channel)
    text = (
        f"The worst single channel, {figures.summary.channel_name(channel)}, costs {cost.in_points} "
        f"points on {counted(cost.images, 'image')}."
    )
    at_mean = None if figures.suppresses_to_mean else figures.other_cost(channel)
    if at_mean is None:
        return text
    text += f" At its mean it costs {at_mean.in_points}."
    is_less = at_mean.interval and cost.interval and at_mean.interval[1] < cost.interval[0]
    is_a_level = (
        is_less and at_mean.value < cost.value / 3 and channel not in figures.serious_at_mean
    )
    return f"{text} {ONLY_A_LEVEL}" if is_a_level else text


def of_unsure_set(figures: Figures) -> list[str]:
    """For a weakest set that seems to do serious harm, on too few images to be sure."""
    summary = figures.summary
    if not figures.weakest_set:
        return []
    channels, left = figures.weakest_set
    if summary.accuracy - left.value < SERIOUS:
        return []
    return [
        f"Together, {len(channels)} channels take {summary.words.measure} to {left.value:.1%} on "
        f"{counted(left.images, 'scored image')}, which are too few to be sure."
    ]


def _of_set(figures: Figures) -> list[str]:
    summary = figures.summary
    weakest = summary.weakest
    lines = []
    if weakest.collapse == 1:
        lines.append(
            f"{summary.channel_name(weakest.channels[0])} alone takes {summary.words.measure} to "
            f"{weakest.accuracy[0]:.1%} on {sentences.scored_images(summary)}."
        )
    if weakest.metric and summary.clean and summary.clean.metric:
        fall = weakest.metric.before - weakest.metric.after
        change = f"{'falls' if fall >= 0 else 'rises'} by {points(abs(fall))} points"
        if points(fall) == "0.0":
            change = "does not change"
        elif weakest.metric.after < fall:
            # On a sample, so large a fall could be more than the whole of the model's figure.
            change = f"falls to {weakest.metric.after:.1%}"
        lines.append(
            f"With the weakest set off, {summary.clean.metric.name} {change} on "
            f"{counted(weakest.metric.images, 'scored image')}."
        )
    if weakest.collapse is None:
        most = counted(len(weakest.channels), "channel")
        lines.append(f"No set of up to {most} was found that brings the model near chance.")
    elif weakest.collapse > 1:
        lines.append(
            "No shorter set was found that brings the model near chance, but one may exist."
        )
    return lines
