"""Keep working when the reader of our output goes away, as `head` does."""

import io
import sys
from typing import Any, TextIO


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _tolerant(stream: TextIO) -> TextIO:
    pipe = _Pipe(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(
        io.BufferedWriter(pipe), stream.encoding, "backslashreplace", line_buffering=True
    )


def survive_closed_pipes() -> None:
    """Ignores a closed pipe, on which Typer and Rich would exit with 1, as if a check had failed."""
    for name in ("stdout", "stderr"):
        # A stream is None if it was closed, and another object if a caller is capturing it.
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _tolerant(stream))
