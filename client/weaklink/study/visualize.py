"""`weaklink visualize` from start to end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weaklink.confusion.dictionary import Class
from weaklink.data import prepare, preprocessing
from weaklink.data.declared import declared_size
from weaklink.data.input_size import frame_of, model_size
from weaklink.data.pixels import Frame
from weaklink.data.prepare import DataOptions, Prepared
from weaklink.data.sources import Data, open_data
from weaklink.data.thumbnails import as_image, jpeg, patch, picture
from weaklink.errors import InputError
from weaklink.model import Model, as_inputs, target_message
from weaklink.peaks import top_peaks
from weaklink.progress import Reporter, counted
from weaklink.record.commit import Commit, committing
from weaklink.record.concepts import ConceptRecord
from weaklink.record.drawings import DRAWINGS, READY, Drawings, Entry
from weaklink.record.run import locked
from weaklink.record.schema import Channel, Preprocessing
from weaklink.report.concept_views import PATCHES, write_concept_views
from weaklink.report.drawing_views import write_drawing_views
from weaklink.report.views import write_views
from weaklink.study.images import open_images
from weaklink.study.targets import (
    Host,
    check_files_are_ours,
    check_same_model,
    entries_for,
    host_of,
    target_of,
)
from weaklink.transport.base import overlapped
from weaklink_proto import MAIN_PART
from weaklink_proto.tensors import Array, decode
from weaklink_proto.v1 import weaklink_pb2 as pb

RECIPE = {"steps": 256, "rate": 0.05, "variation": 0.05, "l2": 0.05, "shift": 1 / 30, "seed": 0}
# Targets in one call. On the CPU a call is kept short, since it holds the device.
TARGETS_PER_CALL = {"cpu": 8, "cuda": 64}
# A rise below this share of the target's size is only rounding.
LEAST_RISE = 1e-3


class VisualizeOptions(DataOptions, total=False):
    """The keywords of `Client.visualize`."""

    # The targets: (layer, index) pairs, concept ids, and class names or indices.
    channels: Sequence[Channel]
    concepts: Sequence[str]
    for_classes: Sequence[Class]
    # Images to find real patches in.
    data: Data
    steps: int
    rate: float
    variation: float
    l2: float
    shift: float
    # Optimise unbounded pixels, with the penalties taken as they are.
    plain: bool
    seed: int
    scores: str


@dataclass(frozen=True)
class Drawing:
    entry: Entry
    image: Image.Image
    # As the model takes it.
    x: Array = field(repr=False)


def run_visualize(
    model: Model, folder: Path | None, options: VisualizeOptions, reporter: Reporter
) -> list[Drawing]:
    given: dict[str, Any] = dict(options)
    if unknown := given.keys() - VisualizeOptions.__annotations__.keys():
        raise TypeError(f"visualize() has no option {min(unknown)!r}.")
    recipe = {name: given.get(name, default) for name, default in RECIPE.items()}
    if recipe["steps"] < 1 or not all(value >= 0 for value in recipe.values()):
        raise InputError(
            "--steps must be at least 1, and the rate, the penalties and the seed 0 or more."
        )
    host = host_of(folder)
    data = None
    if folder:
        check_same_model(folder, host, model)
    if given.get("data") is not None and not host:
        data, _ = open_images(
            model,
            open_data(given["data"], reporter, need_labels=False),
            options,
            recipe["seed"],
            reporter,
        )
    frame, how, limits = _input(model, host, data, options, reporter)
    model = model.at_shape(frame.model_shape)
    for_classes = options.get("for_classes", ())
    names = (
        host.classes
        if host
        else data.names
        if data
        else prepare.index_names(model, options)
        if for_classes
        else []
    )
    entries = entries_for(
        model, host, options.get("channels", ()), options.get("concepts", ()), for_classes, names
    )
    if folder:
        check_files_are_ours(folder, check_same_model(folder, host, model), entries)
    fields = recipe | limits | {"plain": options.get("plain", False)}
    drawings = _draw(model, frame, how, entries, fields, reporter)
    if flat := [drawing.entry.name for drawing in drawings if not drawing.entry.rose]:
        reporter.warn(
            f"These did not rise, so their pictures show nothing: {', '.join(flat)}. They may be dead."
        )
    if folder:
        with locked(folder):
            earlier = check_same_model(folder, host, model)
            check_files_are_ours(folder, earlier, entries)
            with committing(folder) as commit:
                _save(commit, earlier, drawings)
            with committing(folder) as commit:
                if host is None:
                    patches = _patches(data, entries) if data else {}
                    write_drawing_views(commit, model.files.paths[MAIN_PART].name, patches)
                elif isinstance(host.record, ConceptRecord):
                    write_concept_views(host.record, commit)
                else:
                    write_views(host.record, commit)
    return drawings


def _input(
    model: Model,
    host: Host | None,
    data: Prepared | None,
    options: VisualizeOptions,
    reporter: Reporter,
) -> tuple[Frame, Preprocessing | None, dict[str, Any]]:
    """The input's shape and preprocessing, and the range of values as the request gives it."""
    fields = prepare.requested(options)
    frame = frame_of(model)
    known = host or data
    size = fields.get("size") or (frame.size if all(frame.size) else declared_size(model))
    if known:
        if not frame.flat:
            frame = replace(frame, shape=host.shape) if host else data.frame if data else frame
    elif not size:
        raise InputError(
            "The model takes images of any size. Give the one it was trained at, such as --size 224x224."
        )
    else:
        frame = model_size(frame, tuple(size))
    if known and "name" not in fields:
        how = known.how
    else:
        if "name" not in fields and np.dtype(frame.dtype).kind == "f":
            reporter.note(
                "Drawing inputs from 0 to 1, which every preset allows. --preprocess gives the model's whole range."
            )
            fields = preprocessing.requested("unit", {}) | fields
        order = {"channel_order": fields.get("channel_order", "rgb")}
        how = Preprocessing.model_validate(preprocessing.suited(fields, frame) | order)
    if how is None or how.per_image:
        bounds = known.input_range if known and how is None else (0, 1)
        low, high = (np.full(frame.channels, value) for value in bounds)
    else:
        pixel = replace(frame, flat=False).sized((1,) * len(frame.size))
        ends = (np.full((*pixel.size, frame.channels), value, np.uint8) for value in (0, 255))
        low, high = (preprocessing.normalise(end, how, pixel).reshape(-1) for end in ends)
    return (
        frame,
        how,
        {"low": low.tolist(), "high": high.tolist(), "standardise": bool(how and how.per_image)},
    )


def _draw(
    model: Model,
    frame: Frame,
    how: Preprocessing | None,
    entries: list[Entry],
    fields: dict[str, Any],
    reporter: Reporter,
) -> list[Drawing]:
    blank = as_inputs(np.zeros((1, *frame.model_shape), frame.dtype))
    size = TARGETS_PER_CALL[model.transport.info.device]
    fields = fields | {"channel_axis": 0 if frame.channel_axis is None else frame.channel_axis + 1}

    def call(
        some: Sequence[Entry], watch: Callable[[list[Any]], None] | None = None, **changes: Any
    ) -> list[Any]:
        targets = [target_message(target_of(entry)) for entry in some]
        return model.call("Visualize", blank, [0], watch, targets=targets, **(fields | changes))

    if len(entries) > size:
        # With no steps, so that any missing rule is named before the work starts.
        call(list({entry.layer: entry for entry in entries}.values()), steps=0)
    with reporter.task(
        f"Drawing {counted(len(entries), 'picture')}", len(entries) * fields["steps"]
    ) as advance:

        def work(start: int) -> list[Drawing]:
            some = entries[start : start + size]
            shown = 0

            def watch(replies: list[pb.VisualizeResponse]) -> None:
                nonlocal shown
                done = max(reply.steps_done for reply in replies)
                advance(done - shown)
                shown = done

            made = sorted(
                (x.drawing for x in call(some, watch) if x.HasField("drawing")),
                key=lambda x: x.target,
            )
            return [_drawing(entry, x, frame, how) for entry, x in zip(some, made, strict=True)]

        return [
            x
            for some in overlapped(model.transport, work, range(0, len(entries), size))
            for x in some
        ]


def _drawing(entry: Entry, made: pb.Drawing, frame: Frame, how: Preprocessing | None) -> Drawing:
    pixels = np.moveaxis(decode(made.pixels), 0, -1)
    x = decode(made.ready)
    pixels = pixels[..., ::-1] if how and how.channel_order == "bgr" else pixels
    rose = made.after - made.before > LEAST_RISE * max(abs(made.before), abs(made.after))
    return Drawing(
        entry.model_copy(update={"before": made.before, "after": made.after, "rose": rose}),
        as_image((pixels.clip(0, 1) * 255).round().astype(np.uint8)),
        (x if np.dtype(frame.dtype).kind == "f" else x.round()).astype(frame.dtype),
    )


def _patches(data: Prepared, entries: Sequence[Entry]) -> dict[str, list[bytes]]:
    own = [entry for entry in entries if entry.layer]
    groups = [[(entry.layer or "", index) for index in entry.channels] for entry in own]
    return {
        entry.name: [
            jpeg(patch(picture(data, x.row), data.model.layer(group[0][0]).size, x.position))
            for x in best
        ]
        for entry, group, best in zip(
            own, groups, top_peaks(data.model, data.inputs, groups, PATCHES), strict=True
        )
    }


def _save(commit: Commit, earlier: Drawings, drawings: Sequence[Drawing]) -> None:
    new = {drawing.entry.name: drawing for drawing in drawings}
    for drawing in new.values():
        with commit.file(drawing.entry.file) as file:
            drawing.image.save(file, "PNG")
    with commit.file(READY) as file:
        np.savez_compressed(
            file, x=np.stack([x.x for x in drawings]), names=[x.entry.name for x in drawings]
        )
    entries = [entry for entry in earlier.entries if entry.name not in new]
    entries += [drawing.entry for drawing in new.values()]
    commit.text(DRAWINGS, earlier.model_copy(update={"entries": entries}).model_dump_json(indent=1))
