"""Say what became of the baseline's shortcuts, and which ones are new.

A search can prove a shortcut, and cannot show that there is none. So one is called gone, or new, only
if the other audit searched its class for its kind, on data that holds the images that showed it.
"""

from collections.abc import Iterator

import numpy as np

from weaklink.audit.shortcuts.findings import MOST_SHORTCUTS
from weaklink.audit.shortcuts.schema import Shortcut
from weaklink.gate.audit_pair import AuditPair
from weaklink.gate.clean_changes import CleanChanges
from weaklink.gate.evidence import Evidence

# A shortcut is known by its class, in the new audit's numbering, and by its kind.
Shortcuts = dict[tuple[int, str], Shortcut]


def _both(comparison: AuditPair) -> tuple[Shortcuts, Shortcuts]:
    """Gives the old audit's shortcuts and the new one's."""
    renumbered = comparison.renumbered.tolist()
    return (
        {(renumbered[x.class_index], x.kind): x for x in comparison.old.summary.shortcuts},
        {(x.class_index, x.kind): x for x in comparison.new.summary.shortcuts},
    )


def _gone(comparison: AuditPair) -> Shortcuts:
    old, new = _both(comparison)
    return {
        key: shortcut
        for key, shortcut in old.items()
        if key not in new and _was_sought(comparison.new, key[0], shortcut)
    }


def _was_sought(audit: Evidence, index: int, shortcut: Shortcut) -> bool:
    """Tells whether an audit could have found another's shortcut, into its own class `index`."""
    search = audit.summary.shortcut_search
    # A full list may have had no room for it.
    if search is None or len(audit.summary.shortcuts) >= MOST_SHORTCUTS:
        return False
    examples = {example.hash for example in shortcut.examples}
    return search.covers(shortcut, index) and examples <= set(audit.images.hashes)


def _cue(shortcut: Shortcut) -> str:
    return "the mark" if shortcut.kind == "patch" else f"the {shortcut.adjective} look"


def _effect(shortcut: Shortcut, name: str) -> str:
    share = f"{shortcut.dragged:.0%}"
    if shortcut.kind == "patch":
        return f"a mark turned {share} of the images that it was pasted on into {name}"
    return f"{share} of other images turned into {name} when they were made {shortcut.adjective}"


def why_recall_fell(comparison: AuditPair, changes: CleanChanges) -> list[str]:
    """Gives a sentence for each class whose recall fell as its shortcut went."""
    return [
        f"The baseline's shortcut into {comparison.names[index]} is gone, which explains a fall in that "
        f"class: the images that relied on {_cue(shortcut)} must now be recognised without it."
        for (index, _), shortcut in _gone(comparison).items()
        if index in changes.classes and changes.classes[index].rise > 0
    ]


def own_shortcut_sentences(audit: Evidence) -> Iterator[str]:
    """Describes the shortcuts of an audit that has no baseline."""
    for shortcut in audit.summary.shortcuts:
        yield f"This model has a shortcut: {_effect(shortcut, audit.names[shortcut.class_index])}."


def shortcut_sentences(comparison: AuditPair, changes: CleanChanges) -> Iterator[str]:
    old, new = _both(comparison)
    gone = _gone(comparison)
    names = comparison.names
    old_numbers = np.argsort(comparison.renumbered[:-1]).tolist()
    effects = {key: _effect(shortcut, names[key[0]]) for key, shortcut in (old | new).items()}

    for key, shortcut in gone.items():
        sentence = (
            f"The shortcut into {names[key[0]]} is gone. In the baseline, {effects[key]}. "
            "The same search proves none of that kind in this model."
        )
        if (recall := changes.classes.get(key[0])) and recall.rise > 0:
            sentence += (
                f" That explains a fall in its recall, which went from {1 - recall.before:.0%} to "
                f"{1 - recall.after:.0%}: images that relied on {_cue(shortcut)} must now be "
                "recognised without it."
            )
        yield sentence
    added = [key for key in new if key not in old]
    sought = [key for key in added if _was_sought(comparison.old, old_numbers[key[0]], new[key])]
    for key in sought:
        yield f"This model has a new shortcut: {effects[key]}. The same search did not prove it in the baseline."
    for key in (key for key in added if key not in sought):
        yield f"This model has a shortcut: {effects[key]}. The baseline's audit did not search for it."
    for key in (key for key in new if key in old):
        yield f"Both models have a shortcut into {names[key[0]]}. In this one, {effects[key]}."
    for key in (key for key in old if key not in new and key not in gone):
        yield (
            f"The baseline has a shortcut: {effects[key]}. This audit did not search for it, so it "
            "may still be there."
        )
