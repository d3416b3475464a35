"""The arguments that several commands share, and their way to the service."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import weaklink
from weaklink.api.connection import ConnectOptions
from weaklink.cli.flags import Flags

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An .onnx file.")]
AuditData = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A folder of images, with or without labels; a CSV; an .npz; a YOLO data.yaml; or COCO JSON.",
    ),
]
AnyData = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A folder of images, with or without class folders; a CSV; or an .npz."
    ),
]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")]
OptionalOutput = Annotated[
    Path | None,
    Option("--output", "-o", metavar="DIR", help="A folder to save the full result in."),
]
SavedAudit = Annotated[Path, Argument(metavar="DIR", help="The folder of an audit.")]
Service = Flags[ConnectOptions]


def client_for(service: Service) -> weaklink.Client:
    return weaklink.connect(**service.keywords(), progress=True)


def spread(arguments: list[str], flag: str, value: re.Pattern[str]) -> list[str]:
    """Turns `--flag 1 2` into `--flag 1 --flag 2`, which the parser can take."""
    result: list[str] = []
    for argument in arguments:
        follows = result[-2:-1] == [flag] and value.fullmatch(argument)
        result += [flag, argument] if follows else [argument]
    return result
