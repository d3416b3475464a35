"""What `visualize` is to draw, and what a folder that it adds to already knows."""

import os
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weaklink.confusion.dictionary import Class, class_index
from weaklink.errors import InputError, listed
from weaklink.model import Model, Target
from weaklink.record.commit import finish_commit
from weaklink.record.concepts import CONCEPTS, Concept, ConceptRecord
from weaklink.record.drawings import DRAWINGS, READY, Drawings, Entry
from weaklink.record.folder import RUN, Record
from weaklink.record.run import check_usable
from weaklink.record.schema import Channel, Interval, Preprocessing, find_channel


@dataclass(frozen=True)
class Host:
    """An audit or a concepts folder."""

    record: Record | ConceptRecord
    model: str
    output: str
    how: Preprocessing | None
    shape: tuple[int, ...]
    input_range: Interval
    classes: list[str]
    channels: Sequence[Channel] = ()
    concepts: Sequence[Concept] = ()

    @property
    def scores(self) -> str:
        """The output that was taken for a classifier's scores."""
        segments = isinstance(self.record, ConceptRecord) and self.record.summary.segmentation
        return "" if segments else self.output


def host_of(folder: Path | None) -> Host | None:
    if folder:
        finish_commit(folder)
    if folder and (folder / CONCEPTS).exists():
        found = ConceptRecord.read(folder)
        summary = found.summary
        own = found.summary.settings
        return Host(
            found,
            own.model,
            own.output,
            own.preprocessing,
            own.input_shape,
            summary.input_range,
            summary.classes,
            concepts=summary.concepts,
        )
    if folder and (folder / RUN).exists():
        record = Record.read(folder)
        audit = record.summary
        identity = record.summary.identity
        return Host(
            record, identity.model, identity.output, identity.preprocessing, audit.settings.input_shape,
            audit.settings.input_range, audit.classes, channels=audit.weakest.channels,
        )  # fmt: skip
    if folder:
        check_usable(folder, DRAWINGS)
    return None


def check_same_model(folder: Path, host: Host | None, model: Model) -> Drawings:
    earlier = Drawings.read(folder) or Drawings(model=model.files.id)
    if {earlier.model, host.model if host else earlier.model} != {model.files.id}:
        raise InputError(
            f"{folder} holds results of another model. Give that model, or another folder."
        )
    return earlier


def check_files_are_ours(folder: Path, earlier: Drawings, entries: Sequence[Entry]) -> None:
    """Only what an earlier run of `visualize` wrote is ever replaced."""
    ours = {entry.file for entry in earlier.entries}
    names = [entry.file for entry in entries if entry.file not in ours]
    if not _holds_drawings(folder / READY, earlier):
        names.append(READY)
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder} holds {listed(taken)}, which weaklink did not write and would replace. "
            "Move that away, or choose another folder."
        )


def _holds_drawings(path: Path, earlier: Drawings) -> bool:
    try:
        with np.load(path) as arrays:
            return set(arrays["names"].tolist()) <= {entry.name for entry in earlier.entries}
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        return False


def entries_for(
    model: Model,
    host: Host | None,
    channels: Sequence[Channel],
    concepts: Sequence[str],
    classes: Sequence[Class],
    names: list[str],
) -> list[Entry]:
    """In the order asked for: channels, then concepts, then classes."""
    known = {concept.id: concept for concept in (host.concepts if host else ())}
    if not (channels or concepts or classes):
        channels = host.channels if host else ()
        concepts = list(known)
    if not (channels or concepts or classes):
        raise InputError(
            "Nothing to draw. Give --layer and --channel, or --class; or an audit or concepts folder as -o."
        )
    if unknown := [name for name in concepts if name not in known]:
        raise InputError(
            f"There is no concept {listed(unknown)}. "
            "Give -o the folder that `weaklink concepts` wrote, and ids from its report."
        )
    entries = []
    for layer, index in (find_channel(model.all_layers, channel) for channel in channels):
        entries.append(
            Entry(
                name=f"{layer.name}[{index}]",
                file=f"{layer.name}-{index}.png",
                layer=layer.tensor,
                channels=(index,),
            )
        )
    for name in concepts:
        file = f"concept-{re.sub(r'[^A-Za-z0-9._-]', '-', name)}.png"
        entries.append(
            Entry(
                name=name, file=file, layer=known[name].layer, channels=tuple(known[name].channels)
            )
        )
    for index in (class_index(names, wanted) for wanted in classes):
        entries.append(
            Entry(name=f"class {names[index]}", file=f"class-{index}.png", class_index=index)
        )
    return entries


def target_of(entry: Entry) -> Target:
    return (
        [(entry.layer or "", index) for index in entry.channels]
        if entry.class_index is None
        else entry.class_index
    )
