"""What stands around an audit's findings, in plain words."""

from weaklink.audit.confusion.graph_schema import Graph
from weaklink.audit.report.figures import Figures
from weaklink.audit.schema import AuditSummary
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


def accuracy(summary: AuditSummary) -> str:
    figure = share(summary.accuracy, summary.accuracy_interval)
    if not summary.labelled:
        return summary.words.meaning
    return (
        f"Untouched, its {summary.words.measure} is {figure} on "
        f"{scored_images(summary)}. {summary.words.meaning}"
    ).strip()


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
    if clean.metric:
        text += f" Its {clean.metric.name} is {clean.metric.value:.1%}."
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
    how = "when zeroed" if figures.suppresses_to_mean else "at their means"
    other = f"Their costs {how} are from {counted(summary.weakest.effect_images, 'scored image')}."
    if images == summary.counts.swept:
        return f"These led on the {swept}. {other}"
    return (
        f"These led on the {swept}, and were then measured on {images:,} in all. A channel that fell "
        f"behind on the way is not shown to be safe. {other}"
    )


def graph_verdict(summary: AuditSummary, name: str, graph: Graph) -> str:
    if graph.accuracy is None or graph.random_accuracy is None:
        return f"The {name} graph is empty. {graph.reason or ''}".strip()
    if graph.part:
        part = graph.part
        return (
            f"The {name} graph and as many random channels both leave next to nothing, so parts of each were "
            f"compared on {counted(part.images, 'image')}. With {counted(part.channels, 'channel')} "
            f"of the graph off, {summary.words.measure} is "
            f"{share(part.accuracy, part.interval)}, and with as many at random "
            f"{share(part.random_accuracy, part.random_interval)}. "
            f"Compared image by image, it {_harm(part.beats_random)}."
        )
    if max(graph.accuracy, graph.random_accuracy) <= summary.weakest.collapse_level:
        return f"The {name} graph and as many random channels both leave next to nothing, so they cannot be told apart."
    return (
        f"The {name} graph leaves {graph.accuracy:.1%}, and as many random channels leave "
        f"{graph.random_accuracy:.1%}. Compared image by image, it {_harm(bool(graph.beats_random))}."
    )


def _harm(beats_random: bool) -> str:
    return "does clearly more harm" if beats_random else "is not shown to do more harm"


def stability(graph: Graph) -> str:
    stable = sum(stays >= STABLE for stays in graph.stability)
    verb = "stays" if stable == 1 else "stay"
    text = (
        f"{stable:,} of its {len(graph.channels):,} channels {verb} in it in at least "
        f"{STABLE:.0%} of resamples of the images."
    )
    return (
        text
        if 2 * stable >= len(graph.channels)
        else f"{text} Sweep more images before you rely on it."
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
