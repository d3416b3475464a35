"""A model's files on the client's disk: the ONNX file and any external data."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from weaklink.errors import InputError
from weaklink_proto import MAIN_PART, model_id, possession
from weaklink_proto.onnx_outline import external_locations, outline_of
from weaklink_proto.v1 import weaklink_pb2 as pb

CHUNK_BYTES = 1 << 20
# How protobuf writes the key that every external tensor has.
LOCATION_KEY = b"\x0a\x08location"


class Uploadable(Protocol):
    def upload(self) -> Iterator[pb.UploadRequest]: ...


@dataclass(frozen=True)
class ModelFiles:
    """The path and the hash of each part. The ONNX file is named "", and others by their location."""

    paths: dict[str, Path]
    parts: tuple[pb.Part, ...]

    @classmethod
    def find(cls, path: Path) -> "ModelFiles":
        if not path.is_file():
            what = "is a folder" if path.is_dir() else "does not exist"
            raise InputError(f"The model {path} {what}. Give the path of an .onnx file.")
        try:
            paths = {MAIN_PART: path} | _external_data(path)
            return cls(paths, tuple(_part(name, file) for name, file in paths.items()))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    @property
    def id(self) -> str:
        return model_id(self.parts)

    @property
    def path(self) -> Path:
        """Give the path of the ONNX file itself."""
        return self.paths[MAIN_PART]

    @property
    def hashes(self) -> dict[str, str]:
        return {part.name: part.sha256 for part in self.parts}

    @cached_property
    def proof(self) -> str:
        """Give the hash that shows a service that this client has the files."""
        return possession(self.paths)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def upload(self) -> Iterator[pb.UploadRequest]:
        yield pb.UploadRequest(manifest=pb.Manifest(parts=self.parts))
        for part in self.parts:
            with self.paths[part.name].open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield pb.UploadRequest(chunk=chunk)


def _part(name: str, path: Path) -> pb.Part:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return pb.Part(name=name, size=path.stat().st_size, sha256=digest)


def _names_external_data(path: Path) -> bool:
    """Scan for any sign of external data, which spares most models from being parsed here."""
    with path.open("rb") as file:
        tail = b""
        while chunk := file.read(CHUNK_BYTES):
            if LOCATION_KEY in tail + chunk:
                return True
            tail = chunk[-len(LOCATION_KEY) :]
    return False


def _external_data(path: Path) -> dict[str, Path]:
    """Find the files that a model keeps weights in, and refuse any that lie outside its folder."""
    if not _names_external_data(path):
        return {}
    locations = external_locations(outline_of(path.read_bytes()))
    # A hub's cache links the model and its data, side by side, to one folder of blobs.
    folders = (path.parent.resolve(), path.resolve().parent)
    files = {}
    for location in sorted(locations):
        files[location] = file = path.parent / location
        if "\0" in location or not any(map(file.resolve().is_relative_to, folders)):
            raise InputError(
                f"The model keeps weights in {location!r}, outside its own folder, and weaklink "
                "uploads nothing from there. Save the model with its data beside it."
            )
        if not file.is_file():
            raise InputError(
                f"The model keeps its weights in {location!r}, which is missing. "
                f"Put that file in the same folder as {path.name}."
            )
    return files
