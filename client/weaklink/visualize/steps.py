"""`weaklink visualize` from start to end."""

from dataclasses import replace

import numpy as np

from weaklink import remote
from weaklink.data.sources.opening import open_data
from weaklink.errors import InputError
from weaklink.model import Model, at_shape
from weaklink.page.drawings import DrawingEntry
from weaklink.page.thumbnails import as_image
from weaklink.progress import Reporter
from weaklink.remote.gradient_calls import AscentSettings, OptimisedImage
from weaklink.remote.transport import overlapped
from weaklink.subject.unlabelled import prepare_any
from weaklink.visualize.earlier_run import EarlierRun
from weaklink.visualize.input_space import InputSpace, input_space
from weaklink.visualize.options import VisualizeOptions
from weaklink.visualize.record import Drawing, DrawingSettings, DrawingsFolder
from weaklink.visualize.targets import entries_for, target_of
from weaklink.visualize.view import write_drawings_report
from weaklink.wording import counted

# A rise below this share of the target's size is only rounding.
LEAST_RISE = 1e-3


def run_visualize(
    model: Model,
    folder: DrawingsFolder | None,
    earlier: EarlierRun | None,
    options: VisualizeOptions,
    reporter: Reporter,
) -> list[Drawing]:
    settings = DrawingSettings(model=model.files.id)
    if folder:
        _require_same_model(folder, earlier, settings)
    data = None
    if options.data is not None and earlier:
        reporter.note("--data is not used: the report's patches are from the run in this folder.")
    elif options.data is not None:
        dataset = open_data(options.data, reporter, prefer_labels=False)
        data = prepare_any(model, dataset, options, reporter)
    space = input_space(model, earlier, data, options, reporter)
    model = at_shape(model, space.input_format.model_shape)
    entries = entries_for(model, earlier, data, options)
    if folder:
        folder.require_free(entries)

    drawings = _draw(model, space, entries, options, reporter)
    if flat := [drawing.entry.name for drawing in drawings if not drawing.entry.rose]:
        reporter.warn(
            f"These did not rise, so their pictures show nothing: {', '.join(flat)}. They may be dead."
        )
    if folder:
        with folder.locked(settings):
            folder.require_free(entries)
            folder.add(drawings, settings.model)
            with folder.committing() as commit:
                if earlier:
                    earlier.write_report(commit)
                else:
                    write_drawings_report(commit, model.files.path.name, entries, data)
    return drawings


def _require_same_model(
    folder: DrawingsFolder, earlier: EarlierRun | None, settings: DrawingSettings
) -> None:
    if earlier and earlier.model != settings.model:
        raise InputError(
            f"{folder.path} holds results of another model. Give that model, or another folder."
        )
    folder.require_same(settings)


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
