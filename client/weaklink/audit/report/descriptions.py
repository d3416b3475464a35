"""Describe each channel and class for the dictionary's views, whose script formats no estimate."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from weaklink.audit.report import keys, sentences
from weaklink.audit.report.figures import Figures
from weaklink.audit.schema import AuditSummary, PerClass
from weaklink.layers import Channel
from weaklink.wording import counted, printable, share

RANKS = range(keys.GALLERY)


def described_channels(figures: Figures, featured: Sequence[Channel]) -> dict[str, Any]:
    """Describes every channel. Lists and keys go by `channel_numbers`, and `order` has the worst first."""
    summary = figures.summary
    numbers = figures.numbers
    layer_names = {layer.tensor: printable(layer.name) for layer in summary.layers}
    costs = [figures.costs[channel] for channel in numbers]
    with_patches = {*featured, *(effect.channel for effect in summary.weakest.effects)}
    return {
        "names": [f"{layer_names[tensor]}[{index}]" for tensor, index in numbers],
        "order": [numbers[channel] for channel in figures.costs],
        "costTitle": figures.cost_title,
        "costs": [cost.in_points if cost.is_known else None for cost in costs],
        "costImages": [cost.images for cost in costs],
        "facts": {numbers[channel]: facts for channel, facts in _channel_facts(figures).items()},
        "patches": {
            numbers[x]: [keys.patch_key(x, rank) for rank in RANKS] for x in sorted(with_patches)
        },
    }


def _channel_facts(figures: Figures) -> dict[Channel, list[str]]:
    summary = figures.summary
    facts = defaultdict(list)
    for effect in summary.weakest.effects:
        if cost := figures.other_cost(effect.channel):
            images = counted(cost.images, "image")
            text = f"{figures.other_cost_title}, it costs {cost.in_points} points on {images}."
            facts[effect.channel].append(text)
    if figures.set_steps:
        for place, channel in enumerate(summary.weakest.worst_channels, 1):
            facts[channel].append(f"It is number {place} of the weakest set.")
    for shortcut in summary.shortcuts:
        name = printable(summary.names[shortcut.class_index])
        for channel in shortcut.channels:
            facts[channel].append(f"It passes on the shortcut for {name}.")
    for name, graph in summary.telling_graphs.items():
        for channel, stays in zip(graph.channels, graph.stability, strict=True):
            facts[channel].append(
                f"It is in the {name} graph, and stays there in {stays:.0%} of resamples."
            )
    return facts


def described_class(figures: Figures, entry: PerClass) -> dict[str, Any]:
    """Describes one class of the data."""
    depends_on = figures.dependences.get(entry.class_index, [])
    recall = sentences.recall(figures, entry) if figures.summary.labelled else ""
    return {
        "tried": entry.tried,
        "recall": recall,
        "facts": _class_facts(figures.summary, entry, recall) if recall and entry.tried else [],
        "dependsOn": [
            {"channel": figures.numbers[each.channel], "lost": each.lost, "right": each.right}
            for each in depends_on
        ],
        "patches": [keys.class_patch_key(entry.class_index, rank) for rank in RANKS if depends_on],
    }


def _class_facts(summary: AuditSummary, entry: PerClass, recall: str) -> list[str]:
    facts = [f"Its recall is {recall}, and it has {counted(entry.tried, summary.words.target)}."]
    if entry.shipped_recall is not None:
        facts.append(f"As it ships, it gets {share(entry.shipped_recall)}.")
    if entry.iou is not None:
        facts.append(f"Its IoU is {share(entry.iou)}.")
    if any(shortcut.class_index == entry.class_index for shortcut in summary.shortcuts):
        facts.append("A shortcut for it was proven.")
    return facts
