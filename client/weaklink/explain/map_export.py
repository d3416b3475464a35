"""Write a classifier with a Grad-CAM map as one more output."""

from dataclasses import dataclass
from pathlib import Path

from weaklink import remote
from weaklink.errors import InputError, NeedsShapeError
from weaklink.explain.options import ExplainOptions
from weaklink.export import check_destination, write_export
from weaklink.layers import Layer
from weaklink.model import Model, at_shape
from weaklink.subject.input_size import input_format_of, model_size
from weaklink.tasks.words import WORDS


@dataclass(frozen=True)
class ExportedMap:
    path: Path
    # The name of the new output, which is [images, 1, *layer.size].
    output: str
    layer: Layer
    # The shape at which the input is now fixed, without the batch axis.
    input_shape: tuple[int, ...]
    # How many images the file takes at once, or None if it takes any number.
    batch: int | None


def export_map(model: Model, path: Path, options: ExplainOptions) -> ExportedMap:
    """Write the model with a map of the last layer that was asked for, or of its Grad-CAM layer."""
    if model.task != "classify":
        raise InputError(
            f"A map is exported for a classifier's top class, and this model is a "
            f"{WORDS[model.task].model}. Leave out --export."
        )
    check_destination(path, model.files)
    input_format = input_format_of(model)
    if size := options.given_preprocessing().get("size"):
        model = at_shape(model, model_size(input_format, tuple(size)).model_shape)
    elif not (all(input_format.size) or options.audit):
        raise NeedsShapeError("The model takes images of any size, and a map is exported for one.")
    model = model.using(options.layers)
    layer = model.layers[-1] if options.layers else model.grad_cam_layer
    content, shape = remote.export_map(model.using([layer]))
    write_export(path, content)
    return ExportedMap(path, remote.MAP_OUTPUT, layer, tuple(shape[1:]), shape[0] or None)
