"""A file as its user runs it: untouched, on the CPU, with ONNX Runtime's default optimisations."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from weaklink_proto.tensors import Array
from weaklink_service.engine.runtime import Device, Session
from weaklink_service.graph.load import Source


class ShippedFile:
    """One session, on one thread, which every lane may run at once.

    It keeps all the file's outputs, so that it is optimised as the file is and takes as long. The
    tensors in `exposed` are further outputs.
    """

    def __init__(self, source: Source, exposed: Iterable[str] = ()) -> None:
        self.source = source
        self.outputs = [_unzipped(output).name for output in source.graph.outputs]
        self._names = list(dict.fromkeys([*self.outputs, *exposed]))
        self._session = Session(source.exposing(self._names), Device("cpu", lanes=1))

    def gives(self, tensors: Iterable[str]) -> bool:
        return set(tensors) <= set(self._names)

    def run(self, image: Array, seconds: float | None = None) -> dict[str, Any]:
        """Give each output by name. A file with a fixed batch gets the image in every row."""
        with np.errstate(over="ignore"):
            image = image.astype(self.source.dtype, copy=False)
        batch = np.ascontiguousarray(np.broadcast_to(image, (self.source.batch, *image.shape)))
        return dict(zip(self._names, self._session.run(batch, seconds=seconds), strict=True))


def _unzipped(output: gs.Tensor) -> gs.Tensor:
    """A ZipMap only labels its scores, so those are taken in its place."""
    is_zipped = output.inputs and output.inputs[0].op == "ZipMap"
    return output.inputs[0].inputs[0] if is_zipped else output
