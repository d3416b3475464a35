"""Write a classifier with a Grad-CAM map as one more output."""

from dataclasses import dataclass
from pathlib import Path

from weaklink import remote
from weaklink.errors import InputError
from weaklink.explain.steps import ExplainCommand
from weaklink.export import check_destination, write_export
from weaklink.layers import Layer
from weaklink.remote.transport import Transport
from weaklink.subject.input_size import at_stated_size
from weaklink.subject.upload import AnyModel, upload_as
from weaklink.tasks import TASKS


@dataclass(frozen=True)
class ExportedMap:
    """A model file that was written with a map as one more output."""

    path: Path
    # The name of the new output, which is [images, 1, *layer.size].
    output: str
    layer: Layer
    # The shape at which the input is now fixed, without the batch axis.
    input_shape: tuple[int, ...]
    # How many images the file takes at once, or None if it takes any number.
    batch: int | None


def export_map(
    command: ExplainCommand, transport: Transport, model: AnyModel, path: Path
) -> ExportedMap:
    """Write the model with a map of the last layer that was asked for, or of its Grad-CAM layer.

    The command's options say how the model is read, just as they would for its explanations.
    """
    stated = command.stated(model)
    uploaded = command.with_layers(upload_as(transport, model, stated))
    task = TASKS[uploaded.task]
    if not task.picks_one_class:
        raise InputError(
            "A map is exported for a classifier's top class, and this model is a "
            f"{task.words.model}. Leave out --export."
        )
    check_destination(path, uploaded.files)
    sized, _, _ = at_stated_size(uploaded, stated)
    layer = sized.layers[-1] if command.options.layers else sized.grad_cam_layer
    content, shape = remote.export_map(sized.using([layer]))
    write_export(path, content)
    return ExportedMap(path, remote.MAP_OUTPUT, layer, tuple(shape[1:]), shape[0] or None)
