"""What every way of reaching a service offers, and how calls are overlapped on it."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message

from weaklink.errors import ServiceError
from weaklink.transport.files import ModelFiles
from weaklink_proto.v1 import weaklink_pb2 as pb

Item = TypeVar("Item")
Result = TypeVar("Result")
# Given the responses so far, after each. If a call is tried again, the list starts again.
Watcher = Callable[[list[Any]], None]


class Transport(Protocol):
    info: pb.GetInfoResponse

    def call(
        self, method: str, request: Message, files: ModelFiles, watch: Watcher | None = None
    ) -> list[Any]:
        """All of a call's responses. It uploads the model and tries again as needed."""

    def close(self) -> None: ...


class Scope:
    """The calls of one `overlapped` run, so that abandoning the run cancels them."""

    def __init__(self) -> None:
        self.abandoned = threading.Event()
        self._cancels: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def cancelling(self, cancel: Callable[[], object]) -> Iterator[None]:
        self._cancels.append(cancel)
        try:
            self.pause(0)
            yield
        finally:
            self._cancels.remove(cancel)
            cancel()

    def pause(self, seconds: float) -> None:
        if self.abandoned.wait(seconds):
            raise ServiceError("The call was cancelled.")

    def abandon(self) -> None:
        self.abandoned.set()
        for cancel in list(self._cancels):
            cancel()


_local = threading.local()


def current_scope() -> Scope:
    return getattr(_local, "scope", None) or Scope()


def overlapped(
    transport: Transport, work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """Map in order, one item ahead of each device, so that decoding and the wire overlap them."""
    scope = Scope()
    width = 2 * transport.info.slots
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(width, "call", setattr, (_local, "scope", scope)) as threads:
        try:
            for item in items:
                running.append(threads.submit(work, item))
                if len(running) == width:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            scope.abandon()
