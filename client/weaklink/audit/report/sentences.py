"""What stands around an audit's findings, in plain words."""

import math

from weaklink.audit.confusion.graph_schema import AgainstRandom, Graph
from weaklink.audit.report.estimates import UNKNOWN, Cost, is_narrow
from weaklink.audit.report.figures import Figures
from weaklink.audit.schema import AuditSummary, PerClass
from weaklink.schema import Interval
from weaklink.wording import counted, points, share

# A channel counts as stable if it stays in its graph in this share of resamples.
STABLE = 0.7


def scored_images(summary: AuditSummary) -> str:
    count = summary.counts.scored
    return (
        f"{counted(count, 'swept image')} (in-sample)"
        if summary.in_sample
        else counted(count, "held-out image")
    )


def accuracy(figures: Figures) -> str:
    words = figures.summary.words
    if not figures.summary.labelled:
        return words.meaning
    own = figures.accuracy
    images = counted(own.images, "image") + (
        "" if own.interval else ", which are too few to rely on"
    )
    return f"Untouched, its {words.measure} is {own.as_share} on {images}. {words.meaning}".strip()


def recall(figures: Figures, own: PerClass) -> str:
    """A class that has too few tries for a share gets its count."""
    if own.recall is None or own.recall_interval is None:
        return "-"
    interval: Interval | None = own.recall_interval
    clean = figures.summary.clean
    # The recall of a model's only class is the model's, which has one interval.
    if (
        clean
        and own.targets
        and own.targets == clean.targets
        and math.isclose(own.recall, clean.accuracy)
    ):
        interval = figures.accuracy.interval
    if interval and is_narrow(interval):
        return share(own.recall, interval)
    return f"{round(own.recall * own.tried)} of {own.tried}"


def sweep_more(summary: AuditSummary) -> str:
    """How to get more flips, as the start of a sentence."""
    if not summary.counts.unswept:
        return "Audit more images"
    if summary.settings.time_budget and summary.counts.swept != summary.settings.sample:
        return "Run the audit again with a longer --time-budget"
    return "Run the audit again with a larger --sample"


def measure_more(summary: AuditSummary) -> str:
    """How to get surer costs. The leading channels are measured on the images that --sample left out too."""
    if summary.settings.time_budget and summary.counts.unswept:
        return "Run the audit again with a longer --time-budget"
    return "Audit more images"


def untouched(summary: AuditSummary) -> str:
    """What the model does with nothing off, in its task's own terms. Empty for a classifier."""
    clean = summary.clean
    if clean is None or clean.decisions is None:
        return ""
    target = summary.words.target
    made = {
        "detect": f"finds {counted(clean.decisions, 'confident object')}",
        "multi-label": f"turns {counted(clean.decisions, 'label')} on",
        "segment": f"predicts {counted(clean.decisions, 'region')}",
    }
    text = f"The {summary.words.model} {made[summary.task]} in {counted(clean.images, 'image')}."
    if summary.labelled:
        text += (
            f" Of the {clean.targets:,} {target}s that should be there it gets {clean.found:,} right, "
            f"and it adds {clean.false:,} that should not."
        )
        rest = clean.decisions - (clean.found or 0) - (clean.false or 0)
        if rest and summary.task == "detect":
            text += f" The other {rest:,} it gives the wrong class, or finds within a crowd."
    if metrics := [x for x in (clean.metric, clean.strict_metric) if x]:
        text += f" Its {', and its '.join(f'{x.name} is {x.value:.1%}' for x in metrics)}."
    return text


def shipping(summary: AuditSummary) -> str:
    """How a model of low precision differs as it ships. Empty for any other."""
    clean = summary.clean
    if clean is None or clean.shipped_accuracy is None:
        return ""
    if summary.low_precision == "quantized":
        swept = "weaklink examines it with ONNX Runtime's optimisations off"
        why = (
            "A default session fuses operators into integer kernels, which round otherwise and, "
            "on x86 CPUs without VNNI, can overflow."
        )
    else:
        swept = "weaklink examines it with masks between its layers"
        why = "A default session fuses its operators otherwise, and so rounds at other places."
    opening = (
        f"This model is {summary.low_precision}, and {swept}. As it ships, in a default session on "
        "the audit's CPU,"
    )
    decisions = clean.images if clean.decisions is None else clean.decisions
    if not clean.shipped_differences:
        return f"{opening} all {decisions:,} decisions are the same. Other CPUs may differ."
    gap = clean.shipped_accuracy - clean.accuracy
    return (
        f"{opening} {clean.shipped_differences:,} of {decisions:,} decisions differ, and {summary.words.measure} is "
        f"{points(abs(gap))} points {'higher' if gap > 0 else 'lower'}. {why} The gate takes the worse of the two."
    )


def coverage(summary: AuditSummary) -> str:
    """What the figures of a sample stand for. Empty after a full sweep."""
    counts = summary.counts
    if not (counts.unswept and summary.clean):
        return ""
    if not summary.is_stratified:
        return (
            f"The sweep covered {counts.swept:,} of {counts.swept + counts.unswept:,} images, chosen at "
            "random. Counts and graphs are the sample's."
        )
    return (
        f"The sweep covered {counts.swept:,} of {counts.swept + counts.unswept:,} images, balanced by "
        "class. Accuracies and drops are reweighted to estimate them all; counts and graphs are the sample's."
    )


def cost_samples(figures: Figures) -> str:
    """What the costs of the worst single channels rest on."""
    summary = figures.summary
    swept = counted(summary.counts.swept, "swept image")
    images = figures.cost(figures.worst_channels[0]).images
    text = f"These led on the {swept}."
    if images != summary.counts.swept:
        text = (
            f"These led on the {swept}, and were then measured on {images:,} in all. A channel that "
            "fell behind on the way is not shown to be safe."
        )
    how = "when zeroed" if figures.suppresses_to_mean else "at their means"
    sample = counted(summary.weakest.effect_images, "scored image")
    known = [figures.other_cost(channel) for channel in figures.worst_channels]
    if not any(known):
        return f"{text} With only {sample}, there is no telling their costs {how}."
    text += f" Their costs {how} are from {sample}"
    return f"{text}." if all(known) else f"{text}, and are given where those tell."


def graph_costs(summary: AuditSummary, graph: Graph) -> list[str]:
    """In points, on the scored images: of a graph that has channels, and of as many random ones."""

    def in_points(left: float | None, interval: Interval | None) -> str:
        if left is None:
            return "-"
        # So large a loss on a sample could be more than the whole of the model's accuracy.
        if left <= summary.weakest.collapse_level < summary.accuracy:
            return f"all but {points(left)}"
        if interval is None and not is_narrow(summary.accuracy_interval):
            return UNKNOWN
        return Cost(summary.accuracy - left, interval, summary.counts.scored).in_points

    return [
        in_points(graph.accuracy, graph.loss_interval),
        in_points(graph.random_accuracy, graph.random_loss_interval),
    ]


def graph_verdict(summary: AuditSummary, name: str, graph: Graph) -> str:
    if graph.accuracy is None or graph.random_accuracy is None:
        return f"The {name} graph is empty. {graph.reason or ''}".strip()
    floored = f"The {name} graph and as many random channels both leave next to nothing"
    if part := graph.part:
        return (
            f"{floored}, so parts of each were compared on {counted(part.images, 'image')}. "
            f"A part of {counted(part.channels, 'channel')} {_harm(summary, part)}."
        )
    if max(graph.accuracy, graph.random_accuracy) <= summary.weakest.collapse_level:
        return f"{floored}, so they cannot be told apart."
    return f"Compared image by image, the {name} graph {_harm(summary, graph)}."


def _harm(summary: AuditSummary, own: Graph | AgainstRandom) -> str:
    if not own.beats_random:
        return "is not shown to do more harm than as many random channels"
    gap = (own.random_accuracy or 0) - (own.accuracy or 0)
    return (
        "does clearly more harm than as many random channels: it costs "
        f"{points(gap)} points of {summary.words.measure} more"
    )


def stability(summary: AuditSummary, graph: Graph) -> str:
    stable = sum(stays >= STABLE for stays in graph.stability)
    verb = "stays" if stable == 1 else "stay"
    text = (
        f"{stable:,} of its {len(graph.channels):,} channels {verb} in it in at least "
        f"{STABLE:.0%} of resamples of the images."
    )
    return (
        text
        if 2 * stable >= len(graph.channels)
        else f"{text} {sweep_more(summary)} before you rely on it."
    )


def hidden_pairs(figures: Figures) -> str:
    """Empty with no labels, or with no such pair."""
    leading = figures.pairs.leading
    if not (figures.summary.labelled and leading.hidden_pairs):
        return ""
    return (
        f"The sweep reveals {counted(leading.hidden_pairs, 'confusion')} that the untouched model makes "
        f"on none of the {counted(figures.predicted_images, 'image')} that were predicted. They hold "
        f"{share(leading.hidden_share)} of the violations and corrections."
    )


def flip_counts(summary: AuditSummary) -> str:
    counts = summary.counts
    channels = sum(layer.channels for layer in summary.layers)
    flips = counts.violations + counts.corrections + counts.drifts
    opening = (
        f"Each of {channels:,} channels in {counted(len(summary.layers), 'layer')} was suppressed on "
        f"{counted(counts.swept, 'image')}, which flipped {counted(flips, 'decision')}"
    )
    if not (summary.labelled and flips):
        return f"{opening}."
    text = (
        f"{opening}: {counts.violations:,} from right to wrong (violations), {counts.corrections:,} from "
        f"wrong to right (corrections), and {counts.drifts:,} from one wrong class to another."
    )
    if summary.task == "detect":
        text += " A new false object is a violation too, though it costs no recall."
    return text


def cautions(summary: AuditSummary) -> list[str]:
    """How far the whole audit can be trusted, each with its remedy."""
    lines = [coverage(summary)]
    if not summary.labelled:
        lines.append(
            "Agreement cannot tell a flip that does harm from one that mends an error. Audit labelled images too."
        )
    if summary.in_sample:
        lines.append(
            "The scores come from the images that chose the channels. Audit with held-out images."
        )
    return list(filter(None, lines))
