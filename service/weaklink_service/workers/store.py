"""A bounded cache of uploaded models on disk, by content hash. It survives a restart."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from weaklink_proto import MAIN_PART, model_id
from weaklink_proto.v1 import weaklink_pb2 as pb
from weaklink_service.errors import BusyError, InputError, UnknownModelError
from weaklink_service.limits import past_limit
from weaklink_service.settings import Settings

HASH = re.compile(r"[0-9a-f]{64}")
INCOMING = ".incoming-"
NAMES = "names.json"
# What the folder of an unfinished upload holds, and what that of a model does.
UPLOAD = "model"
PARTS = rf"\d+|{re.escape(NAMES)}"


class Store:
    """Each model is a folder: its parts, numbered, and a list of their names.

    The user names the cache's folder, which may hold other things. Those are never touched.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._root = settings.cache_dir
        self._lock = threading.Lock()
        self._reserved = 0
        # How many calls are keeping each model from being dropped.
        self._holders = Counter[str]()
        self._root.mkdir(parents=True, exist_ok=True, mode=0o700)
        for folder in self._root.glob(f"{INCOMING}*"):
            # A newer one may belong to another server that shares the folder.
            is_stale = time.time() - folder.stat().st_mtime > settings.max_call_seconds
            if is_stale and _holds_only(folder, UPLOAD):
                shutil.rmtree(folder, ignore_errors=True)
        self._evict()

    def parts(self, identifier: str) -> dict[str, str]:
        """The path of each part, by name."""
        if HASH.fullmatch(identifier):
            folder = self._root / identifier
            with contextlib.suppress(FileNotFoundError, ValueError):
                names = json.loads((folder / NAMES).read_bytes())
                os.utime(folder)
                return {name: str(folder / str(index)) for index, name in enumerate(names)}
        raise UnknownModelError("The server does not hold this model. Upload it.")

    @contextlib.contextmanager
    def holding(self, *identifiers: str) -> Iterator[None]:
        """Keep these models, where the store has them, from being dropped to make room."""
        with self._lock:
            self._holders += Counter(identifiers)
        try:
            yield
        finally:
            with self._lock:
                self._holders -= Counter(identifiers)

    def size(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def size_of(self, identifier: str) -> int:
        return sum(size for _, size, folder in self._entries() if folder.name == identifier)

    def put(self, parts: Sequence[pb.Part], chunks: Iterator[bytes]) -> str:
        size = self._checked_size(parts)
        try:
            with self._room_for(size), tempfile.TemporaryDirectory("", INCOMING, self._root) as top:
                folder = Path(top, UPLOAD)
                identifier = model_id(parts)
                folder.mkdir()
                for index, part in enumerate(parts):
                    _receive(part, chunks, folder / str(index))
                if any(chunks):
                    raise InputError("The upload has more bytes than its manifest declares.")
                (folder / NAMES).write_text(json.dumps([part.name for part in parts]))
                with self._lock:
                    if not (self._root / identifier / NAMES).exists():
                        if _holds_only(self._root / identifier, PARTS):
                            shutil.rmtree(self._root / identifier, ignore_errors=True)
                        folder.rename(self._root / identifier)
        except OSError as error:
            raise BusyError(f"The server cannot store the model: {error.strerror}.") from error
        return identifier

    def _checked_size(self, parts: Sequence[pb.Part]) -> int:
        settings = self._settings
        names = [part.name for part in parts]
        if MAIN_PART not in names or len(set(names)) < len(names):
            raise InputError("A manifest needs one part with an empty name, and no name twice.")
        for part in parts:
            if part.size < 0 or not HASH.fullmatch(part.sha256) or "\n" in part.name:
                raise InputError("Each part needs a size, a SHA-256, and a name on one line.")
        if len(parts) > settings.max_parts:
            raise past_limit(f"The model has {len(parts)} files", "max_parts", settings.max_parts)
        size = sum(part.size for part in parts)
        for setting in ("max_model_bytes", "cache_bytes"):
            if size > getattr(settings, setting):
                raise past_limit(f"The model has {size} bytes", setting, getattr(settings, setting))
        return size

    @contextlib.contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        with self._lock:
            if self._reserved + size > self._settings.cache_bytes:
                raise BusyError("Other uploads are filling the server's cache.")
            self._reserved += size
        try:
            self._evict()
            yield
        finally:
            with self._lock:
                self._reserved -= size

    def _entries(self) -> list[tuple[float, int, Path]]:
        entries = []
        for folder in self._root.iterdir():
            if HASH.fullmatch(folder.name) and _holds_only(folder, PARTS):
                with contextlib.suppress(FileNotFoundError):
                    size = sum(path.stat().st_size for path in folder.glob("[0-9]*"))
                    entries.append((folder.stat().st_mtime, size, folder))
        return entries

    def _evict(self) -> None:
        """Drop the models that have gone unused longest, other than those that calls are holding."""
        with self._lock:
            entries = sorted(self._entries(), reverse=True)
            held = sum(size for _, size, folder in entries if folder.name in self._holders)
            room = self._settings.cache_bytes - self._reserved - held
            if room < 0:
                raise BusyError("Models that are in use are filling the server's cache.")
            for _, size, folder in entries:
                if folder.name in self._holders:
                    continue
                room -= size
                if room < 0:
                    (folder / NAMES).unlink(missing_ok=True)
                    shutil.rmtree(folder, ignore_errors=True)


def _holds_only(folder: Path, pattern: str) -> bool:
    """Whether it is a folder, and all the names in it fit the pattern."""
    try:
        names = [path.name for path in folder.iterdir()]
    except OSError:
        return False
    return all(re.fullmatch(pattern, name) for name in names)


def _receive(part: pb.Part, chunks: Iterator[bytes], path: Path) -> None:
    """An aborted upload can look complete, so only the size and the hash say that it is."""
    digest = hashlib.sha256()
    missing = part.size
    with path.open("wb") as file:
        while missing > 0 and (chunk := next(chunks, None)) is not None:
            missing -= len(chunk)
            digest.update(chunk)
            file.write(chunk)
        file.flush()
        os.fsync(file.fileno())
    if missing:
        got = part.size - missing
        raise InputError(f"A part declared {part.size} bytes, and {got} came. Upload it again.")
    if digest.hexdigest() != part.sha256:
        raise InputError("A part's bytes do not match its SHA-256. Upload it again.")
