"""Find the class that a user names."""

from collections.abc import Sequence

from weaklink.data.labels.class_names import imagenet_names, wordnet_classes
from weaklink.data.text import folded
from weaklink.decisions import NOTHING, NOTHING_NAME
from weaklink.errors import InputError
from weaklink.wording import did_you_mean

# A name, or an index. One of ImageNet's may also be its WordNet id.
Class = str | int


def class_or_nothing(classes: Sequence[str], wanted: Class) -> int:
    """For a task whose decisions can flip to nothing, which is -1."""
    is_nothing = folded(str(wanted)) in (NOTHING_NAME, str(NOTHING)) and wanted not in classes
    return NOTHING if is_nothing else class_index(classes, wanted)


def class_index(classes: Sequence[str], wanted: Class) -> int:
    if isinstance(wanted, str):
        # The very name wins over one that differs in case or spacing.
        for spelling in (str, folded):
            matches = [i for i, name in enumerate(classes) if spelling(name) == spelling(wanted)]
            if len(matches) > 1:
                raise InputError(f"Classes {matches} are all named {wanted!r}. Give an index.")
            if matches:
                return matches[0]
        # A thousand classes need not be ImageNet's, so the name must agree.
        index = wordnet_classes(len(classes)).get(wanted)
        if index is not None and classes[index] == imagenet_names(len(classes))[index].shown:
            return index
        if not wanted.strip().isdecimal():
            hint = did_you_mean(wanted, classes)
            raise InputError(f"There is no class {wanted!r}.{hint} Give a name or an index.")
    if not 0 <= int(wanted) < len(classes):
        raise InputError(f"There is no class {wanted}: they run from 0 to {len(classes) - 1}.")
    return int(wanted)
