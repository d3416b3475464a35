"""`weaklink visualize` from start to end."""

from dataclasses import replace

import numpy as np

from weaklink import remote
from weaklink.command import DataCommand
from weaklink.data.images.pixels import by
from weaklink.data.sources.opening import Data
from weaklink.model import Model
from weaklink.page.drawings import DrawingEntry
from weaklink.page.thumbnails import as_image
from weaklink.progress import Reporter
from weaklink.remote.gradient_calls import AscentSettings, OptimisedImage
from weaklink.remote.transport import Transport, overlapped
from weaklink.subject.input_size import settled_format
from weaklink.subject.precedence import EarlierRun
from weaklink.subject.prepared import Prepared
from weaklink.subject.resolve import ANY_PRESET, resolve_without_data
from weaklink.subject.subject import Subject
from weaklink.subject.upload import AnyModel, upload_as
from weaklink.visualize.host_run import host_run
from weaklink.visualize.input_space import InputSpace, input_space
from weaklink.visualize.options import VisualizeOptions
from weaklink.visualize.record import Drawing, DrawingSettings, DrawingsFolder
from weaklink.visualize.targets import entries_for, target_of
from weaklink.visualize.view import write_drawings_report
from weaklink.wording import counted

# A rise below this share of the target's size is only rounding.
LEAST_RISE = 1e-3


class VisualizeCommand(DataCommand[VisualizeOptions, list[Drawing]]):
    """Draws what excites channels, concepts or classes. It needs no data, and only a class needs a task."""

    name = "visualize"
    options_type = VisualizeOptions
    folder_type = DrawingsFolder
    folder: DrawingsFolder | None

    def execute(self, transport: Transport, model: AnyModel, source: Data) -> list[Drawing]:
        self.claim()
        self._host = host_run(self.folder.path) if self.folder else None
        if source is not None and not self._host:
            return super().execute(transport, model, source)
        if source is not None:
            self.reporter.note(
                "--data is not used: the report's patches are from the run in this folder."
            )
        stated = self.stated(model)
        subject = resolve_without_data(upload_as(transport, model, stated), stated)
        if subject.spec.scaling.reason == ANY_PRESET.reason:
            self.reporter.note(
                "Drawing inputs from 0 to 1, which every preset allows. --preprocess gives the model's whole range."
            )
        size = settled_format(subject.model).size
        if self._host and tuple(stated.preprocessing.get("size", size)) != size:
            self.reporter.note(f"Drawing at {by(size)}, as the folder's run read the model.")
        return self.run(subject, None, self.options)

    def earlier_run(self) -> EarlierRun | None:
        other_model = (
            f"{self.path} holds results of another model. Give that model, or another folder."
        )
        return EarlierRun(self._host.spec, None, False, other_model) if self._host else None

    def run(
        self, subject: Subject, data: Prepared | None, options: VisualizeOptions
    ) -> list[Drawing]:
        model = subject.model
        folder = self.folder
        host = self._host
        settings = DrawingSettings(model=subject.spec.model)
        entries = entries_for(subject, host, options)
        if folder:
            folder.require_same(settings)
            folder.require_free(entries)

        known = host or data
        space = input_space(subject, known.input_range if known else (0, 1))
        drawings = _draw(model, space, entries, options, self.reporter)
        if flat := [drawing.entry.name for drawing in drawings if not drawing.entry.rose]:
            self.reporter.warn(
                f"These did not rise, so their pictures show nothing: {', '.join(flat)}. They may be dead."
            )
        if folder:
            with folder.locked(settings):
                folder.require_free(entries)
                folder.add(drawings, subject.spec)
                with folder.committing() as commit:
                    if host:
                        host.write_report(commit)
                    else:
                        write_drawings_report(commit, model, entries, data)
        return drawings


def _draw(
    model: Model,
    space: InputSpace,
    entries: list[DrawingEntry],
    options: VisualizeOptions,
    reporter: Reporter,
) -> list[Drawing]:
    settings = _ascent_settings(space, options)
    per_call = model.transport.info.call_targets
    if len(entries) > per_call:
        # With no steps, so that any missing rule is named before the work starts.
        one_per_layer = {entry.layer: target_of(entry) for entry in entries}
        remote.visualize(model, list(one_per_layer.values()), replace(settings, steps=0))

    title = f"Drawing {counted(len(entries), 'picture')}"
    with reporter.task(title, len(entries) * options.steps) as advance:

        def call(start: int) -> list[OptimisedImage]:
            targets = [target_of(entry) for entry in entries[start : start + per_call]]
            return remote.visualize(model, targets, settings, advance)

        calls = overlapped(model.transport, call, range(0, len(entries), per_call))
        images = [image for own in calls for image in own]
    return [_drawing(entry, image, space) for entry, image in zip(entries, images, strict=True)]


def _ascent_settings(space: InputSpace, options: VisualizeOptions) -> AscentSettings:
    axis = space.input_format.channel_axis
    return AscentSettings(
        channel_axis=0 if axis is None else axis + 1,
        low=space.low,
        high=space.high,
        standardise=bool(space.preprocessing and space.preprocessing.per_image),
        steps=options.steps,
        rate=options.rate,
        variation=options.variation,
        l2=options.l2,
        shift=options.shift,
        plain=options.plain,
        seed=options.seed,
    )


def _drawing(entry: DrawingEntry, optimised: OptimisedImage, space: InputSpace) -> Drawing:
    pixels = np.moveaxis(optimised.pixels, 0, -1)
    if space.preprocessing and space.preprocessing.channel_order == "bgr":
        pixels = pixels[..., ::-1]
    ready = optimised.ready if space.input_format.takes_floats else optimised.ready.round()
    before = optimised.before
    after = optimised.after
    rose = after - before > LEAST_RISE * max(abs(before), abs(after))
    return Drawing(
        entry=entry.model_copy(update={"before": before, "after": after, "rose": rose}),
        image=as_image((pixels.clip(0, 1) * 255).round().astype(np.uint8)),
        x=ready.astype(space.input_format.dtype),
    )
