"""Refuse two files whose own class names show that they do not do the same job."""

import re

from weaklink.data.labels.class_names import from_metadata
from weaklink.data.text import folded
from weaklink.errors import InputError
from weaklink.progress import Reporter
from weaklink.remote import FilePair

# An exporter makes up such names when it knows none.
MADE_UP = re.compile(r"(class|label|item)? ?\d+")


def require_same_classes(files: FilePair, count: int, goes_on: bool, reporter: Reporter) -> None:
    """Raises InputError if the names are in another order or are mostly others, unless it `goes_on`.

    A few other spellings only give a warning. A file that names no class fits any other.
    """
    old, new = (
        [name.shown for name in from_metadata(file.metadata, count)]
        for file in (files.reference, files.candidate)
    )
    differing = [
        (index, was, now)
        for index, (was, now) in enumerate(zip(old, new, strict=False))
        if folded(was) != folded(now)
        and not (MADE_UP.fullmatch(folded(was)) or MADE_UP.fullmatch(folded(now)))
    ]
    if not differing:
        return
    index, was, now = differing[0]
    fault = (
        f"The two files name {len(differing):,} of their {count:,} classes differently: "
        f"class {index} is {was!r} in the reference, and {now!r} in the candidate."
    )
    has_moved = any(now in old for _, _, now in differing)
    if (has_moved or 2 * len(differing) > count) and not goes_on:
        raise InputError(
            f"{fault} Compare files that have the same classes in the same order. If only the names "
            "are wrong, pass --trust-labels."
        )
    reporter.warn(f"{fault} The reference's names are used.")
