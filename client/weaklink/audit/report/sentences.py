"""An audit's results in plain words."""

from weaklink.audit.schema import AuditSummary, Graph
from weaklink.wording import counted, points

# A channel counts as stable if it stays in its graph in this share of resamples.
STABLE = 0.7
# The cost in accuracy from which one channel is worth acting on.
SERIOUS = 0.05


def fragility(summary: AuditSummary) -> str:
    weakest = summary.weakest
    total = sum(layer.channels for layer in summary.layers)
    count = len(weakest.worst_channels)
    change = (
        f"{summary.words.measure} from {summary.accuracy:.1%} to {weakest.accuracy[count - 1]:.1%}"
    )
    verbs = {"zero": "Zeroing", "mean": "Flattening to their means", "fills": "Filling"}
    verb = verbs[summary.identity.suppression]
    return f"{verb} {count} of {total:,} channels takes {change}."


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
    text = f"Untouched, the {summary.words.model} {made[summary.task]} in {counted(clean.images, 'image')}."
    if summary.labelled:
        text += (
            f" Of the {clean.targets:,} {target}s that should be there it gets {clean.found:,} right, "
            f"and it adds {clean.false:,} that should not."
        )
    if clean.metric:
        text += f" Its {clean.metric.name} is {clean.metric.value:.1%}."
    return text


def metric_change(summary: AuditSummary) -> str:
    """The task's usual figure with the weakest set off. Empty if there is none."""
    change = summary.weakest.metric
    if change is None or summary.clean is None or summary.clean.metric is None:
        return ""
    return (
        f"With the same channels off, {summary.clean.metric.name} goes from {change.before:.1%} to "
        f"{change.after:.1%} on {counted(change.images, 'scored image')}."
    )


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
    return (
        f"{opening} {clean.shipped_differences:,} of {decisions:,} decisions differ, and {summary.words.measure} is "
        f"{clean.shipped_accuracy:.1%} against {clean.accuracy:.1%}. {why} The gate takes the worse of the two."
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


def ranked_images(summary: AuditSummary) -> int:
    """How many images the worst single channels were measured on."""
    leaders = summary.weakest.ranking
    return leaders[0].images if leaders else summary.counts.swept


def ranking(summary: AuditSummary) -> str:
    """What the ranking of a sample rests on."""
    swept = counted(summary.counts.swept, "swept image")
    if ranked_images(summary) == summary.counts.swept:
        return f"Measured on the {swept}."
    return (
        f"These led on the {swept}, and were then measured on {ranked_images(summary):,} in all. "
        "A channel that fell behind on the way is not shown to be safe."
    )


def trust(name: str, graph: Graph) -> str:
    if graph.reason:
        return f"The {name} graph is empty. {graph.reason}"
    stable = sum(stays >= STABLE for stays in graph.stability)
    control = (
        "does clearly more harm than as many random channels"
        if graph.beats_random
        else "does not clearly beat its random control, so it is no evidence that its channels are special"
    )
    return (
        f"The {name} graph {control}. {stable} of its {len(graph.channels)} channels stay in it in "
        f"at least {STABLE:.0%} of resamples of the images."
    )


def findings(summary: AuditSummary) -> list[str]:
    weakest = summary.weakest
    confusions = summary.confusions
    measure = summary.words.measure
    images = ranked_images(summary)
    ranked = [effect for effect in weakest.effects if effect.images in (None, images)]
    worst = max(ranked, key=lambda effect: effect.drop)
    found = []
    if worst.drop > 0:
        found.append(
            f"The worst single channel, {summary.channel_name(worst.channel)}, costs {points(worst.drop)} "
            f"points of {measure} on {counted(images, 'image')}. On {weakest.effect_images:,} scored images it costs "
            f"{points(worst.zeroed)} when zeroed and {points(worst.mean)} when replaced by its mean."
        )
        if worst.zeroed >= SERIOUS and worst.mean < worst.zeroed / 3:
            found[-1] += (
                " So later layers mostly need its usual level, and not what it says about each image."
            )
    else:
        found.append(f"No single channel was found to lower {measure}.")
    if weakest.collapse is None:
        found.append(
            f"The search found no set of up to {len(weakest.channels)} channels that collapses the model."
        )
    if top := max(confusions.feature_level, key=lambda pair: pair.violated, default=None):
        found.append(
            f"The closest call is {summary.confusion_name(top.label, top.other)}. Losing one channel "
            f"causes it on {counted(top.violated, 'image')}"
            + (f"; untouched, it happens on {top.errors:,}." if summary.labelled else ".")
        )
    if confusions.hidden and confusions.hidden_share and summary.labelled:
        first = confusions.hidden[0]
        found.append(
            f"The sweep reveals {counted(confusions.hidden_pairs, 'confusion')} that the untouched "
            f"model never makes, led by {summary.confusion_name(first.label, first.other)}."
        )
    return [*found, trust("violation", summary.graphs.violation)]


def advice(summary: AuditSummary) -> list[str]:
    steps = []
    if summary.weakest.max_drop >= SERIOUS:
        steps.append(
            "If a channel can be lost where this model runs (pruning, quantization, faulty hardware), "
            "fine-tune with a few percent of channel dropout, then audit again. Watch accuracy too."
        )
    if summary.confusions.feature_level:
        steps.append(
            "Look through the leading class pairs below. If their flipping images share a look, "
            "add training images that have it."
        )
    if summary.accuracy < 1:
        steps.append(
            "Review exports/suspect_labels.csv from the top: those labels are the likeliest to be wrong."
        )
    if not summary.labelled:
        steps.append(
            "Audit labelled images too. Agreement cannot tell a flip that does harm from one that mends an error."
        )
    if summary.in_sample:
        steps.append(
            "Audit with held-out images. These scores come from the images that chose the channels."
        )
    if summary.counts.swept < 500:
        steps.append(
            "Sweep more images before you rely on a graph. The ranking of channels settles much sooner."
        )
    return [
        *steps,
        "Keep this folder, and gate the next release with weaklink check NEW --against THIS.",
    ]
