"""Say what became of the baseline's shortcuts, and which ones are new.

A search can prove a shortcut, and cannot show that there is none. So one is called gone, or new, only
if the other audit searched its class, on data that holds the images that showed it.
"""

from collections.abc import Iterator

import numpy as np

from weaklink.audit.shortcuts.findings import MOST_SHORTCUTS
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.evidence import Evidence


def _by_class(comparison: AuditPair) -> tuple[dict[int, Shortcut], dict[int, Shortcut]]:
    """Gives the old audit's shortcuts and the new one's, both by the new class numbers."""
    renumbered = comparison.renumbered.tolist()
    old = {renumbered[each.class_index]: each for each in comparison.old.summary.shortcuts}
    return old, {each.class_index: each for each in comparison.new.summary.shortcuts}


def _gone(comparison: AuditPair) -> list[int]:
    old, new = _by_class(comparison)
    missing = (index for index in old if index not in new)
    return [index for index in missing if _was_sought(comparison.new, index, old[index])]


def _was_sought(audit: Evidence, index: int, shortcut: Shortcut) -> bool:
    """Tells whether an audit could have found another's shortcut, into its own class `index`."""
    search = audit.summary.shortcut_search
    # A full list may have had no room for it.
    if search is None or len(audit.summary.shortcuts) >= MOST_SHORTCUTS:
        return False
    examples = {example.hash for example in shortcut.examples}
    return index in search.searched_classes and examples <= set(audit.images.hashes)


def why_recall_fell(comparison: AuditPair, changes: CleanChanges) -> list[str]:
    """Gives a sentence for each class whose recall fell as its shortcut went."""
    return [
        f"The baseline's shortcut into {comparison.names[index]} is gone, which explains a fall in that "
        "class: the images that relied on the mark must now be recognised without it."
        for index in _gone(comparison)
        if index in changes.classes and changes.classes[index].rise > 0
    ]


def shortcut_sentences(comparison: AuditPair, changes: CleanChanges) -> Iterator[str]:
    old, new = _by_class(comparison)
    gone = _gone(comparison)
    names = comparison.names
    old_numbers = np.argsort(comparison.renumbered[:-1]).tolist()

    def effect(index: int) -> str:
        dragged = (new.get(index) or old[index]).dragged
        return (
            f"a mark turned {dragged:.0%} of the images that it was pasted on into {names[index]}"
        )

    for index in gone:
        sentence = (
            f"The shortcut into {names[index]} is gone. In the baseline, {effect(index)}. "
            "The same search proves none in this model."
        )
        if (recall := changes.classes.get(index)) and recall.rise > 0:
            sentence += (
                f" That explains a fall in its recall, which went from {1 - recall.before:.0%} to "
                f"{1 - recall.after:.0%}: images that relied on the mark must now be recognised without it."
            )
        yield sentence
    added = [index for index in new if index not in old]
    sought = [
        index for index in added if _was_sought(comparison.old, old_numbers[index], new[index])
    ]
    for index in sought:
        yield f"This model has a new shortcut: {effect(index)}. The same search proved none in the baseline."
    for index in (index for index in added if index not in sought):
        yield f"This model has a shortcut: {effect(index)}. The baseline's audit did not search for it."
    for index in (index for index in new if index in old):
        yield f"Both models have a shortcut into {names[index]}. In this one, {effect(index)}."
    for index in (index for index in old if index not in new and index not in gone):
        yield (
            f"The baseline has a shortcut: {effect(index)}. This audit did not search for it, so it "
            "may still be there."
        )
