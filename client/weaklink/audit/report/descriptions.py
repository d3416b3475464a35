"""What the dictionary's views say of each channel and class. The page's script formats no estimate."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from weaklink.audit.report import keys, sentences
from weaklink.audit.report.estimates import Cost
from weaklink.audit.report.figures import Figures
from weaklink.audit.schema import PerClass
from weaklink.layers import Channel, channel_numbers
from weaklink.wording import counted, printable, share

RANKS = range(keys.GALLERY)


def drawing_key(name: str) -> str:
    return f"drawing-{printable(name)}"


def of_channels(figures: Figures, featured: Sequence[Channel]) -> dict[str, Any]:
    """Lists and keys go by `channel_numbers`. `order` has the worst first."""
    summary = figures.summary
    numbers = channel_numbers(summary.layers)
    layer_names = {layer.tensor: printable(layer.name) for layer in summary.layers}
    costs = [figures.cost(channel) for channel in numbers]
    with_patches = {*featured, *(x.channel for x in summary.weakest.effects)}
    return {
        "names": [f"{layer_names[tensor]}[{index}]" for tensor, index in numbers],
        "order": [numbers[channel] for channel in figures.costs],
        "costTitle": figures.cost_titles[0],
        "costs": [cost.in_points if cost.is_known else None for cost in costs],
        "costImages": [cost.images for cost in costs],
        "facts": {numbers[channel]: own for channel, own in _channel_facts(figures).items()},
        "patches": {
            numbers[x]: [keys.patch_key(x, rank) for rank in RANKS] for x in sorted(with_patches)
        },
    }


def _channel_facts(figures: Figures) -> dict[Channel, list[str]]:
    summary = figures.summary
    facts = defaultdict(list)
    for effect in summary.weakest.effects:
        if cost := figures.other_cost(effect.channel):
            facts[effect.channel].append(_cost(figures.cost_titles[1], cost))
    if figures.set_steps:
        for place, channel in enumerate(summary.weakest.worst_channels, 1):
            facts[channel].append(f"It is number {place} of the weakest set.")
    for shortcut in summary.shortcuts:
        for channel in shortcut.channels:
            facts[channel].append(
                f"It passes on the shortcut for {printable(summary.names[shortcut.class_index])}."
            )
    for name, graph in summary.telling_graphs.items():
        for channel, stays in zip(graph.channels, graph.stability, strict=True):
            facts[channel].append(
                f"It is in the {name} graph, and stays there in {stays:.0%} of resamples."
            )
    return facts


def _cost(title: str, cost: Cost) -> str:
    return f"{title}, it costs {cost.in_points} points on {counted(cost.images, 'image')}."


def of_classes(figures: Figures) -> dict[int, dict[str, Any]]:
    """By index, those that the data has."""
    summary = figures.summary
    dependences = figures.dependences
    numbers = channel_numbers(summary.layers)
    return {
        own.class_index: {
            "tried": own.tried,
            "recall": sentences.recall(figures, own) if summary.labelled else "",
            "facts": _class_facts(figures, own),
            "dependsOn": [
                {"channel": numbers[x.channel], "lost": x.lost, "right": x.right}
                for x in dependences.get(own.class_index, [])
            ],
            "patches": [
                keys.class_patch_key(own.class_index, rank)
                for rank in RANKS
                if own.class_index in dependences
            ],
        }
        for own in summary.per_class
    }


def _class_facts(figures: Figures, own: PerClass) -> list[str]:
    summary = figures.summary
    if not (summary.labelled and own.tried):
        return []
    facts = [
        f"Its recall is {sentences.recall(figures, own)}, and it has {counted(own.tried, summary.words.target)}."
    ]
    if own.shipped_recall is not None:
        facts.append(f"As it ships, it gets {share(own.shipped_recall)}.")
    if own.iou is not None:
        facts.append(f"Its IoU is {share(own.iou)}.")
    if any(shortcut.class_index == own.class_index for shortcut in summary.shortcuts):
        facts.append("A shortcut for it was proven.")
    return facts
