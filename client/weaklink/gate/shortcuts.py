"""What became of the baseline's shortcuts, and which ones are new.

A search can prove a shortcut, and cannot show that there is none. So one is called gone, or new, only
if the other audit searched its class, on data that holds the images that showed it.
"""

from dataclasses import dataclass

import numpy as np

from weaklink.audit.shortcuts.findings import MOST_SHORTCUTS
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.gate.comparison import Comparison
from weaklink.gate.evidence import Evidence


@dataclass(frozen=True)
class ShortcutChanges:
    """By the new audit's class numbers."""

    gone: dict[int, Shortcut]
    # Proven in the baseline, and not sought in this audit.
    unsought: dict[int, Shortcut]
    kept: dict[int, Shortcut]
    new: dict[int, Shortcut]
    # Proven in this audit, and not sought in the baseline.
    perhaps_new: dict[int, Shortcut]


def shortcut_changes(comparison: Comparison) -> ShortcutChanges:
    renumbered = comparison.renumbered[:-1]
    old = {int(renumbered[x.class_index]): x for x in comparison.old.summary.shortcuts}
    new = {x.class_index: x for x in comparison.new.summary.shortcuts}
    changes = ShortcutChanges({}, {}, {}, {}, {})
    for index, shortcut in old.items():
        if index not in new:
            was_sought = _was_sought(comparison.new, index, shortcut)
            (changes.gone if was_sought else changes.unsought)[index] = shortcut
    for index, shortcut in new.items():
        if index in old:
            changes.kept[index] = shortcut
        elif _was_sought(comparison.old, int(np.argsort(renumbered)[index]), shortcut):
            changes.new[index] = shortcut
        else:
            changes.perhaps_new[index] = shortcut
    return changes


def _was_sought(audit: Evidence, index: int, shortcut: Shortcut) -> bool:
    """`index` is the class in this audit's numbering, and `shortcut` is the other audit's."""
    search = audit.summary.shortcut_search
    # A full list may have had no room for it.
    if search is None or len(audit.summary.shortcuts) >= MOST_SHORTCUTS:
        return False
    if search.searched_classes is None:
        has_class = search.searched == search.classes
    else:
        has_class = index in search.searched_classes
    hashes = set(audit.images.column("hash"))
    return has_class and all(example.hash in hashes for example in shortcut.examples)


def why_recall_fell(comparison: Comparison, way: str) -> list[str]:
    """A sentence for each class whose recall fell as its shortcut went."""
    classes = comparison.clean[way].classes
    return [
        f"The baseline's shortcut into {comparison.names[index]} is gone, which explains a fall in that "
        "class: the images that relied on the mark must now be recognised without it."
        for index in shortcut_changes(comparison).gone
        if index in classes and classes[index].rise > 0
    ]


def shortcut_sentences(comparison: Comparison, way: str) -> list[str]:
    changes = shortcut_changes(comparison)
    names = comparison.names

    def effect(index: int, shortcut: Shortcut) -> str:
        return f"a mark turned {shortcut.dragged:.0%} of the images that it was pasted on into {names[index]}"

    sentences = []
    for index, shortcut in changes.gone.items():
        sentence = (
            f"The shortcut into {names[index]} is gone. In the baseline, {effect(index, shortcut)}. "
            "The same search proves none in this model."
        )
        recall = comparison.clean[way].classes.get(index)
        if recall and recall.rise > 0:
            sentence += (
                f" That explains a fall in its recall, which went from {1 - recall.before:.0%} to "
                f"{1 - recall.after:.0%}: images that relied on the mark must now be recognised without it."
            )
        sentences.append(sentence)
    sentences += [
        f"This model has a new shortcut: {effect(*own)}. The same search proved none in the baseline."
        for own in changes.new.items()
    ]
    sentences += [
        f"This model has a shortcut: {effect(*own)}. The baseline's audit did not search for it."
        for own in changes.perhaps_new.items()
    ]
    sentences += [
        f"Both models have a shortcut into {names[index]}. In this one, {effect(index, shortcut)}."
        for index, shortcut in changes.kept.items()
    ]
    sentences += [
        f"The baseline has a shortcut: {effect(*own)}. This audit did not search for it, so it may "
        "still be there."
        for own in changes.unsought.items()
    ]
    return sentences
