"""What `visualize` is to draw."""

import re
from collections.abc import Sequence
from typing import Any

from weaklink.concepts.schema import Concept
from weaklink.data.labels.lookup import class_index
from weaklink.errors import InputError
from weaklink.layers import Layer, find_channel
from weaklink.model import Model
from weaklink.page.drawings import DrawingEntry
from weaklink.remote.gradient_calls import Target
from weaklink.subject.prepare import Prepared, index_names
from weaklink.subject.unlabelled import require_class_scores
from weaklink.visualize.earlier_run import EarlierRun
from weaklink.visualize.options import VisualizeOptions
from weaklink.wording import listed


def entries_for(
    model: Model, earlier: EarlierRun | None, data: Prepared | None, options: VisualizeOptions
) -> list[DrawingEntry]:
    """In the order asked for: channels, then concepts, then classes."""
    known = {concept.id: concept for concept in earlier.concepts} if earlier else {}
    channels: Sequence[Any] = options.channels
    concept_ids: Sequence[str] = options.concepts
    if not (channels or concept_ids or options.for_classes):
        channels = earlier.channels if earlier else ()
        concept_ids = list(known)
        if not (channels or concept_ids):
            raise InputError(
                "Nothing to draw. Give --layer and --channel, or --class; or an audit or concepts folder as -o."
            )
    if unknown := [name for name in concept_ids if name not in known]:
        raise InputError(
            f"There is no concept {listed(unknown)}. "
            "Give -o the folder that `weaklink concepts` wrote, and ids from its report."
        )
    entries = [_of_channel(*find_channel(model.all_layers, channel)) for channel in channels]
    entries += [_of_concept(known[name]) for name in concept_ids]
    if options.for_classes:
        require_class_scores(model, "visualize --class")
        names = _class_names(model, earlier, data, options)
        entries += [_of_class(class_index(names, wanted), names) for wanted in options.for_classes]
    return entries


def target_of(entry: DrawingEntry) -> Target:
    return entry.members if entry.class_index is None else entry.class_index


def _class_names(
    model: Model, earlier: EarlierRun | None, data: Prepared | None, options: VisualizeOptions
) -> list[str]:
    if earlier and options.classes is None:
        return earlier.classes
    return data.names if data else index_names(model, options)


def _of_channel(layer: Layer, index: int) -> DrawingEntry:
    return DrawingEntry(
        name=f"{layer.name}[{index}]",
        file=f"{layer.name}-{index}.png",
        layer=layer.tensor,
        channels=(index,),
    )


def _of_concept(concept: Concept) -> DrawingEntry:
    safe_id = re.sub(r"[^A-Za-z0-9._-]", "-", concept.id)
    return DrawingEntry(
        name=concept.id,
        file=f"concept-{safe_id}.png",
        layer=concept.layer,
        channels=tuple(concept.channels),
    )


def _of_class(index: int, names: list[str]) -> DrawingEntry:
    return DrawingEntry(name=f"class {names[index]}", file=f"class-{index}.png", class_index=index)
